"""Find where a log has lost lines: iteration numbers that jump, and NUL bytes where text was."""

from __future__ import annotations

from dataclasses import dataclass, field

import polars as pl

from inferaudit.findings import EXAMPLES_PER_FILE, Findings

NUL_RUN = "\\x00{4}"
"""A regular expression. A crash or a truncated rotation leaves runs of NUL bytes; one alone is just a character."""
_JUMP = "iteration {} follows iteration {}: the lines between were lost, and the verdict covers only the rest"


@dataclass
class Numbering:
    """The iteration numbers of consecutive lines of a log, by worker and rank."""

    path: str
    first: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    """The number and its line."""
    last: dict[tuple[str, int], int] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)

    def merge(self, later: Numbering) -> None:
        for engine, (number, line) in later.first.items():
            if number > self.last.get(engine, number) + 1:  # a lower number is a restart
                self.findings.warn("log_hole", _JUMP.format(number, self.last[engine]), self.path, line)
        self.first, self.last = later.first | self.first, self.last | later.last
        self.findings.merge(later.findings)

    def move_lines(self, by: int) -> None:
        self.first = {engine: (number, line + by) for engine, (number, line) in self.first.items()}
        self.findings = self.findings.moved(by)


def numbering_of(rows: pl.DataFrame, paths: list[str]) -> dict[str, Numbering]:
    """Return each path's numbering. `rows` are in line order, with `source`, `worker`, `rank` and `iteration`."""
    number, line = pl.col("iteration"), pl.col("line")
    jumps = number.diff() > 1
    engines = (
        rows.lazy()
        .drop_nulls("iteration")
        .group_by("source", "worker", "rank")
        .agg(
            first=number.first(),
            first_line=line.first(),
            last=number.last(),
            jumps=jumps.sum(),
            examples=pl.struct(line, number, before=number.shift()).filter(jumps).head(EXAMPLES_PER_FILE),
        )
    )
    numberings: dict[str, Numbering] = {}
    for source, worker, rank, first, first_line, last, count, examples in engines.collect(engine="in-memory").rows():
        numbering = numberings.setdefault(paths[source], Numbering(paths[source]))
        numbering.first[worker, rank], numbering.last[worker, rank] = (first, first_line), last
        for jump in examples:
            numbering.findings.warn(
                "log_hole", _JUMP.format(jump["iteration"], jump["before"]), paths[source], jump["line"]
            )
        if count > len(examples):
            numbering.findings.totals["warning", "log_hole"] += count - len(examples)
    return numberings
