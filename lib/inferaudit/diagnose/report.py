"""The diagnosis, as it is saved."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from inferaudit.findings import Finding
from inferaudit.models import Model
from inferaudit.telemetry.verdicts import Cause as Cause
from inferaudit.telemetry.verdicts import Verdict as Verdict


class Episode(Model):
    """A stretch of time in which requests queued. Times in seconds count from the engine's first record."""

    cause: Cause
    start_s: float | None
    end_s: float | None
    start: str | None
    """On the wall clock, where the input has one."""
    end: str | None
    queued_fraction: float
    peak_waiting: int


class WorstEpisode(Episode):
    verdict: Verdict


class Point(Model):
    """One bin of the timeline."""

    time_s: float
    span_s: float
    waiting: float
    running: float
    kv_usage: float | None
    cause: Cause | None
    """Of most queued steps in the bin; null when none was queued."""


class Advice(Model):
    message: str
    flag: str | None = None
    value: int | float | None = None
    price: str | None = None
    command: str | None = None


class Engine(Model):
    path: str
    name: str
    """Tells the engines of one file apart: worker, rank and start."""
    engine: Literal["vllm", "sglang"]
    source: Literal["recorder", "steps", "iteration_lines", "periodic_lines", "batch_lines"]
    model: str | None = None
    mns: int | None
    mbbt: int | None
    """The limits in effect. Null when neither the input nor a flag states them."""
    mns_flag: str
    mbbt_flag: str
    """The engine's own flags that set those limits."""
    verdict: Verdict
    evidence: Literal["exact", "partial", "sampled"]
    observations: int
    """Steps or samples."""
    queued_fraction: float | None
    causes: dict[Cause, float]
    """Shares of all observations."""
    peak_waiting: int | None
    peak_running: int | None
    peak_kv_usage: float | None
    """Over queued observations."""
    stalled: bool = False
    notes: list[str]
    """What qualifies the verdict: hints about limits, suspicions, settings that mislead."""
    episodes: list[Episode]
    episode_count: int
    worst_episode: WorstEpisode | None
    timeline: list[Point]
    advice: list[Advice] = []


class SweepPlan(Model):
    engine: str
    serve_params: str
    configs: list[dict[str, int]]
    command: str
    audit_command: str


class DiagnoseReport(Model):
    schema_name: Literal["inferaudit-diagnose-v1"] = Field("inferaudit-diagnose-v1", alias="schema")
    engines: list[Engine]
    findings: list[Finding]
    finding_counts: dict[str, int]
    plan: SweepPlan | None = None
