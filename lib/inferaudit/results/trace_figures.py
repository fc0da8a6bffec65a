"""The figures that describe a request trace. Unknown is null."""

from __future__ import annotations

from dataclasses import dataclass

from inferaudit.models import Model
from inferaudit.stats.percentiles import Percentiles


# An ingest may hold dozens of these for each of many traces, and a model takes ten times the memory.
@dataclass(frozen=True, slots=True)
class LengthBin:
    up_to: int
    """A power of two. The bin holds the lengths above half of it."""
    requests: int


class LengthFigures(Model):
    """In tokens, of the requests that did not fail."""

    max_input_length: int | None = None
    max_output_length: int | None = None
    input_length: Percentiles | None = None
    output_length: Percentiles | None = None
    mean_input_length: float | None = None
    mean_output_length: float | None = None
    input_bins: list[LengthBin] | None = None
    output_bins: list[LengthBin] | None = None


class ArrivalFigures(Model):
    """Rates are in requests a second, and count failed requests too."""

    arrival_rate: Percentiles | None = None
    """Requests in each second from the first request, idle seconds too."""
    mean_rate: float | None = None
    peak_rate: float | None = None
    peak_window_s: int | None = None
    burstiness: float | None = None
    """As in `vllm bench serve`: 1 is Poisson, and less is burstier. It compares neighbouring windows."""
    rates: list[float] | None = None
    """The load over time, for each `rates_window_s` from the first request."""
    rates_window_s: int | None = None


@dataclass(frozen=True, slots=True)
class CachePoint:
    tokens: int
    hit_rate: float


class CacheFigures(Model):
    """Hit rates are shares of prompt blocks, in one LRU cache that takes the requests one at a time."""

    prefix_reuse: float | None = None
    """The hit rate of an endless cache."""
    block_tokens: int | None = None
    sampled_share: float | None = None
    """The share of prefixes that the hit rates rest on. At 1 they are exact."""
    cache_curve: list[CachePoint] | None = None
    """A sample leaves out the sizes that are too small for it."""
    tokens_for_50_percent: int | None = None
    tokens_for_90_percent: int | None = None
    """The smallest caches that give these shares of `prefix_reuse`."""
    kv_tokens_hit_rate: float | None = None
    """The hit rate at `--kv-tokens`. A store does not keep it."""


class TraceFigures(CacheFigures, ArrivalFigures, LengthFigures):
    request_count: int
    failed: int | None = None
    session_count: int | None = None
    prefix_hash_count: int | None = None
    first_ns: int | None = None
    """The earliest arrival, on the trace's own clock."""
    timestamp_span_ms: float | None = None
