"""Mark the engines that died or fell silent, and add the servers that have no scheduler lines to show."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from inferaudit.diagnose.judge import Scheduled, stated_by
from inferaudit.diagnose.report import Engine
from inferaudit.diagnose.times import log_clock
from inferaudit.telemetry.logs import fatal, progress
from inferaudit.telemetry.logs.clock import elapsed, fill_stamps
from inferaudit.telemetry.logs.outcomes import StartOutcome
from inferaudit.telemetry.logs.startup import ServerStart, setup_of
from inferaudit.telemetry.stalls import HUNG_SECONDS


def apply_outcomes(
    path: str, starts: list[ServerStart], scheduled: list[Scheduled], outcomes: Mapping[tuple[str, int], StartOutcome]
) -> dict[int, Engine]:
    """Mark the engines that crashed or hung. Return engines for the starts without scheduler lines, by their line."""
    silent = {}
    latest = {start.worker: start for start in starts}
    last_scheduled = max((rank.last_line for rank in scheduled), default=0)
    for number, start in enumerate([None, *starts]):
        line = start.line if start else 0
        if not (outcome := outcomes.get((path, line))):
            continue
        ranks = [rank for rank in scheduled if rank.start == line]
        for rank in ranks:
            if rank.ends_without_tokens:
                _mark_hang(rank, outcome)
        # A worker whose start-up lines are not in the file has its errors filed under another's start.
        others = [rank for rank in scheduled if not rank.start and start and rank.worker != start.worker]
        failed = outcome.failed_workers()
        ranks = [rank for rank in ranks + others if rank.worker in failed] or ranks
        crash = outcome.crash(max((rank.last_line for rank in ranks), default=0))
        engines = [engine for rank in ranks for engine in rank.engines]
        ends_log = start and start is latest[start.worker] and line > last_scheduled and outcome.last_stage()
        if not ranks and (crash or ends_log or outcome.of("statistics_off")):
            silent[line] = _silent(path, start, number if len(starts) > 1 else 0, outcome)
            engines = [silent[line]]
        if crash:
            for engine in engines:
                engine.crashed, engine.crash_reason, engine.crash_line = True, crash.reason, crash.line
                engine.crash_time, engine.crash_error = _label(crash.time), crash.error
    return silent


def _label(time: float | None) -> str | None:
    return None if time is None else log_clock(np.array([time])).label(time)


def _mark_hang(rank: Scheduled, outcome: StartOutcome) -> None:
    """Mark an engine as stalled if the log goes on for long after its last line without tokens.

    vLLM prints one such line, and no more until there are tokens again, so other lines must show the time passing.
    """
    events = [event for event in outcome.events if event.worker == rank.worker]
    samples = [event for event in events if event.kind == "sample" and event.rank == rank.rank]
    if not samples or (last := samples[-1]).outer_time is None:
        return
    ends = outcome.of("told_to_stop", "engine_fails", "engine_gone", *fatal.SUDDEN_ENDS)
    end = min((event.line for event in ends if event.line > last.line), default=events[-1].line)
    times = [event.outer_time for event in events if last.line <= event.line <= end and event.outer_time]
    seconds = elapsed(fill_stamps(np.array([times[0], times[-1]], float)))[-1]
    for engine in rank.engines:
        if seconds >= HUNG_SECONDS and not engine.stalled:
            engine.stalled, engine.stall_time, engine.doubts = True, _label(last.time), ()
            engine.verdict = "other" if engine.verdict in ("none", "unknown") else engine.verdict
            engine.notes.append(
                f"At line {last.line} the engine held requests and produced no tokens. "
                f"The log goes on for {seconds:,.0f} s without another line from its scheduler."
            )


def _silent(path: str, start: ServerStart | None, number: int, outcome: StartOutcome) -> Engine:
    sglang = start.setup.engine == "sglang" if start else outcome.names_sglang
    names = (start.worker if start else "", f"start {number}" if number else "")
    stage = outcome.last_stage()
    how_far = "" if stage in (None, progress.READY, progress.SERVING) else f" It came as far as {stage}."
    return Engine(
        **stated_by(setup_of(start, 0, sglang, None, None)),
        **dict.fromkeys(("queued_fraction", "peak_waiting", "peak_running", "peak_kv_usage", "worst_episode")),
        path=path,
        name=", ".join(filter(None, names)) or "server",
        source="batch_lines" if sglang else "periodic_lines",
        evidence="partial" if sglang else "sampled",
        verdict="unknown",
        observations=0,
        causes={},
        statistics_off=bool(outcome.of("statistics_off")),
        last_stage=stage,
        notes=[f"This start of the server has no scheduler lines.{how_far}"],
        episodes=[],
        episode_count=0,
        timeline=[],
    )
