"""`inferaudit trials`: its terminal output."""

from collections import Counter

from inferaudit.cli import terminal
from inferaudit.cli.terminal import say
from inferaudit.text import count
from inferaudit.trials import wording
from inferaudit.trials.report import Arm, Table, TrialsReport

TABLES_SHOWN, FAILURES_SHOWN = 8, 12


def show(report: TrialsReport) -> None:
    if partial := wording.partial(report):
        say(partial, "bold red")
    for table in report.tables[:TABLES_SHOWN]:
        say(f"Worth using for {wording.title(table)}:", "bold")
        for line in wording.worth_using(table):
            say(f"  {line}")
    if wording.any_worth_using(report):
        say("Each is the cheapest way to its quality. Overlapping intervals may swap places.", "dim")
    for table in report.tables[:TABLES_SHOWN]:
        _table(table, report.baseline)
    if (hidden := len(report.tables) - TABLES_SHOWN) > 0:
        say(f"And {count(hidden, 'more table')}: see the report (--output or --json).")
    say("Quality counts a failure as 0, ± its 95% interval. Costs are means over successes, in ms.", "dim")
    _failures(report)
    terminal.findings(report.findings, report.finding_counts)


def _table(table: Table, baseline: str | None) -> None:
    say()
    say(wording.title(table), "bold")
    terminal.table(("Method", "Trials", "OK", "Quality", "kB", "Cold", "Warm", "Amort."), map(_row, table.methods))
    rows = [
        (
            arm.name,
            paired.questions,
            wording.estimate(paired.quality_operational_delta, paired.quality_operational_delta_interval, "+"),
            wording.reuse(paired.break_even),
        )
        for arm in table.methods
        if (paired := arm.against_baseline)
    ]
    if rows:
        say()
        terminal.table((f"Against {baseline}", "Questions", "Quality", "Costs no more"), rows)


def _row(arm: Arm) -> list[str | None]:
    size = None if arm.serialized_payload_bytes is None else arm.serialized_payload_bytes / 1000
    costs = size, arm.cost_cold_ms, arm.cost_warm_query_ms, arm.cost_amortized_ms
    quality = wording.estimate(arm.quality_operational, arm.quality_operational_interval)
    return [
        arm.name,
        f"{arm.trials:,}",
        f"{arm.success_rate:.0%}",
        quality,
        *(None if c is None else f"{c:,.0f}" for c in costs),
    ]


def _failures(report: TrialsReport) -> None:
    failed: Counter[tuple[str, str, str | None]] = Counter()
    retried: Counter[tuple[str, str, str | None]] = Counter()
    for ending in report.attempts:
        if ending.status != "success":
            failed[key := (ending.method_id, ending.status, ending.error_code)] += ending.attempts
            retried[key] += ending.superseded
    say()
    attempts = report.records_accepted - report.records_repeated
    say(f"{count(report.trials, 'trial')} in {count(attempts, 'attempt')}, {failed.total():,} failed.")
    if failed:
        rows = ((*key, f"{n:,}", f"{retried[key]:,}") for key, n in failed.most_common(FAILURES_SHOWN))
        terminal.table(("Method", "Status", "Error", "Attempts", "Retried"), rows, text_columns=3)
