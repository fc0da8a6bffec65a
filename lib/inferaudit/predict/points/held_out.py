"""The predictions' own error: measured runs are left out, and predicted from the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from inferaudit.errors import InputError
from inferaudit.predict.inputs.tries import served_rate
from inferaudit.predict.model.draws import same_workload
from inferaudit.predict.model.fitting import as_settings, fit
from inferaudit.predict.model.measured import MeasuredRun, Setting
from inferaudit.predict.model.outcome import CacheTooSmall
from inferaudit.predict.points.forecast import replay_setting
from inferaudit.predict.report import HeldOutFigure, HeldOutRun
from inferaudit.split import split_by
from inferaudit.stats.intervals import Interval

LEAST_RUNS, MAX_REFITS = 3, 4
_DEVIATIONS_IN_MARGIN = 1.645
"""Of a normal error, in half of a 90% interval."""
_PRIOR_SETTINGS = 3
"""The usual width of an interval counts as much as this many held-out settings."""
_NARROWEST = 0.8
"""A few good predictions say little of settings that are unlike all the runs."""


def choose(runs: Sequence[MeasuredRun]) -> list[list[MeasuredRun]]:
    """Return the runs to leave out of each refit: all repeats of a setting, from the lowest load to the highest."""
    alike = sorted((run for run in runs if same_workload(run, runs[0])), key=served_rate)
    groups = split_by(alike, _repeated_setting)
    if len(alike) < LEAST_RUNS or len(groups) < 2:
        return []
    return [groups[round(place)] for place in np.linspace(0, len(groups) - 1, min(len(groups), MAX_REFITS))]


def _repeated_setting(run: MeasuredRun) -> Setting:
    """A longer run at the same load is a repeat, except in a burst, whose count of requests is its load."""
    is_burst = run.setting.rate == math.inf and not run.setting.concurrency
    return run.setting if is_burst else replace(run.setting, requests=0)


def predict(runs: Sequence[MeasuredRun], left_out: Sequence[MeasuredRun], names: Sequence[str]) -> list[HeldOutRun]:
    """Fit the other runs, and predict the named figures of those left out. Empty if they cannot be replayed."""
    others = sorted((run for run in runs if run not in left_out), key=lambda run: not same_workload(run, runs[0]))
    try:
        fitted = fit(others)
        replays = {setting: replay_setting(fitted, setting, names) for setting in {run.setting for run in left_out}}
    except (CacheTooSmall, InputError):  # lengths that are guessed from fewer runs may not fit in the cache
        return []

    def figure(run: MeasuredRun, name: str) -> HeldOutFigure:
        centre, margin = replays[run.setting].estimates[name].centre, replays[run.setting].margin(name)
        interval = Interval(low=math.exp(centre - margin), high=math.exp(centre + margin))
        return HeldOutFigure(measured=run.figures[name], predicted=math.exp(centre), interval=interval)

    return [
        HeldOutRun(
            path=run.path,
            settings=as_settings(run.setting),
            figures={name: figure(run, name) for name in names if name in run.figures},
        )
        for run in left_out
    ]


def widening(refits: Sequence[Sequence[HeldOutRun]], names: Sequence[str]) -> dict[str, float]:
    """Return a factor for each figure's margin. A figure that no run saved takes the largest of its latency."""
    factors = {}
    for name in names:
        repeats = ([run.figures[name] for run in refit if name in run.figures] for refit in refits)
        if squares := [fmean(_deviations(figure) ** 2 for figure in figures) for figures in repeats if figures]:
            variance = (_PRIOR_SETTINGS + sum(squares)) / (_PRIOR_SETTINGS + len(squares))
            factors[name] = max(_NARROWEST, math.sqrt(variance))
    by_latency = {name.partition("_")[0]: factors[name] for name in sorted(factors, key=factors.__getitem__)}
    borrowed = {name: by_latency[latency] for name in names if (latency := name.partition("_")[0]) in by_latency}
    return borrowed | factors


def _deviations(figure: HeldOutFigure) -> float:
    """Return the error in the standard deviations that its interval claimed."""
    margin = math.log(figure.interval.high / figure.predicted)
    return _DEVIATIONS_IN_MARGIN * math.log1p(figure.error) / margin
