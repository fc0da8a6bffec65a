"""One-sided tests of whether something grew, for few repeats of many figures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Repeats that agree exactly were rounded, or limited by the load: they are taken to vary by 0.1%.
_MIN_VARIANCE = 1e-6


@dataclass(frozen=True, slots=True)
class LogDifference:
    """The difference between the means of two samples of logarithms."""

    size: float
    variance: float
    """The variance of one value, pooled over both samples."""
    freedom: int
    """The degrees of freedom of `variance`."""
    scale: float
    """The variance of `size` divided by that of one value."""


def difference(before: Sequence[float], after: Sequence[float]) -> LogDifference:
    """Each sample needs two values."""
    low, high = sum(before) / len(before), sum(after) / len(after)
    squares = sum((value - low) ** 2 for value in before) + sum((value - high) ** 2 for value in after)
    freedom = len(before) + len(after) - 2
    return LogDifference(high - low, squares / freedom, freedom, 1 / len(before) + 1 / len(after))


def moderated_p_values(differences: Sequence[LogDifference]) -> list[float]:
    """Test each difference with Smyth's moderated t (2004), which borrows from other variances as far as they agree.

    Unlike his, a variance is never lowered: one noisy figure among quiet ones keeps its own noise.
    """
    from scipy.special import digamma, polygamma, stdtr

    if not differences:
        return []
    size, variance, freedom, scale = np.array([(d.size, d.variance, d.freedom, d.scale) for d in differences]).T
    variance = np.maximum(variance, _MIN_VARIANCE)
    if len(differences) > 2:
        logs = np.log(variance) - digamma(freedom / 2) + np.log(freedom / 2)
        excess = logs.var(ddof=1) - polygamma(1, freedom / 2).mean()
        # The prior's degrees of freedom d solve trigamma(d / 2) = excess. This inverse is right at both extremes.
        borrowed = freedom.sum() - freedom.max()
        if excess > 0:
            borrowed = min(borrowed, (1 + math.sqrt(1 + 4 * excess)) / excess)
        prior = math.exp(logs.mean() + digamma(borrowed / 2) - math.log(borrowed / 2))
        variance = np.maximum(variance, (borrowed * prior + freedom * variance) / (borrowed + freedom))
        freedom = freedom + borrowed
    return [float(p) for p in stdtr(freedom, -size / np.sqrt(variance * scale))]


def fisher_p_value(hits_before: int, trials_before: int, hits_after: int, trials_after: int) -> float:
    """Fisher's exact test that the share of hits rose."""
    from scipy.stats import hypergeom

    return float(hypergeom.sf(hits_after - 1, trials_before + trials_after, hits_before + hits_after, trials_after))
