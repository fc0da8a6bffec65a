"""The scan of traces: a frame's requests go to the caller, and its histograms and sampled prefixes to later stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.results.content import row_hashes
from inferaudit.results.sources import Limits, Source
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.buckets import split
from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.runtime.storage import File
from inferaudit.traces import block_size, json_requests, table_requests
from inferaudit.traces.cache_curve import greatest_sampled_hash
from inferaudit.traces.figures import COUNTED
from inferaudit.traces.layout import Layout
from inferaudit.traces.prefixes import chain

PREFIXES, HISTOGRAMS = "prefixes", "histograms"
"""With a group and a bucket, the keys of the shuffle."""
MAX_BUCKETS = 1024
ROWS_WITH_PREFIXES = 100_000
"""Only this many requests, the most that `predict` replays, keep their `prefix_hashes`: those are a trace's bulk."""
_FIRST_LINES_BYTES = 2**12
_SECOND_NS = 10**9


@dataclass(frozen=True, slots=True)
class Trace:
    source: Source
    number: int
    group: int
    """Small traces share a group, whose figures are worked out together."""
    buckets: int
    """The number of shuffle buckets for its histograms."""
    sampled_share: float


class Kept(Protocol):
    def then(self, later: Self) -> Self:
        """Join it with what was kept of the following requests."""


Keep = Callable[[pl.DataFrame, Sequence[Trace]], Kept]
"""Takes a frame in the columns of a store's `requests`, whose `source` is an index into the traces."""


