"""Request traces: shards write their rows, and later stages join what they counted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import polars as pl

from inferaudit.benchmarks.content import content_id, digest, row_sum
from inferaudit.benchmarks.run import Parsed, Run
from inferaudit.benchmarks.sources import Limits, Source
from inferaudit.findings import Findings
from inferaudit.ingest import trace_csv, trace_figures, trace_jsonl
from inferaudit.ingest.lines import numbered_shards
from inferaudit.ingest.sources import Reading, Target
from inferaudit.ingest.trace_csv import Layout
from inferaudit.runtime.decode.records import Tally, total
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.runner import Held, Runner
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task
from inferaudit.store.copies import Content

FORMATS = (*trace_jsonl.UNIT_NS, *trace_csv.COLUMNS)
# Azure gives dates, and BurstGPT counts from midnight.
_START_AT_ZERO = ("mooncake", "bailian", "vidur")
# The block ids of this much of a file are counted at a time, and the histograms of several times as much.
_BUCKET_BYTES, _MAX_BUCKETS, _ID_BUCKETS_TO_A_HISTOGRAM = 32 * 2**20, 1024, 8
_FIRST_LINES_BYTES, _ROWS_PER_FILE = 2**12, 50_000
_IDS, _HISTOGRAMS = "ids", "histograms"


def sniff(head: bytes) -> str | None:
    return trace_jsonl.sniff(head) or trace_csv.sniff(head)


@dataclass(frozen=True, slots=True)
class _Stretch:
    """The timestamps of some consecutive lines."""

    first_line: int
    first: int
    last: int
    least: int
    greatest: int
    falls: int
    first_fall: int | None

    def then(self, later: _Stretch) -> _Stretch:
        fell = later.first < self.last
        return _Stretch(
            self.first_line,
            self.first,
            later.last,
            min(self.least, later.least),
            max(self.greatest, later.greatest),
            self.falls + fell + later.falls,
            self.first_fall or (later.first_line if fell else later.first_fall),
        )


@dataclass
class _Scanned:
    tally: Tally
    files: list[str] = field(default_factory=list)
    stretches: list[_Stretch] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """How many rows have each column, the number of block `ids`, and the `row_sum` of the requests."""


def read(runner: Runner, sources: list[Source], target: Target) -> list[Reading]:
    readings = [Reading() for _ in sources]
    layouts: dict[int, Layout | None] = {
        n: None for n, source in enumerate(sources) if source.kind in trace_jsonl.UNIT_NS
    }
    surveys = {
        n: Task(source.file.path, trace_csv.survey, (source.file, source.kind, target.limits.max_line_bytes))
        for n, source in enumerate(sources)
        if n not in layouts
    }
    for n, surveyed in zip(surveys, runner.map("Reading headers", list(surveys.values())), strict=True):
        if isinstance(surveyed, Findings):
            readings[n].findings = surveyed
        else:
            layouts[n] = surveyed

    plans = dict(zip(layouts, numbered_shards(runner, [sources[n].file for n in layouts]), strict=True))
    starts = {n: Task(sources[n].file.path, _origin_ns, (sources[n], layouts[n], target.limits)) for n in layouts}
    origins = dict(zip(starts, runner.map("Reading first requests", list(starts.values())), strict=True))
    scans = [
        Task(
            shard.label, _scan, (sources[n], layouts[n], shard, before, origins[n], target), shard.size, reusable=False
        )
        for n, plan in plans.items()
        for shard, before in plan
    ]
    results = iter(runner.map_keyed("Reading traces", scans))
    sound: dict[int, list[Held[_Scanned]]] = {}
    for n, plan in plans.items():
        shards = [next(results) for _ in plan]
        readings[n] = _review(sources[n], [shard.summary for shard in shards])
        if not readings[n].findings.error_codes():
            sound[n] = shards

    buckets = _buckets(sound, _IDS)
    counting = [keyed_task(sources[n].file.path, trace_figures.distinct_ids, inputs) for n, inputs in buckets]
    distinct: Counter[int] = Counter()
    for (n, _), count in zip(buckets, runner.map("Counting blocks", counting), strict=True):
        distinct[n] += count

    buckets = _buckets(sound, _HISTOGRAMS)
    adding = [keyed_task(sources[n].file.path, trace_figures.add_up, inputs) for n, inputs in buckets]
    histograms = defaultdict[int, list[Partition]](list)
    for (n, _), held in zip(buckets, runner.map_keyed("Counting lengths", adding), strict=True):
        histograms[n] += held.inputs.values()

    summing = [
        keyed_task(sources[n].file.path, trace_figures.figures, histograms[n], _totals(shards, distinct[n]))
        for n, shards in sound.items()
    ]
    for n, trace in zip(sound, runner.map("Summarising traces", summing), strict=True):
        readings[n].runs.append(Parsed(Run(format=sources[n].kind, requests=trace.request_count, trace=trace)))
        rows = _counts([shard.summary for shard in sound[n]])["row_sum"] % 2**64
        readings[n].contents.append(Content((digest([content_id(readings[n].runs[0]), rows]),)))
    return readings


def _requests(
    kind: str, layout: Layout | None, shard: Shard, before: int, tally: Tally, limits: Limits
) -> Iterator[pl.DataFrame]:
    if layout:
        return trace_csv.requests(shard, layout, before, tally, limits.max_line_bytes)
    return trace_jsonl.requests(shard, kind, tally, limits)


def _origin_ns(source: Source, layout: Layout | None, limits: Limits) -> int:
    """When the first request comes, so that every shard counts the same seconds."""
    file = source.file
    for stop in (min(_FIRST_LINES_BYTES, file.size), file.size):
        tally = Tally(file.path)
        for frame in _requests(source.kind, layout, Shard(file, 0, stop), 0, tally, limits):
            if frame.height or tally.rejected:
                return next(iter(frame["scheduled_ns"]), None) or 0
    return 0


def _scan(
    source: Source, layout: Layout | None, shard: Shard, before: int, origin_ns: int, target: Target
) -> Keyed[_Scanned]:
    scanned = _Scanned(Tally(source.file.path))
    frames = _requests(source.kind, layout, shard, before, scanned.tally, target.limits)
    first_row = layout.header_line + 1 if layout else 1
    histograms, bitmaps = [], list[trace_figures.Bitmap]()
    # A file with one bad line is rejected whole, so after that only the errors matter.
    sound = (frame for frame in frames if frame.height and not scanned.tally.rejected)
    for frame in _gathered(_without_ids(frame, bitmaps) for frame in sound):
        rows = frame.with_columns(pl.col("line", "row") + before).with_columns(
            source_request_id=pl.col("row") - first_row
        )
        scanned.counts.update({column.name: column.count() for column in rows})
        if not layout:
            scanned.counts["ids"] += int(rows["prefix_hash_count"].sum())
        scanned.counts["row_sum"] += row_sum(rows.select("scheduled_ns", "input_tokens", "output_tokens"))
        scanned.files.append(target.write_requests(source, rows))
        scanned.stretches += _stretches(rows)
        histograms.append(trace_figures.histograms(rows, origin_ns))
    content_bytes = source.file.size * (4 if source.file.codec else 1)
    buckets = min(1 + content_bytes // _BUCKET_BYTES, _MAX_BUCKETS)
    split = {
        _IDS: trace_figures.split_ids(bitmaps, buckets),
        _HISTOGRAMS: trace_figures.split_histograms(histograms, 1 + buckets // _ID_BUCKETS_TO_A_HISTOGRAM),
    }
    return Keyed(scanned, {(of, bucket): table for of, tables in split.items() for bucket, table in tables.items()})


def _without_ids(frame: pl.DataFrame, bitmaps: list[trace_figures.Bitmap]) -> pl.DataFrame:
    if "hash_ids" not in frame.columns:
        return frame
    if len(ids := frame["hash_ids"].explode(empty_as_null=False, keep_nulls=False)):
        bitmaps.append(trace_figures.bitmap(ids.to_numpy()))
    return frame.with_columns(prefix_hash_count=pl.col("hash_ids").list.len().cast(pl.Int64)).drop("hash_ids")


def _gathered(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Enough rows at a time to be worth a file."""
    waiting = []
    for frame in frames:
        waiting.append(frame)
        if sum(map(len, waiting)) >= _ROWS_PER_FILE:
            yield pl.concat(waiting)
            waiting = []
    if waiting:
        yield pl.concat(waiting)


