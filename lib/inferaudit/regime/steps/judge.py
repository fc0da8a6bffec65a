"""From the figures of each run to sanity, regimes and the decision."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

from inferaudit.regime.changes import beats
from inferaudit.regime.evidence import Design, Evidence
from inferaudit.regime.gates import Gates
from inferaudit.regime.report import (
    ACTIONS,
    Action,
    Binding,
    Decision,
    DecisionAudit,
    Regime,
    Repetition,
    Run,
    Sanity,
    Winner,
)
from inferaudit.regime.steps import grid
from inferaudit.stats.percentiles import Extent, extent

RunsByRepetition = dict[tuple[str, int], Run]


def check_sanity(evidence: Evidence) -> Sanity:
    runs, errors = evidence.runs, evidence.findings.error_codes()
    used_streams = [stream for stream in evidence.streams if stream.config_id is not None]
    invariants = {
        "all_run_invariants": evidence.all_runs_present and all(all(run.invariants.values()) for run in runs),
        "all_stream_invariants": evidence.all_streams_sound and all(all(s.invariants.values()) for s in used_streams),
        "nonnegative_counters": "negative_counter" not in errors,
        "ratios_bounded": "ratio_out_of_range" not in errors,
        **evidence.invariants,
    }

    def spread(values: Sequence[float | None]) -> Extent | None:
        return extent(np.array([value for value in values if value is not None], float))

    return Sanity(
        runs=len(runs),
        invariants=invariants,
        red_flags=list(dict.fromkeys([*(name for name, held in invariants.items() if not held), *errors])),
        mns_values=spread([run.mns for run in runs]),
        mbbt_values=spread([run.mbbt for run in runs]),
        pass_rate=spread([run.outcome.pass_rate for run in runs]),
        slo_goodput_req_s=spread([run.outcome.slo_goodput_req_s for run in runs]),
        telemetry_records_per_run=spread([run.binding.records for run in runs if run.binding]),
    )


def decide(evidence: Evidence, gates: Gates, stock: bool) -> DecisionAudit:
    """Test every regime, and choose the decision. The data must have passed `check_sanity`."""
    if evidence.level != "exact":
        return DecisionAudit(decision="STOP_NO_STEP_RECORDS")
    runs = {(run.config_id, run.repetition): run for run in evidence.runs}
    regimes = {name: judge_regime(design, runs, gates, stock) for name, design in evidence.designs.items()}
    tested = [regime for regime in regimes.values() if regime.expected_winner]
    lacking = [action for action in ACTIONS if stock and all(r.expected_winner != action for r in tested)]
    crossed = not lacking and all(regime.crossed_response_pass for regime in tested)
    binding = bool(tested) and all(regime.binding_pass for regime in tested)
    ambiguous = any(regime.material_ambiguity for regime in tested)

    decision: Decision
    if not crossed:
        decision = "STOP_WORKLOAD_NOT_CROSSED"
    elif not binding:
        decision = "STOP_BINDING_NOT_PREDICTIVE"
    elif ambiguous:
        decision = "OPEN_EXACT_ATTRIBUTION_ABLATION"
    else:
        decision = "STOP_NO_NEW_INSTRUMENTATION_NEEDED"
    rows = [row for regime in tested for row in regime.repetitions]
    misleading = [name for name, regime in regimes.items() if regime.misleading]
    return DecisionAudit(
        decision=decision,
        crossed_response_pass=crossed,
        binding_pass=binding,
        material_ambiguity=ambiguous,
        baselines={
            "decision_count": len(rows),
            "always_mns_correct": sum(row.observed_winner == "mns" for row in rows),
            "always_mbbt_correct": sum(row.observed_winner == "mbbt" for row in rows),
            "binding_correct": sum(row.prediction_correct for row in rows),
        },
        regimes=regimes,
        misleading_count=len(misleading),
        misleading_regimes=misleading,
        missing_configs=grid.missing_configs(evidence.runs, lacking, gates),
    )


def judge_regime(design: Design, runs: RunsByRepetition, gates: Gates, stock: bool) -> Regime:
    margin = gates.minimum_relative_winner_margin
    rows = [_repetition(design, number, runs, stock) for number in design.repetitions]
    bindings = [binding for number in design.repetitions if (binding := runs[design.source, number].binding)]

    def always_wins(action: Action) -> bool:
        margins = [row.relative_winner_margin_over_source if row.observed_winner == action else None for row in rows]
        return all(value is not None and value >= margin for value in margins)

    expected = design.expected_winner or next((action for action in ACTIONS if always_wins(action)), None)
    shares = {action: median(binding.exclusive_fraction(action) for binding in bindings) for action in ACTIONS}
    winning = losing = ratio_pass = binding_pass = None
    if expected:
        winning, losing = shares[expected], shares["mbbt" if expected == "mns" else "mns"]
        ratio_pass = winning >= gates.minimum_exclusive_ratio * losing
        predictive = all(row.prediction_correct and row.phase_stable for row in rows)
        binding_pass = predictive and ratio_pass and winning >= gates.minimum_exclusive_fraction

    source = median(row.source_goodput_req_s for row in rows)
    gains = {action: median(row.goodput(action) for row in rows) - source for action in ACTIONS}
    better = max(ACTIONS, key=lambda action: (gains[action], shares[action]))
    pays = all(beats(row.goodput(better), row.source_goodput_req_s, margin) for row in rows)
    bound = grid.binding_limit(bindings, gates)
    return Regime(
        source=design.source,
        actions=design.actions,
        recommendation=better if pays else "keep",
        gain_over_source=gains,
        source_goodput_req_s=source,
        binding_limit=bound,
        misleading=bound is not None and not beats(source + gains[bound], source, margin),
        expected_winner=expected,
        crossed_response_pass=always_wins(expected) if expected else None,
        binding_pass=binding_pass,
        exclusive_ratio_pass=ratio_pass,
        winning_exclusive_median=winning,
        losing_exclusive_median=losing,
        **_ambiguity(bindings, gates),
        repetitions=rows,
    )


def _ambiguity(bindings: Sequence[Binding], gates: Gates) -> dict[str, Any]:
    """Return the fields of `Regime` that say whether KV pressure or mixed causes hide why requests queued."""
    ambiguity = median(binding.both_fraction + binding.waiting_unresolved_fraction for binding in bindings)
    gap = median(abs(binding.mns_exclusive_fraction - binding.mbbt_exclusive_fraction) for binding in bindings)
    kv_usage = median(binding.kv_usage_max for binding in bindings if binding.kv_usage_max is not None)
    preempted = any(binding.preemptions for binding in bindings)
    return {
        "material_ambiguity": ambiguity >= gap or kv_usage >= gates.material_kv_usage or preempted,
        "ambiguity_median": ambiguity,
        "exclusive_gap_median": gap,
        "kv_usage_max_median": kv_usage,
        "any_preemption": preempted,
    }


def _larger(mns: float, mbbt: float) -> Winner:
    return "mns" if mns > mbbt else "mbbt" if mbbt > mns else "tie"


def _repetition(design: Design, number: int, runs: RunsByRepetition, stock: bool) -> Repetition:
    source = runs[design.source, number]
    assert source.binding is not None
    base = source.value
    mns, mbbt = (runs[design.actions[action], number].value for action in ACTIONS)
    scale = base or (max(mns, mbbt) if stock else 0)
    predicted = _larger(*map(source.binding.exclusive_fraction, ACTIONS))
    phases = {key: _larger(*map(phase.exclusive_fraction, ACTIONS)) for key, phase in source.phases.items() if phase}
    return Repetition(
        repetition=number,
        source_goodput_req_s=base,
        mns_target_goodput_req_s=mns,
        mbbt_target_goodput_req_s=mbbt,
        observed_winner=_larger(mns, mbbt),
        relative_winner_margin_over_source=abs(mns - mbbt) / scale if scale else None,
        mns_exclusive_fraction=source.binding.mns_exclusive_fraction,
        mbbt_exclusive_fraction=source.binding.mbbt_exclusive_fraction,
        predicted_winner=predicted,
        prediction_correct=predicted == _larger(mns, mbbt),
        phase_predictions=phases,
        phase_stable=all(phase == predicted for phase in phases.values()),
    )
