"""What a job says about its report. `report/` draws it in the terminal or as a page, in the same words."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Literal, Protocol

from inferaudit.charts import Chart
from inferaudit.findings import Finding
from inferaudit.privacy.command_line import variables_in
from inferaudit.text import common_folder

# These keep a page small whatever the report's size. A job shows at most MAX_SECTIONS engines, tables or banks.
MAX_SECTIONS, MAX_ROWS = 8, 1000
BASIS_TITLE = "What this rests on"


@dataclass(frozen=True)
class Note:
    """Small print, such as what a column means."""

    text: str


@dataclass(frozen=True)
class Command:
    """A command or flags to copy. It is never wrapped or shortened."""

    text: str


class Table:
    """A name comes first, then the figures that matter most, since a phone shows few columns.

    `text_columns` are aligned left, and sort as text: their indexes, or how many come first. The column at `paths`
    loses its common folder. A newline in a header is where a terminal breaks it. None is "-".
    """

    def __init__(
        self,
        headers: Sequence[str],
        rows: Iterable[Sequence[object]],
        text_columns: int | Collection[int] = 1,
        paths: int | None = None,
    ) -> None:
        remaining = iter(rows)
        self.headers, self.rows = headers, [list(row) for row in islice(remaining, MAX_ROWS)]
        self.text_columns = range(text_columns) if isinstance(text_columns, int) else text_columns
        self.total_rows = len(self.rows) + sum(1 for _ in remaining)
        self.folder = "" if paths is None else self._drop_common_folder(paths)

    def _drop_common_folder(self, column: int) -> str:
        rows = [row for row in self.rows if row[column]]
        folder = common_folder(str(row[column]).rpartition("/")[0] for row in rows)
        for row in rows:
            row[column] = str(row[column]).removeprefix(f"{folder}/")
        return "" if folder == "." else folder

    def without_empty_columns(self) -> Table:
        kept = [index for index in range(len(self.headers)) if any(row[index] is not None for row in self.rows)]
        table = copy(self)
        table.headers = [self.headers[index] for index in kept]
        table.rows = [[row[index] for index in kept] for row in self.rows]
        table.text_columns = [place for place, index in enumerate(kept) if index in self.text_columns]
        return table

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class Choice:
    """A page shows one option at a time, the first to begin with."""

    label: str
    options: Sequence[Section]


Block = str | Note | Command | Table | Chart | Choice | None
"""A string is a paragraph. None and a table without rows are left out. Only a page draws a chart."""


@dataclass
class Section:
    title: str
    blocks: Sequence[Block]
    link: str | None = None
    """Another of our pages, which its title opens."""


@dataclass
class View:
    subject: str
    """What was read, such as a path."""
    answer: str
    """One sentence."""
    basis: Sequence[Block] = ()
    """What the answer rests on, the most important first: a full screen drops the last."""
    sections: Sequence[Section] = ()
    """The rest, for --verbose and the page."""
    tone: Literal["good", "act", "bad"] = "act"
    """A report whose exit code is not 0 is always drawn as bad."""
    preamble: str = ""
    """Printed first in the terminal, byte for byte, because scripts read it."""
    next_step: Sequence[Block] = ()
    """The one thing to do, or that there is nothing to do."""
    table: Table | None = None
    """The one that shows the answer, with the rows that matter first: a full screen drops the last."""
    model: str | None = None
    dates: str | None = None
    """When the runs were made. `date_range` writes it."""
    key_figures: Mapping[str, str | None] = field(default_factory=dict)
    """Up to four, with their units, by name. A page shows them large."""
    first_codes: Collection[str] = ()
    """The findings that bear most on the answer. Among errors, and among warnings, these come first."""
    findings: Sequence[Finding] = ()
    finding_counts: Mapping[str, int] = field(default_factory=dict)
    """The registry copies these two from the report."""


def date_range(dates: Iterable[datetime | None]) -> str | None:
    days = sorted({f"{date:%Y-%m-%d}" for date in dates if date})
    return None if not days else days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"


def more(hidden: int, plural: str) -> Note | None:
    return Note(f"The JSON report has {hidden:,} more {plural}.") if hidden > 0 else None


class PlannedSweep(Protocol):
    command: str
    audit_command: str
    example_server: bool
    example_load: bool


def run_and_judge(plan: PlannedSweep, about_example_load: str) -> list[Block]:
    copied = (
        "This server listens on loopback, and has only your known performance settings: no speculative config, "
        "for one. Check it, or give --serve-cmd."
    )
    hidden = variables_in(plan.command)
    return [
        Command(plan.command),
        f"Values that may be secret are left out. First export {', '.join(hidden)}." if hidden else None,
        Note(copied) if plan.example_server else None,
        about_example_load if plan.example_load else None,
        "Then judge it:",
        Command(plan.audit_command),
    ]
