"""What was read from a stock sweep or a pilot, in the form that judge.py takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from inferaudit.base_report import SkippedFile
from inferaudit.findings import Findings
from inferaudit.regime.report import Action, EvidenceLevel, Objective, Run, ServerLog, Stream
from inferaudit.runs.groups.group import Group
from inferaudit.runs.report import Curve, Workload


@dataclass(frozen=True)
class Design:
    """One regime: its configs, and the repetitions that all three have."""

    source: str
    actions: dict[Action, str]
    repetitions: list[int]
    expected_winner: Action | None = None
    """A pilot states it beforehand. In a stock sweep it is whichever action wins every time."""


@dataclass
class Evidence:
    runs: list[Run] = field(default_factory=list)
    streams: list[Stream] = field(default_factory=list)
    designs: dict[str, Design] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)
    all_runs_present: bool = True
    all_streams_sound: bool = True
    invariants: dict[str, bool] = field(default_factory=dict)
    """Checks of the whole sweep that only this layout has."""
    level: EvidenceLevel = "exact"
    objective: Objective = "goodput"
    engine: Literal["vllm", "sglang"] = "vllm"
    logs: list[ServerLog] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    groups: dict[str, Group] = field(default_factory=dict)
    """By config id. Only a stock sweep has these three."""
    workloads: list[Workload] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
