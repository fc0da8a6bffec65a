"""Judge one worker's rollups, giving its engines. This runs in a task, so rollups never reach the driver."""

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
from inferaudit.diagnose.scan import StreamOrigin
from inferaudit.diagnose.times import Clock, TimeRange, log_clock
from inferaudit.findings import Findings
from inferaudit.runtime.text.dates import Moment
from inferaudit.telemetry import rollups as r
from inferaudit.telemetry.causes import CAUSES, observe
from inferaudit.telemetry.logs.read import EngineLog
from inferaudit.telemetry.queueing import Assessment, assess, check_limits, seconds_of
from inferaudit.telemetry.rollups import Array, EngineSetup, Rollups
from inferaudit.telemetry.stalls import ends_without_tokens

_STATED: tuple[str, ...] = ("engine", "model", "version", "arguments", "mns", "mbbt", "mns_flag", "mbbt_flag")
_STATED += ("ranks", "running_cap", "running_cap_reason", "graph_batch", "mbbt_after_drafts")
_SOURCES = {
    r.STEP: ("steps", "exact"),
    r.ITERATION: ("iteration_lines", "partial"),
    r.SAMPLE: ("periodic_lines", "sampled"),
    r.BATCH: ("batch_lines", "partial"),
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
    """The time that each engine outside the window covers, for the error message."""
    scheduled: list[Scheduled] = field(default_factory=list)
    """Only a log has them."""


def judge_stream(
    tables: list[pa.Table], path: str, stream: StreamOrigin, setup: EngineSetup, window: TimeRange
) -> Judged:
    judged, name = Judged(), f"rank {stream.header.dp_rank if stream.header else 0}"
    rollups = (
        Rollups.of(pa.concat_tables(tables)) if tables else Rollups(*(np.zeros(0, np.int64) for _ in fields(Rollups)))
    )
    rollups = replace(rollups, first=rollups.first / 1e6, last=rollups.last / 1e6)
    rollups = rollups[np.argsort(rollups.first, kind="stable")]
    clock = Clock(stream.wall_origin)
    bounds = _Bounds.of(window, clock, rollups.first)
    _judge(judged, path, name, rollups, r.STEP, setup, clock, bounds)
    _require_coverage(judged, rollups, bounds)
    for engine in judged.engines:
        engine.source = "recorder" if stream.header else "steps"
    return judged


def judge_log(log: EngineLog, window: TimeRange, clock: Clock | None = None) -> Judged:
    judged, clock = Judged(), clock or log_clock(log.rollups.first)
    bounds = _Bounds.of(window, clock, log.rollups.first)
    name = f"{log.worker}, rank {log.rank}" if log.worker else f"rank {log.rank}"
    for number, (start, setup, rollups) in enumerate(log.starts, 1):
        label = f"{name}, start {number}" if len(log.starts) > 1 else name
        before, last_line = len(judged.engines), rollups.line.item(-1)
        _judge(judged, log.path, label, rollups, int(rollups.kind.min()), setup, clock, bounds)
        may_hang = window.until is None and ends_without_tokens(rollups)
        judged.scheduled.append(Scheduled(log.worker, log.rank, start, last_line, judged.engines[before:], may_hang))
    _require_coverage(judged, log.rollups, bounds)
    return judged


def period_of(window: TimeRange, clock: Clock, times: Array, first: float, last: float) -> tuple[float, float]:
    """Narrow the time from `first` to `last` to the window. `times` are those of one engine's samples."""
    if not (bounds := _Bounds.of(window, clock, times)):
        return first, last
    since, until = times[0] + bounds.seconds[0], times[0] + bounds.seconds[1]
    return max(first, bounds.times[0], since), min(last, bounds.times[1], until)


def _require_coverage(judged: Judged, rollups: Rollups, bounds: _Bounds | None) -> None:
    if bounds and np.isfinite(bounds.times).all():
        for engine in judged.engines:
            all_clear.doubt(engine, all_clear.too_short(rollups.first.min(), rollups.last.max(), *bounds.times))


@dataclass(frozen=True)
class _Bounds:
    """The window, on the rollups' clock and in seconds from an engine's first record."""

    times: tuple[float, float]
    seconds: tuple[float, float]
    placeable: bool
    """False if the input lacks the clock that the window needs."""

    @classmethod
    def of(cls, window: TimeRange, clock: Clock, stamps: Array) -> _Bounds | None:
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

    def hold(self, rollups: Rollups, second: Array) -> Array:
        """Mark the rollups that lie within the window."""
        # A log line stamped at --until is inside. A stream's second that starts at --until lies after it.
        slack, time = 1e-6 * (rollups.kind == r.STEP), np.floor(rollups.first)
        early = (time + (rollups.kind == r.STEP) - slack < self.times[0]) | (second < self.seconds[0])
        return np.asarray(~(early | (time + slack > self.times[1]) | (second + slack > self.seconds[1])))


def _judge(
    judged: Judged,
    path: str,
    name: str,
    rollups: Rollups,
    kind: int,
    setup: EngineSetup,
    clock: Clock,
    bounds: _Bounds | None,
) -> None:
    if bounds and not bounds.placeable and len(rollups):
        problem = (
            "its lines have no times" if np.isnan(rollups.first[0]) else "it has no wall clock; give seconds instead"
        )
        judged.findings.error("no_clock", f"--since and --until cannot be applied: {problem}", path)
        return
    second = seconds_of(rollups)
    if bounds and len(rollups) and not bounds.hold(rollups, second).any():
        ends = clock.label(rollups.first[0]), clock.label(rollups.last[-1])
        judged.spans.append(f"{path} covers {second[-1]:.0f} s" + (f", {ends[0]} to {ends[1]}" if all(ends) else ""))
        return
    seen, wall_clock = observe(rollups, second), _wall_clock(rollups, second, clock)
    if bounds and not (inside := bounds.hold(rollups, second)).all():
        rollups, seen = rollups[inside], seen[bounds.hold(seen.rollups, seen.second)]
    assessment = assess(rollups, seen, kind, setup)
    engine = _engine(path, name, assessment, setup, clock, wall_clock)
    _qualify(engine, assessment, rollups, setup, clock)
    exceeded = check_limits(path, rollups, setup)
    judged.findings.merge(exceeded)
    if codes := exceeded.error_codes():
        withdraw(engine, codes)
    judged.engines.append(engine)


def _wall_clock(rollups: Rollups, second: Array, clock: Clock) -> dict[str, Any]:
    """Return the fields of an `Engine` that place its timeline on the wall clock."""
    if not len(rollups) or not (ends := clock.ends(rollups.first.item(0), rollups.first.item(-1), second.item(-1))):
        return {}
    return {"first_time": ends[0], "last_time": ends[1], "time_zone": clock.zone_name(rollups.first.item(0))}


def _engine(
    path: str, name: str, assessment: Assessment, setup: EngineSetup, clock: Clock, wall_clock: dict[str, Any]
) -> Engine:
    history, total = history_of(assessment.seen, assessment.causes, setup, clock), assessment.observations
    return Engine(
        **dict(zip(("source", "evidence"), _SOURCES[assessment.kind], strict=True)),
        path=path,
        name=name,
        **stated_by(setup),
        **wall_clock,
        verdict=assessment.verdict,
        observations=total,
        queued_fraction=assessment.queued_fraction,
        causes={cause: assessment.weights[n] / total for n, cause in enumerate(CAUSES)} if total else {},
        peak_waiting=assessment.peak_waiting,
        peak_running=assessment.peak_running,
        peak_kv_usage=assessment.peak_kv_usage,
        stalled=assessment.stalled,
        stall_starts_s=stall_starts(assessment.seen),
        notes=[],
        episodes=history.episodes,
        episode_count=history.episode_count,
        worst_episode=history.worst,
        timeline=history.timeline,
        advice=[],
    )


def _qualify(engine: Engine, assessment: Assessment, rollups: Rollups, setup: EngineSetup, clock: Clock) -> None:
    engine.notes = notes.notes_on(engine, setup, assessment.seen)
    if not (setup.mns and setup.mbbt):
        engine.defaults = tuple(under_defaults(engine, setup, assessment.seen))
    if assessment.verdict in ("mbbt", "both") and assessment.kind == r.BATCH:
        engine.long_prompt = bool(notes.long_prompt_tokens(assessment.seen.rollups, setup))
    if not assessment.observations:
        engine.notes.append(notes.without_queue(rollups, setup) if len(rollups) else "The stream holds no steps yet.")
    add_slowdowns(engine, rollups, setup, clock)


def stated_by(setup: EngineSetup) -> dict[str, Any]:
    """Return the fields of an `Engine` that come from its settings."""
    return {name: getattr(setup, name) for name in _STATED}


def withdraw(engine: Engine, codes: list[str]) -> None:
    """Remove every verdict of an engine whose input is damaged."""
    engine.verdict, engine.stalled, engine.defaults, engine.doubts = "unknown", False, (), ()
    engine.slowdowns, engine.stall_starts_s = (), ()
    if engine.worst_episode:
        engine.worst_episode.verdict = engine.worst_episode.cause = "unknown"
    engine.notes = [f"No verdict, because of errors in the input ({', '.join(codes)}). Its figures may be wrong."]
