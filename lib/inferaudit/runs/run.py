"""A run, and the set of runs that every command reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import polars as pl

from inferaudit.base_report import SkippedFile
from inferaudit.findings import Finding, Findings
from inferaudit.results.checks.review import BROKEN
from inferaudit.results.parameters import Parameter
from inferaudit.results.parsed import Measurement, Summary
from inferaudit.runs.loading.speculation import Speculation
from inferaudit.runs.origin import Origin
from inferaudit.runs.report import Gap
from inferaudit.runs.streams.placing import Placed, RunSteps
from inferaudit.runtime.storage import File
from inferaudit.store.copies import Content, Identity
from inferaudit.telemetry.metrics.read import MetricsFile
from inferaudit.telemetry.servers import LoggedServer

Settings = dict[str, Parameter]


class Load(NamedTuple):
    """Each is infinite where the client set no limit."""

    rate: float = math.inf
    concurrency: float = math.inf


@dataclass(eq=False, slots=True)
class Run:
    """One sound measurement. A damaged file gives no runs, but a gap."""

    run_id: str
    artifact_id: str
    path: str
    line: int | None
    summary: Summary
    """Its `parameters` are what the result, its labels and its path state."""
    content: Content | None
    name: str | None = None
    """The --run-id or, of several folders that were given, the one that holds it."""
    date: datetime | None = None
    """When it was measured, in UTC, if its file says."""
    figures: dict[str, float] = field(default_factory=dict)
    """Throughputs, goodput and latencies, named as `Metric.name`. An SLO for each request redefines the goodput."""
    findings: list[Finding] = field(default_factory=list)
    origins: dict[str, Origin] = field(default_factory=dict)
    """The source of each of the `parameters` that the result itself does not state."""
    repetition: int | None = None
    """Its number among its repeats, if the result or a label gives one."""
    names_sglang: bool = False
    """Whether its settings, its labels or its path are in SGLang's words."""
    is_speculative: bool = False
    """Whether the client saved figures of speculative decoding."""
    speculation: Speculation | None = None
    cached_tokens: int | None = None
    """This and the next three are as in `Parsed`."""
    described: Settings = field(default_factory=dict)
    server_id: str | None = None
    guessed_columns: dict[str, str] = field(default_factory=dict)
    input_lens_sha256: str | None = None
    starts_ns: tuple[int, ...] = ()
    """When the first requests were sent, in order, on the client's monotonic clock. Empty if unknown."""
    good: int | None = None
    """Of `judged` requests, those that met the SLO for each request. None without one, or without the requests."""
    judged: int = 0
    requests: pl.DataFrame | None = None
    measurements: list[Measurement] = field(default_factory=list)
    """Like `requests`, kept only where `Options.keep` asks for them."""
    commit_id: str = ""
    ingested: datetime | None = None
    """Like `commit_id`, set only for a stored run."""

    server: LoggedServer | None = None
    steps: RunSteps | None = None
    stream_limits: dict[str, int] = field(default_factory=dict)
    """`mns` and `mbbt` from the header of its step stream. A store keeps these, and not the steps."""

    settings: Settings = field(default_factory=dict)
    """From all sources. Each setting has one key in the whole set of runs. `settings.settle` fills these in."""
    sources: dict[str, Origin] = field(default_factory=dict)
    """Where each of the `settings` came from."""
    mns: int | None = None
    mbbt: int | None = None
    load: Load = field(default_factory=Load)

    def identity(self) -> Identity:
        return Identity(
            self.artifact_id, self.run_id, self.path, self.content, vars(self.summary), self.summary.parameters
        )

    def warn(self, code: str, message: str) -> None:
        self.findings.append(Finding(code=code, severity="warning", message=message, path=self.path, line=self.line))

    def has_finding(self, *codes: str) -> bool:
        return any(finding.code in codes for finding in self.findings)

    @property
    def is_broken(self) -> bool:
        """Whether its figures do not measure a working server."""
        return self.has_finding(*BROKEN)

    @property
    def engine(self) -> str:
        """Without a sign of SGLang, the server is taken to be vLLM."""
        if self.steps and self.steps.ranks:
            return self.steps.ranks[0].header.engine
        return self.server.engine if self.server else "sglang" if self.names_sglang else "vllm"


@dataclass
class RunSet:
    """What some paths or a store hold. Each file gave runs, a gap, a copy or a server's settings, or is skipped."""

    subject: str
    """The store, or the paths."""
    runs: list[Run] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    copies: list[tuple[str, str]] = field(default_factory=list)
    """The path of each run that is left out as a copy, with that of its original."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason, by path."""
    findings: Findings = field(default_factory=Findings)
    """The findings that belong to no single run, such as the damage behind each gap."""
    servers: list[LoggedServer] = field(default_factory=list)
    """Every start of a server in the logs, whether or not it served a run."""
    streams: Placed | None = None
    """None if there are no step streams, or they were not needed."""
    stream_findings: Findings = field(default_factory=Findings)
    """What is wrong with the streams. It bears only on an answer that rests on steps."""
    metrics: dict[File, MetricsFile] = field(default_factory=dict)
    traces: int = 0
    """How many request traces a store holds beside its runs."""

    def skipped_files(self) -> list[SkippedFile]:
        return [SkippedFile(path=path, reason=reason) for path, reason in sorted(self.skipped.items())]