def _stretches(rows: pl.DataFrame) -> list[_Stretch]:
    lines, times = (column.to_numpy() for column in rows.select("line", "scheduled_ns").drop_nulls())
    if not len(times):
        return []
    falls = lines[1:][times[1:] < times[:-1]]
    first_line, first, last, least, greatest = map(int, (lines[0], times[0], times[-1], times.min(), times.max()))
    return [_Stretch(first_line, first, last, least, greatest, len(falls), int(falls[0]) if len(falls) else None)]


def _clock(shards: list[_Scanned]) -> _Stretch | None:
    stretches = [stretch for shard in shards for stretch in shard.stretches]
    return reduce(_Stretch.then, stretches) if stretches else None


def _counts(shards: list[_Scanned]) -> Counter[str]:
    return sum((shard.counts for shard in shards), Counter[str]())


def _review(source: Source, shards: list[_Scanned]) -> Reading:
    path, counts = source.file.path, _counts(shards)
    findings = total(path, (shard.tally for shard in shards)).damage()
    reading = Reading(findings=findings, request_files=[file for shard in shards for file in shard.files])
    if not counts["row"] and not findings.error_codes():
        findings.error("empty_file", "the trace has no requests", path)
    if findings.error_codes():
        return reading
    if clock := _clock(shards):
        if clock.first and source.kind in _START_AT_ZERO:
            message = f"the first request comes at {clock.first / 10**6:,.12g} ms, not at 0"
            findings.warn("first_timestamp_not_zero", message, path, clock.first_line)
        if clock.falls:
            message = f"the timestamp is earlier than the one before it (on {clock.falls:,} of {counts['row']:,} lines)"
            findings.warn("timestamp_falls", message, path, clock.first_fall)
    for side in ("input", "output"):
        if 0 < (known := counts[f"{side}_tokens"]) < counts["row"]:
            message = f"the {side} length figures cover only the {known:,} of {counts['row']:,} requests that give one"
            findings.warn("partial_lengths", message, path)
    return reading


def _buckets(files: dict[int, list[Held[_Scanned]]], wanted: str) -> list[tuple[int, list[Partition]]]:
    """Each bucket's file, and its parts."""
    grouped = defaultdict(list)
    for n, shards in files.items():
        for shard in shards:
            for (of, bucket), held in shard.inputs.items():
                if of == wanted:
                    grouped[n, bucket].append(held)
    return [(n, inputs) for (n, _), inputs in grouped.items()]


def _totals(shards: list[Held[_Scanned]], distinct_ids: int) -> trace_figures.Totals:
    scanned = [shard.summary for shard in shards]
    clock, counts = _clock(scanned), _counts(scanned)
    span_ns = clock.greatest - clock.least if clock else None
    return trace_figures.Totals(
        counts["row"], span_ns, counts["ids"] if counts["prefix_hash_count"] else None, distinct_ids
    )
