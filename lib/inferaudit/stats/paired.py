"""The difference between two sides that answered the same questions, with scores from 0 to 1."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from inferaudit.stats.intervals import Interval, Sums, independent_clusters

_Z_95, _Z_POWER_90 = 1.96, 1.28
_ROUNDING = 1e-9


@dataclass(frozen=True)
class PairedChange:
    """The sum of the differences over a total: of the questions for a mean, or of one side's scores for a share."""

    value: float
    total: float
    variance: float
    """Of the sum of the differences."""
    clusters: float
    unseen: float
    """The size of a difference that the sample may have missed."""

    def interval(self, comparisons: int = 1) -> Interval:
        """Student's interval. Those of this many `comparisons` hold together 95% of the time (Bonferroni).

        A few changed answers understate the variance. As in Wilson's interval, it gets z² more of them.
        """
        from scipy.special import ndtri, stdtrit

        level = 1 - 0.025 / comparisons
        seen, missed = stdtrit(self.clusters - 1, level) ** 2 * self.variance, ndtri(level) ** 2 * self.unseen
        margin = math.sqrt(seen + missed**2) / self.total
        return Interval(low=self.value - margin, high=self.value + margin)

    def growth_to_resolve(self, distance: float) -> float:
        """How many times larger a sample must be for its interval to stay, 9 times in 10, within `distance`."""
        seen, missed = (_Z_95 + _Z_POWER_90) ** 2 * self.variance, _Z_95**2 * self.unseen
        allowed = (distance * self.total) ** 2
        return (seen + math.sqrt(seen**2 + 4 * allowed * missed**2)) / (2 * allowed)


def change(differences: Sums, totals: Sums, sizes: Sums, usual_size: float) -> PairedChange | None:
    """Each array has a sum for each cluster. There is no estimate from one cluster, or nearly, or from a total of 0."""
    clusters, total = independent_clusters(sizes), float(totals.sum())
    if clusters < 2 or total <= 0:
        return None
    value = float(differences.sum()) / total
    variance = float(np.square(differences - value * totals).sum()) * clusters / (clusters - 1)
    # When all clusters agree, nothing shows that the questions within one are independent.
    return PairedChange(value, total, variance, clusters, unseen=usual_size if variance < _ROUNDING else 1)
