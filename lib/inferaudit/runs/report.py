"""What the reports of several jobs say of a set of runs: its gaps, its workloads, and the load that configs hold."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field

from inferaudit.findings import Finding
from inferaudit.models import Model
from inferaudit.results.parameters import Parameter
from inferaudit.text import count


class Gap(Model):
    """A file whose runs the comparison lacks: it was rejected, it is missing, or the sweep failed there."""

    code: str
    message: str
    path: str
    line: int | None = None
    name: str | None = None
    """The --run-id that it was ingested under."""
    of_baseline: bool = False
    ingested: datetime | None = None
    """When the store recorded it. None when files are compared."""
    cause: Finding | None = None
    """The damage for which a file was rejected."""


def first_paths(paths: Sequence[str]) -> str:
    """Name up to three paths, and count the others."""
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3:,} more" if len(paths) > 3 else "")


def describe_gaps(gaps: Sequence[Gap]) -> str:
    if not (paths := list(dict.fromkeys(gap.path for gap in gaps))):
        return ""
    return f"This lacks the runs of {count(len(paths), 'file')} (rejected, missing or failed): {first_paths(paths)}."


class Workload(Model):
    """One model serving one kind of requests."""

    number: int
    name: str = ""
    model: str | None
    input_tokens_per_request: float | None
    output_tokens_per_request: float | None
    settings: dict[str, Parameter]
    """Those that name its model and dataset."""
    configs: int = 1
    """How many ran it, at whatever loads."""
    best: str | None = None
    """A group's label."""
    best_by: str | None = None
    too_close_to_call: list[str] = []


class Matchup(Model):
    """The configs that ran one workload at one load."""

    workload: int
    load: dict[str, float] = Field(description="The limits on rate and concurrency; empty if the runs state none")
    figure: str = Field(description="A throughput or, where the runs have none, a latency")
    groups: list[str] = Field(description="Their labels, from the best median to the worst")
    configs: list[str] = Field(description="The name of each group's config, which is the same at every load")
    ratios: list[float] = Field(description="Each group's median over the first's")
    medians: list[float] = Field(description="Of each group's runs that do not mislead, if it has any")
    winner: str | None = Field(description="Null in a tie, or if no rival can be compared with it")
    runner_up: str | None = Field(description="The best group that the winner, or the tied leaders, beat")
    lead: float | None = Field(description="Over the runner-up, as a share, from the runs that do not mislead")
    tied: list[str] = Field(description="The leaders, if they are within noise of each other")
    set_aside: dict[str, str] = Field(description="The groups that cannot win, each with the reason")
    best_per_gpu: list[str] = Field(description="The leader and its ties; empty unless every rival has `gpus`")
    cheapest: list[str] = Field(description="The same, by `price_per_hour`")

    def median_of(self, label: str) -> float:
        return self.medians[self.groups.index(label)]

    def config_of(self, label: str) -> str:
        return self.configs[self.groups.index(label)]


class Crossover(Model):
    """The winner changes between two loads."""

    workload: int
    below: dict[str, float]
    above: dict[str, float]
    before: str = Field(description="The config that wins at the load below")
    after: str


class Point(Model):
    """One group of repeats, at one load. Its figures are means over the runs."""

    group: str = Field(description="The group's label")
    request_rate: float | None = Field(description="The rate that the client was asked for; null if unlimited")
    concurrency: float | None
    request_throughput: float | None
    output_throughput: float | None
    latencies_ms: dict[str, float] = Field(description="The curve's `latency_limits_ms` figures that every run has")
    kept_up: bool | None = Field(description="Whether the requested rate was served; true if none was requested")
    meets_slo: bool | None
    broken: bool
    sustained_rate: float | None = Field(None, description="The requests a second that it was shown to serve")
    repeats: int | None = None
    repeats_within_slo: int | None = None
    doubts: list[str] = Field([], description="Its warnings, if all its runs mislead. It then does not pass.")

    @property
    def passed(self) -> bool:
        return bool(self.meets_slo and self.kept_up and not self.broken and not self.doubts)

    @property
    def rate(self) -> float | None:
        """The load in requests a second: what was asked for or, without a limit, what was served."""
        return self.request_rate or self.request_throughput


class Curve(Model):
    """One config, measured at several request rates or concurrencies."""

    name: str = Field(description="The settings that set it apart within its workload; may be empty")
    key: dict[str, Parameter]
    workload: int
    load: Literal["request_rate", "concurrency"] = Field(description="What rises from one point to the next")
    points: list[Point]
    latency_limits_ms: dict[str, float | None] = Field(description="The figures to plot, each with its SLO")
    knee: Point | None = Field(description="Where throughput over latency peaks; null if that is at the highest load")
    max_rate_within_slo: float | None = Field(description="In requests a second, below the first load that missed")
    max_rate_point: Point | None
    highest_load_passed: bool = Field(description="If so, the capacity may be higher than any load that was tried")
    passed_above_a_miss: list[Point] = Field(description="These do not count: a lower load missed the SLO")
    replicas: int | None = None
    cost_per_million_output_tokens: float | None = None
    cost_per_million_total_tokens: float | None = Field(None, description="Of input and output tokens together")
