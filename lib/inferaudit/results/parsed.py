"""What a reader makes of a result, in terms that mean the same whichever tool wrote it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

import polars as pl
from pydantic import Field, NonNegativeFloat

from inferaudit.models import Model
from inferaudit.results.formats.traits import Traits, traits_of
from inferaudit.results.parameters import Parameter
from inferaudit.results.trace_figures import TraceFigures

Count = Annotated[int, Field(ge=0, lt=2**63)]
LATENCY_COLUMNS = {"ttft": "ttft_ns", "tpot": "tpot_ns", "e2e": "latency_ns"}
"""The column of the `requests` table that holds each latency."""


class Correlation(Model):
    matched: int = 0
    missing_session: int = 0
    turn_out_of_range: int = 0
    no_id: int = 0


class Summary(Model):
    """Unknown is null. Token counts and latencies cover successes; percentiles are linear."""

    format: str
    model: str | None = None
    parameters: dict[str, Parameter] = {}
    requests: Count | None = None
    completed: Count | None = None
    failed: Count | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    duration_s: NonNegativeFloat | None = None
    request_throughput: NonNegativeFloat | None = None
    output_throughput: NonNegativeFloat | None = None
    goodput: NonNegativeFloat | None = None
    ttft_p50_ms: NonNegativeFloat | None = None
    ttft_p95_ms: NonNegativeFloat | None = None
    ttft_p99_ms: NonNegativeFloat | None = None
    tpot_p50_ms: NonNegativeFloat | None = None
    tpot_p95_ms: NonNegativeFloat | None = None
    tpot_p99_ms: NonNegativeFloat | None = None
    e2e_p50_ms: NonNegativeFloat | None = None
    e2e_p95_ms: NonNegativeFloat | None = None
    e2e_p99_ms: NonNegativeFloat | None = None
    trace: TraceFigures | None = None
    correlation: Correlation | None = None

    @property
    def traits(self) -> Traits:
        return traits_of(self.format)


@dataclass(slots=True)
class Measurement:
    name: str
    value: float
    unit: str
    aggregation: str
    """Such as sum, rate, mean or percentile."""
    stat: str | None = None
    percentile: float | None = None
    time_scale: float | None = None


@dataclass
class Parsed:
    """What a reader makes of one run."""

    run: Summary
    measurements: list[Measurement] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """Messages by code."""
    stated: Summary | None = None
    """The producer's summary, where `run` has since taken figures from the requests."""
    requests: pl.DataFrame | None = None
    """Some of the columns of the store's `requests` table, without ids. None once they are written."""
    line: int | None = None
    date: datetime | None = None
    """When the run was measured, in UTC, if the file says. A time without a zone is taken as UTC."""
    described: dict[str, Parameter] = field(default_factory=dict)
    """What else its file says that may set its config apart, from `descriptions.describe`."""
    cached_tokens: int | None = None
    """The prompt tokens that the server said it took from its prefix cache, where the client saved that."""
    server_id: str | None = None
    """A digest of the whole command that started its server, if its file has that."""
    guessed_columns: dict[str, str] = field(default_factory=dict)
    """Of a table that was read without `--column`: the flags that say how, as sources by name."""
    other_cells: str | None = None
    """Of a table's row: a digest of all the cells that the column map does not use. None for any other result."""
    contradiction: tuple[str, str] | None = None
    """The code and the message of an error, if the saved requests disprove the summary."""
