"""The form that speculation lines and metrics are both read into: sums over an engine's periods."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from inferaudit.findings import Findings
from inferaudit.telemetry.rollups import Array

ROUNDS, ACCEPTED, DRAFTED, READINGS, POSITIONS = range(5)
"""The columns of `sums`. From POSITIONS on, they count the rounds that accepted each draft position."""
MAX_POSITIONS = 256
MAX_PERIODS = 4096
# SGLang prints no count of rounds. A reading covers this many decode steps, unless --decode-log-interval is set.
SGLANG_STEPS = 40


@dataclass
class Periods:
    """One engine at one draft length, in order of time. Periods without a round are left out."""

    path: str
    name: str
    times: Array
    """Seconds, or NaN."""
    lines: Array
    """Where each period starts in its file, or 0."""
    sums: Array
    server: Literal["vllm", "sglang", "llama_cpp"]

    @property
    def counts_rounds(self) -> bool:
        """If not, rounds are only weights."""
        return self.server != "sglang"

    @property
    def positions(self) -> int:
        return int(self.sums.shape[1]) - POSITIONS


@dataclass
class SpeculationInput:
    """What one log, or one set of metrics files, holds."""

    paths: list[str]
    engines: list[Periods]
    findings: Findings
    read: int = 0
    rejected: int = 0


def engine_name(worker: str, rank: int) -> str:
    return f"{worker}, engine {rank}".removeprefix(", ")


def joined(periods: Periods, count: int) -> Periods:
    """Join neighbouring periods, so that at most `count` remain."""
    if (size := len(periods.sums)) <= count:
        return periods
    starts = np.arange(count) * size // count
    sums = np.add.reduceat(periods.sums, starts)
    return replace(periods, times=periods.times[starts], lines=periods.lines[starts], sums=sums)
