"""An optional third pass over a log: the settings of each server start, and whether the server came up or died."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import polars as pl

from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.telemetry.logs import fatal
from inferaudit.telemetry.logs.lines import PREFIX, TEXT, LogLines, with_origin
from inferaudit.telemetry.logs.settings import Settings, read_settings
from inferaudit.telemetry.logs.startup import STAGES, STARTUP_MARKER, ServerStart, starts_in

_WARM_UP = "its warm-up request failed"
_ENGINE_DIED = "its engine stopped during start-up"
_OUT_OF_MEMORY = "it ran out of GPU memory"
_GPU_ERROR = "its GPU reported an error"
_TIMED_OUT = "a step hung until a watchdog ended it"
_DEAD = "its engine stopped with an error"
_INVALID = "its settings are invalid"
_OTHER_ERROR = "it raised an error during start-up"
# Each reason, and the errors that show it. One failure prints several, so the most specific comes first.
_FAILURES = {
    "it had no room for the KV cache": (
        r"No available memory for the cache blocks|(?:larger|more) than the available KV cache memory"
        r"|larger than the maximum number of tokens that can be stored in KV cache"
        r"|Not enough memory\. Please try to increase --mem-fraction-static|no GPU memory for the KV cache"
    ),
    "too little GPU memory was free": r"Free memory on device|The memory capacity is unbalanced",
    _OUT_OF_MEMORY: r"OutOfMemoryError: |(?:CUDA|HIP|XPU)(?: error:)? out of memory",
    _GPU_ERROR: fatal.GPU_ERROR,
    "its port was in use": r"[Aa]ddress already in use",
    _INVALID: (
        r"validation errors? for \w+(?:Config|Args)|max_num_batched_tokens \(\d+\) (?:must be|is smaller)"
        r"|User-specified (?:max_model_len|context_length)|(?:vllm(?: serve)?|api_server\.py|launch_server\.py"
        r"|sglang serve): error: "
    ),
    _WARM_UP: r"Initialization failed\. warmup error",
    _ENGINE_DIED: (
        r"Engine core initialization failed|EngineCore failed to start|Engine process failed to start"
        r"|WorkerProc (?:initialization failed|failed to start)|Application startup failed"
        r"|Scheduler hit an exception|Capture cuda graph failed|Rank \d+ scheduler is dead"
    ),
    _OTHER_ERROR: r"(?:Value|Runtime|Assertion|OS|NotImplemented)Error: ",
}
# These end a server that was running. They do not show that it failed to start.
_DEATHS = {_TIMED_OUT: fatal.TIMED_OUT, _DEAD: fatal.ENGINE_DEAD}
_ERRORS = {reason: errors for reason, errors in _FAILURES.items() if reason != _OTHER_ERROR} | _DEATHS | _FAILURES
_TOLD_TO_STOP = r"trigger received signal|SIGTERM received|KeyboardInterrupt|INFO: +Shutting down"
# A server reports its engine dead within this many lines of the signal or error that ended it.
_SHUTDOWN_LINES = 200
_STATISTICS_OFF = "disabling stats logging"
_LISTENING = "Application startup complete|Uvicorn running on"
_SERVING = r'The server is fired up|POST /(?:v1/[\w/]+|generate) HTTP/[\d.]+\\?" 200'
_EVENT = "|".join([STARTUP_MARKER, _LISTENING, _SERVING, _TOLD_TO_STOP, _STATISTICS_OFF, *_ERRORS.values()])
EVENT_LINES = LogLines(_EVENT)
# An error counts only as a program prints it: not in a warning, a line of source code or a sentence of someone's notes.
_ERROR_LINE = (
    r"(?:^\x{feff}?|[\])|]:? +|\d\d:\d\d:\d\d\S* +(?:\w+ [FP] )?|\"log\": ?\")"
    r"(?:[\w.]*(?:Error|Exception): |ERROR\b|\S+(?: serve)?: error: )"
    rf"|\d\d:\d\d:\d\d[^\]]*\] (?:{_FAILURES[_WARM_UP]}|{_FAILURES[_ENGINE_DIED]})"
    r"|\d\d:\d\d:\d\d[^\]]*\] (?:(?:\w+ w|W)atchdog timeout|Received sigquit)"
    r"|Watchdog caught collective operation timeout|Fatal Python error: Segmentation fault"
)
_HARMLESS = r"\b(?:WARNING|DEBUG)\b"
_SGLANG_WORDS = (
    r"(?i)sglang|launch_server|mem-fraction-static|context_length|\bscheduler (?:hit|is)|warmup error| TP\d+\]"
)
_SGLANG_MARKERS = ("server_args=", "max_total_num_tokens=")


@dataclass
class StartOutcome:
    """What the lines of one server start say."""

    settings: dict[str, Settings] = field(default_factory=dict)
    """By the marker of the start-up line that states them."""
    last_startup_line: int = 0
    errors: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The first and last line of each reason."""
    listened: bool = False
    served: bool = False
    names_sglang: bool = False
    last_served: int = 0
    """The line of the last request that was answered, or 0."""
    told_to_stop: list[int] = field(default_factory=list)
    """The lines of stop signals."""
    failed_workers: set[str] = field(default_factory=set)
    statistics_off: bool = False

    def merge(self, later: StartOutcome) -> None:
        self.settings = later.settings | self.settings
        self.last_startup_line = max(self.last_startup_line, later.last_startup_line)
        for reason, (first, last) in later.errors.items():
            self.errors[reason] = self.errors.get(reason, (first, last))[0], last
        self.listened |= later.listened
        self.served |= later.served
        self.names_sglang |= later.names_sglang
        self.last_served = max(self.last_served, later.last_served)
        self.told_to_stop += later.told_to_stop
        self.failed_workers |= later.failed_workers
        self.statistics_off |= later.statistics_off

    def move_lines(self, by: int) -> None:
        self.last_startup_line += by if self.last_startup_line else 0
        self.last_served += by if self.last_served else 0
        self.told_to_stop = [line + by for line in self.told_to_stop]
        self.errors = {reason: (first + by, last + by) for reason, (first, last) in self.errors.items()}

    def stated_settings(self) -> Settings:
        """SGLang prints all its arguments. vLLM prints only those that were changed, so later lines add to them."""
        if "server_args=" in self.settings:
            return dict(self.settings["server_args="])
        merged: Settings = {}
        for marker in sorted(self.settings, key=lambda marker: STAGES[marker] or 0):
            merged |= self.settings[marker]
        return merged

    def failure(self, scheduled: bool) -> tuple[str, int] | None:
        """Return why the server failed to start, and the line. `scheduled` is whether it has scheduler lines."""
        # SGLang listens, and schedules a request of its own, before it is ready.
        if self.served or ((scheduled or self.listened) and _WARM_UP not in self.errors):
            return None
        for reason in _FAILURES:
            if reason not in self.errors:
                continue
            first, last = self.errors[reason]
            if reason != _OTHER_ERROR:
                return reason, first
            if 0 < self.last_startup_line < last:  # generic errors count only if start-up did not go on
                return reason, last
        return None

    def crash(self, last_scheduled: int) -> tuple[str, int] | None:
        """Return why the server failed to start or died, and the line. `last_scheduled` is a line, or 0."""
        if failure := self.failure(bool(last_scheduled)):
            return failure
        deaths = [self.errors[reason][0] for reason in (*_DEATHS, _ENGINE_DIED) if reason in self.errors]
        # A server can survive these two, as when one image is too large.
        last_alive = max(last_scheduled, self.last_served)
        causes = [(reason, *self.errors[reason]) for reason in (_OUT_OF_MEMORY, _GPU_ERROR) if reason in self.errors]
        ends = deaths + [last for _, _, last in causes if last > last_alive]
        if not ends or any(0 < min(ends) - line <= _SHUTDOWN_LINES for line in self.told_to_stop):
            return None
        # Another process may still log once the engine is dead.
        since = last_alive if last_alive < min(ends) else min(ends) - _SHUTDOWN_LINES
        for reason, first, last in causes:
            if last > since:
                return reason, first if first > since else last
        return (_TIMED_OUT, self.errors[_TIMED_OUT][0]) if _TIMED_OUT in self.errors else (_DEAD, min(ends))


