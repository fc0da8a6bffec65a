"""A server's busy periods: each lasts from a request that finds it idle until it is idle again.

A benchmark run consists of whole busy periods, so they are enough to find the run in a stream.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.telemetry.step_records import COMPLETE, EXTERNAL_HITS, IDLE, SUBMIT

Floats = NDArray[np.float64]
# A longer pause ends a busy period, since a busy engine submits its next step at once.
_PAUSE_S = 0.5
# Every step counts, since one that only starts a connector's load runs no model.
PROMPT_COUNTS = {
    "accounted": pl.col("prefill_tokens") + pl.col("prefix.local.hits") + EXTERNAL_HITS,
    "looked_up": pl.col("prefix.local.queries"),
    # A preempted request is admitted again.
    "admitted": pl.col("chunked_prefill.first") + pl.col("chunked_prefill.unsplit") - pl.col("preemptions"),
    "preempted": pl.col("preemptions"),
}
_START, _IDLE = pl.col("start"), pl.col("idle")
_STARTS_PERIOD = (_IDLE != _IDLE.shift()) | (_START - pl.col("end").shift() > _PAUSE_S)


@dataclass(frozen=True)
class BusyPeriods:
    """In order of time, which is in seconds on the server's clock."""

    start: Floats
    last_submit: Floats
    end: Floats
    tokens: Floats
    """Prompt tokens. After a preemption without prefix caching, this includes those computed again."""
    admitted: Floats
    preempted: Floats
    has_lookups: bool


def split_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """Reduce consecutive steps to pieces of busy or idle periods, which `join_pieces` joins across shards."""
    times = {"start": SUBMIT / 1e9, "last_submit": SUBMIT / 1e9, "end": COMPLETE / 1e9}
    return _merged(steps.lazy().select(**times, idle=IDLE, **PROMPT_COUNTS), _STARTS_PERIOD).collect(engine="in-memory")


def join_pieces(ranks: Sequence[Sequence[pa.Table]]) -> BusyPeriods | None:
    """The periods in which any of a server's ranks was busy. None if there are none."""
    pieces = [pl.DataFrame(pa.concat_tables(tables)).lazy() for tables in ranks if tables]
    if not pieces:
        return None
    busy = pl.concat(_merged(rank, _STARTS_PERIOD).filter(~_IDLE) for rank in pieces).sort("start", maintain_order=True)
    accounted, looked_up, admitted, preempted = (pl.col(name).cast(pl.Float64) for name in PROMPT_COUNTS)
    apart = _START > pl.col("last_submit").cum_max().shift()
    # Steps with no new prompt do not start a period: they continue the one that a stall interrupted.
    brings_prompts = (accounted > 0) | (looked_up > 0)
    # Lookups leave out what is computed again, and include what a connector loaded without the recorder counting it.
    by_lookups = (looked_up > accounted) | ((looked_up > 0) & (preempted > 0))
    tokens = pl.when(by_lookups).then(looked_up).otherwise(accounted).clip(0).alias("tokens")
    periods = (
        _merged(busy, apart & brings_prompts)
        .select("start", "last_submit", "end", tokens, admitted.clip(0), preempted, looked_up)
        .collect(engine="in-memory")
    )
    if periods.is_empty():
        return None
    columns = {column.name: column.to_numpy() for column in periods}
    return BusyPeriods(has_lookups=bool(columns.pop("looked_up").any()), **columns)


def _merged(rows: pl.LazyFrame, starts_period: pl.Expr) -> pl.LazyFrame:
    """Merge each row into the one before it, unless it starts a period."""
    return (
        rows.with_columns(period=starts_period.fill_null(True).cum_sum().set_sorted())
        .group_by("period", maintain_order=True)
        .agg(pl.first("start", "idle"), pl.max("last_submit", "end"), pl.sum(*PROMPT_COUNTS))
        .drop("period")
    )
