"""95% confidence intervals."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from inferaudit.models import Model


class Interval(Model):
    low: float
    high: float


def t_interval(values: Sequence[float]) -> Interval | None:
    """Student's interval for the mean of independent values. One value has none."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    mean = statistics.fmean(values)
    margin = float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / math.sqrt(len(values))
    return Interval(low=mean - margin, high=mean + margin)
