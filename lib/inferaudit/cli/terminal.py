"""Drawing on the terminal. Users' text is never read as markup or control codes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from inferaudit.findings import Finding
from inferaudit.text import count, printable

FINDINGS_SHOWN = 12


def say(text: str = "", style: str = "") -> None:
    """Prose, wrapped to the terminal. In a pipe, lines stay whole so that they can be searched."""
    console = Console()
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


def verbatim(text: str) -> None:
    """A command or a path, which must survive being copied."""
    print(printable(text))


def item(place: str, text: str) -> None:
    """A line of a list. On a terminal the text wraps, but the place stays whole, to be copied or clicked."""
    console, start, text = Console(), printable(f"  {place} " if place else "  "), printable(text)
    wrapper = textwrap.TextWrapper(console.width, start, "    ", break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(text) if console.is_terminal else start + text)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    columns = [
        Column(
            Text("\n".join(map(printable, header.split("\n")))),
            justify="left" if index < text_columns else "right",
            overflow="fold",
        )
        for index, header in enumerate(headers)
    ]
    drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        drawn.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    Console().print(drawn)


def findings(listed: Sequence[Finding], counts: Mapping[str, int]) -> None:
    if not listed:
        return
    total = sum(counts.values())
    say()
    say(count(total, "finding"), "bold")
    # One of each kind comes first, so that a flood of one does not hide another.
    first_of_kind = {finding.code: index for index, finding in reversed(list(enumerate(listed)))}
    chosen = sorted(range(len(listed)), key=lambda index: first_of_kind[listed[index].code] != index)[:FINDINGS_SHOWN]
    for finding in (listed[index] for index in sorted(chosen)):
        place = "".join(f"{part}:" for part in (finding.path, finding.line) if part)
        item(place, f"{finding.severity}: {finding.message} [{finding.code}]")
    if total > len(chosen):
        say(f"  and {total - len(chosen):,} more: see the report (--output or --json)")
