"""First stage: check each shard of a step stream, and reduce its steps to what their run's window needs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa

from inferaudit.regime.busy_periods import PROMPT_COUNTS, split_steps
from inferaudit.regime.report import Stream
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard, cut
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Keyed, Task
from inferaudit.runtime.storage import File
from inferaudit.telemetry.step_records import CHUNKS, COMPLETE, KV_USAGE, QUEUE, RUNNING, SUBMIT, TOKENS, Limits
from inferaudit.telemetry.step_stream import INDEX_GAP, TIME_FALLS, StreamScan, step_frames

_PERIODS = "busy periods"


@dataclass(frozen=True)
class Window:
    start_ns: int
    duration_s: float

    def stop_ns(self, fraction: float = 1.0) -> int:
        return min(self.start_ns + round(self.duration_s * fraction * 1e9), 2**63 - 1)


@dataclass(frozen=True)
class StreamPlan:
    file: File
    limits: Limits
    windows: tuple[Window, ...]
    with_periods: bool = False
    """Whether to keep the stream's busy periods too."""


@dataclass
class ShardSummary:
    scan: StreamScan
    sums: dict[Window, Counter[str]] = field(default_factory=dict)
    totals: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Origin:
    """Where a part's steps came from, to name their lines."""

    path: str
    line_offset: int


@dataclass
class ScannedStream:
    plan: StreamPlan
    sha256: str
    scan: StreamScan
    sums: dict[Window, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    parts: dict[Window, list[tuple[Partition, Origin]]] = field(default_factory=lambda: defaultdict(list))
    periods: list[Partition] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)
    """The whole stream's `PROMPT_COUNTS`, if the plan asks for busy periods."""

    def order_invariants(self) -> dict[str, bool]:
        return {code: code not in self.scan.tally.findings.error_codes() for code in (INDEX_GAP, TIME_FALLS)}

    def report(self, config_id: str | None, invariants: dict[str, bool]) -> Stream:
        tally = self.scan.tally
        return Stream(
            config_id=config_id,
            stream=tally.path,
            stream_sha256=self.sha256,
            records=self.scan.steps,
            records_read=tally.read,
            records_accepted=tally.accepted,
            records_rejected=tally.rejected,
            invariants=invariants,
        )


def summarise_shard(
    shard: Shard, limits: Limits, windows: tuple[Window, ...], with_periods: bool
) -> Keyed[ShardSummary]:
    summary = ShardSummary(StreamScan(Tally(shard.file.path)))
    kept: dict[Window, list[pl.DataFrame]] = defaultdict(list)
    pieces = []
    for frame in step_frames(shard, summary.scan, limits.rules()):
        if frame.is_empty():
            continue
        if with_periods:
            pieces.append(split_steps(frame))
            summary.totals.update({name: int(pieces[-1][name].to_numpy().sum()) for name in PROMPT_COUNTS})
        earliest, latest = frame.select(SUBMIT.min().alias("earliest"), SUBMIT.max()).row(0)
        for window in windows:
            if window.start_ns > latest or window.stop_ns() < earliest:
                continue
            inside = frame.lazy().filter(SUBMIT.is_between(window.start_ns, window.stop_ns()))
            steps, sums = pl.collect_all([_narrow(inside, limits), _sums(inside)])
            if steps.height:
                kept[window].append(steps)
                summary.sums.setdefault(window, Counter()).update(sums.row(0, named=True))
    tables: dict[Window | str, pa.Table] = {window: pl.concat(steps).to_arrow() for window, steps in kept.items()}
    if pieces:
        tables[_PERIODS] = pa.concat_tables(pieces)
    return Keyed(summary, tables)


def _narrow(steps: pl.LazyFrame, limits: Limits) -> pl.LazyFrame:
    """Percentiles must be exact and phases are a gate, so these values stay raw until the second stage."""

    def small(count: pl.Expr) -> pl.Expr:
        return count.cast(pl.Int32, wrap_numerical=True)  # a count that does not fit is already a finding

    executed = pl.col("model_executed")
    return steps.select(
        "line",
        submit=SUBMIT,
        complete=COMPLETE,
        executed=executed,
        running=small(RUNNING),
        queue=small(QUEUE),
        tokens=small(TOKENS),
        prefill_tokens=small(pl.col("prefill_tokens")),
        preemptions=small(pl.col("preemptions")),
        kv_usage=KV_USAGE,
        hits_mns=limits.hits_mns(),
        hits_mbbt=limits.hits_mbbt(),
        chunks_differ=executed & (pl.col("chunked_prefill.tokens") != pl.col("prefill_tokens")),
        hits_exceed=executed & (pl.col("prefix.local.hits") > pl.col("prefix.local.queries")),
    )


def _sums(steps: pl.LazyFrame) -> pl.LazyFrame:
    executed = pl.col("model_executed")
    prefill = executed & (pl.col("prefill_tokens") > 0)
    return steps.select(
        (pl.col("prefill_requests", "prefill_tokens") * prefill).sum(),
        *((pl.col(f"chunked_prefill.{name}") * executed).sum() for name in CHUNKS),
        (pl.col("decode_tokens", "prefix.local.queries", "prefix.local.hits") * executed).sum(),
        *(PROMPT_COUNTS[name].sum().alias(name) for name in ("accounted", "looked_up")),
    )


def scan_streams(runner: Runner, plans: Sequence[StreamPlan]) -> list[ScannedStream]:
    shards = [cut(plan.file, runner.shard_size) for plan in plans]
    # A digest cannot be split, so those tasks start first.
    tasks: list[Task[Any]] = [Task(f"digest of {p.file.path}", storage.sha256, (p.file,), p.file.size) for p in plans]
    for plan, own in zip(plans, shards, strict=True):
        arguments = plan.limits, plan.windows, plan.with_periods
        tasks += [Task(shard.label, summarise_shard, (shard, *arguments), shard.size) for shard in own]
    results = iter(runner.map_keyed("Reading steps", tasks))
    streams = [ScannedStream(plan, next(results).summary, StreamScan(Tally(plan.file.path))) for plan in plans]
    for stream, own in zip(streams, shards, strict=True):
        for held in islice(results, len(own)):
            origin = Origin(stream.plan.file.path, stream.scan.tally.lines)
            for window, sums in held.summary.sums.items():
                stream.parts[window].append((held.inputs[window], origin))
                stream.sums[window].update(sums)
            if _PERIODS in held.inputs:
                stream.periods.append(held.inputs[_PERIODS])
            stream.totals.update(held.summary.totals)
            stream.scan.merge(held.summary.scan)
        stream.scan.require_start()
    return streams
