"""The audit's answer in plain words."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.regime.report import Action, Decision, RegimeReport

FLAGS: dict[Action, str] = {"mns": "--max-num-seqs", "mbbt": "--max-num-batched-tokens"}
DECISIONS: dict[Decision, str] = {
    "STOP_DATA_INVALID": "The data failed the audit, so there is no recommendation. Mend or rerun what is listed.",
    "STOP_WORKLOAD_NOT_CROSSED": "The sweep does not show each limit winning where it should, so it cannot test "
    "whether the telemetry predicts the winner.",
    "STOP_BINDING_NOT_PREDICTIVE": "The step telemetry did not clearly predict the better action. Go by measured "
    "goodput on this workload.",
    "OPEN_EXACT_ATTRIBUTION_ABLATION": "The step telemetry predicted the better action, but KV pressure or queueing "
    "with no single cause blurs why. Attribute the waiting exactly before relying on it.",
    "STOP_NO_NEW_INSTRUMENTATION_NEEDED": "The step telemetry predicted the better action every time. On this "
    "workload, it can tell you which limit to raise.",
}


def recommendations(report: RegimeReport) -> Iterator[str]:
    runs = {run.config_id: run for run in report.runs}
    for regime in report.decision_audit.regimes.values():
        before, action = regime.source_goodput_req_s, regime.recommendation
        if action == "keep":
            margin = report.gates.minimum_relative_winner_margin
            yield f"{regime.source}: keep it. Raising a limit did not add {margin:.0%} goodput in every repetition."
        else:
            old, new = (getattr(runs[config], action) for config in (regime.source, regime.actions[action]))
            gain = f"goodput {before:.2f} -> {before + regime.gain_over_source[action]:.2f} req/s"
            yield f"{regime.source}: raise {FLAGS[action]} from {old} to {new} ({gain})."
    if report.best_config:
        yield f"Best config: {report.best_config.config_id}, at {report.best_config.goodput_req_s:.2f} req/s."


def caveats(report: RegimeReport) -> Iterator[str]:
    audit = report.decision_audit
    if audit.missing_configs:
        yield f"To complete the design, add: {', '.join(audit.missing_configs)}."
    if audit.misleading_regimes:
        names = ", ".join(audit.misleading_regimes)
        gain = f"gained nothing (under {report.gates.minimum_relative_winner_margin:.0%})"
        yield f"A limit binds, but raising it {gain}, in {audit.misleading_count} of the regimes: {names}."
    if any(len(regime.repetitions) == 1 for regime in audit.regimes.values()):
        yield "With a single repetition, chance can decide a winner."
