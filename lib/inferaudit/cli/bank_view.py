"""`inferaudit bank`: its terminal output."""

from inferaudit.bank import wording
from inferaudit.bank.report import BankReport, BankResult
from inferaudit.cli import terminal
from inferaudit.cli.terminal import say, verbatim
from inferaudit.text import count

SHOWN = 8


def show(report: BankReport) -> None:
    say(wording.answer(report), "bold" if report.complete else "bold red")
    results = sorted(report.banks or [report], key=lambda result: result.complete)
    for result in results[:SHOWN]:
        _bank(result)
    if len(results) > SHOWN:
        say(f"And {count(len(results) - SHOWN, 'more bank')}: see the report (--output or --json).")
    terminal.findings(report.findings, report.finding_counts)


def _bank(result: BankResult) -> None:
    shape = (
        f"{result.rows:,} x {result.width:,} {result.dtype} in {count(result.files, 'file')}"
        if result.width
        else "no rows read"
    )
    say(f"{result.bank}: {shape}, {'complete' if result.complete else 'not complete'}")
    if result.missing_ranges:
        listed = ", ".join(f"{span.start}:{span.stop}" for span in result.missing_ranges[:SHOWN])
        more = result.missing_range_count - SHOWN
        say(f"  Rows to repair: {listed}" + (f" and {count(more, 'more range')}" if more > 0 else ""))
    if commands := result.fill_commands:
        say("  Run the encoder once with each of these, then scan again:")
        for command in commands[:SHOWN]:
            verbatim(f"    {command}")
        if len(commands) > SHOWN:
            say(f"    and {len(commands) - SHOWN:,} more: see the report, or merge them with --max-fills N")
