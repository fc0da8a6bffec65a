"""Run both passes over many logs, and hand each engine's rollups to a function that judges them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, TypeVar

import polars as pl
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import scan
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.runtime.storage import File
from inferaudit.telemetry.logs.clock import fill_stamps
from inferaudit.telemetry.logs.lines import LogLines
from inferaudit.telemetry.logs.scan import ENGINE_COLUMNS, EngineKey, ShuffleKey, scan_lines
from inferaudit.telemetry.logs.startup import SURVEYED_LINES, ServerStart, find_starts, setup_of, survey
from inferaudit.telemetry.rollups import Array, EngineSetup, Rollups, run_starts

# Processes that share a log garble a few lines. A larger share means another format, or damage.
_MAX_UNREADABLE = 0.1
T = TypeVar("T")


@dataclass
class Logs:
    """What the two passes found, by path. A log that has no finding of a kind is not listed under it."""

    mns: int | None
    mbbt: int | None
    starts: dict[str, list[ServerStart]] = field(default_factory=dict)
    damage: dict[str, Findings] = field(default_factory=dict)
    holes: dict[str, Findings] = field(default_factory=dict)
    unreadable_lines: dict[str, Findings] = field(default_factory=dict)
    """Errors if there are many, and otherwise warnings."""
    with_errors: set[str] = field(default_factory=set)
    """The logs in which a server may have died."""
    rollups: Shuffle = field(default_factory=Shuffle)
    """Only workers load these: see `judge_engines`."""


@dataclass
class EngineLog:
    """The scheduler lines of one rank of one worker."""

    path: str
    worker: str
    rank: int
    rollups: Rollups
    starts: list[tuple[int, EngineSetup, Rollups]]
    """The same rollups by server start, each with its line. That is 0 for lines before any start."""


def read_logs(runner: Runner, files: Sequence[File], mns: int | None = None, mbbt: int | None = None) -> Logs:
    """Read each log twice, because a line is tested against limits that an earlier shard states.

    `mns` and `mbbt` serve where a log states no limit.
    """
    logs = _surveyed(runner, files, Logs(mns, mbbt))
    scanned = scan(runner, "Reading", files, LogLines(), scan_lines, mns, mbbt, contexts=logs.starts)
    for path, numbering in scanned.summaries.items():
        if numbering.findings.totals:
            logs.holes.setdefault(path, Findings()).merge(numbering.findings)
    for path, tally in scanned.tallies.items():
        if tally.rejected:
            damaged = tally.rejected > max(1, _MAX_UNREADABLE * tally.read)
            logs.unreadable_lines[path] = tally.findings if damaged else tally.findings.as_warnings()
    logs.rollups = scanned.shuffle
    return logs


def _surveyed(runner: Runner, files: Sequence[File], logs: Logs) -> Logs:
    surveyed = scan(runner, "Finding limits", files, SURVEYED_LINES, survey)
    for path, tally in surveyed.tallies.items():
        summary = surveyed.summaries.pop(path, None)
        logs.starts[path] = find_starts(summary.statements) if summary else []
        if summary and summary.has_errors:
            logs.with_errors.add(path)
        if summary and summary.holes.totals:
            logs.holes[path] = summary.holes
        if tally.findings.totals:
            logs.damage[path] = tally.findings
    return logs


def judge_engines(runner: Runner, logs: Logs, judge: Callable[..., T], *args: Any) -> Iterator[tuple[str, T]]:
    """Call `judge(engine_log, *args)` on the workers. Yield each result with its path, by file and then by engine."""
    order = {path: number for number, path in enumerate(logs.starts)}
    tasks = []
    for key in sorted(logs.rollups, key=lambda key: (order[key[0][0]], key[1])):
        starts = [logs.starts[path] for path in key[0]]
        task = keyed_task(key[0][0], _judge, [logs.rollups[key]], key, starts, logs.mns, logs.mbbt, judge, args)
        tasks.append(replace(task, files=len(starts)))  # a small log's result is larger than its rollups
    with runner.stream("Judging logs", tasks) as results:
        yield from chain.from_iterable(results)


def _judge(
    tables: list[pa.Table],
    key: ShuffleKey,
    starts: list[list[ServerStart]],
    mns: int | None,
    mbbt: int | None,
    judge: Callable[..., T],
    args: tuple[Any, ...],
) -> list[tuple[str, T]]:
    results = []
    for source, (worker, rank, sglang), rollups, start_lines in _engines(tables, key[1]):
        rollups.first = rollups.last = fill_stamps(rollups.first)
        log = EngineLog(key[0][source], worker, rank, rollups, [])
        by_line = {start.line: start for start in starts[source]}
        for first, stop in pairwise([*run_starts(start_lines), len(rollups)]):
            line = int(start_lines[first])
            log.starts.append((line, setup_of(by_line.get(line), rank, sglang, mns, mbbt), rollups[first:stop]))
        results.append((log.path, judge(log, *args)))
    return results


def _engines(tables: list[pa.Table], only: EngineKey | None) -> Iterator[tuple[int, EngineKey, Rollups, Array]]:
    """Yield each engine's source, key and rollups, and the line at which each rollup's server started."""
    if only:
        whole = pa.concat_tables(tables, promote_options="permissive")
        yield 0, only, Rollups.of_log(whole), whole["start"].to_numpy()
        return
    rows = pl.DataFrame(pa.concat_tables(tables)).sort(*ENGINE_COLUMNS, "line")
    rollups, start_lines, first = Rollups.of(rows.to_arrow()), rows["start"].to_numpy(), 0
    for source, worker, rank, sglang, count in rows.group_by(ENGINE_COLUMNS, maintain_order=True).len().rows():
        engine_rows = slice(first, first := first + count)
        yield source, (worker, rank, sglang), rollups[engine_rows], start_lines[engine_rows]
