"""Traces' figures, exact, from values that stay small however many requests there are. `file` numbers the traces."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.results.parsed import TraceFigures
from inferaudit.runtime.execute.buckets import joined
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.stats.percentiles import Percentiles

_QUANTILES = (0.5, 0.95, 0.99)
_COUNTED = ("input_tokens", "output_tokens", "second")
# Three columns: a file, the number of a 64-bit word that holds an id, and that word. A bitmap that leaves out its
# empty words takes a bit for each dense id, and is still right for any 64-bit one.
Bitmap = tuple[NDArray[np.int32], NDArray[np.uint64], NDArray[np.uint64]]
_IDS_AT_A_TIME = 2**16  # to stay within the processor's cache


def id_bitmap(requests: pl.DataFrame) -> pl.DataFrame:
    """Pack each `file`'s block ids into a bitmap, with the columns `word` and `bits`."""
    ids = requests["hash_ids"].explode(empty_as_null=False, keep_nulls=False).to_numpy()
    files = np.repeat(requests["file"].to_numpy(), requests["prefix_hash_count"].fill_null(0).to_numpy())
    parts = []
    for at in range(0, max(len(ids), 1), _IDS_AT_A_TIME):
        own = ids[at : at + _IDS_AT_A_TIME]
        # A request's ids mostly follow one another, so joining neighbours first leaves little to sort.
        parts.append(_join_neighbours(files[at : at + len(own)], own >> 6, np.uint64(1) << (own & 63)))
    return pl.DataFrame(_union(*map(np.concatenate, zip(*parts, strict=True))), ["file", "word", "bits"], orient="col")


def _union(files: NDArray[np.int32], words: NDArray[np.uint64], bits: NDArray[np.uint64]) -> Bitmap:
    order = np.argsort(words)
    order = order[np.argsort(files[order], kind="stable")]
    return _join_neighbours(files[order], words[order], bits[order])


def _join_neighbours(files: NDArray[np.int32], words: NDArray[np.uint64], bits: NDArray[np.uint64]) -> Bitmap:
    starts = np.flatnonzero(np.append(len(words) > 0, (words[1:] != words[:-1]) | (files[1:] != files[:-1])))
    return files[starts], words[starts], np.bitwise_or.reduceat(bits, starts)


def distinct_ids(tables: list[pa.Table]) -> dict[int, int]:
    """Count each file's distinct block ids. Buckets share no bitmap words, so their counts can be added."""
    files, _, bits = _union(*(column.to_numpy() for column in joined(tables)))
    counts = pl.DataFrame({"file": files, "ids": np.bitwise_count(bits).astype(np.int64)})
    return dict(counts.group_by("file").sum().iter_rows())


def histograms(requests: pl.DataFrame) -> pl.DataFrame:
    """Count each `file`'s requests by input length, by output length and by second of arrival.

    `of` numbers those three.
    """
    return pl.concat(
        requests.select("file", value=name)
        .drop_nulls()
        .group_by("file", "value")
        .agg(count=pl.len().cast(pl.Int64))
        .with_columns(of=pl.lit(of, pl.Int8))
        for of, name in enumerate(_COUNTED)
    )


def add_up(tables: list[pa.Table], group: int) -> Keyed[None]:
    """Sum one bucket's histograms. Most lengths occur in every shard, so one task could not hold them all."""
    return Keyed(None, {group: joined(tables).group_by("file", "of", "value").agg(pl.col("count").sum()).to_arrow()})


@dataclass(frozen=True, slots=True)
class Totals:
    requests: int
    span_ns: int | None
    ids: int | None
    distinct_ids: int


@dataclass(frozen=True, slots=True)
class _Spread:
    percentiles: Percentiles | None = None
    greatest: int | None = None


def figures(tables: list[pa.Table], totals: Mapping[int, Totals]) -> dict[int, TraceFigures]:
    """Compute each file's figures from the tables that `add_up` returns."""
    counts = (
        joined(tables) if tables else pl.DataFrame(schema=dict.fromkeys(("file", "of", "value", "count"), pl.Int64))
    )
    inputs, outputs, seconds = (counts.filter(of=of).drop("of") for of in range(len(_COUNTED)))
    spreads, nothing = [_percentiles(own) for own in (inputs, outputs, _rates(seconds))], _Spread()
    timed = dict(seconds.group_by("file").agg(pl.col("count").sum()).iter_rows())
    found = {}
    for file, total in totals.items():
        input_length, output_length, rate = (own.get(file, nothing) for own in spreads)
        found[file] = TraceFigures(
            request_count=total.requests,
            prefix_hash_count=total.ids,
            max_input_length=input_length.greatest,
            max_output_length=output_length.greatest,
            timestamp_span_ms=None if total.span_ns is None else total.span_ns / 10**6,
            input_length=input_length.percentiles,
            output_length=output_length.percentiles,
            # Later turns that only give a delay arrive when the server lets them, so their trace has no rate.
            arrival_rate=rate.percentiles if timed.get(file) == total.requests else None,
            prefix_reuse=1 - total.distinct_ids / total.ids if total.ids else None,
        )
    return found


def _rates(seconds: pl.DataFrame) -> pl.DataFrame:
    """Count the seconds that had each number of arrivals, from a file's first arrival to its last."""
    second = pl.col("value")
    idle = seconds.group_by("file").agg(value=pl.lit(0, pl.Int64), count=second.max() - second.min() + 1 - pl.len())
    busy = seconds.group_by("file", value="count").agg(count=pl.len().cast(pl.Int64))
    return pl.concat([idle, busy])


def _percentiles(histograms: pl.DataFrame) -> dict[int, _Spread]:
    """Compute each file's percentiles, as `stats.percentiles` defines them."""
    ordered = histograms.sort("file", "value")
    totals = ordered.group_by("file", maintain_order=True).agg(pl.col("value").last(), pl.col("count").sum())
    counts, ends, values = (
        totals["count"].to_numpy(),
        ordered["count"].cum_sum().to_numpy(),
        ordered["value"].to_numpy(),
    )
    positions, before = np.outer(counts - 1, _QUANTILES), (np.cumsum(counts) - counts)[:, None]
    low, high = (
        values[np.searchsorted(ends, before + near(positions).astype(np.int64), "right")]
        for near in (np.floor, np.ceil)
    )
    percentiles = (low + (high - low) * (positions % 1)).tolist()
    return {
        file: _Spread(Percentiles(p50=p50, p95=p95, p99=p99), greatest)
        for (file, greatest, _), (p50, p95, p99) in zip(totals.iter_rows(), percentiles, strict=True)
    }
