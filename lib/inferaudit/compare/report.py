"""The compare report."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from statistics import median
from typing import Any, Literal

import polars as pl
import polars.selectors as cs
from pydantic import Field

from inferaudit.base_report import Report, SkippedFile
from inferaudit.compare.capacity.fleet.report import TraceSizing as TraceSizing
from inferaudit.compare.gate.report import Change as Change
from inferaudit.compare.gate.report import Comparison as Comparison
from inferaudit.compare.gate.report import Verdict as Verdict
from inferaudit.models import Model
from inferaudit.results.metric import RATES
from inferaudit.results.parameters import Parameter
from inferaudit.results.slo import MIN_ATTAINMENT, Slo
from inferaudit.runs.report import Crossover as Crossover
from inferaudit.runs.report import Curve as Curve
from inferaudit.runs.report import Gap as Gap
from inferaudit.runs.report import Matchup as Matchup
from inferaudit.runs.report import Workload as Workload
from inferaudit.runs.settings import shown
from inferaudit.stats.intervals import Interval
from inferaudit.store.tables import PERCENTILES

FIGURES = (*RATES, *PERCENTILES, "itl_p50_ms", "itl_p95_ms", "itl_p99_ms")


class Estimate(Model):
    """Over a group's runs. For a percentile this is the mean of the runs' own, and not a pooled one."""

    mean: float
    interval: Interval | None
    values: list[float]
    """In the order of the group's `run_ids`."""
    median: float = Field(default_factory=lambda fields: median(fields["values"]), description="Over all the runs")
    sound_median: float | None = Field(None, description="Over the runs that do not mislead. Groups are ranked by it.")


class Group(Model):
    label: str
    key: dict[str, Parameter]
    repeats: int
    run_ids: list[str]
    paths: list[str | None]
    figures: dict[str, Estimate | None]
    """By the names of the store's `runs` columns. Null unless every run has the figure."""
    input_tokens_per_request: float | None
    output_tokens_per_request: float | None
    failure_rate: float | None
    all_failed_runs: int
    attainment: float | None
    """The share of all the group's requests that were good under the given SLOs."""
    meets_slo: bool | None
    """Null without SLOs, or when the runs do not show it."""
    pareto: bool = False
    best: bool = False
    name: str = ""
    """A short name, made of what sets the group apart."""
    broken: list[str] = []
    """The codes of the warnings that keep the group from being best."""
    why_not_best: str | None = None
    """Why it cannot be best, whatever its figures. Null if it can."""
    workload: int = 1
    """The number of one of the report's `workloads`. Groups are rivals only if they share it."""
    dates: list[datetime | None] = []
    """When each run was measured, in the order of `run_ids`."""
    gpus: float | None = None
    throughput_per_gpu: float | None = None
    """Output tokens a second."""
    cost_per_million_output_tokens: float | None = None
    """In the currency of the label `price_per_hour`."""
    tokens_per_round: float | None = None
    """Of speculative decoding, if the client counted it in every run."""

    def sound_median(self, figure: str) -> float | None:
        estimate = self.figures.get(figure)
        return (estimate.sound_median or estimate.median) if estimate else None

    def mean(self, figure: str | None) -> float | None:
        estimate = self.figures[figure] if figure else None
        return estimate.mean if estimate else None


class TrendPoint(Model):
    build: str
    """A name, or a day."""
    date: datetime
    repeats: int
    figures: dict[str, float | None]
    """The means of the report's `axes`."""


class Trend(Model):
    """A config that was measured on several days."""

    label: str
    name: str
    key: dict[str, Parameter]
    points: list[TrendPoint]
    """The oldest comes first."""


class Axes(Model):
    """The figures that the Pareto front is drawn in."""

    throughput: str
    latency: str | None
    latency_limit_ms: float | None


class CompareReport(Report):
    schema_name: Literal["inferaudit-compare-v1"] = Field("inferaudit-compare-v1", alias="schema")
    store: str
    """The store, or the paths that were read."""
    by: list[str]
    slo: Slo | None
    min_attainment: float = MIN_ATTAINMENT
    percentiles: Literal["mean of the runs' percentiles"] = "mean of the runs' percentiles"
    runs: int
    traces_left_out: int
    axes: Axes
    best: str | None
    """A group's label. Null if none is eligible, or if several of the `workloads` each have their own."""
    best_by: str | None
    too_close_to_call: list[str]
    """Other eligible groups that are within noise of the best one, or whose config holds the same request rate."""
    groups: list[Group]
    baseline: dict[str, Parameter] | None
    max_regression: float | None
    comparisons: list[Comparison]
    passed: bool | None
    """Null without a gate."""
    gaps: list[Gap] = []
    skipped: list[SkippedFile] = []
    candidate: dict[str, Parameter] | None = None
    max_regression_by_figure: dict[str, float] = {}
    significant_only: bool = False
    workloads: list[Workload] = []
    trends: list[Trend] = []
    curves: list[Curve] = []
    matchups: list[Matchup] = []
    crossovers: list[Crossover] = []
    sources: dict[str, list[str]] = {}
    """Where each key of `by` came from."""
    guessed_columns: dict[str, dict[str, str]] = {}
    """For each table that was read without `--column`, the column that was taken for each figure."""
    target_rate: float | None = None
    replica_hour_price: float | None = None
    trace: TraceSizing | None = None

    def name_of(self, label: str) -> str:
        """Return the short name of the group with this label."""
        return next((group.name for group in self.groups if group.label == label), None) or label

    def _exit_code(self) -> int:
        return int(self.passed is False)

    def to_polars(self) -> pl.DataFrame:
        """Return one row for each group, as `--csv` writes them."""
        verdicts = {pair.group: pair.verdict for pair in self.comparisons}
        figures = pl.DataFrame(
            [_flat_row(group) | {"verdict": verdicts.get(group.label)} for group in self.groups],
            infer_schema_length=None,
        )
        # Scripts may read the earlier columns by position, so the medians and the costs come last.
        later = cs.ends_with("_median"), cs.by_name("gpus", "throughput_per_gpu", "cost_per_million_output_tokens")
        figures = figures.select(~later[0] & ~later[1], *later)
        keys = [
            _column(f"parameters.{key}" if key in figures.columns else key, [group.key[key] for group in self.groups])
            for key in self.by
        ]
        return pl.DataFrame([*keys, *figures.get_columns()])


def _flat_row(group: Group) -> dict[str, Any]:
    row: dict[str, Any] = {"repeats": group.repeats}
    for name, estimate in group.figures.items():
        interval = estimate.interval if estimate else None
        row[f"{name}_mean"] = group.mean(name)
        row[f"{name}_low"], row[f"{name}_high"] = (interval.low, interval.high) if interval else (None, None)
    rest = group.model_dump(exclude={"label", "key", "run_ids", "paths", "figures", "dates", "name", "why_not_best"})
    medians = {f"{name}_median": estimate and estimate.median for name, estimate in group.figures.items()}
    return row | rest | {"broken": ", ".join(group.broken) or None} | medians


def _column(name: str, values: Sequence[Parameter]) -> pl.Series:
    if all(value is None or type(value) in (int, float) for value in values):
        return pl.Series(name, values, strict=False)
    return pl.Series(name, [None if value is None else shown(value) for value in values])