@dataclass(frozen=True)
class RequestReader:
    """The reader of traces that have one format and layout. It adds each request's `second` after the first request."""

    kind: str
    layout: Layout | None
    limits: Limits

    def frames(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
        origins: dict[int, int] = {}
        for frame in self._sound(shards, tallies):
            firsts = frame.select("source", "scheduled_ns").filter(pl.col("source").is_first_distinct())
            for source, first_ns in firsts.iter_rows():
                if source not in origins:
                    origins[source] = self._origin_ns(shards[source].file) if shards[source].start else first_ns or 0
            origin = pl.Series([origins.get(source) for source in range(len(shards))], dtype=pl.Int64)
            yield frame.with_columns(second=(pl.col("scheduled_ns") - origin.gather(frame["source"])) // _SECOND_NS)

    def _sound(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
        if self.layout:
            return table_requests.requests(shards, self.layout, tallies, self.limits)
        return json_requests.requests(shards, self.kind, tallies, self.limits)

    def _origin_ns(self, file: File) -> int:
        """Return the time of the first request, from which every shard counts seconds."""
        for stop in (min(_FIRST_LINES_BYTES, file.size), file.size):
            tally = Tally(file.path)
            for frame in self._sound([Shard(file, 0, stop)], [tally]):
                if frame.height or tally.rejected:
                    return next(iter(frame["scheduled_ns"]), None) or 0
        return 0


@dataclass(frozen=True, slots=True)
class TimeSpan:
    """The timestamps of some consecutive lines."""

    first_line: int
    first: int
    last: int
    least: int
    greatest: int
    falls: int
    first_fall: int | None

    def then(self, later: TimeSpan) -> TimeSpan:
        fell = later.first < self.last
        return TimeSpan(
            self.first_line,
            self.first,
            later.last,
            min(self.least, later.least),
            max(self.greatest, later.greatest),
            self.falls + fell + later.falls,
            self.first_fall or (later.first_line if fell else later.first_fall),
        )


@dataclass(slots=True)
class Scanned:
    """What the scan found in one trace."""

    kept: Any
    clock: TimeSpan | None
    counts: Counter[str]
    """How many rows have each column, the block `ids`, the `failed`, the `row_sum`, and `block_size.evidence`."""

    def merge(self, later: Scanned) -> None:
        self.kept = self.kept.then(later.kept)
        self.clock = self.clock.then(later.clock) if self.clock and later.clock else self.clock or later.clock
        self.counts.update(later.counts)


def summarise(frame: pl.DataFrame, sources: Sources, first_row: int, keep: Keep) -> Partial:
    """Return a summary for each trace's number, and the tables for the later stages."""
    # A file with one bad line is rejected whole, so after that only the errors matter.
    if rejected := [source for source, tally in enumerate(sources.tallies) if tally.rejected]:
        frame = frame.filter(~pl.col("source").is_in(rejected))
    if frame.is_empty():
        return Partial()
    traces: Sequence[Trace] = sources.contexts
    rows, tables = frame.with_columns(file="source", source_request_id=pl.col("row") - first_row), {}
    if "hash_ids" in rows:
        rows, sample = _with_prefixes(rows, traces)
        tables = _in_buckets(PREFIXES, sample, pl.lit(0), traces)
    rows = rows.rechunk()
    tables |= _in_buckets(HISTOGRAMS, _histograms(rows), pl.col("value") % pl.col("buckets"), traces)
    kept, clocks = keep(rows, traces), _clocks(rows)
    summaries = {traces[n].number: Scanned(kept, clocks.get(n), counts) for n, counts in _counts(rows).items()}
    return Partial(summaries, tables)


def lengths_of_successes(requests: pl.DataFrame) -> pl.DataFrame:
    """Blank the lengths of failed requests: they arrived, but their lengths say nothing about the traffic."""
    did_not_fail = pl.col("success").ne_missing(False) if "success" in requests else pl.lit(True)
    return requests.with_columns(pl.when(did_not_fail).then(pl.col("input_tokens", "output_tokens")).name.keep())


def _with_prefixes(rows: pl.DataFrame, traces: Sequence[Trace]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Turn `hash_ids` into `prefix_hashes`. Also return the requests that have sampled prefixes, with only those."""
    rows = rows.with_columns(prefix_hash_count=pl.col("hash_ids").list.len().cast(pl.Int64))
    lengths = rows["prefix_hash_count"].fill_null(0).to_numpy()
    hashes = chain(rows["hash_ids"].explode(empty_as_null=False, keep_nulls=False).to_numpy(), lengths)
    offsets = np.append(0, np.cumsum(lengths))
    limits = np.array([greatest_sampled_hash(trace.sampled_share) for trace in traces], np.uint64)
    sampled = np.flatnonzero(hashes <= np.repeat(limits[rows["source"].to_numpy()], lengths))
    sample = rows.select("file", "row", "scheduled_ns").with_columns(
        prefix_hashes=pl.Series(pa.LargeListArray.from_arrays(np.searchsorted(sampled, offsets), hashes[sampled]))
    )
    is_kept = (pl.col("source_request_id") < ROWS_WITH_PREFIXES) & pl.col("prefix_hash_count").is_not_null()
    whole = pl.Series(pa.LargeListArray.from_arrays(offsets, hashes))
    return (
        rows.drop("hash_ids").with_columns(
            prefix_hashes=pl.when(is_kept).then(whole), last_hash=whole.list.last().reinterpret(signed=True)
        ),
        sample.filter(pl.col("prefix_hashes").list.len() > 0),
    )


def _histograms(rows: pl.DataFrame) -> pl.DataFrame:
    """Count each `file`'s requests by each value of the `COUNTED` columns."""
    rows = lengths_of_successes(rows)
    if "session" in rows:
        rows = rows.with_columns(pl.when(pl.col("session").is_not_null()).then(pl.col("session").hash() // 2))
    return pl.concat(
        rows.select("file", value=pl.col(name).cast(pl.Int64))
        .drop_nulls()
        .group_by("file", "value")
        .agg(count=pl.len().cast(pl.Int64))
        .with_columns(of=pl.lit(of, pl.Int8))
        for of, name in enumerate(COUNTED)
        if name in rows
    )


def _in_buckets(
    of: str, rows: pl.DataFrame, bucket: pl.Expr, traces: Sequence[Trace]
) -> dict[tuple[str, int, int], pa.Table]:
    """`file` comes as an index into `traces`, and leaves as the trace's number."""
    plans = np.array([(trace.number, trace.group, trace.buckets) for trace in traces], np.uint32)
    number, group, buckets = (pl.Series(column).gather(rows["file"]) for column in plans.T)
    key = group.cast(pl.Int64) * MAX_BUCKETS + bucket.cast(pl.Int64)
    keyed = rows.with_columns(file=number.cast(pl.Int32), buckets=buckets).with_columns(key=key).drop("buckets")
    return {(of, key // MAX_BUCKETS, key % MAX_BUCKETS): table for key, table in split(keyed, "key").items()}


def _starts(sources: pl.Series) -> np.ndarray:
    """Where each file's rows start."""
    return np.flatnonzero(np.diff(sources.to_numpy(), prepend=-1))


def _counts(rows: pl.DataFrame) -> dict[int, Counter[str]]:
    counted = [
        name for name in ("row", "input_tokens", "output_tokens", "prefix_hash_count", "success") if name in rows
    ]
    summed = {name: pl.col(name).is_not_null() for name in counted}
    if "success" in rows:
        summed["failed"] = pl.col("success").eq_missing(False)
    if "prefix_hash_count" in rows:
        summed |= {"ids": pl.col("prefix_hash_count")} | block_size.evidence()
    values = {column.name: column.to_numpy() for column in rows.select(**summed).cast(pl.Int64).fill_null(0)}
    values["row_sum"] = row_hashes(rows.select("scheduled_ns", "input_tokens", "output_tokens", "^last_hash$"))
    starts = _starts(rows["source"])
    sums = zip(*(np.add.reduceat(column, starts, dtype=np.uint64).tolist() for column in values.values()), strict=True)
    by_source = zip(rows["source"].gather(starts), sums, strict=True)
    return {source: Counter(dict(zip(values, totals, strict=True))) for source, totals in by_source}


def _clocks(rows: pl.DataFrame) -> dict[int, TimeSpan]:
    timed = rows.select("source", "line", "scheduled_ns").drop_nulls()
    if timed.is_empty():
        return {}
    sources, lines, times = (column.to_numpy() for column in timed)
    starts, fell = _starts(timed["source"]), np.append(False, times[1:] < times[:-1])
    fell[starts] = False
    columns = (
        sources[starts],
        lines[starts],
        times[starts],
        times[np.append(starts[1:], len(times)) - 1],
        np.minimum.reduceat(times, starts),
        np.maximum.reduceat(times, starts),
        np.add.reduceat(fell, starts),
        np.minimum.reduceat(np.where(fell, lines, lines.max()), starts),
    )
    return {
        source: TimeSpan(line, first, last, least, greatest, falls, first_fall if falls else None)
        for source, line, first, last, least, greatest, falls, first_fall in np.column_stack(columns).tolist()
    }
