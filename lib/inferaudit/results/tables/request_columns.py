"""The columns of a table of single requests, in the store's terms."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from inferaudit.results.tables.column_words import is_rate, latency_of, named, statistic_of, unit_of, words_of
from inferaudit.results.tables.guess import OFFERED_RATE, unit_by_pace

_CLOCK = "time? timestamp? ts? at? unix? epoch? utc? s? ms? ns? requests? offset?"
_PATTERNS = {
    "e2e": (
        "e2e total? s? ms?",
        "duration time? total? requests? s? ms?",
        "total time s? ms?",
        "total s",
        "total ms",
        "s",
    ),
    "ttft": ("ttft s? ms?",),
    "tpot": ("tpot s? ms?",),
    "start": tuple(f"{word} {_CLOCK}" for word in ("start", "started", "send", "sent", "submit", "submitted")),
    "end": tuple(f"{word} {_CLOCK}" for word in ("end", "ended", "finish", "finished", "response timestamp", "done")),
    "stamp": ("timestamp unix? s? ms?", "ts"),
    "input_tokens": ("input tokens count? usage?", "input length"),
    "output_tokens": ("output tokens count? usage? achieved?", "output length achieved?"),
    "success": ("completed is?",),
    "status": ("status code? http?",),
    "error": ("failed message? msg? type?",),
    "warmup": ("warmup is?",),
    "id": ("requests id", "requests index", "requests idx"),
}
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_TRUE = ["true", "1", "1.0", "yes", "ok", "success", "succeeded", "completed", "finished", "done"]
_NO_ERROR = ["", "none", "null", "nan", "false", "0", "0.0"]


def request_sources(names: Sequence[str]) -> dict[str, str] | None:
    """Return the source of each column that we know, or None unless the names are those of single requests."""
    sources = {role: matching[0] for role, patterns in _PATTERNS.items() if (matching := named(names, *patterns))}
    words_by_column = [words_of(name) for name in names]
    # One request has a mean time between its tokens, but no statistic of its other latencies.
    sums_up = any(latency_of(words) in ("ttft", "e2e") and statistic_of(words) for words in words_by_column)
    sums_up |= bool(named(names, "requests count total?", "requests total", "requests", "achieved rps"))
    is_timed = "e2e" in sources or "ttft" in sources or {"start", "end"} <= sources.keys()
    is_of_llm = "ttft" in sources or any(words & {"tokens", "token_rate"} for words in words_by_column)
    return sources if is_timed and is_of_llm and not sums_up else None


def has_rate_of_runs(frame: pl.DataFrame, rows: pl.DataFrame) -> bool:
    """Whether a column is named like a throughput, and is not each request's own speed. `rows` are the requests."""
    for name in frame.columns:
        words = words_of(name)
        if (
            is_rate(words)
            and words & {"throughput", "system", "request_rate"}
            and not words & {"offered", "each", "input"}
        ):
            rate = pl.lit(frame[name].cast(pl.String).cast(pl.Float64, strict=False))
            implied_over_counted = pl.col("rate") * pl.col("e2e") / pl.col("output_tokens")
            if not 0.7 < (_median(rows.with_columns(rate=rate), implied_over_counted) or 0) < 1.5:
                return not named([name], *OFFERED_RATE)
    return False


def as_requests(frame: pl.DataFrame, sources: dict[str, str]) -> pl.DataFrame:
    """Return counts of tokens, flags, and times in seconds. A time whose unit nothing shows is null."""

    def text(role: str) -> pl.Expr:
        cell = pl.col(sources[role]) if role in sources else pl.lit(None)
        return cell.cast(pl.String).str.strip_chars().str.to_lowercase()

    numbers = ("e2e", "ttft", "tpot", "input_tokens", "output_tokens")
    status = text("status")
    has_failed = pl.any_horizontal(
        ~text("success").is_in(_TRUE),
        ~text("error").is_in(_NO_ERROR),
        status.str.contains(r"^[45]\d\d|^0$|^-1|err|fail|time_?out|cancel|abort"),
    )
    rows = frame.with_columns(
        *(
            text(role).str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None).alias(role)
            for role in numbers
        ),
        *(_clock(sources.get(role)).alias(role) for role in ("start", "end", "stamp")),
        success=~has_failed.fill_null(False),
        warmup=text("warmup").is_in(_TRUE).fill_null(False),
    ).select(*numbers, "start", "end", "stamp", "success", "warmup")
    rows = rows.with_columns(pl.when(pl.col(name).is_between(0, 1e12)).then(name) for name in numbers)
    rows = rows.with_columns(pl.col(role) * _clock_unit(rows, sources, role) for role in ("start", "end", "stamp"))
    took = pl.col("end") - pl.col("start")
    shared = _unit_near(_median(rows, took / pl.col("e2e"))) or _SECONDS.get(
        unit_by_pace(_median(rows, pl.coalesce("tpot", pl.col("e2e") / pl.col("output_tokens"))) or 0) or ""
    )
    if "e2e" in sources and unit_of(words_of(sources["e2e"])):
        shared = None  # it says nothing of a latency whose name has no unit
    rows = rows.with_columns(
        pl.col(role) * pl.lit(_SECONDS.get(unit_of(words_of(sources.get(role, ""))) or "", shared), pl.Float64)
        for role in ("e2e", "ttft", "tpot")
    ).with_columns(e2e=pl.coalesce("e2e", took))
    return rows


def _clock(source: str | None) -> pl.Expr:
    """A number stays as it is, and a date becomes seconds since 1970. 0 marks a request that was never sent."""
    if source is None:
        return pl.lit(None, pl.Float64)
    text = pl.col(source).cast(pl.String).str.strip_chars()
    plain = text.str.replace("T", " ").str.replace(r"(Z|[+-]\d\d:?\d\d)$", "")
    date = plain.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False).dt.epoch("us") / 1e6
    time = pl.coalesce(text.cast(pl.Float64, strict=False).fill_nan(None), date)
    return pl.when((time > 0) | (time.median() < 1e5)).then(time)


def _clock_unit(rows: pl.DataFrame, sources: dict[str, str], role: str) -> pl.Expr:
    """From the name, from the size of a time since 1970, or from how long the requests took."""
    unit = next((_SECONDS[word] for word in words_of(sources.get(role, "")) if word in _SECONDS), None)
    middle = _median(rows, pl.col(role)) or 0
    unit = unit or next((seconds for seconds in _SECONDS.values() if 1.5e9 < middle * seconds < 2.5e9), None)
    took = pl.col("end") - pl.col("start")
    if not unit and (of_latency := unit_of(words_of(sources.get("e2e", "")))):
        unit = _unit_near(_median(rows, pl.col("e2e") * _SECONDS[of_latency] / took))
    unit = unit or _SECONDS.get(unit_by_pace(_median(rows, took / pl.col("output_tokens")) or 0) or "")
    return pl.lit(unit, pl.Float64)


def _unit_near(ratio: float | None) -> float | None:
    return next((seconds for seconds in _SECONDS.values() if ratio and 0.5 < ratio / seconds < 2), None)


def _median(rows: pl.DataFrame, values: pl.Expr) -> float | None:
    median: float | None = rows.filter("success").select(values.filter(values.is_finite()).median()).item()
    return median
