"""Fits the step cost through the replay, so that the replay reproduces what was measured."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TypeVar

import numpy as np

from inferaudit.predict.model.draws import Spread, first_spread
from inferaudit.predict.model.explanations import solutions
from inferaudit.predict.model.measured import MeasuredRun, Setting
from inferaudit.predict.model.parameters import WIDTHS, Parameters
from inferaudit.predict.model.solver import Problem, draws_for, names_of, replay_run
from inferaudit.predict.report import FIGURES, Check, Fit, RunCheck, Settings
from inferaudit.split import split_by

MAX_FITTED_RUNS, MAX_CHECKED_RUNS = 4, 24
REPRODUCED_WITHIN = {"output_throughput": 0.05, "tpot_p50_ms": 0.05, "ttft_p50_ms": 0.20}
_MAX_FITTED_CONFIGS = 12
_PLAUSIBLE = 4.0
"""An explanation whose loss is within this of the best one's still widens the intervals."""
_UNFIT = 1.35
T = TypeVar("T")


@dataclass(frozen=True)
class Replayed:
    """A measured run, and what the fitted model makes of it."""

    run: MeasuredRun
    spread: Spread
    names: tuple[str, ...]
    draws: tuple[tuple[float, ...], ...]
    """For each seed from 0, the logarithm of each named figure."""
    batch: float
    peak_context: float


@dataclass(frozen=True)
class Fitted:
    parameters: Parameters
    alternatives: tuple[Parameters, ...]
    """Drawn from what the runs leave uncertain."""
    runs: tuple[Replayed, ...]
    """The first has the workload to predict."""
    summary: Fit
    widening: Mapping[str, float] = field(default_factory=dict)
    """By figure, a factor on its margin, from the errors on runs that were held out."""

    @property
    def misfit(self) -> float:
        """The root mean square of the log errors on the measured runs."""
        errors = [math.log1p(check.error) for run in self.summary.runs for check in run.figures.values()]
        return math.sqrt(np.mean(np.square(errors))) if errors else 0.0

    @property
    def is_unfit(self) -> bool:
        """Whether it misses the throughput or the TPOT of a fitted run by far."""
        checks = (
            run.figures.get(name)
            for run in self.summary.runs
            if run.fitted and not run.reproduced
            for name in ("output_throughput", "tpot_p50_ms")
        )
        return any(check and abs(math.log1p(check.error)) > math.log(_UNFIT) for check in checks)


def as_settings(setting: Setting) -> Settings:
    return Settings(**asdict(setting) | {"rate": None if setting.rate == math.inf else setting.rate})


def fit(runs: Sequence[MeasuredRun]) -> Fitted:
    in_order = sorted(runs, key=lambda run: (run.figures.get("output_throughput", 0), sorted(run.figures.items())))
    checked = _spread_out(in_order, MAX_CHECKED_RUNS)
    used = _spread_out(checked, MAX_FITTED_RUNS)
    checked = [runs[0], *(run for run in checked if run is not runs[0])]
    best, *rivals = solutions(Problem(used, runs))
    parameters, covariance = best.parameters, best.covariance
    replayed = [_replayed(run, first_spread(run, runs), parameters) for run in checked]
    shifts = np.random.default_rng(0).standard_normal((4, len(WIDTHS))) @ np.linalg.cholesky(covariance).T
    costs = parameters.costs()._asdict()
    del costs["experts_half"]
    summary = Fit(
        knee_tokens=costs.pop("knee"),
        costs_ms={name: 1000 * seconds for name, seconds in costs.items()},
        async_scheduling=parameters.async_scheduling,
        has_experts=parameters.has_experts,
        fitted_cached_share=parameters.cached_share or None,
        capped_by_cache=parameters.cap_tokens is not None,
        step_records=sum(group.steps for run in used for group in run.steps),
        runs=[_check(replay, any(replay.run is run for run in used)) for replay in replayed],
    )
    alternatives = tuple(parameters.moved(sign * shift) for shift in shifts for sign in (1, -1))
    alternatives = (*(rival.parameters for rival in rivals if rival.loss < best.loss + _PLAUSIBLE), *alternatives)
    return Fitted(parameters, alternatives, tuple(replayed), summary)


def _spread_out(runs: Sequence[MeasuredRun], most: int) -> list[MeasuredRun]:
    """Keep runs of every config and length of prompt, each from its lowest load to its highest."""

    def evenly(items: Sequence[T], count: int) -> list[T]:
        return [items[round(place)] for place in np.linspace(len(items) - 1, 0, min(count, len(items)))][::-1]

    def kind(run: MeasuredRun) -> tuple[object, ...]:
        return run.setting.mns, run.setting.mbbt, run.setting.kv_tokens, round(math.log2(run.prompt_tokens))

    kinds = evenly(split_by(runs, kind), _MAX_FITTED_CONFIGS)
    return (
        list(runs)
        if len(runs) <= most
        else [run for of_kind in kinds for run in evenly(of_kind, math.ceil(most / len(kinds)))]
    )


def _replayed(run: MeasuredRun, spread: Spread, parameters: Parameters) -> Replayed:
    names = names_of(run)
    outcomes = [replay_run(run, spread, parameters, seed) for seed in range(draws_for(run.setting.requests))]
    return Replayed(
        run,
        spread,
        names,
        tuple(tuple(outcome.figures(names).tolist()) for outcome in outcomes),
        float(np.mean([outcome.batch() for outcome in outcomes])),
        float(np.mean([outcome.peak_context() for outcome in outcomes])),
    )


def _check(replayed: Replayed, fitted: bool) -> RunCheck:
    """Compare a run with its replays. A miss that the order of requests can explain still counts as reproduced."""
    run, draws, figures, reproduced = replayed.run, np.array(replayed.draws), {}, True
    for name, values in zip(replayed.names, draws.T, strict=True):
        if name in FIGURES:
            figures[name] = Check(measured=run.figures[name], replayed=math.exp(values.mean()))
            allowed = math.log1p(REPRODUCED_WITHIN.get(name, math.inf)) + 2 * values.std()
            reproduced &= bool(abs(math.log1p(figures[name].error)) <= allowed)
    return RunCheck(
        path=run.path, settings=as_settings(run.setting), fitted=fitted, figures=figures, reproduced=reproduced
    )
