"""What a prediction starts from: the runs that were measured, and their settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

MAX_REQUESTS = 100_000
"""In one replay."""
LENGTH_KEYS = ("input_len", "output_len")


@dataclass(frozen=True)
class Setting:
    """A load, and the server that takes it. These are the keys of `--try`."""

    rate: float
    """Requests a second. Infinite if all are sent at once."""
    concurrency: int | None
    requests: int
    mns: int
    mbbt: int
    kv_tokens: int | None
    """None if it is unknown. The cache then never fills."""
    input_len: int | None = None
    output_len: int | None = None
    """The mean tokens of a prompt and of an answer. None leaves them as they were measured."""


@dataclass(frozen=True)
class KnownRequests:
    """Requests that are known one by one, in the order in which they were sent."""

    prompt_tokens: tuple[int, ...]
    answer_tokens: tuple[int, ...]
    sent_s: tuple[float, ...] | None = None
    """From the first one."""
    cached_tokens: Mapping[int | None, tuple[int, ...]] | None = None
    """For each `kv_tokens` that is predicted, the tokens of each prompt that hit. Only a trace has them."""


class StepGroup(NamedTuple):
    """Recorded steps of about the same size: their means, and their median duration."""

    steps: int
    prefill_tokens: float
    prefill_requests: float
    decodes: float
    context_tokens: float | None
    """In the KV cache. None if the cache's size is unknown."""
    seconds: float


@dataclass(frozen=True)
class MeasuredRun:
    path: str
    setting: Setting
    prompt_tokens: float
    answer_tokens: float
    """Both are means."""
    figures: dict[str, float]
    """`output_throughput`, and latency statistics named like `ttft_p50_ms`, `itl_p99_ms` or `e2e_std_ms`."""
    burstiness: float = 1.0
    """The shape of the gamma distribution of gaps between arrivals, as in `vllm bench serve`. 1 is Poisson."""
    async_scheduling: bool | None = None
    """None if it is unknown."""
    block_size: int = 16
    requests: KnownRequests | None = None
    steps: tuple[StepGroup, ...] = ()
    has_experts: bool | None = None
    """Whether the model is a mixture of experts. None if nothing says."""
    cached_share: float | None = None
    """Of prompt tokens, the share that hit the prefix cache. None if it is unknown."""
    caches_prefixes: bool = True
    """False if the server is stated to have prefix caching off."""
