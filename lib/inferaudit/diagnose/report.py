"""The diagnosis, as it is saved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from inferaudit.base_report import Report
from inferaudit.models import Model
from inferaudit.telemetry.verdicts import Cause as Cause
from inferaudit.telemetry.verdicts import Verdict as Verdict


class Episode(Model):
    """A period in which requests queued. Times in seconds count from the engine's first record."""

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


# A report may hold millions, and a model takes several times the memory.
@dataclass(slots=True)
class Point:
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


class Slowdown(Model):
    """Something that slows a server whether or not requests queue."""

    kind: Literal["uneven_ranks", "endless_requests", "outgrown_graphs", "fewer_prefix_hits", "no_prefix_hits"]
    message: str
    advice: Advice
    start: str | None = None
    end: str | None = None
    """On the wall clock, where the input has one."""


class UnderDefault(Model):
    """The limits that the server has by default on one class of GPU, with any that the input states."""

    hardware: str
    mns: int | None
    mbbt: int | None
    verdict: Verdict | None
    """Under these limits. Null if more requests ran than they allow."""


class MeanLatencies(Model):
    """From the server's histograms, between its first and last scrape."""

    queue_ms: float | None
    ttft_ms: float | None
    tpot_ms: float | None


class Engine(Model):
    path: str
    name: str
    """Tells the engines of one file apart: worker, rank and start."""
    engine: Literal["vllm", "sglang"]
    engine_assumed: bool = False
    """Whether `engine` is vLLM only because nothing in the input names one."""
    source: Literal["recorder", "steps", "iteration_lines", "periodic_lines", "batch_lines", "metrics"]
    model: str | None = None
    mns: int | None
    mbbt: int | None
    """The limits in effect. Null when neither the input nor a flag states them."""
    mns_flag: str
    mbbt_flag: str
    """The engine's own flags that set those limits."""
    version: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The server's performance arguments, as far as the input states them. Only listed names are taken."""
    ranks: int = 1
    """How many ranks share the values of SGLang's flags. `mns` and `mbbt` are per rank."""
    running_cap: int | None = None
    running_cap_reason: str | None = None
    """What holds running requests at `running_cap` whatever the flag says."""
    mbbt_after_drafts: bool = False
    """Whether `mbbt` is what speculative decoding leaves of the flag's value."""
    graph_batch: int | None = None
    """The most decoding requests that one CUDA graph holds, where the log states it."""
    verdict: Verdict
    doubts: tuple[str, ...] = ()
    """Why the verdict is `unknown`, though requests rarely queued in what was seen."""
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
    mean_latencies: MeanLatencies | None = None
    stalled: bool = False
    stall_starts_s: tuple[float, ...] = ()
    """When it began to hold requests and compute nothing, whether or not it recovered. The first 100 times."""
    stall_time: str | None = None
    """When a log fell silent, on its own clock."""
    crashed: bool = False
    """Whether the server died or never started."""
    crash_reason: str | None = None
    crash_line: int | None = None
    """In the server's log, which for a step stream is the first of `same_server`."""
    crash_time: str | None = None
    crash_error: str | None = None
    """The exception behind the crash. Words that may be private are left out of its message."""
    last_stage: str | None = None
    """How far a start without scheduler lines came: a stage of start-up, `ready` or `serving`."""
    same_server: tuple[str, ...] = ()
    """The other files that record this engine: the log of a step stream, or the step streams of a log."""
    statistics_off: bool = False
    """Whether vLLM logged no statistics because it had several API servers."""
    slowdowns: tuple[Slowdown, ...] = ()
    """Worst first. With any of them, the verdict `none` is no all-clear."""
    long_prompt: bool = False
    """Whether one long prompt caused most of the queueing."""
    defaults: tuple[UnderDefault, ...] = ()
    """Empty unless the verdict or its advice needs a limit that is not stated."""
    notes: list[str]
    """What qualifies the verdict: hints about limits, suspicions, settings that mislead."""
    episodes: list[Episode]
    episode_count: int
    worst_episode: WorstEpisode | None
    timeline: list[Point]
    first_time: str | None = None
    last_time: str | None = None
    """Of the first and the last record. Null without a wall clock, or if that was set back or forward meanwhile."""
    time_zone: str | None = None
    """Of those two and of the episodes' times. Null for a log, whose times are taken as written."""
    advice: list[Advice] = []


class SweepPlan(Model):
    engine: str
    serve_params: str
    configs: list[dict[str, int]]
    command: str
    audit_command: str
    example_load: bool = False
    """Whether the load in `command` is an example, because the user gave none."""
    example_server: bool = True
    """Whether the server's command was put together from its log, because the user gave none."""


class DiagnoseReport(Report):
    schema_name: Literal["inferaudit-diagnose-v1"] = Field("inferaudit-diagnose-v1", alias="schema")
    engines: list[Engine]
    plan: SweepPlan | None = None

    def _main_rows(self) -> list[dict[str, Any]]:
        nested = {"timeline", "episodes", "advice", "arguments", "defaults", "slowdowns", "stall_starts_s"}
        return [engine.model_dump(mode="json", exclude=nested) for engine in self.engines]
