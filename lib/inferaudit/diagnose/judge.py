"""From one worker's cells to its engines. It runs in a task, so cells never pass through the driver."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from inferaudit.diagnose import cells as c
from inferaudit.diagnose import notes
from inferaudit.diagnose.causes import CAUSES, CLEAR, Observed, classify, observe, verdict_of, weigh
from inferaudit.diagnose.cells import Array, Cells, Setup
from inferaudit.diagnose.episodes import history_of
from inferaudit.diagnose.report import Engine
from inferaudit.diagnose.stream_scan import Stream
from inferaudit.diagnose.times import Clock, Moment, Window, elapsed, log_clock
from inferaudit.findings import Findings

_SOURCES = {
    c.STEP: ("steps", "exact"),
    c.ITERATION: ("iteration_lines", "partial"),
    c.SAMPLE: ("periodic_lines", "sampled"),
    c.BATCH: ("batch_lines", "partial"),
}


@dataclass
class Judged:
    engines: list[Engine] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    spans: list[str] = field(default_factory=list)
    """Of the engines that lie outside the window."""


def judge_stream(tables: list[pa.Table], path: str, stream: Stream, setup: Setup, window: Window) -> Judged:
    judged, name = Judged(), f"rank {stream.header.dp_rank if stream.header else 0}"
    cells = Cells.of(pa.concat_tables(tables)) if tables else Cells(*(np.zeros(0, np.int64) for _ in fields(Cells)))
    cells = replace(cells, first=cells.first / 1e6, last=cells.last / 1e6)
    cells = cells[np.argsort(cells.first, kind="stable")]
    clock = Clock(stream.wall_origin)
    _judge(judged, path, name, cells, c.STEP, setup, clock, _Bounds.of(window, clock, cells.first))
    for engine in judged.engines:
        engine.source = "recorder" if stream.header else "steps"
    return judged


def judge_log(tables: list[pa.Table], path: str, name: str, setups: dict[int, Setup], window: Window) -> Judged:
    """`setups` is by the line at which the server started."""
    judged, boot = Judged(), pa.concat_tables(tables)["boot"].to_numpy()
    cells = Cells.of(pa.concat_tables(tables))
    tables.clear()  # they are copied, and judging needs the room
    clock, stamps = log_clock(cells.first)
    cells, bounds = replace(cells, first=stamps, last=stamps), _Bounds.of(window, clock, stamps)
    edges = [*np.flatnonzero(np.diff(boot, prepend=-1)), len(cells)]
    for number, (start, stop) in enumerate(pairwise(edges), 1):
        own, setup = cells[start:stop], setups[int(boot[start])]
        label = f"{name}, start {number}" if len(edges) > 2 else name
        _judge(judged, path, label, own, int(own.kind.min()), setup, clock, bounds)
    return judged


@dataclass(frozen=True)
class _Bounds:
    """The window, on the cells' clock and in seconds from an engine's first record."""

    times: tuple[float, float]
    seconds: tuple[float, float]
    placeable: bool

    @classmethod
    def of(cls, window: Window, clock: Clock, stamps: Array) -> _Bounds:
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
        # A log's stamp is a moment, so --until includes it. A stream's second starts there, so it does not.
        slack, time = 1e-6 * (cells.kind == c.STEP), np.floor(cells.first)
        early = (time + (cells.kind == c.STEP) - slack < self.times[0]) | (second < self.seconds[0])
        return np.asarray(~(early | (time + slack > self.times[1]) | (second + slack > self.seconds[1])))


def _judge(
    judged: Judged, path: str, name: str, cells: Cells, kind: int, setup: Setup, clock: Clock, bounds: _Bounds
) -> None:
    if not bounds.placeable and len(cells):
        problem = (
            "its lines have no times" if np.isnan(cells.first[0]) else "it has no wall clock; give seconds instead"
        )
        judged.findings.error("no_clock", f"--since and --until cannot be applied: {problem}", path)
        return
    timed = len(cells) and not np.isnan(cells.first[0])
    second = elapsed(cells.first) if timed else np.cumsum(cells.kind != c.ITERATION).astype(float)
    inside = bounds.hold(cells, second)
    if len(cells) and not inside.any():
        ends = clock.label(cells.first[0]), clock.label(cells.last[-1])
        judged.spans.append(f"{path} covers {second[-1]:.0f} s" + (f", {ends[0]} to {ends[1]}" if all(ends) else ""))
        return
    seen = observe(cells, second)
    if not inside.all():
        cells, seen = cells[inside], seen[bounds.hold(seen.cells, seen.second)]
    stalled = _has_stalled(seen[seen.cells.kind != c.ITERATION] if kind == c.ITERATION else seen)
    if kind == c.ITERATION:
        kind, seen = _better_source(seen)

    causes = classify(seen, setup)
    weights, queued = weigh(seen.cells, causes), seen.cells.passed(c.QUEUED)
    total, history = int(weights.sum()), history_of(seen, causes, setup, clock)
    kv = seen.cells.kv[queued & ~seen.cells.passed(c.KV_UNSEEN)]
    engine = Engine(
        **dict(zip(("source", "evidence"), _SOURCES[kind], strict=True)),
        path=path,
        name=name,
        engine=setup.engine,
        model=setup.model,
        mns=setup.mns,
        mbbt=setup.mbbt,
        mns_flag=setup.mns_flag,
        mbbt_flag=setup.mbbt_flag,
        verdict=verdict_of(seen.cells, causes, setup),
        observations=total,
        queued_fraction=weights[:CLEAR].sum() / total if total else None,
        causes={cause: weights[n] / total for n, cause in enumerate(CAUSES)} if total else {},
        peak_waiting=int(seen.cells.waiting.max()) if total else None,
        peak_running=int(cells.running.max()) if len(cells) else None,
        peak_kv_usage=int(kv.max()) / c.PPM if len(kv) else None,
        stalled=stalled,
        notes=[],
        episodes=history.episodes,
        episode_count=history.episode_count,
        worst_episode=history.worst,
        timeline=history.timeline,
    )
    engine.notes = notes.notes_on(engine, setup, seen)
    if not total:
        engine.notes.append(notes.without_queue(cells, setup) if len(cells) else "The stream holds no steps yet.")
    if (above := cells.passed(c.ABOVE_LIMIT)).any():
        limits = " or ".join(f"{n} {limit}" for n, limit in (("MNS", setup.mns), ("MBBT", setup.mbbt)) if limit)
        message = f"this line passes {limits}: the limit is wrong, or the log mixes servers"
        judged.findings.error("step_above_limit", message, path, int(cells.line[above].min()))
        withdraw(engine, ["step_above_limit"])
    judged.engines.append(engine)


def _better_source(seen: Observed) -> tuple[int, Observed]:
    """Iteration lines, unless they are absent for most of the time that requests queued, as in a stall."""
    iteration = seen.cells.kind == c.ITERATION
    waited = ~iteration & seen.cells.passed(c.QUEUED)
    followed = np.append(iteration[1:], False)
    if len(iteration) and (not iteration.any() or 2 * (waited & followed).sum() < waited.sum()):
        return c.SAMPLE, seen[~iteration]
    return c.ITERATION, seen[iteration | seen.stalled]


def _has_stalled(seen: Observed) -> bool:
    """Whether the input ends in a stall, or stalls make up half of its queueing."""
    if not seen.stalled.any():
        return False
    weight = seen.cells.weight
    return bool(seen.stalled[-1] or 2 * weight[seen.stalled].sum() >= weight[seen.cells.passed(c.QUEUED)].sum())


def withdraw(engine: Engine, codes: list[str]) -> None:
    """Damaged input leaves no verdict, for the whole or for a part."""
    engine.verdict, engine.stalled = "unknown", False
    if engine.worst_episode:
        engine.worst_episode.verdict = engine.worst_episode.cause = "unknown"
    engine.notes = [f"No verdict, because of errors in the input ({', '.join(codes)}). Its figures may be wrong."]
