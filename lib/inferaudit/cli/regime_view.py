"""`inferaudit regime`: its terminal output."""

from statistics import median

from inferaudit.cli import terminal
from inferaudit.cli.terminal import say
from inferaudit.regime import wording
from inferaudit.regime.report import ACTIONS, Regime, RegimeReport
from inferaudit.text import count


def show(report: RegimeReport) -> None:
    for line in wording.recommendations(report):
        say(line, "bold")
    if report.best_config:
        say()
    say(f"Decision: {report.decision}", "bold red" if report.sanity.red_flags else "bold")
    say(wording.DECISIONS[report.decision])
    for line in wording.caveats(report):
        say(line)

    if regimes := report.decision_audit.regimes:
        say()
        headers = "Regime", "Bound by\nMNS", "Bound by\nMBBT", "Gain from\nMNS", "Gain from\nMBBT", "Tests"
        terminal.table(headers, (_row(name, regime) for name, regime in regimes.items()))
        say("Medians: the share of the source's steps bound by one limit alone; gains in req/s.", "dim")
    if (baselines := report.decision_audit.baselines).get("decision_count"):
        say(
            f"Winners named, of {baselines['decision_count']}: telemetry {baselines['binding_correct']}, "
            f"always MNS {baselines['always_mns_correct']}, always MBBT {baselines['always_mbbt_correct']}."
        )
    steps = sum(stream.records for stream in report.streams)
    say(
        f"Read {count(len(report.runs), 'run')}, {count(len(report.streams), 'stream')}, {count(steps, 'step')}.", "dim"
    )
    terminal.findings(report.findings, report.finding_counts)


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
