"""A report's findings, by code, for the top of its answer."""

from __future__ import annotations

from dataclasses import dataclass

from inferaudit.findings import Finding
from inferaudit.split import grouped
from inferaudit.text import common_folder, count
from inferaudit.view import View

_OTHER_FILES_NAMED, _ERRORS_LISTED_SINGLY = 3, 4


@dataclass(frozen=True)
class FindingGroup:
    findings: list[Finding]
    total: int
    """More than are listed, if the report capped them."""

    @property
    def first(self) -> Finding:
        return self.findings[0]

    def by_file(self) -> list[FindingGroup]:
        """If the report capped the findings, each file's count is unknown, and they stay together."""
        files = grouped(self.findings, lambda finding: finding.path).values()
        return [FindingGroup(found, len(found)) for found in files] if self.total == len(self.findings) else [self]

    @property
    def sentence(self) -> str:
        return f"{self.first.place}: {self.first.message.rstrip('.')}.".removeprefix(": ")

    @property
    def also(self) -> str:
        """Where else the code was found."""
        first, *others = grouped(self.findings, lambda finding: finding.path).values()
        places = [found[0] for found in others if found[0].path]
        if not places:
            return f"And {self.total - 1:,} more like it." if self.total > 1 else ""
        folder = common_folder(found.path or "" for found in (first[0], *places))
        named = ", ".join(found.place.removeprefix(f"{folder}/") for found in places[:_OTHER_FILES_NAMED])
        if len(places) <= _OTHER_FILES_NAMED:
            return f"Also in {named}{'' if self.total == len(places) + 1 else f' ({self.total:,} in all)'}."
        at_least = "at least " if self.total > len(self.findings) else ""
        return f"Also in {named} and {at_least}{count(len(places) - _OTHER_FILES_NAMED, 'more file')}."


def by_code(view: View) -> list[FindingGroup]:
    """Errors come first, and those with a line before the others, which often follow from them."""
    groups = [
        FindingGroup(findings, view.finding_counts.get(code, len(findings)))
        for code, findings in grouped(view.findings, lambda finding: finding.code).items()
    ]
    return sorted(
        groups,
        key=lambda group: (
            group.first.severity,
            group.first.code not in view.first_codes,
            group.first.line is None,
            group.first.path is None,
        ),
    )


def at_top(view: View) -> list[FindingGroup]:
    """A few damaged files each get their own cause. More share a line for each code."""
    of_file = grouped(view.findings, lambda finding: finding.path)
    groups = [
        group
        for group in by_code(view)
        if not all(_is_quoted(finding, of_file[finding.path]) for finding in group.findings)
    ]
    errors = [group for group in groups if group.first.severity == "error"]
    singly = [part for group in errors for part in group.by_file()]
    return singly + groups[len(errors) :] if len(singly) <= _ERRORS_LISTED_SINGLY else groups


def _is_quoted(finding: Finding, of_its_file: list[Finding]) -> bool:
    """The finding that rejects a file gives the cause too, which need not be said twice."""
    return any(
        other.severity == finding.severity and other.message.endswith(f": {finding.message}") for other in of_its_file
    )
