"""An optional third pass over a log: the settings of each server start, and whether the server came up or died."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from inferaudit.privacy.error_text import shown_error
from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.telemetry.logs import fatal, progress
from inferaudit.telemetry.logs.events import ERROR_EVENTS, events_in
from inferaudit.telemetry.logs.settings import Settings, read_settings
from inferaudit.telemetry.logs.startup import STAGES, ServerStart, starts_in

# A server reports its engine dead within this many lines of the signal or error that ended it.
_SHUTDOWN_LINES = 200
# Weights that take this share of a GPU leave too little for anything else.
_FULL_OF_WEIGHTS = 0.9
_DEATHS = (*fatal.SUDDEN_ENDS, "engine_fails", "start_failed", "engine_gone")
_STAGE_NAMES = tuple(stage.name for stage in progress.STAGES)
_SGLANG_WORDS = re.compile(
    r"(?i)sglang|launch_server|mem-fraction-static|context_length|\bscheduler (?:hit|is|died)|warmup error| TP\d+\]"
    r"|sigquit"
)
_SGLANG_MARKERS = ("server_args=", "max_total_num_tokens=")
_GIB = re.compile(r"(?:(?:loading|weights) took|mem usage=|total capacity of) ?(\d{1,4}\.\d+) ?Gi?B")


class Event(NamedTuple):
    """A line that `events_in` picked. The line itself can hold keys and prompts, and is not kept."""

    line: int
    kind: str
    worker: str
    rank: int
    time: float | None
    outer_time: float | None
    """By the first stamp in the line. A log collector stamps every line, but may be in another time zone."""
    error: str | None
    """The exception, as far as it may be shown."""
    gib: float | None
    """The size of the weights, or of the GPU that ran out of memory."""


class Crash(NamedTuple):
    reason: str
    line: int
    time: float | None
    error: str | None


@dataclass
class StartOutcome:
    """What the lines of one server start say."""

    settings: dict[str, Settings] = field(default_factory=dict)
    """By the marker of the start-up line that states them."""
    events: list[Event] = field(default_factory=list)
    names_sglang: bool = False

    def merge(self, later: StartOutcome) -> None:
        self.settings = later.settings | self.settings
        self.events += later.events
        self.names_sglang |= later.names_sglang

    def move_lines(self, by: int) -> None:
        self.events = [event._replace(line=event.line + by) for event in self.events]

    def of(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    def last_line(self, *kinds: str) -> int:
        return max((event.line for event in self.of(*kinds)), default=0)

    def failed_workers(self) -> set[str]:
        return {event.worker for event in self.of(*fatal.CAUSES, *_DEATHS)}

    def stated_settings(self) -> Settings:
        """SGLang prints all its arguments. vLLM prints only those that were changed, so later lines add to them."""
        if marker := self._sglang_arguments():
            return dict(self.settings[marker])
        merged: Settings = {}
        for marker in sorted(self.settings, key=lambda marker: STAGES[marker] or 0):
            merged |= self.settings[marker]
        return merged

    def last_stage(self) -> str | None:
        """Return the last stage of start-up that the server reached."""
        if self.of("answered"):
            return progress.SERVING
        if self.of("warmed_up") or (self.of("listened") and not self._sglang_arguments()):
            return progress.READY
        return _STAGE_NAMES[-1] if self.of("listened") else next(filter(self.of, reversed(_STAGE_NAMES)), None)

    def failure(self, scheduled: bool) -> Crash | None:
        """Return why the server failed to start. `scheduled` is whether it has scheduler lines."""
        # SGLang listens, and schedules a request of its own, before it is ready.
        came_up = scheduled or self.last_stage() == progress.READY
        if self.of("answered", "warmed_up") or (came_up and not self.of(fatal.WARM_UP)):
            return None
        deaths, last_progress = self.of(*_DEATHS), self.last_line(*_STAGE_NAMES, "listened")
        if not deaths and self.last_line(*fatal.CAUSES, "exception") < last_progress:  # start-up went on
            return None
        root = self._announced(0)
        for reason in fatal.CAUSES:
            if (errors := self.of(reason)) and not _follows_from(errors[0], root):
                return self._crash(fatal.WEIGHTS_TOO_LARGE if self._weights_fill(errors[0]) else reason, errors[0])
        began = last_progress or self.of("start_failed") or (self.of("command_fails") and not self.of("client_fails"))
        if not began or (deaths and self._was_told_to_stop(deaths[0].line)):
            return None
        if deaths and deaths[0].kind in fatal.SUDDEN_ENDS:
            return self._crash(deaths[0].kind, deaths[0])
        if root := root or self._unannounced(last_progress, deaths):
            return None if self._was_told_to_stop(root.line) else self._crash(fatal.START_ERROR, root)
        return self._sudden_end() or (self._crash(fatal.START_STOPPED, deaths[0]) if deaths else None)

    def crash(self, last_scheduled: int) -> Crash | None:
        """Return why the server failed to start or died. `last_scheduled` is a line, or 0."""
        if failure := self.failure(bool(last_scheduled)):
            return failure
        last_alive = max(last_scheduled, self.last_line("answered", "warmed_up", *_STAGE_NAMES))
        # A server can survive these errors, as when one image is too large, so they count only after it was last alive.
        causes = [errors for reason in (fatal.OUT_OF_MEMORY, fatal.GPU_ERROR) if (errors := self.of(reason))]
        ends = self.of(*_DEATHS)[:1] + [errors[-1] for errors in causes if errors[-1].line > last_alive]
        if not ends or self._was_told_to_stop((end := min(ends)).line):
            return None
        # Another process may still log once the engine is dead.
        since = last_alive if last_alive < end.line else end.line - _SHUTDOWN_LINES
        root = self._announced(since)
        for first, last in ((errors[0], errors[-1]) for errors in causes):
            if (cause := first if first.line > since else last).line > since and not _follows_from(cause, root):
                return self._crash(cause.kind, cause)
        if root and end.kind not in fatal.SUDDEN_ENDS:
            return self._crash(root.kind if root.kind in fatal.SUDDEN_ENDS else fatal.DEAD, root)
        return self._sudden_end() or self._crash(fatal.DEAD, end)

    def _sglang_arguments(self) -> str | None:
        return next((marker for marker in self.settings if marker.startswith("server_args=")), None)

    def _was_told_to_stop(self, line: int) -> bool:
        return any(0 < line - stop.line <= _SHUTDOWN_LINES for stop in self.of("told_to_stop"))

    def _announced(self, since: int) -> Event | None:
        """Return the exception under the first line after `since` that says that a process has failed."""
        if not (heads := [event.line for event in self.of("engine_fails", "worker_fails") if event.line > since]):
            return None
        raised = self.of("exception", *fatal.CAUSES, fatal.TIMED_OUT)
        return next((event for event in raised if event.error and event.line >= heads[0]), None)

    def _unannounced(self, last_progress: int, deaths: list[Event]) -> Event | None:
        """Return the exception that ended a start. Errors after the first report of a death only follow from it."""
        if not deaths:
            return next(reversed(self.of("exception")), None)
        raised = [event for event in self.of("exception") if event.line < deaths[0].line]
        return next((event for event in raised if event.line > last_progress), raised[-1] if raised else None)

    def _sudden_end(self) -> Crash | None:
        return next((self._crash(event.kind, event) for event in self.of(*fatal.SUDDEN_ENDS)), None)

    def _weights_fill(self, error: Event) -> bool:
        """Whether memory ran out while the weights were loading, or with little else on the GPU."""
        if error.kind != fatal.OUT_OF_MEMORY:
            return False
        weights = max((event.gib or 0 for event in self.of(*_STAGE_NAMES)), default=0)
        return self.last_stage() == progress.LOADING.name or bool(error.gib and weights >= _FULL_OF_WEIGHTS * error.gib)

    def _crash(self, reason: str, event: Event) -> Crash:
        """Describe the crash. A traceback line without a time takes the time of the line that announced it."""
        heads = [head for head in self.of("engine_fails", "worker_fails") if head.line <= event.line]
        # vLLM may state a cause in its own words first, and raise it afterwards.
        error = event.error or next((other.error for other in self.of(event.kind) if other.error), None)
        return Crash(reason, event.line, event.time or (heads[-1].time if heads else None), error)


def _follows_from(cause: Event, root: Event | None) -> bool:
    """Whether a GPU error only follows from `root`: when one rank raises, the others report NCCL errors."""
    return cause.kind == fatal.GPU_ERROR and root is not None and root.line < cause.line


def scan_outcomes(frame: pl.DataFrame, sources: Sources) -> Partial:
    """Return outcomes by path and the line at which the server started, which is 0 for lines before any start.

    `frame` holds `EVENT_LINES` or `TIMED_LINES`, and a file's context is its server starts.
    """
    outcomes: dict[tuple[str, int], StartOutcome] = {}
    for row in events_in(frame).iter_rows(named=True):
        shard = sources.shards[row["source"]]
        earlier = [start for at, start in starts_in(shard, sources.contexts[row["source"]]) if at <= row["line"]]
        outcome = outcomes.setdefault((shard.file.path, _start_of(earlier, row["worker"])), StartOutcome())
        outcome.merge(_outcome_of(row))
    return Partial(outcomes)


def _start_of(earlier: list[ServerStart], worker: str) -> int:
    """Return the worker's latest start, or else that of any worker: a traceback often lacks the prefix."""
    return max((start.line for start in [s for s in earlier if s.worker == worker] or earlier), default=0)


def _outcome_of(row: dict[str, Any]) -> StartOutcome:
    kind, text, marker = row["event"], row["text"], row["marker"]
    error = shown_error(row["name"], row["message"] or "") if row["name"] and kind in ERROR_EVENTS else None
    gib = float(size[1]) if (size := _GIB.search(text)) else None
    outcome = StartOutcome(
        events=[Event(row["line"], kind, row["worker"], row["rank"], row["time"], row["outer_time"], error, gib)],
        names_sglang=(kind in ERROR_EVENTS or kind == "command_fails") and bool(_SGLANG_WORDS.search(text)),
    )
    if marker in STAGES:
        engine = "sglang" if marker.startswith(_SGLANG_MARKERS) else "vllm"
        outcome.settings[marker] = read_settings(engine, text[text.index(marker) :])
    return outcome
