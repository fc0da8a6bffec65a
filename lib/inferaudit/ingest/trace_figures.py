"""A trace's figures, exact, from values that stay small however many requests there are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.benchmarks.run import TraceFigures
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.stats import Percentiles

SECOND_NS = 10**9
_COUNTS = dict.fromkeys(("value", "count", "of"), pl.Int64)
# A bitmap that leaves out its empty words: a bit for each dense id, and still right for any 64-bit one.
Bitmap = tuple[NDArray[np.uint64], NDArray[np.uint64]]


def bitmap(ids: NDArray[np.uint64]) -> Bitmap:
    """The numbers of the words that hold an id, and those words."""
    # A request's ids mostly follow one another, so joining neighbours first leaves little to sort.
    return _union([_join_neighbours(ids >> np.uint64(6), np.uint64(1) << (ids & np.uint64(63)))])


def _union(bitmaps: Sequence[Bitmap]) -> Bitmap:
    words, bits = (np.concatenate(column) for column in zip(*bitmaps, strict=True))
    order = np.argsort(words)
    return _join_neighbours(words[order], bits[order])


def _join_neighbours(words: NDArray[np.uint64], bits: NDArray[np.uint64]) -> Bitmap:
    starts = np.flatnonzero(np.append(True, words[1:] != words[:-1]))
    return words[starts], np.bitwise_or.reduceat(bits, starts)


def split_ids(bitmaps: Sequence[Bitmap], buckets: int) -> dict[int, pa.Table]:
    """A word always goes to the same bucket, so each bucket's ids can be counted apart."""
    if not bitmaps:
        return {}
    words, bits = (np.concatenate(column) for column in zip(*bitmaps, strict=True))
    # Multiplying first spreads ids that share their low bits.
    bucket = (words * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) % np.uint64(buckets)
    parts = pl.DataFrame({"word": words, "bits": bits, "bucket": bucket}).partition_by("bucket")
    return {part["bucket"][0]: part.drop("bucket").to_arrow() for part in parts}


def distinct_ids(tables: list[pa.Table]) -> int:
    _, bits = _union([(table["word"].to_numpy(), table["bits"].to_numpy()) for table in tables])
    return int(np.bitwise_count(bits).sum())


def histograms(requests: pl.DataFrame, origin_ns: int) -> pl.DataFrame:
    """How many requests have each input length, output length and second of arrival after the first request.

    `of` numbers those three.
    """
    columns = requests.select("input_tokens", "output_tokens", second=(pl.col("scheduled_ns") - origin_ns) // SECOND_NS)
    return pl.concat(
        column.drop_nulls().rename("value").value_counts().cast(pl.Int64).with_columns(of=pl.lit(of, pl.Int8))
        for of, column in enumerate(columns)
    )


def split_histograms(parts: Sequence[pl.DataFrame], buckets: int) -> dict[int, pa.Table]:
    """Every shard has most lengths, so they are added up a bucket at a time before they meet in one task."""
    if not parts:
        return {}
    counts = pl.concat(parts).with_columns(bucket=pl.col("value") % buckets)
    split = counts.partition_by("bucket", as_dict=True, include_key=False)
    return {bucket: part.to_arrow() for (bucket,), part in split.items()}


def add_up(tables: list[pa.Table]) -> Keyed[None]:
    counts = pl.DataFrame(pa.concat_tables(tables)).lazy().group_by("of", "value").agg(pl.col("count").sum())
    return Keyed(None, {0: counts.collect(engine="in-memory").to_arrow()})


@dataclass(frozen=True, slots=True)
class Totals:
    requests: int
    span_ns: int | None
    ids: int | None
    distinct_ids: int


def figures(tables: list[pa.Table], totals: Totals) -> TraceFigures:
    """The tables are those of `add_up`."""
    counts = pl.DataFrame(pa.concat_tables(tables)) if tables else pl.DataFrame(schema=_COUNTS)
    inputs, outputs, seconds = (counts.filter(of=of).sort("value") for of in range(3))
    # Later turns that only give a delay arrive when the server lets them, so their trace has no rate.
    timed = seconds["count"].sum() == totals.requests
    return TraceFigures(
        request_count=totals.requests,
        prefix_hash_count=totals.ids,
        max_input_length=inputs["value"][-1] if inputs.height else None,
        max_output_length=outputs["value"][-1] if outputs.height else None,
        timestamp_span_ms=None if totals.span_ns is None else totals.span_ns / 10**6,
        input_length=_percentiles(inputs),
        output_length=_percentiles(outputs),
        arrival_rate=_percentiles(_rates(seconds)) if timed else None,
        prefix_reuse=1 - totals.distinct_ids / totals.ids if totals.ids else None,
    )


def _rates(seconds: pl.DataFrame) -> pl.DataFrame:
    """How many seconds saw each number of arrivals, from the first arrival's second to the last's."""
    idle = seconds["value"][-1] - seconds["value"][0] + 1 - seconds.height
    busy = seconds["count"].rename("value").value_counts().cast(pl.Int64).sort("value")
    return pl.concat([pl.DataFrame({"value": [0], "count": [idle]}), busy])


def _percentiles(histogram: pl.DataFrame) -> Percentiles | None:
    """As `stats.percentiles`, for sorted values with counts."""
    if histogram.is_empty():
        return None
    ends = histogram["count"].cum_sum().to_numpy()
    positions = (ends[-1] - 1) * np.array([0.5, 0.95, 0.99])
    values = histogram["value"].to_numpy()
    low, high = (values[np.searchsorted(ends, near(positions), "right")] for near in (np.floor, np.ceil))
    p50, p95, p99 = (low + (high - low) * (positions % 1)).tolist()
    return Percentiles(p50=p50, p95=p95, p99=p99)
