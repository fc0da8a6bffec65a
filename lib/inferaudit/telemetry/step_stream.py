"""Reading a step stream, with the checks that hold for a whole file and so must cross shard boundaries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.telemetry.step_records import IDLE, KV_USAGE, REQUIRED, SCHEMA, SUBMIT, flatten, value_rules

INDEX_GAP, TIME_FALLS = "contiguous_step_indexes", "monotonic_timestamps"
_GAP_MESSAGE = "step {} follows step {}: records were lost or repeated"
_FALL_MESSAGE = "submit_mono_ns is earlier than on the step before"


@dataclass(frozen=True)
class Edge:
    """The step at one end of a stretch of the stream."""

    line: int
    index: int
    submit_ns: int
    idle: bool


@dataclass(frozen=True)
class Footer:
    line: int
    written_records: int | None
    dropped_records: int | None


@dataclass
class StreamScan:
    tally: Tally
    steps: int = 0
    first: Edge | None = None
    last: Edge | None = None
    footers: int = 0
    footer: Footer | None = None
    """The first one."""
    last_record_line: int = 0

    def merge(self, later: StreamScan) -> None:
        offset = self.tally.lines
        if later.first and later.last:
            self._extend(*(replace(edge, line=edge.line + offset) for edge in (later.first, later.last)))
        if later.footer and not self.footer:
            self.footer = replace(later.footer, line=later.footer.line + offset)
        if later.last_record_line:
            self.last_record_line = later.last_record_line + offset
        self.steps += later.steps
        self.footers += later.footers
        self.tally.merge(later.tally)

    def _extend(self, first: Edge, last: Edge) -> None:
        findings, path = self.tally.findings, self.tally.path
        if self.last and first.index != self.last.index + 1:
            findings.error(INDEX_GAP, _GAP_MESSAGE.format(first.index, self.last.index), path, first.line)
        if self.last and first.submit_ns < self.last.submit_ns:
            findings.error(TIME_FALLS, _FALL_MESSAGE, path, first.line)
        self.first, self.last = self.first or first, last

    def require_start(self) -> None:
        """Call once all shards are merged."""
        if self.first and self.first.index != 0:
            message = f"the first step is {self.first.index}, not 0: the start of the stream was lost"
            self.tally.findings.error(INDEX_GAP, message, self.tally.path, self.first.line)


def step_frames(shard: Shard, scan: StreamScan, more_rules: Sequence[Rule] = ()) -> Iterator[pl.DataFrame]:
    """A shard's steps, flattened. One that lacks a field is rejected; one with a wrong value is kept, and flagged."""
    index = pl.col("step_index")
    order_rules = [
        Rule(INDEX_GAP, index.diff() != 1, pl.format(_GAP_MESSAGE, index, index - pl.col("index_rise"))),
        Rule(TIME_FALLS, SUBMIT.shift() > SUBMIT, _FALL_MESSAGE),
    ]
    for frame in records.frames(shard, SCHEMA, scan.tally):
        if frame.is_empty():
            continue
        frame = flatten(frame)
        scan.last_record_line = frame["line"][-1]
        if frame["step_index"].has_nulls():
            others = frame.filter(index.is_null() & (pl.col("record_type") == "footer"))
            scan.footers += others.height
            if others.height and not scan.footer:
                scan.footer = Footer(*others.select("line", "written_records", "dropped_records").row(0))
            frame = frame.filter(index.is_not_null())
        scan.steps += frame.height

        # A step that lacks some other field still has its place in the order.
        order = frame.select("line", index, SUBMIT, IDLE.fill_null(False).alias("idle")).drop_nulls()
        if order.height:
            scan._extend(Edge(*order.row(0)), Edge(*order.row(-1)))
            records.flag(order.with_columns(index_rise=index.diff()), order_rules, scan.tally)

        if any(frame[name].has_nulls() for name in REQUIRED):
            frame = records.accept(frame, [records.required(REQUIRED)], scan.tally)
        records.flag(frame, [*value_rules(), *more_rules], scan.tally)
        yield frame.with_columns(KV_USAGE.clip(-1e6, 1e6).fill_nan(None))  # flagged above; reports must stay finite
