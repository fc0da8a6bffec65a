"""Goodput under new SLOs, from the stored requests."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import polars as pl

from inferaudit.benchmarks.run import Run
from inferaudit.benchmarks.slo import Slo
from inferaudit.compare.report import MIN_ATTAINMENT
from inferaudit.compare.runs import Stored
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.store.read import Listed, Snapshot

_SOURCES = {"ttft_ms": "ttft_ns", "tpot_ms": "tpot_ns", "e2e_ms": "latency_ns"}
Tallies = dict[tuple[str, str], dict[str, int]]


def tally(listed: Listed, limits: dict[str, float]) -> Tallies:
    """By commit and run: the measured rows, the good ones, and those that lack each latency."""
    rows = listed.read(["commit_id", "run_id", "phase", "success", "output_tokens", *map(_SOURCES.__getitem__, limits)])
    # An empty completion has no latencies, and one token has no time per token: neither is a gap in the data.
    tokens = pl.col("output_tokens").fill_null(2)
    counts = (
        rows.lazy()
        .filter(pl.col("phase").ne_missing("warmup"))
        # Rounding keeps a request that is exactly at the limit within it.
        .with_columns((pl.col(_SOURCES[name]) / 1e6).round(6).alias(name) for name in limits)
        .group_by("commit_id", "run_id")
        .agg(
            *(
                (pl.col("success") & pl.col(name).is_null() & (tokens > int(name == "tpot_ms"))).sum().alias(name)
                for name in limits
            ),
            outcome=pl.col("success").null_count(),
            rows=pl.len(),
            good=Slo(**limits).is_met().sum(),
        )
        .collect()
    )
    return {(row.pop("commit_id"), row.pop("run_id")): row for row in counts.iter_rows(named=True)}


def recompute(store: Snapshot, runs: Sequence[Stored], slo: Slo, runner: Runner, findings: Findings) -> None:
    """Replace each run's goodput, which its producer measured under other limits."""
    artifacts = {run.artifact_id for run in runs}
    tasks = [
        Task(listed.uri, tally, (listed, slo.limits()), file.size if (file := storage.find(listed.uri)) else 0)
        for listed in store.files("requests")
        if not artifacts.isdisjoint(listed.artifacts)
    ]
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for tallies in runner.map("Judging requests", tasks):
        for key, counts in tallies.items():
            totals[key].update(counts)
    for stored in runs:
        total, duration = totals[stored.commit_id, stored.run_id], stored.run.duration_s
        if not (gap := _gap(stored.run, total)):
            stored.good, stored.judged = total["good"], total["rows"]
        stored.run.goodput = total["good"] / duration if duration and not gap else None
        if stored.run.goodput is None:
            findings.warn("goodput_unknown", f"goodput is unknown: {gap or 'the run has no duration'}", stored.path)


def _gap(run: Run, total: Counter[str]) -> str | None:
    if not (rows := total["rows"]):
        return "the run has no per-request data"
    if rows < (stated := run.requests or run.completed or 0):
        return f"only {rows:,} of the run's {stated:,} requests are stored"
    for name in (*_SOURCES, "outcome"):
        if total[name]:
            return f"{total[name]:,} of {rows:,} requests have no {name.removesuffix('_ms')}"
    return None


def attainment(runs: Sequence[Stored]) -> float | None:
    if any(run.good is None for run in runs):
        return None
    return sum(run.good or 0 for run in runs) / sum(run.judged for run in runs)


def meets(runs: Sequence[Stored], slo: Slo) -> bool | None:
    if (share := attainment(runs)) is not None:
        return share >= MIN_ATTAINMENT
    verdicts = {
        _saved_meets(stored.run, name, limit) if stored.good is None else stored.good / stored.judged >= MIN_ATTAINMENT
        for stored in runs
        for name, limit in slo.limits().items()
    }
    return False if False in verdicts else None if None in verdicts else True


def _saved_meets(run: Run, name: str, limit: float) -> bool | None:
    """What the saved percentiles show. They cover successes only, so failures use up part of the allowance."""
    succeeded = 1 - (run.failed or 0) / run.requests if run.requests else 1
    saved = {rank: getattr(run, name.replace("_ms", f"_p{rank}_ms")) for rank in (50, 95, 99)}
    within = {rank: value <= limit for rank, value in saved.items() if value is not None}
    if run.completed == 0 or succeeded < MIN_ATTAINMENT or False in (within.get(50), within.get(95)):
        return False
    return any(met and succeeded * (rank / 100) >= MIN_ATTAINMENT for rank, met in within.items()) or None
