"""First stage: check the step streams, and reduce their steps to what each run's window needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import polars as pl
import pyarrow as pa

from inferaudit.runs.streams.busy_periods import PROMPT_COUNTS, split_steps
from inferaudit.runs.streams.step_queries import in_windows, kept_steps, window_sums
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import Partial, ScanResult, Sources, scan
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File
from inferaudit.telemetry.step_parts import StreamPart, join_parts
from inferaudit.telemetry.step_records import StepLimits
from inferaudit.telemetry.step_stream import INDEX_GAP, STEP_READER, TIME_FALLS, StreamScan, check_steps, rows_by_source

# Short windows share a key of the shuffle, and so a task of the second stage, up to these limits.
_GROUP_SECONDS, _GROUP_WINDOWS = 60, 128
# In the `line` column of a rotated stream, the bits from here up say which of its files the line is in.
_FILE_SHIFT = 40


@dataclass(frozen=True, slots=True)
class Window:
    start_ns: int
    duration_s: float

    def stop_ns(self, fraction: float = 1.0) -> int:
        return min(self.start_ns + round(self.duration_s * fraction * 1e9), 2**63 - 1)


@dataclass(frozen=True)
class StreamPlan:
    file: File
    limits: StepLimits
    windows: tuple[Window, ...]
    with_periods: bool = False
    """Whether to keep the stream's busy periods too."""
    parts: tuple[StreamPart, ...] = ()
    """All the files of a recorder stream. `file` is the first."""
    more_columns: tuple[str, ...] = ()
    """Fields of the step record to keep for each step in a window, beside the usual ones."""

    @property
    def files(self) -> list[File]:
        return [part.file for part in self.parts] or [self.file]


@dataclass(frozen=True)
class _WorkerPlan:
    """The part of a `StreamPlan` that workers need. Windows are numbered in order of time."""

    paths: tuple[str, ...]
    limits: StepLimits
    with_periods: bool
    starts: tuple[int, ...]
    stops: tuple[int, ...]
    groups: tuple[int, ...]
    """For each window, the number of the first window in its group."""
    more_columns: tuple[str, ...]


@dataclass
class _Summary:
    scan: StreamScan
    windows: list[int] = field(default_factory=list)
    """The numbers of the windows that have steps."""
    totals: Counter[str] = field(default_factory=Counter)

    def merge(self, later: _Summary) -> None:
        self.scan.merge(later.scan)
        self.windows = sorted({*self.windows, *later.windows})
        self.totals.update(later.totals)

    def move_lines(self, by: int) -> None:
        self.scan.move_lines(by)


@dataclass(frozen=True, eq=False)
class WindowGroup:
    """Where one stream's rows for some windows are. Each row's `window` column has its window's number."""

    steps: Partition
    sums: Partition


@dataclass(frozen=True, slots=True)
class ScannedFile:
    sha256: str
    tally: Tally
    steps: int


@dataclass
class ScannedStream:
    plan: StreamPlan
    files: list[ScannedFile]
    tally: Tally
    """That of the last file, with the findings of them all."""
    scan: StreamScan
    parts: dict[Window, tuple[WindowGroup, int]]
    """The group and the number of each window that has steps."""
    periods: list[Partition]
    totals: Counter[str] = field(default_factory=Counter)
    """The whole stream's `PROMPT_COUNTS`, if the plan asks for busy periods."""

    def order_invariants(self) -> dict[str, bool]:
        return {code: code not in self.tally.findings.error_codes() for code in (INDEX_GAP, TIME_FALLS)}


def scan_streams(runner: Runner, plans: Sequence[StreamPlan]) -> list[ScannedStream]:
    files = [file for plan in plans for file in plan.files]
    digests = runner.map("Hashing streams", [Task(file.path, storage.sha256, (file,), file.size) for file in files])
    return read_streams(runner, plans, {file.path: digest for file, digest in zip(files, digests, strict=True)})


def read_streams(runner: Runner, plans: Sequence[StreamPlan], digests: Mapping[str, str]) -> list[ScannedStream]:
    wanted = {path: plan for plan in map(_worker_plan, plans) for path in plan.paths}
    files = [file for plan in plans for file in plan.files]
    read = scan(runner, "Reading steps", files, STEP_READER, _summarise, contexts=wanted)
    return [_scanned(plan, digests, wanted[plan.file.path], read) for plan in plans]


def _in_order(plan: StreamPlan) -> list[Window]:
    return sorted(plan.windows, key=lambda window: window.start_ns)


