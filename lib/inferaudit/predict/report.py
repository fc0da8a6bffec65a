"""The predict report."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from inferaudit.base_report import Report, SkippedFile
from inferaudit.models import Model
from inferaudit.predict.inputs_report import RunSources
from inferaudit.results.slo import Slo
from inferaudit.stats.intervals import Interval

FIGURES = ("output_throughput", "tpot_p50_ms", "e2e_p50_ms", "ttft_p50_ms", "ttft_p99_ms")
"""Every point has these. Under an SLO it also has `goodput`, and each statistic that the SLO limits."""


def judged_figures(slo: Slo | None) -> list[str]:
    """Return the statistics that an SLO is judged by. A limit for each request is judged by its median and p95."""
    if slo is None:
        return []
    percentiles = (name.replace("_ms", f"_{statistic}_ms") for name in slo.limits() for statistic in ("p95", "p50"))
    return list(dict.fromkeys([*slo.statistics, *percentiles]))


class Settings(Model):
    rate: float | None = Field(description="Requests a second; null if all are sent at once")
    concurrency: int | None
    requests: int
    mns: int
    mbbt: int
    kv_tokens: int | None = Field(description="Null if unknown: the cache then never fills")
    input_len: int | None = Field(None, description="The mean tokens of a prompt; null if as measured")
    output_len: int | None = Field(None, description="The mean tokens of an answer; null if as measured")


class Figure(Model):
    value: float | None = Field(description="Null if withheld, and for TPOT and ITL if every answer has one token")
    interval: Interval | None = Field(description="Should hold 90% of single runs at these settings")


class Point(Model):
    """A prediction. Nothing in it was measured."""

    predicted: Literal[True] = True
    settings: Settings
    figures: dict[str, Figure]
    limit: Literal["mns", "mbbt", "kv", "none"] | None = Field(description="What would make requests queue")
    queued_share: float | None = Field(description="Of the server's busy time")
    preemptions: float | None
    prefix_hit_rate: float | None = Field(
        None, description="Of a trace's prompt tokens, the share that skips prefill; null without a trace"
    )
    keeps_up: bool | None = Field(description="Whether the server could hold the rate for long; null if unlimited")
    attainment: float | None = Field(description="The share of requests within the SLO's limits for each request")
    meets_slo: Literal["likely", "possible", "unlikely"] | None = Field(
        description="Likely if the whole interval is within the SLO, and possible if the value is"
    )
    warnings: dict[str, str] = Field(description="Messages by code, such as `far_from_measured`")
    withheld_because: str | None


class Check(Model):
    """A measured figure, beside what the fitted model gives for the same run."""

    measured: float
    replayed: float

    @property
    def error(self) -> float:
        return self.replayed / self.measured - 1


class RunCheck(Model):
    path: str
    settings: Settings
    fitted: bool = Field(description="False if the fit did not use this run, so that it is an independent check")
    figures: dict[str, Check]
    reproduced: bool


class HeldOutFigure(Model):
    measured: float
    predicted: float
    interval: Interval = Field(description="Before `widening`")

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1


class HeldOutRun(Model):
    """A measured run, predicted by a fit that saw no run at its settings."""

    path: str
    settings: Settings
    figures: dict[str, HeldOutFigure]


class Fit(Model):
    costs_ms: dict[str, float] = Field(description="The terms of a step's cost, and each request's overheads")
    knee_tokens: float
    async_scheduling: bool
    has_experts: bool = Field(False, description="Whether a step is costed as a mixture of experts'")
    fitted_cached_share: float | None = Field(None, description="Of each prompt, if the runs imply prefix hits")
    capped_by_cache: bool = Field(False, description="Whether a cache of unknown size seems to cap the batch")
    step_records: int = Field(description="The recorded steps that the fit used")
    runs: list[RunCheck]


class Capacity(Model):
    """The highest rate at which one config should meet the SLO and keep up. Both rates are predictions."""

    expected_rate: float | None = Field(description="The predicted figures are within the SLO; null if at no rate")
    cautious_rate: float | None = Field(description="The same at the bad end of each interval; null if at no rate")
    bounded_by: Literal["slo", "overload", "withheld", "search_range"] = Field(description="Why no higher rate counts")
    point: Point = Field(description="At the expected rate, or else at the lowest rate searched")


class Search(Model):
    configs: list[Capacity] = Field(description="The first is the measured server's")
    recommended: int | None = Field(description="An index of `configs`; null if none meets the SLO at any rate")

    @property
    def best(self) -> Capacity | None:
        return None if self.recommended is None else self.configs[self.recommended]


class NextRun(Model):
    """The one benchmark run that would improve these predictions most."""

    reason: str
    settings: Settings
    serve_flags: str | None = Field(description="For `vllm serve`; null if the server stays as it was")
    command: str


class SweepPlan(Model):
    serve_params: str
    bench_params: str
    configs: list[dict[str, int]]
    loads: list[dict[str, int | float]]
    command: str
    audit_command: str
    example_load: bool = Field(description="Whether random prompts of the measured lengths stand in for the dataset")
    example_server: bool = Field(True, description="Whether the server's command was put together from its log")
    minutes: int | None = Field(None, description="The predicted time of its runs, without starting the servers")


class TracePrefixes(Model):
    """Where the points' `prefix_hit_rate` comes from."""

    source: Literal["block_ids", "no_block_ids", "caching_off"] = Field(description="Only block ids give hits")
    requests_without_ids: int = Field(0, description="Of those read. They never hit")
    endless_hit_rate: float | None = Field(None, description="Of all the requests read, in a cache that never fills")
    assumed_kv_tokens: int | None = Field(
        None, description="The cache that gives the hits where its size is unknown: it just holds the longest request"
    )


class PredictReport(Report):
    MAIN_TABLE = "points"

    schema_name: Literal["inferaudit-predict-v1"] = Field("inferaudit-predict-v1", alias="schema")
    slo: Slo | None
    fit: Fit
    points: list[Point]
    held_out: list[HeldOutRun] = Field([], description="Empty with fewer than three runs, or runs of one setting")
    widening: dict[str, float] = Field({}, description="By figure, the factor that `held_out` puts on each margin")
    model: str | None = None
    engine: str = "vllm"
    uncovered: list[str] = Field([], description="Codes of the findings about what the model does not cover")
    trace: str | None = Field(None, description="The file or store whose trace gave the points their requests")
    trace_prefixes: TracePrefixes | None = None
    sources: list[RunSources] = Field([], description="Each measured run, and where its settings came from")
    skipped: list[SkippedFile] = []
    search: Search | None = None
    next_run: NextRun | None = None
    plan: SweepPlan | None = None

    def _main_rows(self) -> list[dict[str, Any]]:
        """Every predicted column says so in its name, which survives a join with measured runs."""
        rows = []
        for point in self.points:
            row = point.settings.model_dump()
            for name, figure in point.figures.items():
                ends = figure.interval.model_dump() if figure.interval else {"low": None, "high": None}
                row |= {f"predicted_{name}": figure.value} | {f"predicted_{name}_{end}": ends[end] for end in ends}
            rest = point.model_dump(exclude={"predicted", "settings", "figures", "warnings", "withheld_because"})
            row |= {f"predicted_{name}": value for name, value in rest.items()}
            rows.append(row | {"warnings": ", ".join(point.warnings), "withheld_because": point.withheld_because})
        return rows
