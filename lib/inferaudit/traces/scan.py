"""The scan of traces: a frame's requests go to the store, and its counts to the later stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.ingest.sources import Target
from inferaudit.results.content import row_hashes
from inferaudit.results.sources import Limits, Source
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.buckets import split
from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.runtime.storage import File
from inferaudit.traces import csv_requests, json_requests
from inferaudit.traces import figures as trace_figures
from inferaudit.traces.csv_requests import Layout

IDS, HISTOGRAMS = "ids", "histograms"
"""With a group and a bucket, the keys of the shuffle."""
MAX_BUCKETS = 1024
_ID_BUCKETS_TO_A_HISTOGRAM = 8
_FIRST_LINES_BYTES = 2**12
_SECOND_NS = 10**9


@dataclass(frozen=True, slots=True)
class Trace:
    source: Source
    number: int
    group: int
    """Small traces share a group, whose figures are worked out together."""
    buckets: int
    """The number of shuffle buckets for its block ids."""


@dataclass(frozen=True)
class Requests:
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
            return csv_requests.requests(shards, self.layout, tallies, self.limits.max_line_bytes)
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

    request_files: list[str]
    clock: TimeSpan | None
    counts: Counter[str]
    """How many rows have each column, the number of block `ids`, and the `row_sum` of the requests."""

    def merge(self, later: Scanned) -> None:
        self.request_files += later.request_files
        self.clock = self.clock.then(later.clock) if self.clock and later.clock else self.clock or later.clock
        self.counts.update(later.counts)


def summarise(frame: pl.DataFrame, sources: Sources, first_row: int, target: Target) -> Partial:
    """Write a frame's requests, and return a summary for each trace's number."""
    # A file with one bad line is rejected whole, so after that only the errors matter.
    if rejected := [source for source, tally in enumerate(sources.tallies) if tally.rejected]:
        frame = frame.filter(~pl.col("source").is_in(rejected))
    if frame.is_empty():
        return Partial()
    traces: Sequence[Trace] = sources.contexts
    rows = frame.with_columns(file="source", source_request_id=pl.col("row") - first_row)
    tables = {}
    if "hash_ids" in rows:
        rows = rows.with_columns(prefix_hash_count=pl.col("hash_ids").list.len().cast(pl.Int64))
        tables = _in_buckets(IDS, trace_figures.id_bitmap(rows), pl.col("word").hash() % pl.col("buckets"), traces)
    rows = rows.drop("hash_ids", strict=False).rechunk()
    by_value = pl.col("value") % (1 + pl.col("buckets") // _ID_BUCKETS_TO_A_HISTOGRAM)
    tables |= _in_buckets(HISTOGRAMS, trace_figures.histograms(rows), by_value, traces)
    written, clocks = _write(rows, traces, target), _clocks(rows)
    summaries = {traces[n].number: Scanned([written], clocks.get(n), counts) for n, counts in _counts(rows).items()}
    return Partial(summaries, tables)


def _in_buckets(
    of: str, rows: pl.DataFrame, bucket: pl.Expr, traces: Sequence[Trace]
) -> dict[tuple[str, int, int], pa.Table]:
    """`file` comes as an index into `traces`, and leaves as the trace's number."""
    plans = np.array([(trace.number, trace.group, trace.buckets) for trace in traces], np.uint32)
    number, group, buckets = (pl.Series(column).gather(rows["file"]) for column in plans.T)
    key = group.cast(pl.Int64) * MAX_BUCKETS + bucket.cast(pl.Int64)
    keyed = rows.with_columns(file=number.cast(pl.Int32), buckets=buckets).with_columns(key=key).drop("buckets")
    return {(of, key // MAX_BUCKETS, key % MAX_BUCKETS): table for key, table in split(keyed, "key").items()}


def _write(rows: pl.DataFrame, traces: Sequence[Trace], target: Target) -> str:
    """Write the requests of all the frame's traces to one file."""
    source = rows["source"]
    identified = rows.with_columns(
        run_id=pl.Series([trace.source.run_id() for trace in traces]).gather(source),
        artifact_id=pl.Series([trace.source.artifact_id for trace in traces]).gather(source),
        evidence_level=pl.lit("observed"),
    ).with_columns(request_id=pl.concat_str("run_id", "row", separator="/"))
    return target.draft.write(
        "requests", f"{traces[source[0]].source.artifact_id[:16]}-{rows['row'][0]:012}", identified
    )


def _starts(sources: pl.Series) -> np.ndarray:
    """Where each file's rows start."""
    return np.flatnonzero(np.diff(sources.to_numpy(), prepend=-1))


def _counts(rows: pl.DataFrame) -> dict[int, Counter[str]]:
    counted = [name for name in ("row", "input_tokens", "output_tokens", "prefix_hash_count") if name in rows]
    values = {name: rows[name].is_not_null().to_numpy() for name in counted}
    values["row_sum"] = row_hashes(rows.select("scheduled_ns", "input_tokens", "output_tokens"))
    if "prefix_hash_count" in rows:
        values["ids"] = rows["prefix_hash_count"].fill_null(0).to_numpy()
    starts = _starts(rows["source"])
    sums = zip(*(np.add.reduceat(column, starts, dtype=np.uint64).tolist() for column in values.values()), strict=True)
    by_source = zip(rows["source"].gather(starts), sums, strict=True)
    return {source: Counter(dict(zip(values, own, strict=True))) for source, own in by_source}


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
