"""Service-level objectives: a good request succeeds and meets every limit, inclusively."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl
from pydantic import PositiveFloat

from inferaudit.errors import InputError
from inferaudit.models import Model, settings

_NAMES = {"ttft": "ttft_ms", "tpot": "tpot_ms", "e2e": "e2e_ms", "e2el": "e2e_ms"}


class Slo(Model):
    ttft_ms: PositiveFloat | None = None
    tpot_ms: PositiveFloat | None = None
    e2e_ms: PositiveFloat | None = None
    statistics: dict[str, PositiveFloat] = {}
    """Limits on a run's own statistics, such as `ttft_p99_ms` or `itl_mean_ms`."""

    def limits(self) -> dict[str, float]:
        """Return the limits for each request."""
        return self.model_dump(exclude_none=True, exclude={"statistics"})

    def is_met(self) -> pl.Expr:
        """Over the columns `success`, `output_tokens` and the latencies in ms."""
        met = pl.col("success")
        for column, limit in self.limits().items():
            within = pl.col(column) <= limit
            # One token has no time per token. As in vLLM and SGLang, it passes.
            met &= within | (pl.col("output_tokens") == 1) if column == "tpot_ms" else within
        return met.fill_null(False)


def slo_from(limits_ms: Mapping[str, float] | None) -> Slo | None:
    if not limits_ms:
        return None
    columns = {}
    for name, limit in limits_ms.items():
        if (column := _NAMES.get(name.lower().removesuffix("_ms"))) is None:
            raise InputError(f"--slo knows ttft, tpot and e2el, not {name!r}")
        columns[column] = limit
    return settings(Slo, **columns)
