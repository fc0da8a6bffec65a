"""Count a server once when the input has both its log and its step streams.

Only the stream's id, which the recorder writes to both, joins them. Replicas have the same limits and times too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from inferaudit.diagnose.judge import Scheduled
from inferaudit.diagnose.report import Engine
from inferaudit.telemetry.logs.startup import ServerStart

# A log covers more than a stream if it is longer by this many seconds plus this share. Timelines are no more exact.
_SLACK_S, _SLACK_SHARE = 60, 0.01


@dataclass(frozen=True)
class RecordingLog:
    """A log whose server ran the recorder."""

    path: str
    starts: list[ServerStart]
    scheduled: list[Scheduled]


def join(log: RecordingLog, recorded: Mapping[str, Engine], is_damaged: Callable[[str], bool]) -> Iterator[Engine]:
    """Give the `recorded` engines, by stream id, what only their log says. Yield the engines that count twice."""
    for start in log.starts:
        for stream in (recorded[name] for name in start.stream_ids if name in recorded):
            stream.arguments, stream.version = start.setup.arguments, start.setup.version or stream.version
            stream.graph_batch = start.setup.graph_batch
            stream.same_server += (log.path,)
        ranks = [rank for rank in log.scheduled if rank.start == start.line]
        for rank in ranks:
            # A log's only engine may stand for all ranks, as with aggregated lines or none.
            names = [name for name in start.stream_ids if len(ranks) == 1 or name.endswith(f"-dp{rank.rank}")]
            if names and rank.engines and all(name in recorded for name in names):
                yield from _redundant(rank.engines[0], [recorded[name] for name in names], is_damaged)


def _redundant(logged: Engine, streams: list[Engine], is_damaged: Callable[[str], bool]) -> list[Engine]:
    """Return the log's engine, or the streams if the log shows what they miss."""
    for stream in streams if logged.observations and not is_damaged(logged.path) else ():
        if reason := "has errors" if is_damaged(stream.path) else _shortfall(stream, logged):
            logged.same_server = tuple(recorded.path for recorded in streams)
            logged.notes.append(f"{stream.path} is from the same server, but {reason}. The verdict is from the log.")
            return streams
    if logged.crashed:
        for stream in streams:
            stream.crashed, stream.crash_reason, stream.crash_line = True, logged.crash_reason, logged.crash_line
            stream.crash_time, stream.crash_error = logged.crash_time, logged.crash_error
            stream.same_server = tuple(dict.fromkeys((logged.path, *stream.same_server)))
    return [logged]


def _shortfall(stream: Engine, logged: Engine) -> str | None:
    """Say what the stream misses. The size cap deletes its start, and a full disk or a hung step ends it."""
    if not stream.observations:
        return "holds no steps"
    if logged.stalled and not stream.stalled:
        return "does not show the stall"
    recorded, whole = _busy_seconds(stream), _busy_seconds(logged)
    return (
        f"covers only {recorded:,.0f} of {whole:,.0f} s" if whole > recorded * (1 + _SLACK_SHARE) + _SLACK_S else None
    )


def _busy_seconds(engine: Engine) -> float:
    """Return the time from the first request to the last."""
    busy = [point for point in engine.timeline if point.running or point.waiting]
    return busy[-1].time_s + busy[-1].span_s - busy[0].time_s if busy else 0
