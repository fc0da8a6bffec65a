"""inference-perf's lifecycle metrics, of one stage or of all. Its times are in seconds."""

from __future__ import annotations

import re
from typing import Any

from pydantic import Field

from inferaudit.benchmarks import figures
from inferaudit.benchmarks.detailed import Count
from inferaudit.benchmarks.figures import Figure
from inferaudit.benchmarks.parameters import stated
from inferaudit.benchmarks.run import Measurement, Parsed, Run
from inferaudit.models import Foreign
from inferaudit.runtime.decode.documents import Document

_STAT = re.compile(r"mean|median|min|max|p(100|\d\d?(\.\d{1,6})?)")
_IN_RUNS = {"time_to_first_token": "ttft", "time_per_output_token": "tpot", "request_latency": "e2el"}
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


class _Successes(Foreign):
    count: int = Field(ge=0, lt=2**32)
    latency: _Latency | None = None
    throughput: _Throughput | None = None
    goodput_metrics: _Goodput | None = None
    prompt_len: _Lengths | None = None
    output_len: _Lengths | None = None

    def total(self, lengths: _Lengths | None) -> int | None:
        return round(lengths.mean * self.count) if lengths and lengths.mean is not None else None


class _Failures(Foreign):
    count: Count


class _Report(Foreign):
    load_summary: _Load
    successes: _Successes
    failures: _Failures


def is_result(value: Any) -> bool:
    return isinstance(value, dict) and {"load_summary", "successes", "failures"} <= value.keys()


def read(document: Document) -> list[Parsed]:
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
    run = Run(
        format="inference_perf",
        parameters=stated({"request_rate": load.requested_rate, "max_concurrency": load.concurrency}),
        requests=successes.count + report.failures.count,
        completed=successes.count,
        failed=report.failures.count,
        input_tokens=successes.total(successes.prompt_len),
        output_tokens=successes.total(successes.output_len),
        # The report has no duration, but its rate is the successes divided by it.
        duration_s=figures.per_second(successes.count, rates.requests_per_sec),
        request_throughput=rates.requests_per_sec,
        output_throughput=rates.output_tokens_per_sec,
        goodput=goodput.request_goodput,
    ).model_copy(
        update=figures.run_percentiles({(_IN_RUNS.get(key, key), stat): ms for (key, stat), ms in latencies.items()})
    )
    # A request can leave a little early, which is no delay.
    latencies |= {
        ("schedule_delay", stat): seconds * 1e3
        for stat, seconds in (load.schedule_delay or {}).items()
        if seconds is not None and 0 <= seconds < 1e18 and _STAT.fullmatch(stat)
    }
    measurements = [
        Measurement(f"inference_perf.{name}", float(value), unit, aggregation)
        for name, value, unit, aggregation in (
            ("successful_requests", run.completed, "requests", "count"),
            ("failed_requests", run.failed, "requests", "count"),
            ("requested_rate", load.requested_rate, "requests/s", "rate"),
            ("achieved_rate", load.achieved_rate, "requests/s", "rate"),
            *((name, rate, "tokens/s" if "tokens" in name else "requests/s", "rate") for name, rate in rates),
            ("request_goodput", goodput.request_goodput, "requests/s", "rate"),
            ("token_goodput", goodput.token_goodput, "tokens/s", "rate"),
            ("goodput_percentage", goodput.goodput_percentage, "percent", "ratio"),
        )
        if value is not None
    ] + [
        figures.statistic(f"inference_perf.{metric}.{stat}_ms", ms, "ms", stat)
        for (metric, stat), ms in latencies.items()
    ]
    return [Parsed(run, measurements, line=document.line)]
