"""inference-perf's lifecycle metrics, of one stage or of all. Its times are in seconds."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from pydantic import Field

from inferaudit.models import Foreign
from inferaudit.results.formats import figures, vllm
from inferaudit.results.formats.detailed import Count
from inferaudit.results.formats.figures import Figure
from inferaudit.results.parameters import stated
from inferaudit.results.parsed import Measurement, Parsed, Summary
from inferaudit.runtime.decode.documents import Document

_STAT = re.compile(r"mean|median|min|max|p(100|\d\d?(\.\d{1,6})?)")
_REPORT = re.compile(r"(.*?)(adapter_.+?_)?(stage_\d+_|summary_)?lifecycle_metrics\.json")
_VLLM_METRICS = {
    "inter_token_latency": "itl",
    "time_to_first_token": "ttft",
    "time_per_output_token": "tpot",
    "request_latency": "e2el",
}
_Statistics = dict[str, Figure | None]


class _Load(Foreign):
    requested_rate: Figure | None = None
    achieved_rate: Figure | None = None
    concurrency: Count | None = None
    schedule_delay: dict[str, float | None] | None = None


class _Latency(Foreign):
    request_latency: _Statistics | None = None
    time_to_first_token: _Statistics | None = None
    time_per_output_token: _Statistics | None = None
    normalized_time_per_output_token: _Statistics | None = None
    inter_token_latency: _Statistics | None = None


class _Throughput(Foreign):
    requests_per_sec: Figure | None = None
    input_tokens_per_sec: Figure | None = None
    output_tokens_per_sec: Figure | None = None
    total_tokens_per_sec: Figure | None = None


class _Goodput(Foreign):
    goodput_percentage: Figure | None = None
    request_goodput: Figure | None = None
    token_goodput: Figure | None = None


class _Lengths(Foreign):
    mean: float | None = Field(None, ge=0, lt=2**30)
    total: Figure | None = None


class _Successes(Foreign):
    count: int = Field(ge=0, lt=2**32)
    latency: _Latency | None = None
    throughput: _Throughput | None = None
    goodput_metrics: _Goodput | None = None
    prompt_len: _Lengths | None = None
    prompt_tokens: _Lengths | None = None
    output_tokens: _Lengths | None = None
    output_len: _Lengths | None = None

    def total(self, lengths: _Lengths | None) -> int | None:
        if lengths and lengths.total is not None:
            return round(lengths.total)
        return round(lengths.mean * self.count) if lengths and lengths.mean is not None else None


class _Failures(Foreign):
    count: Count


class _Report(Foreign):
    load_summary: _Load
    successes: _Successes
    failures: _Failures
    benchmark_time_seconds: Figure | None = None


def is_result(value: Any) -> bool:
    return isinstance(value, dict) and {"load_summary", "successes", "failures"} <= value.keys()


def repeats(names: Collection[str]) -> dict[str, str]:
    """The same requests are reported by stage, in a summary, and by adapter. Keep the first of these that is there."""
    reports = {
        name: match.groups("")
        for name in names
        if name.endswith("_metrics.json") and (match := _REPORT.fullmatch(name))
    }
    ranks = {
        name: (prefix, bool(adapter), not part.startswith("stage"))
        for name, (prefix, adapter, part) in reports.items()
        if adapter or part
    }
    kept = {rank[0]: rank for rank in sorted(ranks.values(), reverse=True)}
    return {
        name: f"it repeats the {'summary' if kept[rank[0]][2] else 'stage files'} beside it"
        for name, rank in ranks.items()
        if rank != kept[rank[0]]
    }


def _output_tokens(successes: _Successes, rates: _Throughput) -> int | None:
    """The client and the server each count the tokens. Return the count that the throughput was taken from."""
    totals = [successes.total(lengths) for lengths in (successes.output_len, successes.output_tokens)]
    known = [total for total in totals if total is not None]
    if rates.output_tokens_per_sec and rates.requests_per_sec:
        implied = rates.output_tokens_per_sec / rates.requests_per_sec * successes.count
        known.sort(key=lambda total: abs(total - implied))
    return known[0] if known else None


def read(document: Document, _allowed: Collection[str] = ()) -> list[Parsed]:
    report = document.validate(_Report)
    load, successes = report.load_summary, report.successes
    rates, goodput = successes.throughput or _Throughput(), successes.goodput_metrics or _Goodput()
    latencies = figures.sampled(
        {
            (metric, stat): seconds * 1e3
            for metric, statistics in successes.latency or ()
            for stat, seconds in (statistics or {}).items()
            if seconds is not None and _STAT.fullmatch(stat)
        }
    )
    as_vllm = {(_VLLM_METRICS[key], stat): ms for (key, stat), ms in latencies.items() if key in _VLLM_METRICS}
    # In a stage with a fixed concurrency, `requested_rate` holds the number of requests.
    requested_rate = None if load.concurrency else load.requested_rate
    run = Summary(
        format="inference_perf",
        parameters=stated({"request_rate": requested_rate, "max_concurrency": load.concurrency}),
        requests=successes.count + report.failures.count,
        completed=successes.count,
        failed=report.failures.count,
        input_tokens=successes.total(successes.prompt_tokens or successes.prompt_len),
        output_tokens=_output_tokens(successes, rates),
        # Older reports have no duration, but their rate is the successes divided by it.
        duration_s=report.benchmark_time_seconds or figures.per_second(successes.count, rates.requests_per_sec),
        request_throughput=rates.requests_per_sec,
        output_throughput=rates.output_tokens_per_sec,
        goodput=goodput.request_goodput,
    ).model_copy(update=figures.run_percentiles(as_vllm))
    measurements = _totals(run, report, requested_rate) + [
        figures.statistic(f"inference_perf.{metric}.{stat}_ms", ms, "ms", stat)
        for (metric, stat), ms in (latencies | _schedule_delays(load)).items()
    ]
    return [Parsed(run, measurements + vllm.measurements(Summary(format=run.format), {}, as_vllm), line=document.line)]


def _schedule_delays(load: _Load) -> figures.Latencies:
    """Leave out negative values: a request can leave a little early, which is no delay."""
    return {
        ("schedule_delay", stat): seconds * 1e3
        for stat, seconds in (load.schedule_delay or {}).items()
        if seconds is not None and 0 <= seconds < 1e18 and _STAT.fullmatch(stat)
    }


def _totals(run: Summary, report: _Report, requested_rate: float | None) -> list[Measurement]:
    rates, goodput = report.successes.throughput or _Throughput(), report.successes.goodput_metrics or _Goodput()
    return [
        Measurement(f"inference_perf.{name}", float(value), unit, aggregation)
        for name, value, unit, aggregation in (
            ("successful_requests", run.completed, "requests", "count"),
            ("failed_requests", run.failed, "requests", "count"),
            ("requested_rate", requested_rate, "requests/s", "rate"),
            ("achieved_rate", report.load_summary.achieved_rate, "requests/s", "rate"),
            *((name, rate, "tokens/s" if "tokens" in name else "requests/s", "rate") for name, rate in rates),
            ("request_goodput", goodput.request_goodput, "requests/s", "rate"),
            ("token_goodput", goodput.token_goodput, "tokens/s", "rate"),
            ("goodput_percentage", goodput.goodput_percentage, "percent", "ratio"),
        )
        if value is not None
    ]
