"""Counts the stored requests that meet the SLOs, to recompute goodput."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import polars as pl

from inferaudit.benchmarks.run import Run
from inferaudit.benchmarks.slo import Slo
from inferaudit.compare.loaded import StoredRun
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.store.read import Listed, Snapshot

_SOURCES = {"ttft_ms": "ttft_ns", "tpot_ms": "tpot_ns", "e2e_ms": "latency_ns"}
Tallies = dict[tuple[str, str], dict[str, int]]


def tally(listed: Listed, limits: dict[str, float]) -> Tallies:
    """Count, by commit and run, the measured rows, the good ones, and those that lack each latency."""
    rows = listed.read(["commit_id", "run_id", "phase", "success", "output_tokens", *map(_SOURCES.__getitem__, limits)])
    # An empty completion has no latencies, and one token has no time per token: neither is missing data.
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


def recompute_goodput(store: Snapshot, runs: Sequence[StoredRun], slo: Slo, runner: Runner, findings: Findings) -> None:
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
        if not (reason := _why_unknown(stored.run, total)):
            stored.good, stored.judged = total["good"], total["rows"]
        stored.run.goodput = total["good"] / duration if duration and not reason else None
        if stored.run.goodput is None:
            findings.warn("goodput_unknown", f"goodput is unknown: {reason or 'the run has no duration'}", stored.path)


def _why_unknown(run: Run, total: Counter[str]) -> str | None:
    if not (rows := total["rows"]):
        return "the run has no per-request data"
    if rows < (stated := run.requests or run.completed or 0):
        return f"only {rows:,} of the run's {stated:,} requests are stored"
    for name in (*_SOURCES, "outcome"):
        if total[name]:
            return f"{total[name]:,} of {rows:,} requests have no {name.removesuffix('_ms')}"
    return None
