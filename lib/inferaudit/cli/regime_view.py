"""`inferaudit regime`: its terminal output."""

from statistics import median

from inferaudit.cli import terminal
from inferaudit.cli.terminal import say
from inferaudit.regime import wording
from inferaudit.regime.report import ACTIONS, Regime, RegimeReport
from inferaudit.text import count

ROWS_SHOWN = 10


def show(report: RegimeReport) -> None:
    if not report.sanity.red_flags:
        for line in (*wording.recommendations(report), wording.headline(report)):
            say(line, "bold")
        say()
    say(f"Decision: {report.decision}", "bold red" if report.sanity.red_flags else "bold")
    say(wording.DECISIONS[report.decision])
    for line in wording.caveats(report):
        say(line)
    for load in wording.main_loads(report):
        say()
        if load.load:
            say(f"At {wording.load_name(report, load.load)}", "underline")
        for line in wording.about_load(report, load):
            say(line)
        if len((configs := wording.config_table(report, load)).rows) <= ROWS_SHOWN:
            _table(configs)
        _table(wording.change_table(report, load))
    if len(report.loads) > wording.MAX_LOADS:
        _table(wording.load_table(report))
    if (logs := wording.log_table(report)).rows:
        _table(logs)
        say(f"{logs.title}.", "dim")

    if regimes := report.decision_audit.regimes:
        say()
        headers = "Regime", "Bound by\nMNS", "Bound by\nMBBT", "Gain from\nMNS", "Gain from\nMBBT", "Tests"
        terminal.table(headers, (_row(name, regime) for name, regime in regimes.items()))
        unit = wording.OBJECTIVES[report.objective][1]
        say(f"Medians: the share of the source's steps bound by one limit alone; gains in {unit}.", "dim")
    if (baselines := report.decision_audit.baselines).get("decision_count"):
        say(
            f"Winners named, of {baselines['decision_count']}: telemetry {baselines['binding_correct']}, "
            f"always MNS {baselines['always_mns_correct']}, always MBBT {baselines['always_mbbt_correct']}."
        )
    amounts = {
        "run": len(report.runs),
        "stream": len(report.streams),
        "step": sum(stream.records for stream in report.streams),
        "server log": len({log.path for log in report.logs}),
    }
    read = ", ".join(count(number, noun) for noun, number in amounts.items() if number or noun == "run")
    skipped = f" Skipped {count(len(report.skipped), 'other file')}: see the report." if report.skipped else ""
    say(f"Read {read}.{skipped}", "dim")
    terminal.findings(report.findings, report.finding_counts)
    if recording := wording.recording(report):
        say()
        say(recording[0])
        terminal.verbatim(f"  {recording[1]}")


def _table(table: wording.Table) -> None:
    if table.rows:
        say()
        terminal.table(table.headers, table.rows[:ROWS_SHOWN], table.text_columns)
    if len(table.rows) > ROWS_SHOWN:
        say(f"And {len(table.rows) - ROWS_SHOWN:,} more: see the page (--html) or the report (--json).", "dim")


def _row(name: str, regime: Regime) -> list[str]:
    if regime.expected_winner is None:
        tests = "no winner"
    elif not regime.crossed_response_pass:
        tests = "not crossed"
    elif not regime.binding_pass:
        tests = "not predicted"
    else:
        tests = "ambiguous" if regime.material_ambiguity else "pass"
    return [
        name if name == regime.source else f"{name} ({regime.source})",
        f"{median(row.mns_exclusive_fraction for row in regime.repetitions):.1%}",
        f"{median(row.mbbt_exclusive_fraction for row in regime.repetitions):.1%}",
        *(f"{regime.gain_over_source[action]:+.2f}" for action in ACTIONS),
        tests,
    ]
