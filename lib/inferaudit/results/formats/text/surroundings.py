"""Which headings, captions and commands of a text belong to each of its printed results."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from inferaudit.results.formats.text import servers, titles
from inferaudit.results.formats.text.commands import CLIENT, PastedCommand, find_commands
from inferaudit.results.formats.text.titles import Heading

_MAX_CAPTIONS = 3
_Path = tuple[Heading, ...]


@dataclass(frozen=True)
class Surroundings:
    titles: dict[str, str]
    """Its `heading` and its `caption`, where it has them, fit to show."""
    servers: Sequence[PastedCommand]
    server_id: str | None
    clients: Sequence[PastedCommand]


def surroundings(path: str, text: str, results: Sequence[range]) -> Iterator[Surroundings]:
    """`results` has the lines of each result, counted from 0 and in order."""
    lines = text.split("\n")
    headings, prose = titles.outline(path, lines)
    commands = list(find_commands(lines))
    of_servers = _assign([command for command in commands if command.program != CLIENT], results, headings, lasts=True)
    of_clients = _assign([command for command in commands if command.program == CLIENT], results, headings, lasts=False)
    in_commands = {number for command in commands for number in command.lines}
    stack: list[str] = []
    end = 0
    for result, (serve_commands, is_sure), (clients, clients_are_sure) in zip(
        results, of_servers, of_clients, strict=True
    ):
        under = headings[result.start]
        if under and under[-1].line >= end:
            stack, end = [], under[-1].line + 1
        between = [number for number in range(end, result.start) if number not in in_commands]
        new = list(titles.captions(lines, between, prose))[-_MAX_CAPTIONS:]
        # After "A", "8 users" and a result, a lone "16 users" replaces only the last: A still holds.
        stack, end = stack[: max(len(stack) - len(new), 0)] + new, result.stop
        parts = {"heading": [*(heading.text for heading in under), *stack[:-1]], "caption": stack[-1:]}
        yield Surroundings(
            {key: " / ".join(map(titles.shown, texts)) for key, texts in parts.items() if texts},
            serve_commands if is_sure else (),
            servers.server_id(serve_commands),
            clients if clients_are_sure else (),
        )


def _assign(
    commands: Sequence[PastedCommand], results: Sequence[range], headings: Sequence[_Path], lasts: bool
) -> Iterator[tuple[Sequence[PastedCommand], bool]]:
    """Yield each result's commands, and whether they surely are its own. One that `lasts` holds until the next."""
    starts = [result.start for result in results]
    gaps: list[list[PastedCommand]] = [[] for _ in range(len(results) + 1)]
    for command in commands:
        gaps[bisect(starts, command.lines.start)].append(command)

    def reaching(gap: Sequence[PastedCommand], start: int) -> list[PastedCommand]:
        return [command for command in gap if _reaches(headings[command.lines.start], headings[start])]

    below = [reaching(gap, start) for gap, start in zip(gaps[1:], starts, strict=True)]
    may_be_below = bool(starts and below[-1] and not reaching(gaps[0], starts[0]))
    above: list[PastedCommand] = []
    for start, gap, after in zip(starts, gaps, below, strict=False):
        # Unlike commands in a row may be those of the results that follow, one each.
        is_one_server = all(command.flags == above[0].flags for command in above)
        above = above if lasts and is_one_server and not gap else gap
        applying = reaching(above, start)
        applying = [
            command for command in applying if headings[command.lines.start] == headings[applying[-1].lines.start]
        ]
        if may_be_below:
            yield (after, True) if all(below) else (applying + after, False)
        else:
            yield applying, True


def _reaches(command: _Path, result: _Path) -> bool:
    """Whether a command applies to a result: in its section, or in one that differs by a heading like "Results"."""
    of_command, of_result = (
        [heading for heading in path if not titles.is_generic(heading.text)] for path in (command, result)
    )
    return result[: len(command)] == command or of_command == of_result
