"""AIPerf's `profile_export.jsonl`: a shard's records as rows of the store, and a run's figures from those."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import polars as pl
import pyarrow as pa

from inferaudit.benchmarks import review
from inferaudit.benchmarks.aiperf_summary import NANOSECONDS, UNITS, measurements
from inferaudit.benchmarks.failures import classify
from inferaudit.benchmarks.run import Parsed, Run
from inferaudit.benchmarks.sources import Limits, session_id_too_long
from inferaudit.runtime.decode.records import Rule, Tally, accept, frames, names_where
from inferaudit.runtime.decode.shards import Shard
from inferaudit.stats import percentiles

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
FOR_FIGURES = (
    *("success", "good", "input_tokens", "output_tokens", "ttft_ns", "tpot_ns", "latency_ns"),
    *("observed_started_ns", "ended_ns"),
)
# What tells one record from another.
FOR_COPIES = ("row", "phase", "provider_request_id", "source_request_id", "scheduled_ns")


def read_requests(shard: Shard, lines_before: int, tally: Tally, limits: Limits) -> Iterator[pl.DataFrame]:
    """A shard's requests, warm-up too. Damaged lines go to the tally."""
    too_long = pl.col("conversation_id").str.len_chars() > limits.max_session_id_length
    rules = [*_rules(), Rule("over_limit", too_long, session_id_too_long("conversation_id", limits))]
    for frame in frames(shard, _SCHEMA, tally, limits.max_line_bytes, limits.max_nesting, with_row=True):
        records = accept(frame.select(_flat()), rules, tally)
        if not records.is_empty() and not tally.rejected:  # once the file will be refused, only findings are of use
            yield _classified(records.select(**_request(), row=pl.col("row") + lines_before))


@cache
def _flat() -> list[pl.Expr]:
    metrics = pl.col("metrics").struct
    return [
        pl.col("line", "row"),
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
        """An empty completion has no latencies."""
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


def without_copies(requests: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The measured requests, each once, and the lines of the records that repeat an earlier one.

    A copy has the same x_request_id or, without one, the same values. `requests` has FOR_FIGURES and FOR_COPIES.
    """
    request_id = pl.col("provider_request_id")
    has_id = request_id.fill_null("") != ""
    is_first = request_id.is_first_distinct()
    if not requests.select(has_id.all()).item():
        # Records with neither a time nor a number may be equal by chance.
        is_marked = pl.any_horizontal(pl.col("observed_started_ns", "scheduled_ns", "source_request_id").is_not_null())
        values = pl.struct(*FOR_FIGURES, *FOR_COPIES[1:])
        is_first = pl.when(has_id).then(is_first).otherwise(values.is_first_distinct() | ~is_marked)
    first = requests.select(is_first).to_series()
    return requests.filter(first, phase="profiling"), requests["row"].filter(~first)


def warn_of_copies(parsed: Parsed, lines: pl.Series) -> None:
    if len(lines):
        parsed.warnings["duplicate_record"] = (
            f"records that repeat an earlier one are left out: {len(lines):,}, the first on line {lines[0]}"
        )


def summarise(requests: pl.DataFrame, stated: Parsed | None) -> Parsed:
    """The run, from its measured requests and the producer's summary of them."""
    successes = requests.filter("success")
    own = _figures(requests, successes)
    parsed = stated or Parsed(Run(format="aiperf"))
    parsed.stated = parsed.stated or parsed.run
    if requests.height >= (parsed.run.requests or 0):  # fewer are only a sample of the run
        # The producer's rates stand while its counts do: they know the phase's window, which the records do not.
        agreed = (parsed.run.requests, parsed.run.completed) == (own.requests, own.completed)
        totals = {"input_tokens", "output_tokens", "duration_s", "request_throughput", "output_throughput", "goodput"}
        taken = {name: getattr(own, name) for name in totals if not agreed or getattr(parsed.run, name) is None}
        parsed.run = parsed.run.model_copy(update=taken)
    review.reconcile(parsed, requests)
    latencies = successes["latency_ns"].drop_nulls().sort()
    p95_ms = latencies[-(-95 * len(latencies) // 100) - 1] / 1e6 if len(latencies) else None
    parsed.measurements = measurements(own, p95_ms, "nearest_rank_percentile")
    return parsed


def _figures(requests: pl.DataFrame, successes: pl.DataFrame) -> Run:
    def total(column: str) -> int | None:
        return None if successes[column].has_nulls() else int(successes[column].sum())

    span_ns = requests.select(pl.col("ended_ns").max() - pl.col("observed_started_ns").min()).item()
    duration_s = span_ns / 1e9 if span_ns and span_ns > 0 else None

    def rate(count: int | None) -> float | None:
        return None if count is None or duration_s is None else count / duration_s

    ttft = percentiles(successes["ttft_ns"])
    return Run(
        format="aiperf",
        requests=requests.height,
        completed=successes.height,
        input_tokens=total("input_tokens"),
        output_tokens=total("output_tokens"),
        duration_s=duration_s,
        request_throughput=rate(successes.height),
        output_throughput=rate(total("output_tokens")),
        goodput=rate(int(successes["good"].sum())) if successes["good"].count() else None,
        ttft_p50_ms=ttft.p50 / 1e6 if ttft else None,
    )
