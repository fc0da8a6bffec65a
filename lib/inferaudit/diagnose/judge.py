"""From one worker's cells to its engines. It runs in a task, so cells never pass through the driver."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from inferaudit.diagnose.report import Engine
from inferaudit.diagnose.rules import all_clear, notes
from inferaudit.diagnose.rules.defaults import under_defaults
from inferaudit.diagnose.rules.episodes import history_of, stall_starts
from inferaudit.diagnose.rules.slowness import add_slowdowns
from inferaudit.diagnose.scan import Stream
from inferaudit.diagnose.times import Clock, Window, log_clock
from inferaudit.findings import Findings
from inferaudit.runtime.text.dates import Moment
from inferaudit.telemetry import cells as c
from inferaudit.telemetry.causes import CAUSES, observe
from inferaudit.telemetry.cells import Array, Cells, Setup
from inferaudit.telemetry.logs.read import EngineLog
from inferaudit.telemetry.queueing import Assessment, assess, check_limits, seconds_of
from inferaudit.telemetry.stalls import ends_without_tokens

_STATED: tuple[str, ...] = ("engine", "model", "version", "arguments", "mns", "mbbt", "mns_flag", "mbbt_flag")
_STATED += ("ranks", "running_cap", "running_cap_reason", "graph_batch", "mbbt_after_drafts")
_SOURCES = {
    c.STEP: ("steps", "exact"),
    c.ITERATION: ("iteration_lines", "partial"),
    c.SAMPLE: ("periodic_lines", "sampled"),
    c.BATCH: ("batch_lines", "partial"),
}


class Scheduled(NamedTuple):
    """The scheduler lines of one rank in one start of a server."""

    worker: str
    rank: int
    start: int
    """The line at which the server started, or 0."""
    last_line: int
    engines: list[Engine]
    """One, or none if the lines lie outside the window."""
    ends_without_tokens: bool = False


@dataclass
class Judged:
    engines: list[Engine] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    spans: list[str] = field(default_factory=list)
    """Of the engines that lie outside the window."""
    scheduled: list[Scheduled] = field(default_factory=list)
    """Only a log has them."""


def judge_stream(tables: list[pa.Table], path: str, stream: Stream, setup: Setup, window: Window) -> Judged:
    judged, name = Judged(), f"rank {stream.header.dp_rank if stream.header else 0}"
    cells = Cells.of(pa.concat_tables(tables)) if tables else Cells(*(np.zeros(0, np.int64) for _ in fields(Cells)))
    cells = replace(cells, first=cells.first / 1e6, last=cells.last / 1e6)
    cells = cells[np.argsort(cells.first, kind="stable")]
    clock = Clock(stream.wall_origin)
    bounds = _Bounds.of(window, clock, cells.first)
    _judge(judged, path, name, cells, c.STEP, setup, clock, bounds)
    _require_coverage(judged, cells, bounds)
    for engine in judged.engines:
        engine.source = "recorder" if stream.header else "steps"
    return judged


def judge_log(log: EngineLog, window: Window, clock: Clock | None = None) -> Judged:
    judged, clock = Judged(), clock or log_clock(log.cells.first)
    bounds = _Bounds.of(window, clock, log.cells.first)
    name = f"{log.worker}, rank {log.rank}" if log.worker else f"rank {log.rank}"
    for number, (start, setup, cells) in enumerate(log.starts, 1):
        label = f"{name}, start {number}" if len(log.starts) > 1 else name
        before, last_line = len(judged.engines), cells.line.item(-1)
        _judge(judged, log.path, label, cells, int(cells.kind.min()), setup, clock, bounds)
        may_hang = window.until is None and ends_without_tokens(cells)
        judged.scheduled.append(Scheduled(log.worker, log.rank, start, last_line, judged.engines[before:], may_hang))
    _require_coverage(judged, log.cells, bounds)
    return judged


def period_of(window: Window, clock: Clock, times: Array, first: float, last: float) -> tuple[float, float]:
    """Narrow the time from `first` to `last` to the window. `times` are those of one engine's samples."""
    if not (bounds := _Bounds.of(window, clock, times)):
        return first, last
    since, until = times[0] + bounds.seconds[0], times[0] + bounds.seconds[1]
    return max(first, bounds.times[0], since), min(last, bounds.times[1], until)


def _require_coverage(judged: Judged, cells: Cells, bounds: _Bounds | None) -> None:
    if bounds and np.isfinite(bounds.times).all():
        for engine in judged.engines:
            all_clear.doubt(engine, all_clear.too_short(cells.first.min(), cells.last.max(), *bounds.times))


