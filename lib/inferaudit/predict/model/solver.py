"""Gauss-Newton through the replay: from one start to the parameters that best reproduce the runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from inferaudit.errors import InputError
from inferaudit.predict.model.draws import Spread, first_spread, sampling_error
from inferaudit.predict.model.measured import MAX_REQUESTS, MeasuredRun
from inferaudit.predict.model.outcome import CacheTooSmall, Floats, ReplayOutcome
from inferaudit.predict.model.parameters import NAMES, STREAM_LAG, WIDTHS, Parameters, tolerance

_MOST_DRAWS, _REPLAYED_REQUESTS = 24, 9_000
_ROUNDS, _PROBE, _LONGEST_MOVE = 6, 0.15, 1.5
_STEP_TOLERANCE, _SETTLED, _PROBED_REQUESTS = 0.03, 1.0, 2000
# Inputs are rounded to this log grid, finer than any tolerance, so that a tiny change does not give another fit.
_GRID = 0.01


class Solution(NamedTuple):
    parameters: Parameters
    covariance: Floats
    loss: float
    misfit: float
    """The mean loss of a figure. Under 1, the figures are matched about as closely as repeats match each other."""


def draws_for(requests: int) -> int:
    """Return how many seeds to replay. A run of many requests varies less, so it needs fewer."""
    return max(3, min(_MOST_DRAWS, _REPLAYED_REQUESTS // requests))


def names_of(run: MeasuredRun) -> tuple[str, ...]:
    return tuple(name for name, value in run.figures.items() if value > 0 and tolerance(name))


def replay_run(run: MeasuredRun, spread: Spread, parameters: Parameters, seed: int) -> ReplayOutcome:
    try:
        return parameters.replay(run, spread, run.setting, seed)
    except CacheTooSmall as error:
        raise InputError(f"{run.path}: {error}. Check --kv-tokens: it counts tokens, not blocks.") from None


def _unknown_lengths(name: str, run: MeasuredRun, spread: Spread) -> float:
    """Return the sampling error of an E2E percentile, where the run saved only its mean lengths."""
    is_percentile = name.startswith("e2e_p") and run.requests is None
    return sampling_error(name, spread, run.setting.requests) if is_percentile else 0.0


def _on_grid(run: MeasuredRun) -> MeasuredRun:
    def snapped(value: float) -> float:
        return math.exp(round(math.log(value) / _GRID) * _GRID) if value > 0 else value

    prompts, answers = (n if n % 1 == 0 else snapped(n) for n in (run.prompt_tokens, run.answer_tokens))
    figures = {name: snapped(value) for name, value in run.figures.items()}
    return replace(run, prompt_tokens=prompts, answer_tokens=answers, figures=figures)


class Problem:
    """The runs' figures and step times as one vector of logarithms, measured and modelled."""

    def __init__(self, runs: Sequence[MeasuredRun], every_run: Sequence[MeasuredRun]) -> None:
        runs, every_run = list(map(_on_grid, runs)), list(map(_on_grid, every_run))
        self.runs = [(run, first_spread(run, every_run), names_of(run)) for run in runs]
        self.groups = [(run, group) for run in runs for group in run.steps if group.seconds > 0]
        self.names = [name for _, _, names in self.runs for name in names]
        self.measured = np.log(
            [
                *(run.figures[name] for run, _, names in self.runs for name in names),
                *(g.seconds for _, g in self.groups),
            ]
        )
        step_tolerances = (_STEP_TOLERANCE * math.sqrt(1 + 10 / group.steps) for _, group in self.groups)
        figure_tolerances = (
            math.hypot(tolerance(name) or 0, _unknown_lengths(name, run, spread))
            for run, spread, names in self.runs
            for name in names
        )
        self.tolerances = np.array([*figure_tolerances, *step_tolerances])
        self.requests = sum(run.setting.requests for run in runs)
        self.longest = max(run.setting.requests for run in runs)

    def model(self, parameters: Parameters, draws: int, most: int = MAX_REQUESTS) -> Floats:
        """Return one row for each draw, of at most `most` requests a run."""
        runs = [
            (replace(run, setting=replace(run.setting, requests=min(run.setting.requests, most))), spread, names)
            for run, spread, names in self.runs
        ]
        costs, steps = parameters.costs(), []
        for run, group in self.groups:
            context = group.context_tokens or group.decodes * (run.prompt_tokens + run.answer_tokens / 2)
            pairs = group.prefill_tokens * run.prompt_tokens / 2
            steps.append(
                math.log(costs.of_step(group.prefill_tokens, group.prefill_requests, pairs, group.decodes, context))
            )
        return np.array(
            [
                np.concatenate(
                    [
                        *(replay_run(run, spread, parameters, seed).figures(names) for run, spread, names in runs),
                        steps,
                    ]
                )
                for seed in range(draws)
            ]
        )


