"""Exact percentiles and extremes of values that are all in memory."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from inferaudit.models import Model

if TYPE_CHECKING:
    import polars as pl

    Values = pl.Series | NDArray[Any]


class Percentiles(Model):
    p50: float
    p95: float
    p99: float


class Extent(Model):
    n: int
    min: float
    max: float
    distinct_n: int


class Distribution(Extent, Percentiles):
    mean: float


def percentiles(values: Values) -> Percentiles | None:
    """Compute exact percentiles, interpolated linearly at q(n-1). Nulls are left out; no values give None."""
    return Percentiles(**_ranks(ordered)) if len(ordered := _ordered(values)) else None


def extent(values: Values) -> Extent | None:
    return Extent(**_ends(ordered)) if len(ordered := _ordered(values)) else None


def distribution(values: Values) -> Distribution | None:
    ordered = _ordered(values)
    return Distribution(**_ranks(ordered), **_ends(ordered), mean=ordered.mean()) if len(ordered) else None


def _ordered(values: Values) -> NDArray[Any]:
    return np.sort(values if isinstance(values, np.ndarray) else values.drop_nulls().to_numpy())


def _ranks(ordered: NDArray[Any]) -> dict[str, Any]:
    ranks = {}
    for rank in (50, 95, 99):
        at = rank / 100 * (len(ordered) - 1)
        below, above = float(ordered[math.floor(at)]), float(ordered[math.ceil(at)])
        ranks[f"p{rank}"] = below + (above - below) * (at % 1)
    return ranks


def _ends(ordered: NDArray[Any]) -> dict[str, Any]:
    distinct = 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
    return {"n": len(ordered), "min": ordered[0].item(), "max": ordered[-1].item(), "distinct_n": distinct}
