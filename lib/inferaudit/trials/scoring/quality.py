"""Mean quality and its interval, from the sums of each cluster."""

from __future__ import annotations

from typing import Any

import polars as pl
import pyarrow as pa

from inferaudit.runtime.execute.buckets import joined
from inferaudit.stats.intervals import bounded_interval, cluster_intervals, independent_clusters, rate_interval
from inferaudit.trials.scoring.questions import QUALITIES

_ROUNDING = 1e-9


def qualities(tables: list[pa.Table], low: int, high: int) -> dict[str, Any]:
    """For each quality, its mean and its interval. The values lie from `low` to `high`."""
    clusters = joined(tables).sort("cluster", maintain_order=True)
    if (clusters["cluster"] == clusters["cluster"].shift()).any():  # a cluster lies in several buckets
        clusters = clusters.group_by("cluster", maintain_order=True).agg(pl.all().sum())
    figures = {}
    for name in QUALITIES:
        totals, counts = clusters[f"{name}_sum"].to_numpy(), clusters[f"{name}_count"].cast(pl.Int64).to_numpy()
        totals, counts = totals[counts > 0], counts[counts > 0]
        total, values = float(totals.sum()), int(counts.sum())
        (spread,) = cluster_intervals(totals[:, None], counts[:, None])
        if spread:
            # When all clusters agree, nothing shows that the trials within one are independent.
            count = independent_clusters(counts) if spread.high - spread.low < _ROUNDING else values
            spread = bounded_interval(spread, total / values, count, low, high)
        if (low, high) == (0, 1) and not clusters[f"{name}_graded"].sum():
            spread = rate_interval(spread, total, values)
        figures[name] = total / values if values else None, spread
    return figures