@dataclass(frozen=True)
class _Bounds:
    """The window, on the cells' clock and in seconds from an engine's first record."""

    times: tuple[float, float]
    seconds: tuple[float, float]
    placeable: bool
    """False if the input lacks the clock that the window needs."""

    @classmethod
    def of(cls, window: Window, clock: Clock, stamps: Array) -> _Bounds | None:
        """None without --since and --until."""
        if window.since is None and window.until is None:
            return None
        times, seconds, placeable = [-np.inf, np.inf], [-np.inf, np.inf], True
        for side, bound in enumerate((window.since, window.until)):
            if bound is None:
                continue
            if not len(stamps) or np.isnan(stamps[0]) or (isinstance(bound, Moment) and not clock.label(stamps[0])):
                placeable = False
            elif isinstance(bound, Moment):
                times[side] = clock.place(bound, max(stamps[0], times[0]), stamps.max())
            else:
                seconds[side] = bound
        return cls((times[0], times[1]), (seconds[0], seconds[1]), placeable)

    def hold(self, cells: Cells, second: Array) -> Array:
        """Mark the cells that lie within the window."""
        # A log's stamp is a moment, so --until includes it. A stream's second starts there, so it does not.
        slack, time = 1e-6 * (cells.kind == c.STEP), np.floor(cells.first)
        early = (time + (cells.kind == c.STEP) - slack < self.times[0]) | (second < self.seconds[0])
        return np.asarray(~(early | (time + slack > self.times[1]) | (second + slack > self.seconds[1])))


def _judge(
    judged: Judged, path: str, name: str, cells: Cells, kind: int, setup: Setup, clock: Clock, bounds: _Bounds | None
) -> None:
    if bounds and not bounds.placeable and len(cells):
        problem = (
            "its lines have no times" if np.isnan(cells.first[0]) else "it has no wall clock; give seconds instead"
        )
        judged.findings.error("no_clock", f"--since and --until cannot be applied: {problem}", path)
        return
    second = seconds_of(cells)
    if bounds and len(cells) and not bounds.hold(cells, second).any():
        ends = clock.label(cells.first[0]), clock.label(cells.last[-1])
        judged.spans.append(f"{path} covers {second[-1]:.0f} s" + (f", {ends[0]} to {ends[1]}" if all(ends) else ""))
        return
    seen, wall_clock = observe(cells, second), _wall_clock(cells, second, clock)
    if bounds and not (inside := bounds.hold(cells, second)).all():
        cells, seen = cells[inside], seen[bounds.hold(seen.cells, seen.second)]
    found = assess(cells, seen, kind, setup)
    engine = _engine(path, name, found, setup, clock, wall_clock)
    _qualify(engine, found, cells, setup, clock)
    exceeded = check_limits(path, cells, setup)
    judged.findings.merge(exceeded)
    if codes := exceeded.error_codes():
        withdraw(engine, codes)
    judged.engines.append(engine)


def _wall_clock(cells: Cells, second: Array, clock: Clock) -> dict[str, Any]:
    """The fields of an `Engine` that place its timeline on the wall clock."""
    if not len(cells) or not (ends := clock.ends(cells.first.item(0), cells.first.item(-1), second.item(-1))):
        return {}
    return {"first_time": ends[0], "last_time": ends[1], "time_zone": clock.zone_name(cells.first.item(0))}


def _engine(path: str, name: str, found: Assessment, setup: Setup, clock: Clock, wall_clock: dict[str, Any]) -> Engine:
    history, total = history_of(found.seen, found.causes, setup, clock), found.observations
    return Engine(
        **dict(zip(("source", "evidence"), _SOURCES[found.kind], strict=True)),
        path=path,
        name=name,
        **stated_by(setup),
        **wall_clock,
        verdict=found.verdict,
        observations=total,
        queued_fraction=found.queued_fraction,
        causes={cause: found.weights[n] / total for n, cause in enumerate(CAUSES)} if total else {},
        peak_waiting=found.peak_waiting,
        peak_running=found.peak_running,
        peak_kv_usage=found.peak_kv_usage,
        stalled=found.stalled,
        stall_starts_s=stall_starts(found.seen),
        notes=[],
        episodes=history.episodes,
        episode_count=history.episode_count,
        worst_episode=history.worst,
        timeline=history.timeline,
        advice=[],
    )


def _qualify(engine: Engine, found: Assessment, cells: Cells, setup: Setup, clock: Clock) -> None:
    engine.notes = notes.notes_on(engine, setup, found.seen)
    if not (setup.mns and setup.mbbt):
        engine.defaults = tuple(under_defaults(engine, setup, found.seen))
    if found.verdict in ("mbbt", "both") and found.kind == c.BATCH:
        engine.long_prompt = bool(notes.long_prompt_tokens(found.seen.cells, setup))
    if not found.observations:
        engine.notes.append(notes.without_queue(cells, setup) if len(cells) else "The stream holds no steps yet.")
    add_slowdowns(engine, cells, setup, clock)


def stated_by(setup: Setup) -> dict[str, Any]:
    """The fields of an `Engine` that come from its settings."""
    return {name: getattr(setup, name) for name in _STATED}


def withdraw(engine: Engine, codes: list[str]) -> None:
    """Damaged input leaves no verdict, for the whole or for a part."""
    engine.verdict, engine.stalled, engine.defaults, engine.doubts = "unknown", False, (), ()
    engine.slowdowns, engine.stall_starts_s = (), ()
    if engine.worst_episode:
        engine.worst_episode.verdict = engine.worst_episode.cause = "unknown"
    engine.notes = [f"No verdict, because of errors in the input ({', '.join(codes)}). Its figures may be wrong."]
