"""A straight line between two measured loads, for runs that no model reproduces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from inferaudit.predict.model.measured import MeasuredRun, Setting

_ERRATIC_FALL = 1.35


def _load(setting: Setting) -> float:
    return setting.concurrency if setting.rate == math.inf and setting.concurrency else setting.rate


def _curve(setting: Setting, runs: Sequence[MeasuredRun]) -> list[MeasuredRun]:
    """Return the runs that differ from a setting only in the size of their load, from the lowest up."""

    def server(other: Setting) -> Setting:
        is_closed = other.rate == math.inf
        return replace(other, rate=is_closed, concurrency=None if is_closed else other.concurrency, requests=0)

    alike = (run for run in runs if server(run.setting) == server(setting) and _load(run.setting) < math.inf)
    return sorted(alike, key=lambda run: _load(run.setting))


def on_line(name: str, setting: Setting, runs: Sequence[MeasuredRun]) -> float | None:
    """Interpolate a figure between the runs at the loads around this one. Return None outside their range."""
    load = _load(setting)
    for low, high in pairwise(run for run in _curve(setting, runs) if name in run.figures):
        if (below := _load(low.setting)) <= load <= (above := _load(high.setting)) and below < above:
            share = (load - below) / (above - below)
            if name == "output_throughput":  # by Little's law, load over throughput is linear as latencies are
                return load / ((1 - share) * below / low.figures[name] + share * above / high.figures[name])
            return (1 - share) * low.figures[name] + share * high.figures[name]
    return None


def contradiction(runs: Sequence[MeasuredRun]) -> tuple[MeasuredRun, MeasuredRun] | None:
    """Return two runs of one config of which the one with no less load is far quicker, which no server explains."""
    for run in runs:
        for other in _curve(run.setting, runs):
            name = next((n for n in ("e2e_p50_ms", "tpot_p50_ms") if n in run.figures and n in other.figures), None)
            is_as_loaded = _load(other.setting) >= _load(run.setting)
            if name and is_as_loaded and run.figures[name] > _ERRATIC_FALL * other.figures[name]:
                return run, other
    return None
