"""AIPerf's `profile_export.jsonl`: its records as rows of the store."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import polars as pl
import pyarrow as pa

from inferaudit.results.formats.aiperf.summary import NANOSECONDS, UNITS
from inferaudit.results.formats.failures import classify
from inferaudit.results.sources import Limits, session_id_too_long
from inferaudit.runtime.decode.records import JsonLines, Rule, Tally, accept, names_where

# `timestamp_ns`, `credit_phase` and `ttft` are the pre-release's names.
_INTEGERS = ("session_num", "turn_index", "credit_issued_ns", "request_start_ns", "request_end_ns", "timestamp_ns")
_TEXTS = ("x_request_id", "conversation_id", "benchmark_phase", "credit_phase")
_DURATIONS = ("request_latency", "time_to_first_token", "ttft", "inter_token_latency")
_COUNTS = (
    *("input_sequence_length", "error_isl", "output_sequence_length", "output_token_count"),
    *("usage_prompt_cache_read_tokens", "good_request_count"),
)
_METADATA = dict.fromkeys(_INTEGERS, pa.int64()) | dict.fromkeys(_TEXTS, pa.string()) | {"was_cancelled": pa.bool_()}
_METRICS = dict.fromkeys(_DURATIONS, pa.struct({"value": pa.float64(), "unit": pa.string()}))
_METRICS |= dict.fromkeys(_COUNTS, pa.struct({"value": pa.float64()}))
# An error's message is private, so it is not even decoded.
_ERROR = {"code": pa.int64(), "type": pa.string()}
_SCHEMA = pa.schema({"metadata": pa.struct(_METADATA), "metrics": pa.struct(_METRICS), "error": pa.struct(_ERROR)})
# Sums of counts, and durations in nanoseconds, must fit 64 bits.
_MAX_COUNT, _MAX_NS = 2**31, 2**62


def reader(limits: Limits) -> JsonLines:
    return JsonLines(_SCHEMA, limits.max_line_bytes, limits.max_nesting, with_row=True)


def requests_of(frame: pl.DataFrame, tallies: Sequence[Tally], limits: Limits) -> pl.DataFrame:
    """The requests in a frame of `reader`, warm-up too, with `source` and `row`. Damaged lines go to the tallies."""
    too_long = pl.col("conversation_id").str.len_chars() > limits.max_session_id_length
    rules = [*_rules(), Rule("over_limit", too_long, session_id_too_long("conversation_id", limits))]
    records = accept(frame.select(_flat()), rules, tallies)
    if refused := [source for source, tally in enumerate(tallies) if tally.rejected]:  # only their findings are of use
        records = records.filter(~pl.col("source").is_in(refused))
    return _classified(records.select("source", "row", **_request()))


@cache
def _flat() -> list[pl.Expr]:
    metrics = pl.col("metrics").struct
    return [
        pl.col("source", "line", "row"),
        *(pl.col(name).is_not_null().alias(f"has_{name}") for name in _SCHEMA.names),
        pl.col("metadata").struct.unnest(),
        pl.col("error").struct.unnest(),
        *(metrics[tag].struct["value"].alias(tag) for tag in _METRICS),
        *(_in_nanoseconds(metrics[tag].struct["unit"]).alias(f"{tag}_unit") for tag in _DURATIONS),
    ]


def _in_nanoseconds(unit: pl.Expr) -> pl.Expr:
    return unit.str.to_lowercase().replace_strict(NANOSECONDS, default=None, return_dtype=pl.Float64)


def _ns(tag: str) -> pl.Expr:
    return pl.col(tag) * pl.col(f"{tag}_unit")


@cache
def _rules() -> list[Rule]:
    def rule(code: str, message: str, tests: dict[str, pl.Expr]) -> Rule:
        return Rule(code, pl.any_horizontal(tests.values()), pl.format(message, names_where(tests)))

    absent = {"metadata": ~pl.col("has_metadata"), "metrics": ~(pl.col("has_metrics") | pl.col("has_error"))}
    no_unit = {tag: pl.col(tag).is_not_null() & pl.col(f"{tag}_unit").is_null() for tag in _DURATIONS}
    bad = {name: pl.col(name) < 0 for name in _INTEGERS}
    bad |= {tag: ~_ns(tag).is_between(0, _MAX_NS) for tag in _DURATIONS}
    bad |= {tag: ~pl.col(tag).is_between(0, _MAX_COUNT) for tag in _COUNTS}
    return [
        rule("missing_field", "missing {}", absent),
        rule("unknown_unit", f"the unit of {{}} should be {UNITS}", no_unit),
        rule("out_of_range", "{} is negative, not finite or too large", bad),
        rule("wrong_type", "{} should be a whole number", {tag: pl.col(tag) > pl.col(tag).floor() for tag in _COUNTS}),
    ]


@cache
def _request() -> dict[str, pl.Expr]:
    cancelled = pl.col("was_cancelled").fill_null(False)
    success = ~(pl.col("has_error") | cancelled)
    output_tokens = pl.coalesce("output_sequence_length", "output_token_count").cast(pl.Int64)
    started = pl.coalesce("request_start_ns", "timestamp_ns")
    ttft, latency = pl.coalesce(_ns("time_to_first_token"), _ns("ttft")), _ns("request_latency")
    phase = pl.coalesce("benchmark_phase", "credit_phase").str.to_lowercase()
    session_id = pl.when(pl.col("conversation_id") != "").then("conversation_id")

    def timed(nanoseconds: pl.Expr) -> pl.Expr:
        """Round a latency, and make it null for an empty completion."""
        return pl.when(output_tokens.ne_missing(0)).then(nanoseconds.round().cast(pl.Int64))

    return {
        "source_request_id": pl.coalesce(
            pl.concat_str(session_id, "turn_index", separator=":"), pl.col("session_num").cast(pl.String)
        ),
        "provider_request_id": pl.col("x_request_id"),
        "input_tokens": pl.coalesce("input_sequence_length", "error_isl").cast(pl.Int64),
        "output_tokens": output_tokens,
        "scheduled_ns": pl.col("credit_issued_ns"),
        "observed_started_ns": started,
        "ended_ns": pl.coalesce("request_end_ns", started + latency.round().cast(pl.Int64)),
        "ttft_ns": timed(ttft),
        "latency_ns": timed(latency),
        "tpot_ns": timed(pl.when(output_tokens > 1, latency >= ttft).then((latency - ttft) / (output_tokens - 1))),
        "mean_itl_ns": timed(_ns("inter_token_latency")),
        "success": success,
        "cancelled": cancelled,
        "cache_hit": pl.col("usage_prompt_cache_read_tokens") > 0,
        "good": pl.col("good_request_count") > 0,
        "error_type": pl.col("type"),
        "error_code": pl.col("code"),
        "phase": pl.when(phase == "warmup").then(pl.lit("warmup")).otherwise(pl.lit("profiling")),
        "session_id": session_id,
        "turn": pl.col("turn_index"),
    }


def _classified(requests: pl.DataFrame) -> pl.DataFrame:
    """Replaces the producer's name for each error with a category."""
    if requests["success"].all():
        return requests
    keys = ["success", "error_type", "error_code"]
    kinds = requests.filter(~pl.col("success")).select(keys).unique()
    verdicts = [classify(text, code) for _, text, code in kinds.rows()]
    kinds = kinds.hstack(pl.DataFrame(verdicts, {"category": pl.String, "status": pl.Int64}, orient="row"))
    return requests.join(kinds, on=keys, how="left", nulls_equal=True, maintain_order="left").with_columns(
        error_type=pl.when("cancelled").then(pl.lit("cancelled")).otherwise("category"),
        error_code="status",
        cancelled=pl.col("cancelled") | pl.col("category").eq_missing("cancelled"),
    )
