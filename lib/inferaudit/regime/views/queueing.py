"""The sections on why requests queued: server logs, step records, and whether those predict the change that pays."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from inferaudit.regime.report import ACTIONS, Decision, Regime, RegimeReport
from inferaudit.regime.views import charts
from inferaudit.regime.views.names import UNITS, config_name, full_name, limits, pairs
from inferaudit.text import count
from inferaudit.view import MAX_ROWS, MAX_SECTIONS, Block, Command, Note, Section, Table, more

DECISIONS: dict[Decision, str] = {
    "STOP_WORKLOAD_NOT_CROSSED": "The sweep does not show each limit winning where it should, so it cannot test "
    "whether step records predict the winner.",
    "STOP_BINDING_NOT_PREDICTIVE": "The step records did not clearly predict the better limit to raise. Go by measured "
    "goodput on this workload.",
    "OPEN_EXACT_ATTRIBUTION_ABLATION": "The step records predicted the better limit to raise, but KV pressure or "
    "queueing with no single cause hides the reason. Find out why requests wait before you rely on them.",
    "STOP_NO_NEW_INSTRUMENTATION_NEEDED": "The step records predicted the better limit to raise every time. On this "
    "workload, you can rely on them.",
}
_CAUSES = {
    "none": "rarely queued",
    "mns": "MNS reached",
    "mbbt": "MBBT used up",
    "both": "both limits reached",
    "kv": "KV cache full",
    "deferred": "deferred requests",
    "other": "neither limit",
    "unknown": "cannot tell",
}


def sections(report: RegimeReport) -> Iterator[Section]:
    yield Section("What the server logs show, over all of a server's loads", _logs(report))
    if report.decision == "STOP_NO_STEP_RECORDS":
        yield Section("What recording would add", _how_to_record(report))
        return
    hidden = more(len(report.configs) - charts.MAX_CONFIGS, "configs")
    yield Section("What bound each step", [charts.bound_steps(report), hidden])
    yield Section("Do step records predict which raise pays?", list(_predictions(report)))
    regimes = report.decision_audit.regimes
    gates = (row for name, regime in regimes.items() for row in _gates(_regime_name(report, name), regime, report))
    table = Table(("Regime", "Gate", "Measured", "Needed", "Margin", "Result"), gates, 2)
    yield Section("The gates", [table])


def _logs(report: RegimeReport) -> list[Block]:
    by_id = {config.config_id: config for config in report.configs}
    logs = sorted(
        (log for log in report.logs if log.verdict and log.config_ids), key=lambda log: (log.mns or 0, log.mbbt or 0)
    )
    rows = (
        (
            config_name(report, by_id[log.config_ids[0]]),
            _CAUSES.get(log.verdict or "", log.verdict),
            None if log.queued_fraction is None else f"{log.queued_fraction:.0%}",
            None if log.peak_running is None else f"{log.peak_running:,}",
            None if log.peak_kv_usage is None else f"{log.peak_kv_usage:.0%}",
        )
        for log in logs[:MAX_ROWS]
    )
    headers = "Server", "Queued because", "Queued", "Most running", "Peak KV"
    table = Table(headers, rows, 2).without_empty_columns()
    return [table, more(len(logs) - MAX_ROWS, "logs"), *_failed_starts(report)]


def _failed_starts(report: RegimeReport) -> Iterator[str]:
    for log in [log for log in report.logs if log.failed_to_start][:MAX_SECTIONS]:
        settings = ", ".join(pairs(limits(log) | log.settings))
        yield f"A server{f' with {settings}' if settings else ''} did not start: {log.failed_to_start} ({log.path})."


def _how_to_record(report: RegimeReport) -> list[Block]:
    explained = len({name for log in report.logs if log.verdict for name in log.config_ids})
    basis = (
        f"Evidence: {report.evidence} (logs or metrics, for {explained} of {count(len(report.configs), 'config')})."
        if explained
        else "Evidence: none (the logs have no statistics lines, which would show why requests queued)."
        if any(log.config_ids for log in report.logs)
        else "Evidence: none (results alone). Keep each server's log beside its results to learn why requests queued."
    )
    if report.engine == "sglang":
        how = "SGLang has no step recorder, but a log of every step would show which limit held the queue:"
        return [basis, how, Command("python -m sglang.launch_server --decode-log-interval 1 ... 2>&1 | tee server.log")]
    how = (
        "Step records would show which limit held the queue at every step, and whether that predicts the change that "
        "pays. To record them, serve with this, keep the steps folder with the results, and benchmark with "
        "--save-detailed:"
    )
    command = "INFERAUDIT_STEPS_DIR=steps vllm serve MODEL --scheduler-cls inferaudit.recorder.Scheduler"
    return [basis, how, Command(command)]


def _predictions(report: RegimeReport) -> Iterator[Block]:
    audit = report.decision_audit
    yield DECISIONS[report.decision]
    if audit.missing_configs:
        yield f"To complete the design, add: {', '.join(audit.missing_configs)}."
    if audit.regimes:
        headers = "Regime", "Bound by\nMNS", "Bound by\nMBBT", "Gain from\nMNS", "Gain from\nMBBT", "Tests"
        yield Table(headers, (_row(_regime_name(report, name), regime) for name, regime in audit.regimes.items()))
        yield Note(
            "A regime is a config from which each limit was raised alone. Figures are medians: the share of its steps "
            f"that one limit alone bound, and the gain in {UNITS[report.objective]}."
        )
    if tested := audit.baselines.get("decision_count"):
        yield (
            f"Step records named the winner in {audit.baselines['binding_correct']} of {count(tested, 'repeat')}. "
            f"Always raising MNS would be right in {audit.baselines['always_mns_correct']}, and always raising MBBT "
            f"in {audit.baselines['always_mbbt_correct']}."
        )


def _regime_name(report: RegimeReport, name: str) -> str:
    source = report.decision_audit.regimes[name].source
    config = next((config for config in report.configs if config.config_id == source), None)
    if name != source:
        return f"{name} ({source})"
    return full_name(report, config) if config else name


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
        name,
        f"{median(row.mns_exclusive_fraction for row in regime.repetitions):.1%}",
        f"{median(row.mbbt_exclusive_fraction for row in regime.repetitions):.1%}",
        *(f"{regime.gain_over_source[action]:+.2f}" for action in ACTIONS),
        tests,
    ]


def _gates(name: str, regime: Regime, report: RegimeReport) -> Iterator[tuple[str, ...]]:
    def row(gate: str, value: float, needed: float, at_least: bool = True) -> tuple[str, ...]:
        margin = value - needed if at_least else needed - value
        result = "pass" if (margin >= 0 if at_least else margin > 0) else "FAIL" if at_least else "ambiguous"
        bound = f"{'at least' if at_least else 'under'} {needed:.1%}"
        return name, gate, f"{value:.1%}", bound, f"{margin:+.1%}", result

    gates, repeats, winner = report.gates, regime.repetitions, regime.expected_winner
    if winner is None:
        yield name, "a winner in every repeat", "none", "-", "-", "not tested"
        return
    margins = [
        margin if r.observed_winner == winner else -margin
        for r in repeats
        if (margin := r.relative_winner_margin_over_source) is not None
    ]
    if margins:
        yield row(f"smallest lead of {winner.upper()}", min(margins), gates.minimum_relative_winner_margin)
    winning, losing = regime.winning_exclusive_median or 0, regime.losing_exclusive_median or 0
    yield row(f"steps bound by {winner.upper()} alone", winning, gates.minimum_exclusive_fraction)
    ratio = gates.minimum_exclusive_ratio
    yield row(f"{ratio:g} times the other limit's steps", winning, ratio * losing)
    predicted = sum(r.prediction_correct and r.phase_stable for r in repeats)
    yield row("repeats predicted, in every phase", predicted / len(repeats), 1)
    yield row("steps with no single cause", regime.ambiguity_median, regime.exclusive_gap_median, at_least=False)
    yield row("peak KV use", regime.kv_usage_max_median, gates.material_kv_usage, at_least=False)
    measured, result = ("some", "ambiguous") if regime.any_preemption else ("none", "pass")
    yield name, "preemptions", measured, "none", "-", result
