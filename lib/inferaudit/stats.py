"""Statistics that several jobs share."""

from __future__ import annotations

import polars as pl

from inferaudit.models import Model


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


def percentiles(values: pl.Series) -> Percentiles | None:
    """Exact, interpolated linearly at q(n-1). Nulls are left out; with no values there is no answer."""
    ordered = values.drop_nulls().sort()
    if ordered.is_empty():
        return None
    return Percentiles.model_validate({f"p{rank}": ordered.quantile(rank / 100, "linear") for rank in (50, 95, 99)})


def extent(values: pl.Series) -> Extent | None:
    ordered = values.drop_nulls().sort()
    if ordered.is_empty():
        return None
    return Extent(n=len(ordered), min=ordered[0], max=ordered[-1], distinct_n=ordered.n_unique())


def distribution(values: pl.Series) -> Distribution | None:
    ordered = values.drop_nulls().sort()
    ends, ranks = extent(ordered), percentiles(ordered)
    if ends is None or ranks is None:
        return None
    return Distribution.model_validate({**dict(ends), **dict(ranks), "mean": ordered.mean()})
