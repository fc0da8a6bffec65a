"""Served acceptance from end to end."""

from __future__ import annotations

from collections.abc import Mapping

from inferaudit.acceptance import judge
from inferaudit.acceptance.documents import Role
from inferaudit.acceptance.judge import warn_if_too_low
from inferaudit.acceptance.report import AcceptanceReport, Bucket
from inferaudit.acceptance.served import figures
from inferaudit.acceptance.served.arms import ServedArm, read_arm
from inferaudit.acceptance.served.report import Collapse, Engine, Served, ServedComparison
from inferaudit.acceptance.served.timeline import engines_of, has_collapse, while_healthy
from inferaudit.acceptance.views.names import differing_parts
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.storage.inputs import Match
from inferaudit.telemetry.speculation.periods import DRAFTED, ROUNDS

_MAX_COLLAPSED_SHARE = 0.1
_TYPICAL_COSTS = (0.02, 0.05, 0.1, 0.2)


def measure_served(
    inputs: Mapping[Role, list[Match]], has_buckets: bool, draft_cost: float | None, execution: Execution | None
) -> AcceptanceReport:
    if "gate" in inputs or has_buckets:
        flag = "--gate-dump" if "gate" in inputs else "--buckets"
        raise InputError(f"{flag} needs dumps: served figures do not say at what depth a round was")
    findings = Findings()
    with start(execution) as runner:
        arm, *baselines = arms = [read_arm(runner, role, matches, findings) for role, matches in inputs.items()]
    served = Served(source=arm.source, skipped=[file for side in arms for file in side.skipped])
    overall, comparison, drafts, because = None, None, None, "No draft length is recommended: the input has errors."
    if valid := not findings.error_codes():
        counts_rounds = all(engine.counts_rounds for engine in arm.engines)
        overall = figures.overall_of(figures.clusters_of(arm), counts_rounds, bool(arm.answers), draft_cost)
        comparison = _compare(arm, baselines[0]) if baselines else None
        servers = differing_parts(engine.path for side in arms for engine in side.engines)
        parts = {
            "rounds": overall.n if counts_rounds else None,
            "engines": engines_of(arm, servers),
            "baseline_engines": engines_of(baselines[0], servers) if baselines else [],
            "categories": figures.categories_of(arm),
            "notes": _notes(arm),
        }
        served = served.model_copy(update=parts)
        for engine in served.engines + served.baseline_engines:
            for collapse in engine.collapses:
                findings.warn("drafter_collapsed", describe(engine, collapse), engine.path, collapse.line)
        if not any(engine.collapses for engine in served.engines):
            warn_if_too_low(overall, findings, arm.files[0].path)
        drafts, because = _recommend(arm, served.engines, overall, draft_cost)
    return AcceptanceReport(
        k=len(overall.survival) or None if overall else None,
        valid=valid,
        evidence="served",
        measured_speedup=figures.measured_speedup(arm, baselines[0]) if valid and baselines else None,
        recommended_drafts=drafts,
        recommended_drafts_because=because,
        overall=overall,
        comparison=comparison,
        served=served,
        draft_cost=draft_cost,
        draft_cost_source=None if draft_cost is None else "given",
        files=[file for side in arms for file in side.files],
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _compare(arm: ServedArm, baseline: ServedArm) -> ServedComparison | None:
    """Any drafter beats a collapsed one, so against such a baseline only healthy periods count, on both sides."""
    if has_collapse(baseline):
        arm, baseline = while_healthy(arm), while_healthy(baseline)
    return figures.compare(arm, baseline) if all(side.engines or side.answers for side in (arm, baseline)) else None


def describe(engine: Engine, collapse: Collapse) -> str:
    if collapse.tokens_per_round_before is None:
        return (
            f"the drafter of {engine.label} has almost nothing accepted: {collapse.tokens_per_round:.2f} tokens a round"
        )
    when = f" at {collapse.time}" if collapse.time else f" at line {collapse.line}" if collapse.line else ""
    until = f" at {collapse.recovered_time}" if collapse.recovered_time else ""
    ending = f"recovered{until}" if collapse.recovered else "did not recover"
    return (
        f"the drafter of {engine.label} collapsed{when}, from {collapse.tokens_per_round_before:.2f} to "
        f"{collapse.tokens_per_round:.2f} tokens a round, and {ending}"
    )


def _recommend(
    arm: ServedArm, engines: list[Engine], overall: Bucket, draft_cost: float | None
) -> tuple[int | None, str]:
    if len(lengths := sorted({engine.k for engine in engines if engine.k})) > 1:
        return None, (
            f"No draft length is recommended: the input mixes draft lengths of {', '.join(map(str, lengths))}. "
            "Give each server's run alone."
        )
    fallen = sum(
        collapse.share_of_rounds * (engine.rounds or 0)
        for engine in engines
        for collapse in engine.collapses
        if collapse.tokens_per_round_before
    )
    if fallen > _MAX_COLLAPSED_SHARE * overall.n:
        return None, "No draft length is recommended: the figures mix a working drafter with a collapsed one."
    drafts, because = judge.recommend(overall.survival, draft_cost)
    if overall.survival and draft_cost is None:
        best = (f"{judge.recommend(overall.survival, cost)[0] or 'none'} at {cost:g}" for cost in _TYPICAL_COSTS)
        because += f" The best length would be {', '.join(best)}."
    return drafts, because


def _notes(arm: ServedArm) -> list[str]:
    notes = []
    if any(answer.lengths is None for answer in arm.answers.values()):
        notes.append("EAGLE's answers count the rounds and tokens of each turn, but not acceptance by position.")
    elif arm.answers:
        notes.append("Answers do not say how many tokens were drafted, so positions end at the longest accepted draft.")
        notes.append(
            "The speed-up assumes a chain of drafts, with one draft step for each. A tree of drafts costs more."
        )
    if arm.source == "llama_cpp_log":
        notes.append(
            "llama.cpp's mean len counts only steps with a draft. For older builds, which do not print it, every "
            "step is a round. Compare logs of one build."
        )
    if arm.source == "sglang_log":
        notes.append("SGLang does not count rounds, so each line is weighted by its running requests.")
    if arm.source == "sglang_metrics":
        notes.append("SGLang's gauge covers only the decode steps just before each sample. Its log covers them all.")
    if arm.source == "vllm_metrics":
        notes.append(
            "Counters give their growth between scrapes or, without any, their totals since the server started."
        )
    if any(
        engine.sums[:, DRAFTED].sum() < 0.95 * engine.positions * engine.sums[:, ROUNDS].sum() for engine in arm.engines
    ):
        notes.append(
            "Some drafts were shorter than the draft length, as with n-grams. vLLM does not count steps without a "
            "draft, so the server gains less than these figures suggest."
        )
    return notes
