"""Read a step stream, and check the order of its steps, across shard boundaries too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import polars as pl

from inferaudit.findings import Findings
from inferaudit.runtime.decode.parquet import JsonLinesOrParquet
from inferaudit.runtime.decode.records import Rule, Tally, accept, flag, required
from inferaudit.telemetry.step_records import IDLE, KV_USAGE, REQUIRED, SCHEMA, SUBMIT, StepLimits, flatten, value_rules

STEP_READER = JsonLinesOrParquet(SCHEMA)
INDEX_GAP, TIME_FALLS = "contiguous_step_indexes", "monotonic_timestamps"
_GAP_MESSAGE = "step {} follows step {}: records were lost or repeated"
_FALL_MESSAGE = "submit_mono_ns is earlier than on the step before"
_INDEX, _SOURCE = pl.col("step_index"), pl.col("source")
_SAME_FILE = _SOURCE.diff() == 0
_ORDER_RULES = [
    Rule(INDEX_GAP, _SAME_FILE & (_INDEX.diff() != 1), pl.format(_GAP_MESSAGE, _INDEX, "index_before")),
    Rule(TIME_FALLS, _SAME_FILE & (SUBMIT.shift() > SUBMIT), _FALL_MESSAGE),
]
_VALUE_RULES = value_rules()


@dataclass(frozen=True)
class Edge:
    """The first or last step of a run of consecutive lines."""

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
    """The summary of consecutive lines of one stream."""

    path: str
    steps: int = 0
    first: Edge | None = None
    last: Edge | None = None
    footers: int = 0
    footer: Footer | None = None
    """The first one."""
    last_record_line: int = 0
    findings: Findings = field(default_factory=Findings)
    """Steps out of order where two frames meet. All other findings are in the file's tally."""

    def merge(self, later: StreamScan) -> None:
        if (last := self.last) and (first := later.first):
            if first.index != last.index + 1:
                self.findings.error(INDEX_GAP, _GAP_MESSAGE.format(first.index, last.index), later.path, first.line)
            if first.submit_ns < last.submit_ns:
                self.findings.error(TIME_FALLS, _FALL_MESSAGE, later.path, first.line)
        self.first, self.last = self.first or later.first, later.last or self.last
        self.footer, self.last_record_line = self.footer or later.footer, later.last_record_line
        self.steps += later.steps
        self.footers += later.footers
        self.findings.merge(later.findings)

    def move_lines(self, by: int) -> None:
        self.first, self.last = (edge and replace(edge, line=edge.line + by) for edge in (self.first, self.last))
        self.footer = self.footer and replace(self.footer, line=self.footer.line + by)
        self.last_record_line += by
        self.findings = self.findings.moved(by)


def check_steps(
    frame: pl.DataFrame, tallies: Sequence[Tally], limits: Sequence[StepLimits]
) -> tuple[pl.DataFrame, dict[int, StreamScan]]:
    """Return the steps in a frame of `STEP_READER`, flattened and with their limits, and a summary for each source.

    `tallies` and `limits` are by source. A step that lacks a field is rejected; one with a wrong value is flagged.
    """
    frame = flatten(frame)
    ends = frame.select(_SOURCE, "line").filter(_SOURCE.ne_missing(_SOURCE.shift(-1)))
    scans = {source: StreamScan(tallies[source].path, last_record_line=line) for source, line in ends.rows()}
    if frame["step_index"].has_nulls():
        footers = frame.filter(_INDEX.is_null() & (pl.col("record_type") == "footer"))
        for source, *footer in footers.select(_SOURCE, "line", "written_records", "dropped_records").iter_rows():
            scans[source].footers += 1
            scans[source].footer = scans[source].footer or Footer(*footer)
        frame = frame.filter(_INDEX.is_not_null())
    for source, rows in rows_by_source(frame).items():
        scans[source].steps = rows.stop - rows.start

    # A step that lacks some other field still has its place in the order.
    order = frame.select(_SOURCE, "line", _INDEX, SUBMIT, IDLE.fill_null(False).alias("idle")).drop_nulls()
    for source, rows in rows_by_source(order).items():
        scans[source].first, scans[source].last = (Edge(*order.row(at)[1:]) for at in (rows.start, rows.stop - 1))
    flag(order.with_columns(index_before=_INDEX.shift()), _ORDER_RULES, tallies)

    if any(frame[name].has_nulls() for name in REQUIRED):
        frame = accept(frame, [required(REQUIRED)], tallies)
    frame = frame.with_columns(
        **{f.name: _by_source([getattr(source_limits, f.name) for source_limits in limits]) for f in fields(StepLimits)}
    )
    flag(frame, _VALUE_RULES, tallies)
    return frame.with_columns(KV_USAGE.clip(-1e6, 1e6).fill_nan(None)), scans  # flagged above; reports must stay finite


def _by_source(values: list[int]) -> pl.Expr:
    return pl.lit(values[0], pl.Int64) if len(set(values)) == 1 else pl.lit(pl.Series(values)).gather(_SOURCE)


def rows_by_source(frame: pl.DataFrame) -> dict[int, slice]:
    rows, start = {}, 0
    for count, source in frame["source"].rle().struct.unnest().rows():
        rows[source] = slice(start, start := start + count)
    return rows
