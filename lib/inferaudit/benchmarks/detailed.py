"""The parallel per-request arrays that vLLM's and SGLang's clients both write."""

from __future__ import annotations

from typing import Annotated, Any, Self

import polars as pl
from pydantic import Field, model_validator

from inferaudit.models import Foreign

Count = Annotated[int, Field(ge=0, lt=2**62)]
# About 290 years, so that it fits in 64-bit nanoseconds.
Seconds = Annotated[float, Field(ge=0, lt=9e9)]
_ARRAYS = ("input_lens", "output_lens", "ttfts", "itls", "errors", "latencies", "start_times", "queue_times")


class Detailed(Foreign):
    duration: Seconds
    completed: Count
    input_lens: list[Count] | None = None
    output_lens: list[Count] | None = None
    ttfts: list[Seconds] | None = None
    itls: list[list[float]] | None = None
    errors: list[Any] | None = None
    latencies: list[Seconds] | None = None
    start_times: list[Seconds] | None = None
    queue_times: list[float] | None = None

    @model_validator(mode="after")
    def _arrays_are_parallel(self) -> Self:
        lengths = {name: len(array) for name in _ARRAYS if (array := getattr(self, name)) is not None}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} {length}" for name, length in lengths.items())
            raise ValueError(f"the per-request arrays differ in length: {listed}")
        return self

    def requests(self) -> pl.DataFrame | None:
        """One row per request sent, or None without details. A request that gave no tokens has no latencies."""
        if self.input_lens is None or self.output_lens is None or self.ttfts is None or self.errors is None:
            return None
        unknown = [None] * len(self.ttfts)
        ends = self.latencies or (self.itls and [t + sum(gaps) for t, gaps in zip(self.ttfts, self.itls, strict=True)])
        frame = pl.DataFrame(
            [
                pl.Series("input_tokens", self.input_lens, pl.Int64),
                pl.Series("output_tokens", self.output_lens, pl.Int64),
                pl.Series("clean", [not error for error in self.errors], pl.Boolean),
                pl.Series("ttft_ms", self.ttfts, pl.Float64) * 1e3,
                pl.Series("e2e_ms", ends or unknown, pl.Float64) * 1e3,
            ]
        )
        tokens = pl.col("output_tokens")
        answered = pl.col("clean") & (tokens > 0)
        # There is no success flag, and a failure can lack its message. Old clients counted empty answers as completed.
        success = pl.col("clean") if frame["clean"].sum() == self.completed else answered
        return (
            frame.with_columns(pl.when(answered).then(pl.col("ttft_ms", "e2e_ms")), success=success)
            .with_columns(tpot_ms=pl.when(tokens > 1).then((pl.col("e2e_ms") - pl.col("ttft_ms")) / (tokens - 1)))
            .drop("clean")
        )
