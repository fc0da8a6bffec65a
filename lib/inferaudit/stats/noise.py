"""Whether two sets of repeats differ by more than noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from inferaudit.stats.intervals import student

# Benchmarks that are run again differ by about this share, however well a few repeats happen to agree.
LEAST_NOISE = 0.01
_LEAST_DEGREES = 3


def differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """Student's test at 95% on the logarithms of positive values. Two single runs must be 4.6% apart."""
    sides = [[math.log(value) for value in side] for side in (first, second)]
    degrees = len(first) + len(second) - 2
    squares = sum(len(side) * statistics.pvariance(side) for side in sides)
    noise = max(LEAST_NOISE, math.sqrt(squares / max(degrees, 1)))
    margin = student(max(degrees, _LEAST_DEGREES) + 1) * noise * math.sqrt(1 / len(first) + 1 / len(second))
    return abs(statistics.median(sides[0]) - statistics.median(sides[1])) > margin
