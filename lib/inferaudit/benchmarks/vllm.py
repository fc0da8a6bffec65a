"""Results of `vllm bench serve`, alone or in a sweep folder."""

from __future__ import annotations

import re
from typing import Any

from pydantic import AliasChoices, Field, NonNegativeFloat

from inferaudit.benchmarks.detailed import Count, Detailed
from inferaudit.benchmarks.parameters import Parameter, normalise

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
    r"|server_queue_times|server_ttfts"
)


class Result(Detailed):
    failed: Count | None = None
    total_input_tokens: Count | None = None
    # Some releases and forks write the key with a colon.
    request_goodput: NonNegativeFloat | None = Field(
        None, validation_alias=AliasChoices("request_goodput", "request_goodput:")
    )
    run_number: int | None = None


def is_result(value: Any) -> bool:
    return isinstance(value, dict) and {"completed", "duration", "model_id", "tokenizer_id"} <= value.keys()


def is_run_file(name: str) -> bool:
    return re.fullmatch(r"run=\d+\.json", name.lower()) is not None


def is_failure_file(name: str) -> bool:
    return re.fullmatch(r"(run=\d+\.|serve-.*-)failure\.json", name.lower()) is not None


def is_not_measured(name: str) -> bool:
    """A sweep's summary repeats its runs, and a warm-up is not one."""
    return re.fullmatch(r"summary\.(json|csv)|warm_?-?up.*\.json|.*\.pytorch\.json", name.lower()) is not None


def setup(value: dict[str, Any]) -> dict[str, Parameter]:
    return normalise({key: value[key] for key in SETUP_KEYS if key in value})


def swept(value: dict[str, Any]) -> dict[str, Parameter]:
    added = normalise({key: item for key, item in value.items() if not _CLIENT_KEYS.fullmatch(key)})
    return {key: item for key, item in added.items() if key not in SETUP_KEYS}
