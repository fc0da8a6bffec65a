"""Draws a View in the terminal. Users' text is never read as markup or control codes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from inferaudit.text import count, printable
from inferaudit.view import Block, Command, Note, Plot, Table, View

ROWS_SHOWN, FINDINGS_SHOWN = 16, 12


def show(view: View) -> None:
    if view.preamble:
        print(view.preamble, end="\n\n")
    say(view.answer, "bold red" if view.tone == "bad" else "bold")
    _blocks(view.actions)
    for section in view.sections:
        if not section.page_only and any(map(_is_drawn, section.blocks)):
            say()
            say(section.title, "underline")
            _blocks(section.blocks)
    _findings(view)
    if view.next_step:
        say()
        say("Next step", "bold")
        _blocks(view.next_step)


def say(text: str = "", style: str = "") -> None:
    """Print prose, wrapped to the terminal. Paths stay whole, and so do lines in a pipe, so that both can be found."""
    console, text = Console(), printable(text)
    if console.is_terminal:
        indent = "    " if text.startswith("  ") else ""
        text = textwrap.fill(
            text, console.width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
    console.print(Text(text, style), soft_wrap=True)


def _is_drawn(block: Block) -> bool:
    return bool(block.rows if isinstance(block, Table) else block) and not isinstance(block, Plot)


def _blocks(blocks: Iterable[Block]) -> None:
    for block in filter(_is_drawn, blocks):
        if isinstance(block, Table):
            _table(block)
        elif isinstance(block, Command):
            print(f"  {printable(block.text)}")
        elif isinstance(block, Note):
            say(block.text, "dim")
        else:
            say(str(block))


def _table(table: Table) -> None:
    drawn = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.headers):
        lines = Text("\n".join(map(printable, header.split("\n"))))
        drawn.add_column(lines, justify="left" if index < table.text_columns else "right", overflow="fold")
    for row in table.rows[:ROWS_SHOWN]:
        drawn.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    Console().print(drawn)
    if table.total_rows > ROWS_SHOWN:
        say(f"And {table.total_rows - ROWS_SHOWN:,} more: see the page (--html) or the report (--json).", "dim")


def _findings(view: View) -> None:
    """Every code is shown, so that a flood of one does not hide another."""
    if not (listed := view.findings):
        return
    total = sum(view.finding_counts.values())
    say()
    say(count(total, "finding"), "bold")
    firsts = {finding.code: index for index, finding in reversed(list(enumerate(listed)))}.values()
    others = sorted(set(range(len(listed))).difference(firsts))
    chosen = sorted([*firsts, *others[: max(0, FINDINGS_SHOWN - len(firsts))]])
    for index in chosen:
        say(f"  {listed[index].as_line()}")
    if total > len(chosen):
        say(f"  and {total - len(chosen):,} more: see the report (--output or --json)")