def first_guess(problem: Problem, parameters: Parameters) -> Parameters:
    """Scale all step costs together, until the replay's time for each token is the measured one."""
    for latency in ("tpot", "itl", "e2e", "ttft"):
        if chosen := [n for n, name in enumerate(problem.names) if name in (f"{latency}_p50_ms", f"{latency}_mean_ms")]:
            break
    chosen = chosen or [n for n, name in enumerate(problem.names) if name != "output_throughput"]
    for _ in range(6):
        miss = float((problem.measured - problem.model(parameters, 1)[0])[chosen].mean())
        parameters = replace(parameters, scale_s=parameters.scale_s * math.exp(0.7 * max(-2, min(miss, 2))))
        if abs(miss) < 0.05:
            break
    return parameters


def _loss(misses: Floats, scores: Sequence[float] | Floats) -> float:
    """Soft L1 on the misses, so that one figure that the model cannot match does not bend the rest."""
    return float(2 * np.sqrt(1 + misses**2).sum() + np.square(scores).sum())


def _linear_solution(slopes: Floats, misses: Floats, scores: Sequence[float]) -> tuple[Floats, float, Floats]:
    """Return the best move if figures were linear in the parameters, its loss, and the curvature there."""
    move: Floats = np.zeros(len(scores))
    for _ in range(12):
        weighted = slopes.T / np.sqrt(1 + (misses + slopes @ move) ** 2)
        curvature = weighted @ slopes + np.eye(len(scores))
        move = -np.linalg.solve(curvature, weighted @ misses + scores).astype(float)
    return move, _loss(misses + slopes @ move, move + scores), curvature


def _rival_starts(problem: Problem, parameters: Parameters) -> list[Parameters]:
    """Return restart points that Gauss-Newton cannot reach: async scheduling flipped, and a long stream lag."""
    starts = [parameters.moved(STREAM_LAG * (score - STREAM_LAG @ parameters.scores)) for score in (1.6, 2, 2.4)]
    starts *= any(run.setting.concurrency for run, _, _ in problem.runs)
    if all(run.async_scheduling is None for run, _, _ in problem.runs):
        starts.append(replace(parameters, async_scheduling=not parameters.async_scheduling))
    return starts


def solve(problem: Problem, parameters: Parameters) -> Solution:
    """Run Gauss-Newton on a few seeds. More seeds remove their bias, and show how noisy each figure is."""
    few, many = (2 if problem.requests <= 500 else 1), max(3, draws_for(problem.requests) // 2)
    few += 2 * (problem.requests <= 100)
    for round_number in range(_ROUNDS):
        draws = problem.model(parameters, max(few, many))
        here, scale = draws[:few].mean(axis=0), np.hypot(problem.tolerances, draws.std(axis=0))
        target = problem.measured + here - draws.mean(axis=0)
        # Slopes are probed on only the first requests of a long run, which respond as the whole run does.
        start = problem.model(parameters, few, _PROBED_REQUESTS)[0] if problem.longest > _PROBED_REQUESTS else here
        steps = _PROBE / WIDTHS.clip(0.6)
        probes = [
            problem.model(parameters.moved(step), few, _PROBED_REQUESTS).mean(axis=0) if matters else start
            for step, matters in zip(np.diag(steps), _have_effect(problem, parameters), strict=True)
        ]
        slopes = (np.array(probes) - start).T / steps / scale[:, None]
        misses = (here - target) / scale
        move, expected, curvature = _linear_solution(slopes, misses, parameters.scores)
        for other in _rival_starts(problem, parameters) if round_number in (1, 3) else ():
            other_misses = (problem.model(other, few).mean(axis=0) - target) / scale
            other_move, other_expected, _ = _linear_solution(slopes, other_misses, other.scores)
            if other_expected + 2 < expected:
                parameters, misses, move, expected = other, other_misses, other_move, other_expected + 2
        move *= min(1, _LONGEST_MOVE / max(np.abs(move).max(), 1e-9))
        for share in (1, 0.5, 0.2):
            tried = parameters.moved(share * move)
            after = (problem.model(tried, few).mean(axis=0) - target) / scale
            if _loss(after, tried.scores) < _loss(misses, parameters.scores):
                parameters = tried
                break
        if round_number >= 3 and _loss(misses, parameters.scores) - expected < _SETTLED:
            break
    misfit = misfit_of(problem, parameters, many)
    loss = misfit + float(np.square(parameters.scores).sum())
    return Solution(parameters, np.linalg.inv(curvature).astype(float), loss, misfit / len(problem.measured))


def misfit_of(problem: Problem, parameters: Parameters, draws: int) -> float:
    modelled = problem.model(parameters, draws)
    misses = (modelled.mean(axis=0) - problem.measured) / np.hypot(problem.tolerances, modelled.std(axis=0))
    return _loss(misses, ()) - 2 * len(misses)


def _have_effect(problem: Problem, parameters: Parameters) -> list[bool]:
    """Return which parameters these runs depend on, so that no replay is spent probing the others."""
    drawn = [spread for run, spread, _ in problem.runs if run.requests is None]
    used = dict.fromkeys(("experts", "experts_half"), parameters.has_experts)
    used |= dict.fromkeys(("answers", "cap", "tail"), any(spread.answers for spread in drawn))
    used["prompts"] = any(spread.prompts for spread in drawn)
    return [used.get(name, True) for name in NAMES]
