"""AIPerf's `profile_export_aiperf.json`: the producer's own figures, and how the run was set up."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, AliasPath, Field, NonNegativeFloat, model_validator

from inferaudit.models import Foreign
from inferaudit.results.checks import review
from inferaudit.results.formats import figures
from inferaudit.results.parameters import Parameter, model_name, normalise
from inferaudit.results.parsed import Measurement, Parsed, Summary
from inferaudit.runtime.decode.documents import Document
from inferaudit.runtime.text.dates import run_date

NANOSECONDS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": 10**9, "sec": 10**9}
UNITS = "ns, us, \u00b5s, ms or s"
# The allow-list: where each setting is in `input_config` since 0.13, then in earlier versions.
_SETTINGS = {
    "concurrency": "phase.concurrency loadgen.concurrency",
    "prefill_concurrency": "phase.prefill_concurrency loadgen.prefill_concurrency",
    "request_rate": "phase.rate loadgen.request_rate",
    "arrival_pattern": "phase.type loadgen.arrival_pattern loadgen.request_rate_mode",
    "request_count": "phase.requests loadgen.request_count",
    "benchmark_duration": "phase.duration loadgen.benchmark_duration",
    "cancellation_rate": "phase.cancellation.rate loadgen.request_cancellation_rate",
    "input_length": "dataset.prompts.isl.mean dataset.prompts.isl input.prompt.input_tokens.mean",
    "input_length_stddev": "dataset.prompts.isl.stddev input.prompt.input_tokens.stddev",
    "output_length": "dataset.prompts.osl.mean dataset.prompts.osl input.prompt.output_tokens.mean",
    "output_length_stddev": "dataset.prompts.osl.stddev input.prompt.output_tokens.stddev",
    "turns": "dataset.turns.mean input.conversation.turn.mean",
    "endpoint_type": "endpoint.type",
    "streaming": "endpoint.streaming",
    "slo_ttft_ms": "slos.time_to_first_token input.goodput.time_to_first_token",
    "slo_tpot_ms": "slos.inter_token_latency input.goodput.inter_token_latency",
    "slo_e2e_ms": "slos.request_latency input.goodput.request_latency",
}
_STAT = re.compile(r"avg|std|min|max|p(100|\d\d?(\.\d{1,9})?)")
_STAT_NAMES = {"avg": "mean", "p50": "median"}
_LATENCY_NAMES = {"ttft": "ttft", "tpot": "tpot", "itl": "inter_chunk_latency", "e2e": "end_to_end_latency"}


def _known_unit(unit: str) -> str:
    if unit.lower() not in NANOSECONDS:
        raise ValueError(f"should be {UNITS}")
    return unit.lower()


def _whole(value: float) -> float:
    if value != int(value):
        raise ValueError("should be a whole number")
    return value


_Figure = Annotated[float, Field(ge=0, le=2**61)]


class _Rate(Foreign):
    avg: NonNegativeFloat | None = None


class _Count(Foreign):
    avg: Annotated[_Figure, AfterValidator(_whole)] | None = None


class _Duration(Foreign):
    unit: Annotated[str, AfterValidator(_known_unit)]
    avg: _Figure | None = None
    p50: _Figure | None = None
    p95: _Figure | None = None
    p99: _Figure | None = None
    others: dict[str, float] = {}
    """The statistics that no column of `runs` needs. One that is not a usable number is left out."""

    @model_validator(mode="before")
    @classmethod
    def _with_others(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        stats = {stat: item for stat, item in value.items() if _STAT.fullmatch(stat) and stat not in cls.model_fields}
        return value | {"others": {s: v for s, v in stats.items() if type(v) in (int, float) and 0 <= v <= 2**61}}

    def in_ms(self) -> dict[str, float]:
        stats = {"avg": self.avg, "p50": self.p50, "p95": self.p95, "p99": self.p99} | self.others
        return {stat: value * (NANOSECONDS[self.unit] / 1e6) for stat, value in stats.items() if value is not None}


def _metric(*tags: str) -> Any:
    """The pre-release keeps its metrics under `records`."""
    return Field(None, validation_alias=AliasChoices(*tags, *(AliasPath("records", tag) for tag in tags)))


class _Summary(Foreign):
    input_config: dict[str, Any] | None
    start_time: Any = None
    was_cancelled: bool | None = None
    is_complete: bool | None = None
    successes: _Count | None = _metric("request_count")
    errors: _Count | None = _metric("error_request_count")
    input_tokens: _Count | None = _metric("total_isl")
    output_tokens: _Count | None = _metric("total_osl", "total_output_tokens")
    cached_tokens: _Rate | None = _metric("total_usage_prompt_cache_read_tokens")
    request_throughput: _Rate | None = _metric("request_throughput")
    output_throughput: _Rate | None = _metric("output_token_throughput")
    goodput: _Rate | None = _metric("goodput")
    duration: _Duration | None = _metric("benchmark_duration")
    ttft: _Duration | None = _metric("time_to_first_token", "ttft")
    tpot: _Duration | None = _metric("inter_token_latency")  # AIPerf's name for what the others call TPOT
    itl: _Duration | None = _metric("inter_chunk_latency")
    e2e: _Duration | None = _metric("request_latency")
    client_wait: _Duration | None = _metric("credit_to_start_latency")


def parse(document: Document) -> Parsed:
    summary = document.validate(_Summary)
    config = summary.input_config or {}
    completed, failed = _count(summary.successes), _count(summary.errors)
    if completed is not None or failed is not None:  # a count of zero is left out
        completed, failed = completed or 0, failed or 0
    throughput, duration_ms = _rate(summary.request_throughput), _ms(summary.duration, "avg")
    duration_s = None if duration_ms is None else duration_ms / 1e3
    if completed and throughput and completed < throughput * 2**61:
        # Since 0.13 the rates divide by the phase's window, which is longer than `benchmark_duration`.
        duration_s = completed / throughput
    percentiles: dict[str, Any] = {
        f"{latency}_{rank}_ms": _ms(getattr(summary, latency), rank)
        for latency in ("ttft", "tpot", "e2e")
        for rank in ("p50", "p95", "p99")
    }
    run = Summary(
        format="aiperf",
        model=model_name(_setting(config, "models.items.0.name endpoint.model_names.0")),
        parameters=_parameters(config),
        requests=None if completed is None or failed is None else completed + failed,
        completed=completed,
        failed=failed,
        input_tokens=_count(summary.input_tokens),
        output_tokens=_count(summary.output_tokens),
        duration_s=duration_s,
        request_throughput=throughput,
        output_throughput=_rate(summary.output_throughput),
        goodput=_rate(summary.goodput),
        **percentiles,
    )
    parsed = Parsed(run, measurements(run, run.e2e_p95_ms, "percentile"), date=run_date(summary.start_time))
    parsed.cached_tokens = int(min(_rate(summary.cached_tokens) or 0, 2**61)) or None
    if duration_ms and duration_s and not duration_s / 10 < duration_ms / 1e3 < duration_s * 2:
        # No difference of windows explains this, so the check for contradictions must see it.
        parsed.stated = run.model_copy(update={"duration_s": duration_ms / 1e3})
    add_measurements(parsed, _latency_measurements(summary))
    if summary.was_cancelled or summary.is_complete is False:
        parsed.warnings["run_cancelled"] = _cancelled(run, bool(summary.was_cancelled))
    wait_ms, latency_ms = _ms(summary.client_wait, "avg"), _ms(summary.e2e, "avg")
    if isinstance(run.parameters.get("request_rate"), int | float) and wait_ms and latency_ms:
        review.check_client_queueing(parsed, wait_ms, latency_ms)
    return parsed


def measurements(run: Summary, e2e_p95_ms: float | None, percentile_method: str) -> list[Measurement]:
    named = [
        ("requests", run.requests, "requests", "count", None, None),
        ("successful_requests", run.completed, "requests", "count", None, None),
        ("input_tokens", run.input_tokens, "tokens", "sum", None, None),
        ("output_tokens", run.output_tokens, "tokens", "sum", None, None),
        ("ttft.median_ms", run.ttft_p50_ms, "ms", "median", "median", None),
        ("end_to_end_latency.p95_ms", e2e_p95_ms, "ms", percentile_method, "p95", 95.0),
        ("request_throughput", run.request_throughput, "requests/s", "rate", None, None),
    ]
    return [
        Measurement(f"aiperf.{name}", float(value), unit, aggregation, stat, rank)
        for name, value, unit, aggregation, stat, rank in named
        if value is not None
    ]


def add_measurements(parsed: Parsed, more: list[Measurement]) -> None:
    """Add those whose names the run does not have yet."""
    names = {measurement.name for measurement in parsed.measurements}
    parsed.measurements += [measurement for measurement in more if measurement.name not in names]


def latency_measurement(latency: str, stat: str, ms: float) -> Measurement:
    """`stat` is in AIPerf's spelling, such as avg or p50."""
    stat = _STAT_NAMES.get(stat, stat)
    return figures.statistic(f"aiperf.{_LATENCY_NAMES[latency]}.{stat}_ms", ms, "ms", stat)


