"""What a page is made of. The template escapes everything but the plots, which matplotlib escapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal

from jinja2 import Environment, StrictUndefined, Template

from inferaudit import __version__
from inferaudit.findings import Finding
from inferaudit.text import printable, shortened

# These keep a page small whatever the report's size.
MAX_SECTIONS, MAX_ROWS, MAX_FINDINGS, MAX_TEXT = 8, 100, 50, 1000


@dataclass
class Grid:
    headers: Sequence[str]
    rows: list[Sequence[object]]
    hidden: int


def grid(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Grid:
    remaining = iter(rows)
    return Grid(headers, list(islice(remaining, MAX_ROWS)), sum(1 for _ in remaining))


@dataclass
class Section:
    title: str
    text: Sequence[str] = ()
    plots: Sequence[str] = ()
    grids: Sequence[Grid] = ()
    commands: Sequence[str] = ()
    link: str | None = None


@dataclass
class Page:
    command: str
    subject: str
    tone: Literal["good", "act", "bad"]
    answer: str
    advice: Sequence[str] = ()
    commands: Sequence[str] = ()
    sections: list[Section] = field(default_factory=list)
    findings: Sequence[Finding] = ()
    finding_counts: Mapping[str, int] = field(default_factory=dict)
    banner: str | None = None


def more(hidden: int, noun: str) -> list[str]:
    return [f"The JSON report has {hidden:,} more {noun}."] if hidden > 0 else []


def html_of(page: Page) -> str:
    return _template().render(page=page, findings=page.findings[:MAX_FINDINGS], version=__version__)


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["text"] = lambda value: "-" if value is None else shortened(printable(str(value)), MAX_TEXT)
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
