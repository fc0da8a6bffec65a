"""Mark the engines whose server died, and add the servers that have no scheduler lines to show."""

from __future__ import annotations

from collections.abc import Mapping

from inferaudit.diagnose.judge import Scheduled, stated_by
from inferaudit.diagnose.report import Engine
from inferaudit.telemetry.logs.outcomes import StartOutcome
from inferaudit.telemetry.logs.startup import ServerStart, setup_of


def apply_outcomes(
    path: str, starts: list[ServerStart], scheduled: list[Scheduled], outcomes: Mapping[tuple[str, int], StartOutcome]
) -> dict[int, Engine]:
    """Mark the engines that crashed. Return an engine for each silent start that the log explains, by its line."""
    silent = {}
    for number, start in enumerate([None, *starts]):
        line = start.line if start else 0
        if not (outcome := outcomes.get((path, line))):
            continue
        own = [rank for rank in scheduled if rank.start == line]
        # A worker whose start-up lines are not in the file has its errors filed under another's start.
        others = [rank for rank in scheduled if not rank.start and start and rank.worker != start.worker]
        own = [rank for rank in own + others if rank.worker in outcome.failed_workers] or own
        crash = outcome.crash(max((rank.last_line for rank in own), default=0))
        engines = [engine for rank in own for engine in rank.engines]
        if not own and (crash or outcome.statistics_off):
            silent[line] = _silent(path, start, number if len(starts) > 1 else 0, outcome)
            engines = [silent[line]]
        if crash:
            for engine in engines:
                engine.crashed, (engine.crash_reason, engine.crash_line) = True, crash
    return silent


def _silent(path: str, start: ServerStart | None, number: int, outcome: StartOutcome) -> Engine:
    sglang = start.setup.engine == "sglang" if start else outcome.names_sglang
    names = (start.worker if start else "", f"start {number}" if number else "")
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
        statistics_off=outcome.statistics_off,
        notes=["This start of the server has no scheduler lines."],
        episodes=[],
        episode_count=0,
        timeline=[],
    )
