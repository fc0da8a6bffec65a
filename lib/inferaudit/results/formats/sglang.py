"""Results of SGLang's `bench_serving`: one run to a line."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field

from inferaudit.engines.settings import arguments_of
from inferaudit.privacy.allow_list import is_harmless_key, may_show_key, may_show_value
from inferaudit.results.checks import review
from inferaudit.results.formats import figures
from inferaudit.results.formats.detailed import Count, Detailed
from inferaudit.results.parameters import model_name, stated
from inferaudit.results.parsed import Measurement, Parsed, Summary
from inferaudit.runtime.decode.documents import Document
from inferaudit.runtime.text.dates import run_date

_SETUP_KEYS = (
    *("tag", "backend", "dataset_name", "request_rate", "max_concurrency"),
    *("sharegpt_output_len", "random_input_len", "random_output_len", "random_range_ratio"),
)
_SHARED_PREFIX = "gsp_"
# `server_info` is the server's whole configuration, with its API key. Only these are copied.
# Stored runs lack the two that are left out, so new runs that had them would not group with those.
_SERVER_KEYS = ("version", *(name for name in arguments_of("sglang") if name not in ("cpu_offload_gb", "enable_lora")))
_UNITS = [
    (re.compile(keys), unit, aggregation)
    for keys, unit, aggregation in (
        ("duration", "s", "total"),
        ("completed|failed", "requests", "count"),
        ("request_(throughput|goodput)", "requests/s", "rate"),
        ("(input|output|total)_throughput(_retokenized)?", "tokens/s", "rate"),
        ("max_output_tokens_per_s", "chunks/s", "max"),  # despite its name
        ("max_concurrent_requests", "requests", "max"),
        ("concurrency", "requests", "mean"),
        ("accept_length", "tokens", "mean"),
        (r"slo_attainment(_by_metric\.\w+)?", "fraction", "ratio"),
        (r"total_\w*tokens(_retokenized)?|cache_report\.\w*tokens", "tokens", "sum"),
        (r"cache_report\.\w*_pct", "percent", "ratio"),
    )
]
_PLAIN_KEY = re.compile(r"[a-z][a-z0-9_.]{0,79}")


class _Result(Detailed):
    total_input_tokens: Count | None = None
    total_output_tokens: Count | None = None
    slo_attainment: Annotated[float, Field(ge=0, le=1)] | None = None


def is_result(value: Any) -> bool:
    return isinstance(value, dict) and "total_output_tokens_retokenized" in value


def read(document: Document, allowed: Collection[str] = ()) -> list[Parsed]:
    value, result = document.value, document.validate(_Result)
    numbers = figures.checked(document, _results(value, allowed))
    saved = figures.stated_latencies(document, value)
    latencies = figures.sampled(saved)
    sent = _sent(result, numbers.get("request_goodput"))
    settings, model = _server(value.get("server_info"))
    run = Summary(
        format="sglang",
        model=model,
        parameters=stated(_setup(value) | settings, allowed),
        requests=sent,
        completed=result.completed,
        failed=None if sent is None else sent - result.completed,
        input_tokens=result.total_input_tokens or None,  # multi-turn runs write 0
        output_tokens=result.total_output_tokens,
        duration_s=result.duration,
        request_throughput=numbers.get("request_throughput", figures.per_second(result.completed, result.duration)),
        output_throughput=numbers.get("output_throughput"),
        goodput=numbers.get("request_goodput"),
    ).model_copy(update=figures.run_percentiles(latencies))
    measurements = [Measurement(f"sglang.{key}", number, *_unit(key)) for key, number in numbers.items()]
    measurements += [
        figures.statistic(f"sglang.{stat}_{metric}_ms", number, "ms", stat)
        for (metric, stat), number in latencies.items()
    ]
    # The stock client saves no date, but scripts around it add one.
    date = run_date(value.get("date")) or run_date(value.get("timestamp"))
    parsed = Parsed(run, measurements, line=document.line, date=date)
    result.add_requests(parsed)
    review.check_answers(parsed, saved, value.get("generated_texts"))
    return [parsed]


def _setup(value: dict[str, Any]) -> dict[str, Any]:
    """Collect the client's settings. Those of the shared-prefix dataset mean nothing with another dataset."""
    shares_prefixes = value.get("dataset_name") in (None, "generated-shared-prefix", "gsp")
    of_dataset = [key for key in value if key.startswith(_SHARED_PREFIX)] if shares_prefixes else []
    return {key: value.get(key) for key in (*_SETUP_KEYS, *of_dataset)}


def _results(value: dict[str, Any], allowed: Collection[str]) -> dict[str, Any]:
    """Collect the figures other than latencies: known keys, and harmless numbers that other releases add."""
    flat = dict(value)
    for group in ("slo_attainment_by_metric", "cache_report"):
        if isinstance(members := value.get(group), dict):
            flat |= {f"{group}.{key}": item for key, item in members.items()}
    return {
        key: item
        for key, item in flat.items()
        if key not in _SETUP_KEYS and _PLAIN_KEY.fullmatch(key) and not figures.LATENCY_KEY.fullmatch(key)
        if not key.startswith(_SHARED_PREFIX) and _is_measurement(key, item, allowed)
    }


def _is_measurement(key: str, item: Any, allowed: Collection[str]) -> bool:
    if is_harmless_key(key) and any(keys.fullmatch(key) for keys, _, _ in _UNITS):
        return True
    if type(item) not in (int, float):
        return False
    return key in allowed or (may_show_key(key) and (key.endswith("_ms") or may_show_value(key, item)))


def _unit(key: str) -> tuple[str, str]:
    known = ((unit, aggregation) for keys, unit, aggregation in _UNITS if keys.fullmatch(key))
    return next(known, ("ms" if key.endswith("_ms") else "unknown", "unknown"))


def _sent(result: _Result, goodput: float | None) -> int | None:
    """Infer the number of requests sent, which the client does not save, from its SLO attainment."""
    if not goodput or not result.slo_attainment:
        return None
    sent = goodput * result.duration / result.slo_attainment
    return round(sent) if result.completed - 0.01 < sent < 1e12 and abs(sent - round(sent)) < 0.01 else None


def _server(info: Any) -> tuple[dict[str, Any], str | None]:
    """Read the settings and the model. Behind a prefill/decode router, use the first worker of each role."""
    if not isinstance(info, dict):
        return {}, None
    settings, model = {key: info[key] for key in _SERVER_KEYS if key in info}, model_name(info.get("model_path"))
    for role in ("prefill", "decode"):
        if workers := info.get(role):
            workers = workers if isinstance(workers, list) else [workers]
            of_role, served = _server(workers[0])
            settings[role], model = of_role | {"workers": len(workers)}, model or served
    return settings, model
