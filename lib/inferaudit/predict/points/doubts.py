"""When a point is too far from what was measured, or the fit too poor, to be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from inferaudit.predict.model.draws import same_workload
from inferaudit.predict.model.fitting import Fitted, Replayed
from inferaudit.predict.model.measured import KnownRequests, Setting
from inferaudit.predict.model.outcome import ReplayOutcome
from inferaudit.predict.points.plain_curve import contradiction, on_line

FAR, TOO_FAR = 4, 32
"""Factors of the batch, the context or the prompts."""
_MANY_HITS = 0.1


def doubts(
    fitted: Fitted, setting: Setting, outcomes: Sequence[ReplayOutcome], traced: bool
) -> tuple[dict[str, str], str | None]:
    """Return warnings by code, and the reason to withhold the point's figures if there is one."""
    runs, context = fitted.runs, fmean(outcome.peak_context() for outcome in outcomes)
    fullest = max(run.peak_context for run in runs)
    message, factor = _distance(runs, setting, outcomes, context / max(fullest, 1), traced)
    reason = message if factor > TOO_FAR else None
    warnings = {"far_from_measured": message} if message and not reason else {}
    if setting.kv_tokens is None and not fitted.parameters.cap_tokens and context > 1.25 * fullest:
        warnings["cache_size_unknown"] = (
            f"it needs about {context:,.0f} tokens of KV cache, more than any measured run. Give --kv-tokens"
        )
    if traced and fitted.parameters.cached_share:
        warnings["prefill_cost_guessed"] = (
            "the cost of its prefill rests on a guess at the measured runs' prefix hits. "
            "Measure a run of prompts that share nothing"
        )
    if any(run.fitted and not run.reproduced for run in fitted.summary.runs):
        warnings["poor_fit"] = "the fit does not reproduce the runs that it was made from"
    alike = [replayed.run for replayed in runs if same_workload(replayed.run, runs[0].run)]
    if fitted.is_unfit and (pair := contradiction(alike)):
        reason = (
            f"{pair[1].path} is far quicker than {pair[0].path}, under no less load. Repeat them or, if they are of "
            "different servers, predict each server alone"
        )
    elif fitted.is_unfit and not traced and on_line("output_throughput", setting, alike):
        warnings["plain_curve"] = "no model reproduces the runs, so this is a straight line between two of them"
    return warnings, reason


def _distance(
    runs: Sequence[Replayed], setting: Setting, outcomes: Sequence[ReplayOutcome], more_context: float, traced: bool
) -> tuple[str | None, float]:
    """Say how a point is far from the runs, if it is. Also return the largest factor by which it exceeds them."""
    batch = fmean(outcome.batch() for outcome in outcomes)
    more_batch, least = batch / max(run.batch for run in runs), min(run.batch for run in runs)
    prompts = outcomes[0].prompt_tokens / max(run.run.prompt_tokens for run in runs) if traced else 1
    factors = {
        f"its batches of about {batch:,.0f} requests are {more_batch:.0f} times the largest measured": more_batch,
        f"it holds {more_context:.0f} times as many tokens in the cache as any measured run": more_context,
        f"its prompts are {prompts:.0f} times as long as the measured ones": prompts,
    }
    message, factor = max(factors.items(), key=lambda pair: pair[1])
    if factor > FAR:
        return message, factor
    if least > FAR * batch:
        return f"its batches are {least / batch:.0f} times smaller than any measured", factor
    if setting.mbbt > 2 * FAR * max(run.run.setting.mbbt for run in runs):
        return "its MBBT is many times any measured, and larger steps leave less memory for the cache", factor
    if 2 * FAR * setting.mbbt < min(run.run.setting.mbbt for run in runs):
        return "its MBBT is a small part of any measured, so its steps are unlike theirs", factor
    return None, factor


def of_trace_hits(setting: Setting, trace: KnownRequests, hit_rate: float, is_cache_full: bool) -> dict[str, str]:
    """Return warnings by code, where a trace's prefix hits may make a point look worse than it is."""
    if trace.cached_tokens and setting.kv_tokens is None:
        return {"hits_unknown": "the cache's size is unknown, so more of the prompts may hit it. Give --kv-tokens"}
    if is_cache_full and hit_rate >= _MANY_HITS:
        return {
            "shared_blocks": "the cache fills, but each request is given its own copy of its prefix. "
            "Where running requests share one, the server holds more of them"
        }
    return {}