def _worker_plan(plan: StreamPlan) -> _WorkerPlan:
    windows, groups = _in_order(plan), list[int]()
    first, seconds = 0, 0.0
    for number, window in enumerate(windows):
        if seconds + window.duration_s > _GROUP_SECONDS or number - first == _GROUP_WINDOWS:
            first, seconds = number, 0.0
        seconds += window.duration_s
        groups.append(first)
    starts, stops = tuple(w.start_ns for w in windows), tuple(w.stop_ns() for w in windows)
    paths = tuple(file.path for file in plan.files)
    return _WorkerPlan(paths, plan.limits, plan.with_periods, starts, stops, tuple(groups), plan.more_columns)


def _scanned(plan: StreamPlan, digests: Mapping[str, str], wanted: _WorkerPlan, read: ScanResult) -> ScannedStream:
    path, windows = plan.file.path, _in_order(plan)
    summaries = [read.summaries.get(name) or _Summary(StreamScan(name)) for name in wanted.paths]
    scans = [summary.scan for summary in summaries]
    files = [ScannedFile(digests[part.path], read.tallies[part.path], part.steps) for part in scans]
    whole, tally = join_parts(plan.parts, scans, "error") if plan.parts else scans[0], files[-1].tally
    for findings in (whole.findings, *(file.tally.findings for file in files[:-1])):
        tally.findings.merge(findings)
    if (first := whole.first) and first.index != 0 and not (plan.parts and plan.parts[0].header.part):
        message = f"the first step is {first.index}, not 0: the start of the stream was lost"
        tally.findings.error(INDEX_GAP, message, path, first.line)
    parts: dict[Window, tuple[WindowGroup, int]] = {}
    for key, numbers in groupby(sorted({n for part in summaries for n in part.windows}), wanted.groups.__getitem__):
        group = WindowGroup(read.shuffle[path, "steps", key], read.shuffle[path, "sums", key])
        parts |= {windows[number]: (group, number) for number in numbers}
    periods = [read.shuffle[path, "periods"]] if (path, "periods") in read.shuffle else []
    totals: Counter[str] = Counter()
    for summary in summaries:
        totals.update(summary.totals)
    return ScannedStream(plan, files, tally, whole, parts, periods, totals)


def _summarise(frame: pl.DataFrame, sources: Sources) -> Partial:
    steps, scans = check_steps(frame, sources.tallies, [wanted.limits for wanted in sources.contexts])
    partial = Partial({part.path: _Summary(part) for part in scans.values()})
    for source, rows in rows_by_source(steps).items():
        path, wanted = scans[source].path, sources.contexts[source]
        summary = partial.summaries[path]
        if wanted.with_periods:
            pieces = split_steps(steps[rows])
            _add(partial, wanted, pieces, "periods")
            summary.totals.update({name: int(pieces[name].sum()) for name in PROMPT_COUNTS})
        inside = in_windows(steps[rows], wanted.starts, wanted.stops).lazy()
        first_line = wanted.paths.index(path) << _FILE_SHIFT
        kept = kept_steps(inside, wanted.more_columns).with_columns(pl.col("line") + first_line)
        kept_rows, sums = pl.collect_all([kept, window_sums(inside)], engine="in-memory")
        summary.windows = sums["window"].to_list()
        # Both frames are in order of window, so each group's rows are a slice.
        sizes, row, step = sums.drop_in_place("steps").to_list(), 0, 0
        for group, numbers in groupby(summary.windows, wanted.groups.__getitem__):
            count = len(list(numbers))
            size = sum(sizes[row : row + count])
            _add(partial, wanted, kept_rows.slice(step, size), "steps", group)
            _add(partial, wanted, sums.slice(row, count), "sums", group)
            row, step = row + count, step + size
    return partial


def _add(partial: Partial, wanted: _WorkerPlan, rows: pl.DataFrame, *kind: str | int) -> None:
    """Add a table under its stream's key, which all the parts of a rotated stream share."""
    key, table = (wanted.paths[0], *kind), rows.to_arrow().replace_schema_metadata({"paths": "\0".join(wanted.paths)})
    partial.tables[key] = pa.concat_tables([partial.tables[key], table]) if key in partial.tables else table


def place_of(stream: str, line: int) -> tuple[str, int]:
    """Return the file and line of a step, from its key in `by_stream` and its value in the `line` column."""
    number, line = divmod(line, 1 << _FILE_SHIFT)
    return stream.split("\0")[number], line


def by_stream(tables: Sequence[pa.Table]) -> dict[str, list[pa.Table]]:
    """Split the tables that a second-stage task is given by their stream's paths."""
    return {paths.decode(): list(same) for paths, same in groupby(tables, lambda t: t.schema.metadata[b"paths"])}
