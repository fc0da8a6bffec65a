"""Findings: what is wrong with the data, and where. Lists are capped; counts are exact."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from inferaudit.models import Model

Severity = Literal["error", "warning"]
EXAMPLES_PER_FILE = 20
EXAMPLES_PER_CODE = 200


class Finding(Model):
    code: str
    severity: Severity
    message: str
    path: str | None = None
    line: int | None = None

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.path, self.line) if part)

    def as_line(self) -> str:
        """Format it as compilers do, so that editors can open the place."""
        return f"{self.place}: {self.severity}: {self.message} [{self.code}]".removeprefix(": ")


@dataclass(slots=True)
class Findings:
    """Keeps the earliest examples of each code in each file, so how a file was sharded makes no difference."""

    examples: dict[tuple[str, str | None], list[Finding]] = field(default_factory=dict)
    totals: Counter[tuple[Severity, str]] = field(default_factory=Counter)

    def error(self, code: str, message: str, path: str | None = None, line: int | None = None) -> None:
        self.add(Finding(code=code, severity="error", message=message, path=path, line=line))

    def warn(self, code: str, message: str, path: str | None = None, line: int | None = None) -> None:
        self.add(Finding(code=code, severity="warning", message=message, path=path, line=line))

    def add(self, finding: Finding) -> None:
        self.totals[finding.severity, finding.code] += 1
        self._keep(finding)

    def merge(self, other: Findings, line_offset: int = 0) -> None:
        self.totals.update(other.totals)
        for examples in other.examples.values():
            for finding in examples:
                moved = finding.line is not None and line_offset
                self._keep(finding.model_copy(update={"line": (finding.line or 0) + line_offset}) if moved else finding)

    def moved(self, lines: int) -> Findings:
        """Return the same findings, that many lines further down."""
        moved = Findings()
        moved.merge(self, lines)
        return moved

    def _keep(self, finding: Finding) -> None:
        kept = self.examples.setdefault((finding.code, finding.path), [])
        if len(kept) < EXAMPLES_PER_FILE or _position(finding) < _position(kept[-1]):
            kept.append(finding)
            kept.sort(key=_position)
            del kept[EXAMPLES_PER_FILE:]

    def as_warnings(self) -> Findings:
        """The same findings, for a file that the answer does not rest on."""
        softened = Findings()
        for (_, code), count in self.totals.items():
            softened.totals["warning", code] += count
        for key, examples in self.examples.items():
            softened.examples[key] = [finding.model_copy(update={"severity": "warning"}) for finding in examples]
        return softened

    def error_codes(self) -> list[str]:
        return sorted(code for severity, code in self.totals if severity == "error")

    def counts(self) -> dict[str, int]:
        by_code: Counter[str] = Counter()
        for (_, code), count in self.totals.items():
            by_code[code] += count
        return dict(sorted(by_code.items()))

    def listed(self) -> list[Finding]:
        """Return the examples: errors first, then by file and line."""
        everything = (finding for examples in self.examples.values() for finding in examples)
        shown: Counter[str] = Counter()
        listed = []
        for finding in sorted(everything, key=lambda f: (f.severity, f.path or "", _position(f))):
            shown[finding.code] += 1
            if shown[finding.code] <= EXAMPLES_PER_CODE:
                listed.append(finding)
        return listed


def _position(finding: Finding) -> tuple[int, str, str]:
    return finding.line or 0, finding.code, finding.message
