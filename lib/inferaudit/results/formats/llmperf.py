"""LLMPerf's summary and its per-request file. Its times are in seconds.

Its "inter-token latency" includes the wait for the first token, so it is neither TPOT nor ITL. TPOT comes from the
per-request file alone.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import polars as pl
from pydantic import ConfigDict, Field, RootModel

from inferaudit.models import Foreign
from inferaudit.results.checks import review
from inferaudit.results.formats import failures, figures, vllm
from inferaudit.results.formats.detailed import Seconds, nanoseconds
from inferaudit.results.formats.figures import Figure, Latencies
from inferaudit.results.parameters import model_name, stated
from inferaudit.results.parsed import Parsed, Summary
from inferaudit.runtime.decode.documents import Document
from inferaudit.runtime.text.dates import run_date

KEYS = (rb"results_(ttft_s|inter_token_latency_s|num_completed_requests)\w*|number_output_tokens",)
_STATISTIC = re.compile(r"results_(ttft|end_to_end_latency|inter_token_latency)_s_(mean|stddev|quantiles_p\d\d?)")
_METRICS = {"ttft": "ttft", "end_to_end_latency": "e2el"}
_OWN_KEYS = re.compile(r"version|name|model|timestamp|num_concurrent_requests|results_.*")


class _Summary(Foreign):
    results_num_completed_requests: int = Field(ge=0, lt=2**32)
    results_num_requests_started: int | None = Field(None, ge=0, lt=2**32)
    results_number_errors: int | None = Field(None, ge=0, lt=2**32)
    results_num_completed_requests_per_min: Figure | None = None
    results_mean_output_throughput_token_per_s: Figure | None = None


class _Request(Foreign):
    error_code: Any = None
    error_msg: Any = None
    ttft_s: Seconds | None = None
    end_to_end_latency_s: Seconds | None = None
    number_input_tokens: int | None = Field(None, ge=0, lt=2**30)
    number_output_tokens: int | None = Field(None, ge=0, lt=2**30)


class _Requests(RootModel[list[_Request]]):
    model_config = ConfigDict(defer_build=True)


def is_result(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(row, dict) and {"ttft_s", "number_output_tokens"} <= row.keys() for row in value[:100])
    return isinstance(value, dict) and "results_num_completed_requests" in value


def requests_file(name: str) -> str | None:
    before, summary_word, after = name.lower().rpartition("summary")
    return f"{before}individual_responses{after}" if summary_word else None


def read(document: Document, allowed: Collection[str] = ()) -> list[Parsed]:
    if isinstance(document.value, list):
        # The requests have no start times, so without the summary there is no duration and no throughput.
        parsed = Parsed(Summary(format="llmperf"), line=document.line)
        _add_requests(parsed, document)
    else:
        parsed = _summary(document, allowed)
    return [parsed]


def read_with_requests(summary: Document, requests: Document, allowed: Collection[str] = ()) -> list[Parsed]:
    if isinstance(summary.value, list):
        return read(summary)
    parsed = _summary(summary, allowed)
    _add_requests(parsed, requests)
    return [parsed]


def _summary(document: Document, allowed: Collection[str]) -> Parsed:
    value, summary = document.value, document.validate(_Summary)
    completed, per_minute = summary.results_num_completed_requests, summary.results_num_completed_requests_per_min
    sent, failed = summary.results_num_requests_started, summary.results_number_errors
    # When every request failed, the statistics are NaN.
    numbers = {key: item for key, item in value.items() if completed and key.startswith("results_")}
    lengths = figures.checked(
        document, {side: numbers.get(f"results_number_{side}_tokens_mean") for side in ("input", "output")}
    )
    totals = {side: min(round(mean * completed), 2**62) for side, mean in lengths.items()}
    saved = _latencies(document, numbers, completed)
    latencies = {(_METRICS[metric], stat): ms for (metric, stat), ms in saved.items() if metric in _METRICS}
    # Any other key is a sampling parameter, or comes from --metadata.
    settings = {key: item for key, item in value.items() if not _OWN_KEYS.fullmatch(key)}
    run = Summary(
        format="llmperf",
        model=model_name(value.get("model")),
        parameters=stated(settings | {"max_concurrency": value.get("num_concurrent_requests")}, allowed),
        requests=sent if sent is not None or failed is None else completed + failed,
        completed=completed,
        failed=failed if failed is not None or sent is None else max(sent - completed, 0),
        input_tokens=totals.get("input"),
        output_tokens=totals.get("output"),
        duration_s=figures.per_second(completed * 60, per_minute),
        request_throughput=None if per_minute is None else per_minute / 60,
        output_throughput=summary.results_mean_output_throughput_token_per_s,
    ).model_copy(update=figures.run_percentiles(latencies))
    rates = {name: rate for name in ("request_throughput", "output_throughput") if (rate := getattr(run, name))}
    measurements = vllm.measurements(run, rates, latencies) + [
        figures.statistic(f"llmperf.latency_per_output_token.{stat}_ms", ms, "ms", stat)
        for (metric, stat), ms in saved.items()
        if metric not in _METRICS
    ]
    return Parsed(run, measurements, line=document.line, date=run_date(value.get("timestamp")))


def _latencies(document: Document, numbers: dict[str, Any], completed: int) -> Latencies:
    # The standard deviation of one request is NaN.
    named = {
        key: match for key in numbers if (match := _STATISTIC.fullmatch(key)) and (completed > 1 or "std" not in key)
    }
    return figures.sampled(
        {
            (named[key][1], named[key][2].removeprefix("quantiles_").removesuffix("dev")): seconds * 1e3
            for key, seconds in figures.checked(document, {key: numbers[key] for key in named}).items()
        }
    )


def _add_requests(parsed: Parsed, document: Document) -> None:
    frame = pl.DataFrame(
        [
            (row.number_input_tokens, row.number_output_tokens, row.ttft_s, row.end_to_end_latency_s, *_failure(row))
            for row in document.validate(_Requests).root
        ],
        schema=dict.fromkeys(("input_tokens", "output_tokens"), pl.Int64)
        | dict.fromkeys(("ttft", "e2el"), pl.Float64)
        | {"error_type": pl.String, "error_code": pl.Int64},
        orient="row",
    )
    success, tokens = pl.col("error_type").is_null(), pl.col("output_tokens")
    # An answer without content has a TTFT of 0. Its one token, if any, is the tokenizer's start token.
    is_empty = success & (pl.col("ttft") == 0) & (tokens <= 1)
    frame = frame.with_columns(output_tokens=pl.when(is_empty).then(0).otherwise(tokens))
    frame = frame.with_columns(pl.when(success & tokens.ne_missing(0)).then(pl.col("ttft", "e2el"))).with_columns(
        tpot=pl.when(tokens > 1).then((pl.col("e2el") - pl.col("ttft")).clip(0) / (tokens - 1))
    )
    parsed.requests = frame.select(
        *("input_tokens", "output_tokens", "error_type", "error_code"),
        source_request_id=pl.int_range(pl.len()).cast(pl.String),
        observed_started_ns=pl.lit(None, pl.Int64),
        ttft_ns=nanoseconds(pl.col("ttft"), 1e9),
        latency_ns=nanoseconds(pl.col("e2el"), 1e9),
        tpot_ns=nanoseconds(pl.col("tpot"), 1e9),
        success=success,
        cancelled=pl.col("error_type").eq_missing("cancelled"),
        phase=pl.lit("profiling"),
    )
    review.reconcile(parsed, parsed.requests, are_all=frame.height >= (parsed.run.requests or 0))
    successes = frame.filter(success)
    if successes.height != parsed.run.completed:  # only a sample of the run
        return
    totals = {name: int(successes[name].sum()) for name in ("input_tokens", "output_tokens") if successes[name].count()}
    parsed.run = parsed.run.model_copy(update=totals)


def _failure(row: _Request) -> tuple[str | None, int | None]:
    if row.error_code is None:
        return None, None
    code = re.fullmatch(r"([1-5][0-9]{2})(\.0)?", str(row.error_code))
    return failures.classify(str(row.error_msg or ""), int(code[1]) if code else None)
