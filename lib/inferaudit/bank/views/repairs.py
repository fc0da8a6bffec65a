"""What to repair in a bank: a line for each damaged file, and every range to copy."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.bank.report import BankReport, BankResult, Repair
from inferaudit.split import grouped
from inferaudit.text import count, shortened
from inferaudit.view import MAX_ROWS, Block, Command, Note, Table, more

_FILLS_IN_ANSWER, _RANGES_SHOWN, _MESSAGE_WIDTH = 2, 2, 60


def fill_step(commands: Sequence[str]) -> list[Block]:
    run = "Run the program that wrote the bank"
    if len(commands) <= _FILLS_IN_ANSWER:
        how = "once with each of these" if len(commands) > 1 else "with this"
        return [f"{run} {how}, then scan again:", *map(Command, commands)]
    return [
        f"{run} once for each of {len(commands):,} ranges, then scan again. The first is:",
        Command(commands[0]),
        Note("--verbose and the page list them all. --max-fills N merges the nearest ranges into N runs."),
    ]


def damaged_files(report: BankReport) -> Table:
    """A file without rows to repair is listed if an error names it."""
    by_file = _by_file(report)
    errors = grouped(
        (finding for finding in report.findings if finding.severity == "error"), lambda finding: finding.path
    )
    banks = {result.bank for result in (report, *report.banks)}
    unread = [
        (path, None, shortened(findings[0].message, _MESSAGE_WIDTH))
        for path, findings in errors.items()
        if path and path not in by_file and path not in banks
    ]
    if not by_file:
        return Table(("Damaged file", "What is wrong"), ((path, why) for path, _, why in unread), 2, paths=0)
    rows = [(path, _row_count(repairs), _first_ranges(repairs)) for path, repairs in by_file.items()]
    return Table(("Damaged file", "Rows to\nrepair", "Which"), [*unread, *rows], text_columns={0, 2}, paths=0)


def ranks_to_repair(result: BankResult) -> Table:
    ranks = result.missing_ranges_length_sorted
    rows = ((f"{span.start}:{span.stop}", f"{span.rows:,}", f"{span.token_length:,}") for span in ranks)
    return Table(("Ranks to repair", "Rows", "Tokens in the first"), rows)


def ranges_to_copy(result: BankResult) -> list[Block]:
    blocks: list[Block] = []
    if result.fill_commands:
        blocks += ["Ranks, with one flag for each run of the program:", Command(" ".join(result.fill_commands))]
    by_file = list(_by_file(result).items())
    for path, repairs in by_file[:MAX_ROWS]:
        blocks += [f"Rows of {path}:", Command(" ".join(map(_range, repairs)))]
    if by_file:
        blocks.append(Note("Rows count from 0 in each file, and a range stops before its second number."))
    if not all(repair.exact for repair in result.repairs):
        blocks.append(Note("There are too many ranges to list, so the last ones span good rows too."))
    return [*blocks, more(len(by_file) - MAX_ROWS, "files")]


def _by_file(result: BankResult) -> dict[str, list[Repair]]:
    return grouped(result.repairs, lambda repair: repair.path)


def _row_count(repairs: Sequence[Repair]) -> str:
    bound = "" if all(repair.exact for repair in repairs) else "up to "
    return f"{bound}{sum(repair.rows for repair in repairs):,}"


def _first_ranges(repairs: Sequence[Repair]) -> str:
    listed, hidden = ", ".join(map(_range, repairs[:_RANGES_SHOWN])), len(repairs) - _RANGES_SHOWN
    return f"{listed} and {count(hidden, 'more range')}" if hidden > 0 else listed


def _range(repair: Repair) -> str:
    return f"{repair.start}:{repair.stop}"
