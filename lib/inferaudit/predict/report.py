"""The predict report."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from inferaudit.base_report import Report
from inferaudit.benchmarks.slo import Slo
from inferaudit.models import Model
from inferaudit.stats.intervals import Interval

FIGURES = ("output_throughput", "tpot_p50_ms", "e2e_p50_ms", "ttft_p50_ms", "ttft_p99_ms")
"""Every point has these. Under an SLO it also has `goodput`, and each statistic that the SLO limits."""


class Settings(Model):
    rate: float | None = Field(description="Requests a second; null if all are sent at once")
    concurrency: int | None
    requests: int
    mns: int
    mbbt: int
    kv_tokens: int | None = Field(description="Null if unknown: the cache then never fills")


class Figure(Model):
    value: float | None = Field(description="Null if withheld")
    interval: Interval | None = Field(description="Should hold 90% of single runs at these settings")


class Point(Model):
    """A prediction. Nothing in it was measured."""

    predicted: Literal[True] = True
    settings: Settings
    figures: dict[str, Figure]
    limit: Literal["mns", "mbbt", "kv", "none"] | None = Field(description="What would make requests queue")
    queued_share: float | None = Field(description="Of the server's busy time")
    preemptions: float | None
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


class Fit(Model):
    costs_ms: dict[str, float] = Field(description="The terms of a step's cost, and each request's overheads")
    knee_tokens: float
    async_scheduling: bool
    step_records: int = Field(description="The recorded steps that the fit used")
    runs: list[RunCheck]


class PredictReport(Report):
    MAIN_TABLE = "points"

    schema_name: Literal["inferaudit-predict-v1"] = Field("inferaudit-predict-v1", alias="schema")
    slo: Slo | None
    fit: Fit
    points: list[Point]
