"""95% confidence intervals."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferaudit.models import Model

Sums = NDArray[Any]
RESAMPLES, SEED = 2000, 0
# More clusters are pooled into this many. Unions of independent clusters are independent too.
MAX_CLUSTERS = 400
# Below this effective count, one cluster holds about four fifths of the observations.
_MIN_EFFECTIVE_CLUSTERS = 1.5
_NORMAL_QUANTILE, _NEWTON_STEPS = 1.959963984540054, 9


class Interval(Model):
    low: float
    high: float

    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def clipped(self, low: float, high: float) -> Interval:
        return Interval(low=max(low, self.low), high=min(high, self.high))


@lru_cache(maxsize=1024)
def student(count: float) -> float:
    """The 97.5% quantile of Student's t, for the mean of `count` values.

    Importing scipy for this would add a fifth to a small call. So Newton's method solves for the density's integral.
    """
    freedom, (nodes, weights) = count - 1, _quadrature()
    peak = math.exp(math.lgamma(count / 2) - math.lgamma(freedom / 2)) / math.sqrt(freedom * math.pi)
    quantile = _NORMAL_QUANTILE
    for _ in range(_NEWTON_STEPS):
        density = peak * (1 + (quantile * np.append((nodes + 1) / 2, 1)) ** 2 / freedom) ** (-count / 2)
        quantile += float((0.475 - quantile / 2 * weights @ density[:-1]) / density[-1])
    return quantile


@lru_cache(maxsize=1)
def _quadrature() -> tuple[Sums, Sums]:
    return np.polynomial.legendre.leggauss(48)


def t_interval(values: Sequence[float]) -> Interval | None:
    """Student's interval for the mean of independent values.

    One value has none. Nor do equal values: they were rounded, and do not show how much they vary.
    """
    if len(set(values)) < 2:
        return None
    mean = statistics.fmean(values)
    margin = student(len(values)) * statistics.stdev(values) / math.sqrt(len(values))
    return Interval(low=mean - margin, high=mean + margin)


def cluster_intervals(numerators: Sums, denominators: Sums) -> list[Interval | None]:
    """For each column, an interval for sum(numerators) / sum(denominators), resampling whole rows from a fixed seed.

    A row is a cluster of correlated observations. The interval is Student's on the bootstrap's spread: the bootstrap's
    own percentiles are too narrow when clusters are few. A ratio that rests on one cluster, or nearly, has none.
    """
    numerators, denominators = np.broadcast_arrays(numerators, denominators)
    counts = [independent_clusters(sizes) for sizes in denominators.T]
    if len(numerators) < 2:
        return [None] * len(counts)
    if len(numerators) > MAX_CLUSTERS:
        starts = np.arange(MAX_CLUSTERS) * len(numerators) // MAX_CLUSTERS
        numerators, denominators = np.add.reduceat(numerators, starts), np.add.reduceat(denominators, starts)
    weights = _resamples(len(numerators))
    intervals: list[Interval | None] = []
    for above, below, count in zip(numerators.T, denominators.T, counts, strict=True):
        if count < 2:
            intervals.append(None)
            continue
        tops, bottoms = weights @ above, weights @ below
        spread = np.std(tops[bottoms > 0] / bottoms[bottoms > 0]) * math.sqrt(count / (count - 1))
        ratio, margin = above.sum() / below.sum(), student(count) * spread
        intervals.append(Interval(low=ratio - margin, high=ratio + margin))
    return intervals


def independent_clusters(sizes: Sums) -> float:
    """Count the clusters that are not empty. If one holds most observations, return Kish's effective count instead."""
    if 2 * sizes.max(initial=0) <= (total := sizes.sum()):
        return int(np.count_nonzero(sizes))
    effective = 1 / float(np.square(sizes / total).sum())
    return 1 if effective < _MIN_EFFECTIVE_CLUSTERS else max(2, effective)


def bounded_interval(clustered: Interval, mean: float, count: float, low: float, high: float) -> Interval:
    """Widen the interval of a mean of values from `low` to `high`, for the values that a sample of `count` can miss.

    Resampling cannot vary values that are all equal. Yet a share of the population may lie anywhere in the range, and
    still be absent from one sample in 40.
    """
    missed = 1 - 0.025 ** (1 / count)
    return Interval(
        low=min(clustered.low, mean - missed * (mean - low)), high=max(clustered.high, mean + missed * (high - mean))
    ).clipped(low, high)


@lru_cache(maxsize=8)
def _resamples(clusters: int) -> Sums:
    """Count how often each cluster is drawn in each resample."""
    drawn = np.random.default_rng(SEED).integers(clusters, size=(RESAMPLES, clusters))
    flat = drawn + clusters * np.arange(RESAMPLES)[:, None]
    return np.bincount(flat.ravel(), minlength=flat.size).reshape(flat.shape).astype(float)


def rate_interval(clustered: Interval | None, hits: float, trials: float) -> Interval | None:
    """Widen a share's interval to Wilson's: resampling cannot vary a share that is 0 or 1 in every cluster."""
    if clustered is None:
        return None
    z = _NORMAL_QUANTILE
    centre = (hits + z * z / 2) / (trials + z * z)
    margin = z * math.sqrt(hits * (trials - hits) / trials + z * z / 4) / (trials + z * z)
    return Interval(low=min(clustered.low, centre - margin), high=max(clustered.high, centre + margin)).clipped(0, 1)


def mcnemar(wins: int, losses: int) -> float:
    """The exact two-sided p-value for discordant pairs."""
    from scipy.special import betainc

    fewer, more = sorted((wins, losses))
    return 1.0 if fewer == more else min(1.0, 2 * float(betainc(more, fewer + 1, 0.5)))
