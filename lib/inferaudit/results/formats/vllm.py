"""Results of `vllm bench serve`, alone or in a sweep folder."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from statistics import fmean, quantiles
from typing import Any, Self

from pydantic import AliasChoices, Field, NonNegativeFloat, field_validator, model_validator

from inferaudit.results.checks import review
from inferaudit.results.formats import figures
from inferaudit.results.formats.detailed import Count, Detailed
from inferaudit.results.formats.figures import Figure, Latencies
from inferaudit.results.parameters import Parameter, model_name, normalise
from inferaudit.results.parsed import Measurement, Parsed, Summary
from inferaudit.runtime.decode.documents import Document
from inferaudit.runtime.text.dates import run_date

SETUP_KEYS = (
    *("endpoint_type", "backend", "label", "model_id", "tokenizer_id"),
    *("num_prompts", "request_rate", "burstiness", "max_concurrency"),
    *("ramp_up_strategy", "ramp_up_start_rps", "ramp_up_end_rps", "best_of"),
)
# What the client measures or stamps on a result. Any other key was put there by a sweep or by --metadata.
_CLIENT_KEYS = re.compile(
    r"date|duration|completed|failed|run_number|_benchmark_name|rtfx|rps_change_events|request_goodput:?"
    r"|total_\w*(tokens|throughput)|\w+_throughput|max_output_tokens_per_s|max_concurrent_requests"
    r"|(mean|median|std|p[\d.]+|percentiles)_\w+|(spec_decode|probe|diffusion)_\w+"
    r"|input_lens|output_lens|ttfts|itls|latencies|start_times|queue_times|generated_texts|errors"
    r"|server_queue_times|server_ttfts|good_completed"
)
_TOTALS = {
    **dict.fromkeys(("request_throughput", "request_goodput"), ("requests/s", "rate")),
    **dict.fromkeys(("input_throughput", "output_throughput", "total_token_throughput"), ("tokens/s", "rate")),
    **dict.fromkeys(("total_input_tokens", "total_output_tokens"), ("tokens", "sum")),
    **dict.fromkeys(("completed_requests", "failed_requests", "total_requests"), ("requests", "count")),
    "duration_seconds": ("s", "total"),
    "spec_decode_acceptance_rate": ("percent", "ratio"),
    "spec_decode_acceptance_length": ("tokens", "mean"),
    "spec_decode_num_drafts": ("drafts", "count"),
    **dict.fromkeys(("spec_decode_draft_tokens", "spec_decode_accepted_tokens"), ("tokens", "sum")),
}
_LATENCY_NAMES = {
    "ttft": "time_to_first_token",
    "tpot": "time_per_output_token",
    "itl": "inter_token_latency",
    "e2el": "end_to_end_latency",
}


class ServeResult(Detailed):
    failed: Count | None = None
    total_input_tokens: Count | None = None
    # Some releases and forks write the key with a colon.
    request_goodput: NonNegativeFloat | None = Field(
        None, validation_alias=AliasChoices("request_goodput", "request_goodput:")
    )
    run_number: int | None = None


class _Counted(ServeResult):
    num_prompts: Count | None = None
    total_output_tokens: Count | None = None
    spec_decode_per_position_acceptance_rates: list[Figure] | None = None

    @field_validator("num_prompts", mode="before")
    @classmethod
    def _from_metadata(cls, value: Any) -> Any:
        """`--metadata` replaces a key with text, and -1 or 0 asks for all of a dataset's prompts."""
        if isinstance(value, str):
            value = int(value) if re.fullmatch(r"[0-9]{1,15}", value) else None
        return None if type(value) is int and value <= 0 else value

    @model_validator(mode="after")
    def _completed_were_sent(self) -> Self:
        if self.num_prompts is not None and self.completed > self.num_prompts:
            raise ValueError(f"completed ({self.completed}) is more than num_prompts ({self.num_prompts})")
        return self

    def sent(self) -> int | None:
        return self.num_prompts if self.failed is None else max(self.num_prompts or 0, self.completed + self.failed)


def is_result(value: Any) -> bool:
    return isinstance(value, dict) and {"completed", "duration", "model_id", "tokenizer_id"} <= value.keys()


def is_run_file(name: str) -> bool:
    return re.fullmatch(r"run=\d+\.json", name.lower()) is not None


def is_failure_file(name: str) -> bool:
    return re.fullmatch(r"(run=\d+\.|serve-.*-)failure\.json", name.lower()) is not None