def _latency_measurements(summary: _Summary) -> list[Measurement]:
    return [
        latency_measurement(latency, stat, ms)
        for latency in _LATENCY_NAMES
        if (metric := getattr(summary, latency))
        for stat, ms in metric.in_ms().items()
    ]


def _cancelled(run: Summary, was_cancelled: bool) -> str:
    planned = run.parameters.get("request_count")
    of_planned = f" of {planned:,}" if isinstance(planned, int) else ""
    after = "" if run.requests is None else f" after {run.requests:,}{of_planned} requests"
    return f"the run {'was cancelled' if was_cancelled else 'ended early'}{after}, so its figures cover only its start"


def _count(metric: _Count | None) -> int | None:
    return None if metric is None or metric.avg is None else int(metric.avg)


def _rate(metric: _Rate | None) -> float | None:
    return metric.avg if metric else None


def _ms(metric: _Duration | None, stat: str) -> float | None:
    if metric is None or (value := getattr(metric, stat)) is None:
        return None
    return float(value * (NANOSECONDS[metric.unit] / 1e6))


def _parameters(config: dict[str, Any]) -> dict[str, Parameter]:
    phases = config.get("phases")
    measured = [
        phase
        for phase in (phases if isinstance(phases, list) else [])
        if isinstance(phase, dict) and phase.get("kind") != "warmup" and not phase.get("exclude_from_results")
    ]
    views = [config | {"phase": phase, "dataset": _at(config, "datasets.0")} for phase in measured or [{}]]
    settings = {}
    for name, paths in _SETTINGS.items():
        values = [_setting(view, paths) for view in views]
        if any(value is not None for value in values):  # a setting that changes from phase to phase lists its values
            settings[name] = values[0] if len(set(values)) == 1 else values
    return normalise(settings)


def _setting(config: dict[str, Any], paths: str) -> Parameter:
    return next((value for path in paths.split() if isinstance(value := _at(config, path), str | int | float)), None)


def _at(node: Any, path: str) -> Any:
    for key in path.split("."):
        if key == "0":
            node = node[0] if isinstance(node, list) and node else None
        else:
            node = node.get(key) if isinstance(node, dict) else None
    return node
