"""Tries discrete alternatives that Gauss-Newton cannot reach: experts, shared prefixes, and a full KV cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferaudit.predict.model.measured import MeasuredRun
from inferaudit.predict.model.parameters import NAMES, Parameters
from inferaudit.predict.model.solver import Problem, Solution, first_guess, misfit_of, solve

# What another explanation must gain, in units of the loss: against no knowledge, and against a stated fact.
_UNSTATED, _OVERRULED = 3.0, 8.0
_POOR_MISFIT, _LONG_PROMPT, _CHEAP_PREFILL = 0.8, 500, -1.0
_CACHED_SHARES, _CAPS = (0.5, 0.7, 0.85), (0.9, 1.1, 1.35, 1.7)


def solutions(problem: Problem) -> list[Solution]:
    """Fit what the runs state, and then each other explanation that they leave room for. The best comes first."""
    runs = [run for run, _, _ in problem.runs]
    stated = Parameters(
        0.02,
        async_scheduling=next((run.async_scheduling for run in runs if run.async_scheduling is not None), True),
        kv_tokens=runs[0].setting.kv_tokens,
        has_experts=any(run.has_experts for run in runs),
    )
    ranked, penalties = [solve(problem, first_guess(problem, stated))], 0.0
    for explain in (_shared_prefixes, _capped_batch, _other_architecture):
        best = ranked[0]
        costs = {replace(start, scores=stated.scores): cost for start, cost in explain(best, runs)}
        starts = {first_guess(problem, start): cost for start, cost in costs.items()}
        if starts:
            start = min(starts, key=lambda start: misfit_of(problem, start, 1))
            other = solve(problem, start)
            ranked.append(other._replace(loss=other.loss + penalties + starts[start]))
            penalties += starts[start] * (ranked[-1].loss < best.loss)
            ranked.sort(key=lambda solution: solution.loss)
    return ranked


def _batch(run: MeasuredRun) -> float:
    """Return the mean number of decoding requests by Little's law, or 0 if the run lacks the figures."""
    tpot_ms = run.figures.get("tpot_p50_ms") or run.figures.get("tpot_mean_ms", 0)
    return run.figures.get("output_throughput", 0) * tpot_ms / 1000


def _shared_prefixes(best: Solution, runs: Sequence[MeasuredRun]) -> Iterator[tuple[Parameters, float]]:
    """Propose prefix hits where the cache's size matters. Elsewhere a cheap prefill explains the runs as well."""
    may_matter = any(
        run.cached_share is None and run.setting.kv_tokens and run.prompt_tokens >= _LONG_PROMPT for run in runs
    )
    if may_matter and (best.misfit > _POOR_MISFIT or best.parameters.scores[NAMES.index("token")] < _CHEAP_PREFILL):
        yield from ((replace(best.parameters, cached_share=share), _UNSTATED) for share in _CACHED_SHARES)


def _capped_batch(best: Solution, runs: Sequence[MeasuredRun]) -> Iterator[tuple[Parameters, float]]:
    """Propose a full cache where the first token waits long while the batch stays well below the limits."""
    for run in sorted(runs, key=_batch, reverse=True) if best.misfit > _POOR_MISFIT else ():
        setting = run.setting
        allowed = min(setting.mns, setting.concurrency or setting.requests)
        waited = run.figures.get("ttft_p50_ms", 0) > 0.15 * run.answer_tokens * run.figures.get("tpot_p50_ms", 0)
        if setting.kv_tokens is None and waited and 1 < _batch(run) < 0.8 * allowed:
            held = _batch(run) * (run.prompt_tokens * (1 - (run.cached_share or 0)) + run.answer_tokens / 2)
            sizes = (int(float(f"{cap * held:.2g}")) for cap in _CAPS)
            yield from ((replace(best.parameters, cap_tokens=size), _UNSTATED) for size in sizes)
            return


def _other_architecture(best: Solution, runs: Sequence[MeasuredRun]) -> Iterator[tuple[Parameters, float]]:
    """Propose experts in place of dense, or the reverse. Only runs at different batch sizes tell them apart."""
    batches = [batch for run in runs if (batch := _batch(run))]
    is_stated = any(run.has_experts is not None for run in runs)
    if batches and max(batches) > 1.5 * min(batches) and (best.misfit > _POOR_MISFIT or not is_stated):
        other = replace(best.parameters, has_experts=not best.parameters.has_experts)
        yield other, _OVERRULED if is_stated else _UNSTATED
