"""What an engine's counters show over all its samples: whether they are one server's, and its mean latencies."""

from __future__ import annotations

import numpy as np

from inferaudit.telemetry.metrics.engines import EngineSeries
from inferaudit.telemetry.metrics.names import Measure
from inferaudit.telemetry.metrics.series import TimeSeries
from inferaudit.telemetry.rollups import Array

COUNTERS: tuple[Measure, ...] = ("preemptions", "prompt_tokens", "generation_tokens", "tokens_by_mode")
_MOST_RESTARTS_PER_SAMPLE = 0.1


def are_of_several_servers(engine: EngineSeries) -> bool:
    """One server's counter falls only when it restarts. Behind a load balancer it falls all the time."""
    steps = (_steps(counter) for measure in COUNTERS for counter in engine.series.get(measure, ()))
    return any((changes < 0).sum() > max(1, _MOST_RESTARTS_PER_SAMPLE * len(changes)) for changes in steps)


def mean_ms(engine: EngineSeries, seconds: Measure, count: Measure) -> float | None:
    """Return a histogram's mean between the first and the last sample, or None if the server restarted."""
    total, number = (_growth(engine.series.get(measure, [])) for measure in (seconds, count))
    return 1000 * total / number if number and total is not None else None


def queue_times(engine: EngineSeries) -> tuple[int, float] | None:
    """Return how many requests the queue's histogram counts, and their mean wait in seconds.

    They are those between the first and the last scrape, or since the server's start if there is only one.
    """
    total, number = (_growth_or_value(engine.series.get(measure, [])) for measure in ("queue_sum", "queue_count"))
    return (int(number), total / number) if number and total is not None else None


def prefix_hit_share(engines: list[EngineSeries]) -> float | None:
    """Return the share of prompt tokens that hit the prefix cache.

    It covers the time from the first scrape to the last, or since the server's start if there is only one.
    """
    hits, lookups = (
        _growth_or_value([counter for engine in engines for counter in engine.series.get(measure, ())])
        for measure in ("prefix_hits", "prefix_lookups")
    )
    return hits / lookups if lookups and hits is not None and hits <= lookups else None


def _growth_or_value(series: list[TimeSeries]) -> float | None:
    values = [counter.values[np.isfinite(counter.values)] for counter in series]
    return float(np.sum(values)) if values and all(len(samples) == 1 for samples in values) else _growth(series)


def _growth(series: list[TimeSeries]) -> float | None:
    steps = np.concatenate([np.empty(0), *map(_steps, series)])
    return float(steps.sum()) if len(steps) and (steps >= 0).all() else None


def _steps(series: TimeSeries) -> Array:
    values = series.values[series.times.argsort(kind="stable")]
    return np.diff(values[np.isfinite(values)])
