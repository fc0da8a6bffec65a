"""Whether a group's runs meet the SLOs."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.benchmarks.run import Run
from inferaudit.benchmarks.slo import Slo
from inferaudit.compare.loaded import StoredRun
from inferaudit.compare.report import MIN_ATTAINMENT


def attainment(runs: Sequence[StoredRun]) -> float | None:
    if any(run.good is None for run in runs):
        return None
    return sum(run.good or 0 for run in runs) / sum(run.judged for run in runs)


def meets(runs: Sequence[StoredRun], slo: Slo) -> bool | None:
    if (share := attainment(runs)) is not None:
        return share >= MIN_ATTAINMENT
    verdicts = {
        _saved_meets(stored.run, name, limit) if stored.good is None else stored.good / stored.judged >= MIN_ATTAINMENT
        for stored in runs
        for name, limit in slo.limits().items()
    }
    return False if False in verdicts else None if None in verdicts else True


def _saved_meets(run: Run, name: str, limit: float) -> bool | None:
    """Judge a run by its saved percentiles. They cover successes only, so failures use up part of the allowance."""
    succeeded = 1 - (run.failed or 0) / run.requests if run.requests else 1
    saved = {rank: getattr(run, name.replace("_ms", f"_p{rank}_ms")) for rank in (50, 95, 99)}
    within = {rank: value <= limit for rank, value in saved.items() if value is not None}
    if run.completed == 0 or succeeded < MIN_ATTAINMENT or False in (within.get(50), within.get(95)):
        return False
    return any(met and succeeded * (rank / 100) >= MIN_ATTAINMENT for rank, met in within.items()) or None
