"""The part of the acceptance report that only benchmark results have."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from inferaudit.base_report import SkippedFile
from inferaudit.models import Model


class Point(Model):
    """One config, on one workload, at one load."""

    config: str
    workload: str
    load: dict[str, float]
    paths: list[str]
    role: Literal["speculative", "plain", "baseline"]
    drafts: int | None
    rounds: int | None
    tokens_per_round: float | None
    survival: list[float]
    output_throughput: float | None
    """The median of the runs that do not mislead."""
    set_aside: str | None
    """Why it has no throughput."""
    against: str | None = None
    """The config of the baseline, or of plain decoding, at the same load."""
    also_differs_in: list[str] = []
    """The settings other than speculation that may explain the speed-up."""
    measured_speedup: float | None = None
    verdict: Literal["faster", "slower", "within_noise"] | None = None


class Benchmarked(Model):
    points: list[Point]
    """By workload, from the lowest load up, the fastest first."""
    headline: int
    """The index of the point that `overall` and `measured_speedup` describe."""
    stops_paying_at: dict[str, float] | None
    """If the headline is faster: the lowest higher load at which no config with speculation is."""
    cold_runs: list[str]
    skipped: list[SkippedFile]
    model: str | None = None
    """Null unless the runs name one model."""
    dates: list[datetime] = []
    """Of the first run and the last, where the files say."""
