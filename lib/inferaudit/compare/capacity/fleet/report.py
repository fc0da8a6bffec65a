"""What the compare report says of a trace."""

from __future__ import annotations

from pydantic import Field

from inferaudit.models import Model


class Replicas(Model):
    """What one config needs for the trace."""

    peak: int
    peak_at_s: int = Field(description="When the busiest window starts, from the trace's start")
    peak_by_requests: int = Field(description="If every request were as long as the benchmark's")
    fixed_hours: float = Field(description="Replica-hours of a fleet that always has the peak's size")
    following_hours: float = Field(description="Replica-hours of a fleet that has each window's size")
    fixed_cost: float | None
    following_cost: float | None
    share_in_long_windows: float = Field(description="Of requests, in windows far longer than the benchmark's")
    by_window: list[int]


class Fleet(Model):
    """One of the report's `curves`, taken through the trace."""

    curve: int = Field(description="Its index in `curves`")
    input_tokens_per_request: float | None
    output_tokens_per_request: float | None
    cached_share: float | None = Field(description="Of the benchmark's prompt tokens, if its results say")
    replicas: Replicas | None
    why_no_count: str | None


class TraceSizing(Model):
    path: str
    requests: int
    input_tokens_per_request: float | None
    output_tokens_per_request: float | None
    input_tokens_p99: float | None
    prefix_reuse: float | None
    duration_s: int | None = Field(description="This and the next two are null if the trace has no arrival times")
    window_s: int | None
    peak_rate: float | None = Field(description="Requests a second, in the window that has the most")
    fleets: list[Fleet] = Field(description="Those with a count come first, and of those each workload's best")
    benchmark_command: str | None = Field(description="Runs the trace's mean lengths; null if a config has a count")