def scan_outcomes(frame: pl.DataFrame, sources: Sources) -> Partial:
    """Return outcomes by path and the line at which the server started, which is 0 for lines before any start.

    `frame` holds `EVENT_LINES`, and a file's context is its server starts.
    """
    outcomes: dict[tuple[str, int], StartOutcome] = {}
    for source, line, worker, event, text in _events(frame).rows():
        shard = sources.shards[source]
        earlier = [start for at, start in starts_in(shard, sources.contexts[source]) if at <= line]
        outcome = outcomes.setdefault((shard.file.path, _start_of(earlier, worker)), StartOutcome())
        outcome.merge(_outcome_of(line, worker, event, text))
    return Partial(outcomes)


def _events(frame: pl.DataFrame) -> pl.DataFrame:
    """The first and last line of each event between two start-up lines."""
    before_event = TEXT.str.replace(f"(?s)(?:{_EVENT}).*", "")
    is_error = TEXT.str.contains(_ERROR_LINE) & ~PREFIX.str.contains(_HARMLESS)
    event = pl.coalesce(
        TEXT.str.extract(f"({STARTUP_MARKER})"),
        pl.when(TEXT.str.contains(_SERVING)).then(pl.lit("served")),
        pl.when(TEXT.str.contains(_LISTENING)).then(pl.lit("listened")),
        pl.when(TEXT.str.contains(_STATISTICS_OFF)).then(pl.lit("statistics_off")),
        pl.when(TEXT.str.contains(_TOLD_TO_STOP)).then(pl.lit("told_to_stop")),
        *(pl.when(is_error & TEXT.str.contains(errors)).then(pl.lit(reason)) for reason, errors in _ERRORS.items()),
    )
    rows = with_origin(frame.with_columns(prefix=before_event)).with_columns(event=event).drop_nulls("event")
    key = pl.struct(pl.col("event").is_in(list(STAGES)).cum_sum().alias("stretch"), "source", "worker", "event")
    return rows.filter(key.is_first_distinct() | key.is_last_distinct())["source", "line", "worker", "event", "text"]


def _start_of(earlier: list[ServerStart], worker: str) -> int:
    """Return the worker's latest start, or else that of any worker: a traceback often lacks the prefix."""
    return max((start.line for start in [s for s in earlier if s.worker == worker] or earlier), default=0)


def _outcome_of(line: int, worker: str, event: str, text: str) -> StartOutcome:
    if event in STAGES:
        settings = read_settings("sglang" if event in _SGLANG_MARKERS else "vllm", text[text.index(event) :])
        return StartOutcome(settings={event: settings}, last_startup_line=line)
    if event in _ERRORS:
        sglang, workers = bool(re.search(_SGLANG_WORDS, text)), set() if event == _OTHER_ERROR else {worker}
        return StartOutcome(errors={event: (line, line)}, names_sglang=sglang, failed_workers=workers)
    if event == "statistics_off":
        return StartOutcome(statistics_off=True)
    if event == "told_to_stop":
        return StartOutcome(told_to_stop=[line])
    return StartOutcome(listened=True, served=event == "served", last_served=line if event == "served" else 0)
