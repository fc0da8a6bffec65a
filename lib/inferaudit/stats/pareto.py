"""The Pareto front of a benefit against a cost."""

from __future__ import annotations

import math
from collections.abc import Sequence


def on_front(points: Sequence[tuple[float | None, float | None]]) -> list[bool]:
    """For each (benefit, cost), whether no other point is as good in both and better in one.

    A point with an unknown coordinate is not on the front, and pushes no other off it.
    """
    known = {(benefit, cost) for benefit, cost in points if benefit is not None and cost is not None}
    front, cheapest = set(), math.inf
    for benefit, cost in sorted(known, key=lambda point: (-point[0], point[1])):
        if cost < cheapest:
            front.add((benefit, cost))
            cheapest = cost
    return [point in front for point in points]
