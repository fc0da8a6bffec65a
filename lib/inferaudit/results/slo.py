"""Service-level objectives: inclusive limits on each request's latencies, or on a run's statistics."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field, PositiveFloat

from inferaudit.errors import InputError
from inferaudit.models import Model, settings
from inferaudit.results.metric import parse_metric

if TYPE_CHECKING:
    import polars as pl

MIN_ATTAINMENT = 0.95
"""The share of a run's requests that must be within the limits."""


class Slo(Model):
    ttft_ms: PositiveFloat | None = None
    tpot_ms: PositiveFloat | None = None
    e2e_ms: PositiveFloat | None = None
    statistics: dict[str, PositiveFloat] = Field({}, exclude_if=lambda limits: not limits)
    """Limits on a run's own statistics, such as `ttft_p99_ms` or `itl_mean_ms`."""

    def limits(self) -> dict[str, float]:
        """Return the limits for each request."""
        return self.model_dump(exclude_none=True, exclude={"statistics"})

    def describe(self) -> str:
        """Return words such as "ttft <= 500 ms for 95% of requests and itl p99 <= 50 ms"."""
        per_request, overall = (
            ", ".join(f"{name.removesuffix('_ms').replace('_', ' ')} <= {ms:,.10g} ms" for name, ms in limits.items())
            for limits in (self.limits(), self.statistics)
        )
        return " and ".join(filter(None, (per_request and f"{per_request} for 95% of requests", overall)))

    def is_met(self) -> pl.Expr:
        """Over the columns `success`, `output_tokens` and the latencies in ms."""
        import polars as pl  # predict's worker processes hold an SLO, and need no tables

        met = pl.col("success")
        for column, limit in self.limits().items():
            within = pl.col(column) <= limit
            # One token has no time per token. As in vLLM and SGLang, it passes.
            met &= within | (pl.col("output_tokens") == 1) if column == "tpot_ms" else within
        return met.fill_null(False)


def slo_from(limits_ms: Mapping[str, float] | None) -> Slo | None:
    """Read limits named as `ttft`, `ttft_p99`, `p99_ttft_ms` or `itl_mean`."""
    if not limits_ms:
        return None
    limits: dict[str, float] = {}
    for given, limit in limits_ms.items():
        name = _figure_name(given)
        if not 0 < limit < math.inf:
            raise InputError(f"--slo: {name} should be greater than 0, and finite")
        if limits.setdefault(name, limit) != limit:
            raise InputError(f"--slo gives {given} twice, with different limits")
    per_request = {name: limits.pop(name) for name in ("ttft_ms", "tpot_ms", "e2e_ms") if name in limits}
    return settings(Slo, **per_request, statistics=limits)


def _figure_name(given: str) -> str:
    metric = parse_metric(given)
    if not (
        metric and metric.is_latency and metric.unit != "s" and (metric.rank or metric.statistic in (None, "mean"))
    ):
        raise InputError(
            f"--slo knows ttft, tpot, itl and e2el, alone or with a statistic (ttft_p99, itl_mean), not {given!r}"
        )
    # A request's mean ITL is its TPOT, so the 95% are counted over all the gaps between tokens.
    return "itl_p95_ms" if metric.name == "itl_ms" else metric.name
