"""Pick the lines of a log that show how far a server came, and how it ended."""

from __future__ import annotations

import polars as pl

from inferaudit.runtime.text import dates
from inferaudit.telemetry.logs import fatal, progress
from inferaudit.telemetry.logs.lines import PREFIX, STAMP, TEXT, LogLines, with_origin
from inferaudit.telemetry.logs.startup import STARTUP_MARKER

_ANSWERED = r'POST /(?:v1/[\w/]+|generate) HTTP/[\d.]+\\?" 200'
# Each other event and its pattern. A line counts as the first that it matches.
_SIGNS = {
    "warmed_up": "The server is fired up",
    "listened": "Application startup complete|Uvicorn running on",
    "statistics_off": "disabling stats logging",
    "told_to_stop": r"trigger received signal|SIGTERM received|KeyboardInterrupt|INFO: +Shutting down",
    "soft_watchdog": r"self\.soft=True",
    "command_fails": fatal.COMMAND_FAILS,
    "client_fails": r"vllm/entrypoints/cli/(?:benchmark/\w+|openai)\.py\S* line \d+, in cmd",
    **{stage.name: stage.begins_with for stage in progress.STAGES},
}
_ERRORS = {
    **fatal.CAUSES,
    **fatal.SUDDEN_ENDS,
    "worker_fails": fatal.WORKER_FAILS,
    "engine_fails": fatal.ENGINE_FAILS,
    "start_failed": fatal.START_FAILED,
    "engine_gone": fatal.ENGINE_GONE,
    "exception": r"(?:Error|Exception)(?:: |(?mR:$))|\.(?:errors|exceptions|exc)\.[A-Z]\w+: ",
}
ERROR_EVENTS = frozenset(_ERRORS)
_EVENT = "|".join([STARTUP_MARKER, _ANSWERED, *_SIGNS.values(), *_ERRORS.values()])
EVENT_LINES = LogLines(_EVENT)
TIMED_LINES = LogLines(f"{_EVENT}|{STAMP}")
"""Also every line with a time. That is slow, and needed only to tell how long an engine was silent."""
_SAMPLE = "Avg prompt throughput: "

# An error counts only as a program prints it: not in a warning, a line of source code or a sentence of someone's notes.
_AFTER_PREFIX = r"(?:^\x{feff}?|[\])|]:? +|\d\d:\d\d:\d\d\S* +(?:\w+ [FP] )?|\"log\": ?\")"
_CLASS = r"(?:\w+\.)*(?:\w+Error|\w*Exception|(?:errors|exceptions|exc)\.[A-Z]\w+)"
_EXCEPTION = rf"{_AFTER_PREFIX}(?<name>{_CLASS})(?:: (?<message>.*)|\s*$)"
_ERROR_LINE = (
    rf"{_EXCEPTION}|{_AFTER_PREFIX}(?:ERROR\b|CRITICAL\b|\S+(?: serve)?: error: )"
    rf"|\d\d:\d\d:\d\d[^\]]*\] (?:\w+ ?)?(?:{fatal.CAUSES[fatal.WARM_UP]}|{fatal.ENGINE_FAILS}|{fatal.START_FAILED}"
    rf"|{fatal.ENGINE_GONE}|[Ww]atchdog timeout|Subprocess .* crashed with)"
    r"|Watchdog caught collective operation timeout|Fatal Python error: |thread terminated with exception: "
)
_HARMLESS = r"\b(?:WARNING|DEBUG)\b"


def events_in(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the first and the last line of each event in each segment, so that a flood of errors costs little.

    A segment ends at a start-up line, a stop signal, the head of a fatal traceback, and the first line of any event.
    """
    # Nearly all the lines are answers to requests, which need none of the other tests.
    is_answer = frame["text"].str.contains(_ANSWERED)
    answers = with_origin(frame.filter(is_answer).with_columns(prefix=TEXT.str.splitn("POST /", 2).struct[0]))
    answers = answers.with_columns(event=pl.lit("answered"), marker=pl.lit(None, pl.String))
    rows = pl.concat([answers, _named(frame.filter(~is_answer))]).sort("source", "line")
    opens = pl.col("marker").is_not_null() | pl.col("event").is_in(["told_to_stop", "engine_fails", "worker_fails"])
    key = _key(_key(opens).is_first_distinct())
    return rows.filter(key.is_first_distinct() | key.is_last_distinct()).select(
        "source",
        "line",
        "worker",
        "rank",
        "event",
        "marker",
        "text",
        "time",
        TEXT.str.extract_groups(_EXCEPTION).struct.unnest(),
        outer_time=dates.log_time(PREFIX.str.extract(f"({STAMP})")).dt.epoch("s"),
    )


def _named(frame: pl.DataFrame) -> pl.DataFrame:
    """Add each line's origin, its `event`, and its start-up `marker`."""
    is_error = TEXT.str.contains(_ERROR_LINE) & ~PREFIX.str.contains(_HARMLESS)
    event = pl.coalesce(
        *(pl.when(TEXT.str.contains(words)).then(pl.lit(name)) for name, words in _SIGNS.items()),
        *(pl.when(is_error & TEXT.str.contains(words)).then(pl.lit(name)) for name, words in _ERRORS.items()),
        pl.when(TEXT.str.contains(_SAMPLE, literal=True)).then(pl.lit("sample")),
        pl.lit("other"),
    )
    before_event = TEXT.str.replace(f"(?s)(?:{_EVENT}|{_SAMPLE}).*", "")
    before_message = TEXT.str.extract(r"^(.{0,200}?(?:\.py:\d+\]|INFO: ))").fill_null(
        TEXT.str.extract(f"^(.*?{STAMP})")
    )
    prefix = pl.when(TEXT.str.contains(f"{_EVENT}|{_SAMPLE}")).then(before_event).otherwise(before_message)
    rows = with_origin(frame.with_columns(prefix=prefix.fill_null("")))
    return rows.with_columns(event=event, marker=TEXT.str.extract(f"({STARTUP_MARKER})"))


def _key(opens_segment: pl.Expr) -> pl.Expr:
    return pl.struct(opens_segment.cum_sum().alias("segment"), "source", "worker", "rank", "event")
