"""Decide from one engine's rollups why its requests queued."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from inferaudit.findings import Findings
from inferaudit.telemetry import rollups as r
from inferaudit.telemetry.causes import NOT_QUEUED, TimedRollups, classify, count_by_cause, verdict_of
from inferaudit.telemetry.logs.clock import elapsed
from inferaudit.telemetry.rollups import Array, EngineSetup, Rollups
from inferaudit.telemetry.verdicts import Verdict


@dataclass
class Assessment:
    kind: int
    """The kind of observation that the verdict rests on."""
    seen: TimedRollups
    causes: Array
    """For each rollup of `seen`."""
    weights: list[float]
    """Observations by cause, and last those that were not queued."""
    verdict: Verdict
    stalled: bool
    observations: int
    queued_fraction: float | None
    peak_waiting: int | None
    peak_running: int | None
    peak_kv_usage: float | None


def seconds_of(rollups: Rollups) -> Array:
    """Return each rollup's seconds since the first one, or its sample number if the log has no times."""
    timed = len(rollups) and not math.isnan(rollups.first[0])
    return elapsed(rollups.first) if timed else np.cumsum(rollups.kind != r.ITERATION).astype(float)


def assess(rollups: Rollups, seen: TimedRollups, kind: int, setup: EngineSetup) -> Assessment:
    """Give the verdict. `seen` is the result of `observe(rollups)`.

    `kind` is the most detailed kind of observation in the input.
    """
    stalled = _has_stalled(seen)
    if kind == r.ITERATION:
        kind, rows = _better_source(seen)
        seen = seen[rows]
    causes = classify(seen, setup)
    weights = count_by_cause(seen.rollups, causes).tolist()
    total = int(sum(weights))
    kv = r.peak(seen.rollups.kv[seen.rollups.tests & (r.QUEUED | r.KV_UNKNOWN) == r.QUEUED])
    verdict = verdict_of(seen.rollups, causes, setup)
    if verdict == "none" and _ends_without_progress(seen.rollups):
        verdict = "unknown"
    return Assessment(
        kind=kind,
        seen=seen,
        causes=causes,
        weights=weights,
        verdict="other" if stalled and verdict in ("none", "unknown") else verdict,
        stalled=stalled,
        observations=total,
        queued_fraction=sum(weights[:NOT_QUEUED]) / total if total else None,
        peak_waiting=r.peak(seen.rollups.waiting) if total else None,
        peak_running=r.peak(rollups.running),
        peak_kv_usage=None if kv is None else kv / r.PPM,
    )


def check_limits(path: str, rollups: Rollups, setup: EngineSetup) -> Findings:
    """Report the first line that exceeds the engine's limits. Such an engine gets no verdict."""
    findings = Findings()
    if np.count_nonzero(above := rollups.passed(r.ABOVE_LIMIT)):
        limits = " or ".join(f"{n} {limit}" for n, limit in (("MNS", setup.mns), ("MBBT", setup.mbbt)) if limit)
        message = f"this line exceeds {limits}: the limit is wrong, or the log mixes servers"
        findings.error("step_above_limit", message, path, int(rollups.line[above].min()) or None)
    return findings


def _better_source(seen: TimedRollups) -> tuple[int, Array]:
    """Choose iteration lines, or periodic lines if iterations are missing for most of the queueing, as in a stall."""
    iteration = seen.rollups.kind == r.ITERATION
    waited = ~iteration & seen.rollups.passed(r.QUEUED)
    followed = np.append(iteration[1:], False)
    if len(iteration) and (not iteration.any() or 2 * (waited & followed).sum() < waited.sum()):
        return r.SAMPLE, ~iteration
    return r.ITERATION, iteration | seen.stalled


def _ends_without_progress(rollups: Rollups) -> bool:
    """Whether the last sample shows running requests and no throughput, which may be the start of a hang."""
    return bool(rollups.kind[-1] == r.SAMPLE and rollups.running[-1] and rollups.passed(r.NO_TOKENS)[-1])


def _has_stalled(seen: TimedRollups) -> bool:
    """Whether the input ends in a stall, or stalls make up half of the queueing in a step stream."""
    if not np.count_nonzero(seen.stalled):
        return False
    if seen.rollups.kind[0] != r.STEP:
        return bool(seen.stalled[-1])
    weight = seen.rollups.weight
    return bool(seen.stalled[-1] or 2 * weight[seen.stalled].sum() >= weight[seen.rollups.passed(r.QUEUED)].sum())