def is_not_measured(name: str) -> bool:
    """Detect a warm-up, or a copy of a result in the format of PyTorch's dashboard."""
    return re.fullmatch(r"warm_?-?up.*\.(json|log|txt)|.*\.pytorch\.json", name.lower()) is not None


def setup(value: dict[str, Any], allowed: Collection[str] = ()) -> dict[str, Parameter]:
    return normalise({key: value[key] for key in SETUP_KEYS if key in value}, allowed)


def swept(value: dict[str, Any], allowed: Collection[str] = ()) -> dict[str, Parameter]:
    added = normalise({key: item for key, item in value.items() if is_added(key)}, allowed)
    return {key: item for key, item in added.items() if key not in SETUP_KEYS}


@lru_cache(maxsize=4096)
def is_added(key: str) -> bool:
    return key not in SETUP_KEYS and not _CLIENT_KEYS.fullmatch(key)


def read(document: Document, allowed: Collection[str] = ()) -> list[Parsed]:
    value, result = document.value, document.validate(_Counted)
    totals = stated_totals(document, value)
    stated = figures.stated_latencies(document, value)
    latencies = figures.sampled(stated)
    sent = result.sent()
    settings = setup(value, allowed) | swept(value, allowed)
    run = Summary(
        format="vllm",
        model=model_name(value["model_id"]),
        parameters={k: v for k, v in settings.items() if v is not None and k not in ("model_id", "tokenizer_id")},
        requests=sent,
        completed=result.completed,
        failed=result.failed if result.failed is not None or sent is None else sent - result.completed,
        input_tokens=result.total_input_tokens,
        output_tokens=result.total_output_tokens,
        duration_s=result.duration,
        request_throughput=totals.get("request_throughput"),
        output_throughput=totals.get("output_throughput"),
        goodput=result.request_goodput,
    ).model_copy(update=_e2e_percentiles(result) | figures.run_percentiles(latencies))
    parsed = Parsed(run, measurements(run, totals, latencies), line=document.line, date=run_date(value.get("date")))
    parsed.measurements += [
        Measurement(f"vllm.spec_decode_per_position_acceptance_rates.{position}", rate, "fraction", "ratio")
        for position, rate in enumerate(result.spec_decode_per_position_acceptance_rates or ())
    ]
    result.add_requests(parsed)
    rate = settings.get("request_rate")
    if isinstance(rate, int | float) or settings.get("ramp_up_strategy"):
        _check_client_queueing(parsed, result, latencies)
    review.check_start_times(parsed, result.start_times)
    review.check_answers(parsed, stated, value.get("generated_texts"))
    return [parsed]


def stated_totals(document: Document, values: Mapping[str, Any]) -> dict[str, float]:
    return figures.checked(document, {key: values[key] for key in _TOTALS if key in values})


def measurements(run: Summary, totals: Mapping[str, float], latencies: Latencies) -> list[Measurement]:
    values = {
        **totals,
        "request_goodput": run.goodput,
        "total_input_tokens": run.input_tokens,
        "total_output_tokens": run.output_tokens,
        "completed_requests": run.completed,
        "failed_requests": run.failed,
        "total_requests": run.requests,
        "duration_seconds": run.duration_s,
    }
    return [
        Measurement(f"vllm.{name}", float(value), *_TOTALS[name]) for name, value in values.items() if value is not None
    ] + [
        figures.statistic(f"vllm.{_LATENCY_NAMES.get(metric, metric)}.{stat}_ms", value, "ms", stat)
        for (metric, stat), value in latencies.items()
    ]


def _e2e_percentiles(result: _Counted) -> dict[str, float]:
    """`latencies` is saved even without details, but does not mark failures. Use it only if no request failed."""
    latencies = result.latencies or []
    if not 1 < len(latencies) == result.completed or not all(latencies):
        return {}
    cuts = quantiles(latencies, n=100, method="inclusive")
    return {f"e2e_p{rank}_ms": cuts[rank - 1] * 1e3 for rank in (50, 95, 99)}


def _check_client_queueing(parsed: Parsed, result: _Counted, stated: Latencies) -> None:
    ended = [latency for latency in result.latencies or () if latency]
    wait = stated.get(("client_queue_time", "mean"), fmean(result.queue_times) * 1e3 if result.queue_times else None)
    latency = stated.get(("e2el", "mean"), fmean(ended) * 1e3 if ended else None)
    if wait is not None and latency is not None:
        review.check_client_queueing(parsed, wait, latency)
