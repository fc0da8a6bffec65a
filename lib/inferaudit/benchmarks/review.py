"""Finds runs that look better than they were: failures, empty completions and client queueing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from inferaudit.benchmarks.run import Parsed
from inferaudit.stats.percentiles import Percentiles, percentiles

MAX_FAILURE_RATE, MAX_DISAGREEMENT, MAX_CLIENT_WAIT = 0.01, 0.005, 0.10
BROKEN = ("all_failed", "empty_completions")
"""The warnings of a run whose figures do not measure a working server. Such a run is never best."""
LATENCY_COLUMNS = {"ttft": "ttft_ns", "tpot": "tpot_ns", "e2e": "latency_ns"}
_PERCENTILES = [f"{latency}_p{rank}_ms" for latency in LATENCY_COLUMNS for rank in (50, 95, 99)]


@dataclass(frozen=True)
class Observed:
    """What a run's measured requests show."""

    requests: int
    completed: int
    empty: int
    """Completed without a token."""
    latencies_ns: Mapping[str, Percentiles | None]
    """Of the completed, by the keys of LATENCY_COLUMNS."""


def reconcile(parsed: Parsed, requests: pl.DataFrame) -> None:
    """Check the client's summary in `parsed.run` against its measured requests, and use the requests' figures.

    The frame has `success`, `output_tokens`, `ttft_ns`, `tpot_ns` and `latency_ns`.
    """
    successes = requests.filter("success")
    latencies = {latency: percentiles(successes[column]) for latency, column in LATENCY_COLUMNS.items()}
    empty = int((successes["output_tokens"] == 0).sum())
    reconcile_observed(parsed, Observed(requests.height, successes.height, empty, latencies))


def reconcile_observed(parsed: Parsed, seen: Observed) -> None:
    run = parsed.run
    parsed.stated = parsed.stated or run
    counts = {"requests": seen.requests, "completed": seen.completed, "failed": seen.requests - seen.completed}
    figures = {
        f"{latency}_{rank}_ms": max(value, 0) / 1e6
        for latency, ranks in seen.latencies_ns.items()
        if ranks
        for rank, value in vars(ranks).items()
    }
    differences = [
        f"{name} is {stated:,} in the summary and {count:,} in the requests"
        for name, count in counts.items()
        if (stated := getattr(run, name)) is not None and stated != count
    ]
    if seen.empty:
        parsed.warnings["empty_completions"] = f"{seen.empty:,} requests count as completed, but gave no tokens"
    else:  # with empty completions, the producer's percentiles hold zeros that ours leave out
        differences += [
            f"{name} is {stated:.6g} in the summary and {value:.6g} in the requests"
            for name, value in figures.items()
            if not name.startswith("tpot") and (stated := getattr(run, name)) is not None
            if abs(stated - value) > MAX_DISAGREEMENT * value
        ]
    if differences:
        parsed.warnings["summary_mismatch"] = "; ".join(differences[:3])
    if seen.requests >= (run.requests or run.completed or 0):  # fewer are only a sample of the run
        parsed.run = run.model_copy(update=counts | figures)


def check_client_queueing(parsed: Parsed, mean_wait_ms: float, mean_latency_ms: float) -> None:
    """Warn if requests waited long for a client slot. Call it only for runs with a finite request rate."""
    if mean_latency_ms and mean_wait_ms > MAX_CLIENT_WAIT * mean_latency_ms:
        parsed.warnings["client_queueing"] = (
            f"requests waited {mean_wait_ms:,.0f} ms for a client slot on average, "
            f"which the latencies (mean {mean_latency_ms:,.0f} ms) omit"
        )


def check_failures(parsed: Parsed) -> None:
    run = parsed.run
    if run.completed and run.output_tokens == 0:
        parsed.warnings.setdefault(
            "empty_completions", f"{run.completed:,} requests count as completed, but gave no tokens"
        )
    if run.completed == 0:
        parsed.warnings["all_failed"] = "no request completed, so the run has no latencies"
        parsed.run = run.model_copy(update=dict.fromkeys(_PERCENTILES))
        parsed.measurements = [m for m in parsed.measurements if m.unit not in ("ms", "us", "ns") or m.value]
    elif run.failed and run.requests and run.failed > MAX_FAILURE_RATE * run.requests:
        parsed.warnings["high_failure_rate"] = (
            f"{run.failed:,} of {run.requests:,} requests failed ({run.failed / run.requests:.1%}); "
            "the latencies cover only the others"
        )
