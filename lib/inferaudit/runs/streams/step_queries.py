"""The queries that reduce one shard of a stream's steps to what each window needs.

docs/reference/regime.md defines the terms.
"""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from inferaudit.runs.streams.busy_periods import PROMPT_COUNTS
from inferaudit.telemetry.step_records import (
    CHUNKS,
    COMPLETE,
    HITS_MBBT,
    HITS_MNS,
    KV_USAGE,
    QUEUE,
    RUNNING,
    SUBMIT,
    TOKENS,
)

# Slices copy nothing, but many short ones are slower to query than a copy.
_FEW_WINDOWS = 8
_EXECUTED = pl.col("model_executed")
_PREFILLS = _EXECUTED & (pl.col("prefill_tokens") > 0)


def in_windows(steps: pl.DataFrame, starts: Sequence[int], stops: Sequence[int]) -> pl.DataFrame:
    """The steps submitted from each window's start to its stop, ordered by `window` and then as in the file.

    Windows may overlap, so a step may appear more than once.
    """
    if not steps["submit_mono_ns"].is_sorted():
        return in_windows(steps.with_row_index("in_file").sort(SUBMIT), starts, stops).sort("window", "in_file")
    submit = steps["submit_mono_ns"]
    windows = (
        pl.DataFrame(
            {
                "first": submit.search_sorted(pl.Series(starts, dtype=pl.Int64), "left"),
                "stop": submit.search_sorted(pl.Series(stops, dtype=pl.Int64), "right"),
            }
        )
        .with_row_index("window")
        .filter(pl.col("first") < pl.col("stop"))
    )
    if 0 < len(windows) <= _FEW_WINDOWS:
        slices = (steps[first:stop].with_columns(window=pl.lit(n, pl.UInt32)) for n, first, stop in windows.rows())
        return pl.concat(slices).set_sorted("window")
    members = windows.select("window", row=pl.int_ranges("first", "stop")).explode("row")
    return steps[members["row"]].with_columns(members["window"].set_sorted())


def kept_steps(steps: pl.LazyFrame, more_columns: Sequence[str]) -> pl.LazyFrame:
    """Percentiles must be exact and phases are a gate, so these values of each step wait for the second stage."""
    counts = {"running": RUNNING, "queue": QUEUE, "tokens": TOKENS}
    counts |= {name: pl.col(name) for name in ("prefill_tokens", "preemptions")}
    return steps.select(
        "window",
        *more_columns,
        line=pl.col("line").cast(pl.Int64),
        submit=SUBMIT,
        complete=COMPLETE,
        executed=_EXECUTED,
        # Wrapping is safe: a count too large for 32 bits has already been reported as an error.
        **{name: count.cast(pl.Int32, wrap_numerical=True) for name, count in counts.items()},
        kv_usage=KV_USAGE,
        queued=QUEUE > 0,
        hits_mns=HITS_MNS,
        hits_mbbt=HITS_MBBT,
        chunks_differ=_EXECUTED & (pl.col("chunked_prefill.tokens") != pl.col("prefill_tokens")),
        hits_exceed=_EXECUTED & (pl.col("prefix.local.hits") > pl.col("prefix.local.queries")),
    )


def window_sums(steps: pl.LazyFrame) -> pl.LazyFrame:
    """A row of sums for each window. They add up over shards."""
    chunks = (f"chunked_prefill.{name}" for name in CHUNKS)
    return steps.group_by("window", maintain_order=True).agg(
        (pl.col("prefill_requests", "prefill_tokens") * _PREFILLS).sum(),
        (pl.col("decode_tokens", "prefix.local.queries", "prefix.local.hits", *chunks) * _EXECUTED).sum(),
        steps=pl.len(),
        accounted=PROMPT_COUNTS["accounted"].sum(),
        looked_up=PROMPT_COUNTS["looked_up"].sum(),
    )
