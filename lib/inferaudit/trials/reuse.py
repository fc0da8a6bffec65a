"""Break-even: the cost of a query is build / N + warm, for a build that serves N of them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from inferaudit.trials.report import Reuse

_ROUNDING = 1e-9


def no_dearer(differences: Iterable[tuple[float, float]]) -> Reuse:
    """The N at which a method costs no more than any of its rivals, given its build and warm cost minus each one's."""
    first, last = 1, math.inf
    for build, warm in differences:
        if warm < -_ROUNDING:
            first = max(first, math.ceil(build / -warm - _ROUNDING))
        elif warm > _ROUNDING:
            last = min(last, math.floor(-build / warm + _ROUNDING))
        elif build > _ROUNDING:
            last = 0
    if last < first:
        return Reuse(when="never")
    if last == math.inf:
        return Reuse(when="always" if first == 1 else "from", first=first)
    return Reuse(when="up_to" if first == 1 else "between", first=first, last=int(last))
