"""Break-even: the cost of a query is build / N + warm, for a build that serves N of them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from inferaudit.trials.report import Reuse

_ROUNDING = 1e-9


def break_even_range(differences: Iterable[tuple[float, float]]) -> Reuse:
    """Return the N at which a method costs no more than any rival, given its build and warm cost minus each one's."""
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


def in_words(counts: Reuse | None) -> str:
    if counts is None:
        return "unknown"
    return {
        "always": "at any reuse count",
        "from": f"from {counts.first} uses",
        "up_to": "for a single use" if counts.last == 1 else f"up to {counts.last} uses",
        "between": f"from {counts.first} to {counts.last} uses",
        "never": "never",
    }[counts.when]
