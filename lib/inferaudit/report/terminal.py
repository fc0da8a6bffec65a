"""Draws a View in the terminal: the answer on one screen, or all of it. Users' text is never read as markup."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from inferaudit.report.damage import at_top
from inferaudit.stats.arithmetic import ceil_div
from inferaudit.text import count, printable, shortened
from inferaudit.view import BASIS_TITLE, MAX_ROWS, Block, Choice, Command, Note, Section, Table, View

SCREEN_LINES = 40
_MORE = "For more, add --verbose, or --html FILE for a page with plots."


@dataclass(frozen=True)
class _Room:
    """How much of each part is shown."""

    rows: int
    codes: int
    basis_blocks: int
    step_blocks: int = MAX_ROWS
    sentence_width: int = 600
    command_width: int = 1200


_EVERYTHING = _Room(MAX_ROWS, *[10**9] * 5)
# An answer gives way in this order until it fits: rows, then detail, and last of all the next step.
_ROOMS = (
    *(_Room(rows, 6, 8) for rows in (16, 12, 10, 8)),
    *(_Room(6, 4, blocks) for blocks in (8, 6, 5, 4, 3)),
    *(_Room(rows, codes, 2, sentence_width=320) for rows, codes in ((6, 3), (4, 3), (3, 2))),
    *(_Room(rows, 2, 1, steps, 240, 800) for rows, steps in ((2, MAX_ROWS), (0, MAX_ROWS), (0, 4), (0, 2))),
    _Room(0, 1, 0, 1, 160, 240),
)


def show(view: View, verbose: bool = False) -> None:
    console = Console()
    if view.preamble:
        print(view.preamble, end="\n\n")
    if verbose:
        lines = [*_answer(view, _EVERYTHING, console), *_details(view, console)]
    else:
        height = SCREEN_LINES - (view.preamble.count("\n") + 2 if view.preamble else 0)
        for room in _ROOMS:
            lines = [*_answer(view, room, console), *_paragraph(_MORE, console, "dim")]
            if sum(max(1, ceil_div(line.cell_len, console.width)) for line in lines) <= height:
                break
    for line in lines:
        console.print(line, soft_wrap=True)


def say(text: str = "", style: str = "") -> None:
    for line in _paragraph(text, console := Console(), style):
        console.print(line, soft_wrap=True)


def _answer(view: View, room: _Room, console: Console) -> Iterator[Text]:
    headline = shortened(printable(view.answer), max(room.sentence_width, 320))
    yield from _paragraph(headline, console, "bold red" if view.tone == "bad" else "bold")
    yield from _damage(view, room, console)
    steps, basis = (list(filter(None, blocks)) for blocks in (view.next_step, view.basis))
    yield from _section(Section("Next step", steps[: room.step_blocks]), room, console)
    table = view.table if room.rows else None
    yield from _section(Section(BASIS_TITLE, [*basis[: room.basis_blocks], table]), room, console)


def _damage(view: View, room: _Room, console: Console) -> Iterator[Text]:
    """Findings have the form that compilers use, which editors can open."""
    groups = at_top(view)
    for group in groups[: room.codes]:
        first = group.first.model_copy(update={"message": shortened(group.first.message, room.sentence_width)})
        line = shortened(f"  {first.as_line()} {group.also}".rstrip(), 2 * room.sentence_width)
        yield from _paragraph(line, console, "red" if first.severity == "error" else "yellow")
    if others := groups[room.codes :]:
        codes = shortened(", ".join(dict.fromkeys(group.first.code for group in others)), room.sentence_width)
        yield from _paragraph(f"  And {count(sum(group.total for group in others), 'more finding')}: {codes}.", console)


def _details(view: View, console: Console) -> Iterator[Text]:
    for section in view.sections:
        yield from _section(section, _EVERYTHING, console)
    if view.findings:
        total = sum(view.finding_counts.values())
        lines = [f"  {finding.as_line()}" for finding in view.findings]
        unlisted = f"  And {total - len(lines):,} more." if total > len(lines) else None
        yield from _section(Section(count(total, "finding"), [*lines, unlisted]), _EVERYTHING, console)


def _section(section: Section, room: _Room, console: Console) -> Iterator[Text]:
    if lines := list(_blocks(section.blocks, room, console)):
        yield from (Text(), *_paragraph(section.title, console, "bold"), *lines)


def _blocks(blocks: Iterable[Block], room: _Room, console: Console) -> Iterator[Text]:
    for block in filter(None, blocks):
        if isinstance(block, Table):
            yield from _table(block, room, console)
        elif isinstance(block, Choice):
            for option in block.options:
                yield from _section(option, room, console)
        elif isinstance(block, Command):
            is_short = len(block.text) <= room.command_width
            yield Text(f"  {printable(block.text)}" if is_short else "  The command is long: --verbose shows it.")
        elif isinstance(block, Note | str):
            text, style = (block, "") if isinstance(block, str) else (block.text, "dim")
            yield from _paragraph(shortened(printable(text), room.sentence_width), console, style)


def _paragraph(text: str, console: Console, style: str = "") -> Iterator[Text]:
    """Wrap prose to a terminal. Paths stay whole, and so do lines in a pipe, so that both can be found."""
    lines = [text := printable(text)]
    if console.is_terminal and text:
        indent = "    " if text.startswith("  ") else ""
        lines = textwrap.wrap(
            text, console.width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
    return (Text(line, style) for line in lines)


def _table(table: Table, room: _Room, console: Console) -> Iterator[Text]:
    drawn = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.headers):
        lines = Text("\n".join(map(printable, header.split("\n"))))
        is_text = index in table.text_columns
        drawn.add_column(lines, justify="left" if is_text else "right", overflow="fold")
    for row in table.rows[: room.rows]:
        drawn.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    for segments in console.render_lines(drawn, pad=False):
        yield Text.assemble(*((segment.text, segment.style or "") for segment in segments))
    notes = [f"And {count(table.total_rows - room.rows, 'more row')}."] if table.total_rows > room.rows else []
    if notes := notes + ([f"Paths are under {table.folder}"] if table.folder else []):
        yield from _paragraph(" ".join(notes), console, "dim")
