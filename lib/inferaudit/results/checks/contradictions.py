"""Results that cannot be true, because one of their figures disproves another."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import polars as pl

from inferaudit.findings import Findings
from inferaudit.results.parsed import Parsed, Summary

# How many times greater one figure may be than another that it should equal or stay under.
_ROUNDING = 1.02
# The same, for a client that may leave ramp-up and drain out of some figures.
_OTHER_TIME_BASE = 1.5
_LATENCIES, _RANKS = ("ttft", "tpot", "e2e"), (50, 95, 99)
_FIELDS = {latency: {rank: f"{latency}_p{rank}_ms" for rank in _RANKS} for latency in _LATENCIES}
_STAT = re.compile(r"(?<=\.)(median|p[\d.]+)(?=_)")


def check_consistent(parsed: Parsed, path: str, findings: Findings) -> None:
    run = parsed.stated or parsed.run
    slack = _ROUNDING if run.traits.has_one_duration else _OTHER_TIME_BASE
    contradictions = [*_counts(run), *_rates(run, slack), *_percentiles(parsed, run), *_latencies(run, slack)]
    if parsed.requests is not None and run.traits.has_one_duration:
        contradictions += _requests(run, parsed.requests)
    if contradictions:
        message = f"the result contradicts itself: {'; '.join(list(dict.fromkeys(contradictions))[:3])}"
        findings.error("self_contradiction", message, path, parsed.line or 1)
    elif parsed.contradiction:
        findings.error(*parsed.contradiction, path, parsed.line or 1)


def _counts(run: Summary) -> Iterator[str]:
    if run.requests is not None and (ended := (run.completed or 0) + (run.failed or 0)) > run.requests:
        yield f"{ended:,} requests completed or failed, of only {run.requests:,} sent"
    if run.completed == 0 and run.output_throughput and not run.traits.counts_unfinished_tokens:
        yield f"no request completed, yet output_throughput is {run.output_throughput:.6g}"


def _rates(run: Summary, slack: float) -> Iterator[str]:
    for name, rate, total, unit in (
        ("request_throughput", run.request_throughput, run.completed, "completed requests"),
        ("output_throughput", run.output_throughput, run.output_tokens, "output tokens"),
    ):
        if rate is None or total is None or run.duration_s is None:
            continue
        # A rate may be rounded to two decimals.
        least, most = (max(0, rate + error) * run.duration_s for error in (-0.005, 0.005))
        if least > total * slack or total > most * slack:
            implied = rate * run.duration_s
            yield f"{name} {rate:.6g} times duration {run.duration_s:.6g} s is {implied:,.0f} {unit}, not {total:,}"
    if run.goodput and run.request_throughput is not None and run.goodput > run.request_throughput * _ROUNDING + 0.005:
        yield f"goodput ({run.goodput:.6g}) is above request_throughput ({run.request_throughput:.6g})"


def _percentiles(parsed: Parsed, run: Summary) -> Iterator[str]:
    ranked: dict[tuple[str, str], dict[float, float]] = defaultdict(dict)
    for latency, names in _FIELDS.items():
        ranked["", latency] = {rank: ms for rank, name in names.items() if (ms := getattr(run, name)) is not None}
    if not parsed.run.traits.has_computed_percentiles:
        for measurement in parsed.measurements:
            rank = 50 if measurement.stat == "median" else measurement.percentile
            if rank is not None and measurement.value:
                ranked[_metric(measurement.name)][rank] = measurement.value
    for (_, name), values in ranked.items():
        for (rank, value), (higher_rank, higher) in pairwise(sorted(values.items())):
            if value > higher * _ROUNDING:
                yield f"{name} p{rank:g} ({value:.6g} ms) is above p{higher_rank:g} ({higher:.6g} ms)"
                return


@lru_cache(maxsize=4096)
def _metric(measurement: str) -> tuple[str, str]:
    """Return the tool whose name for the metric this is, and that name. Tools use one name for different metrics."""
    tool, _, name = _STAT.sub("", measurement).partition(".")
    return tool, name.removesuffix("_ms").strip("._")


def _latencies(run: Summary, slack: float) -> Iterator[str]:
    for rank in _RANKS:
        of_rank = {latency: getattr(run, names[rank]) for latency, names in _FIELDS.items()}
        if (ttft := of_rank["ttft"]) and (e2e := of_rank["e2e"]) and ttft > e2e * _ROUNDING:
            yield f"ttft p{rank} ({ttft:.6g} ms) is above the end-to-end p{rank} ({e2e:.6g} ms)"
        for latency, ms in of_rank.items():
            if ms and run.duration_s is not None and ms / 1e3 > run.duration_s * slack:
                yield f"{latency} p{rank} ({ms:.6g} ms) is longer than the run's duration ({run.duration_s:.6g} s)"


def _requests(run: Summary, requests: pl.DataFrame) -> Iterator[str]:
    started = pl.when(pl.col("observed_started_ns") > 0).then("observed_started_ns").cast(pl.Float64)
    took = pl.coalesce("latency_ns", "ttft_ns", 0).cast(pl.Float64)
    span_ns, early = requests.select(
        span=pl.max_horizontal((started + took).max() - started.min(), took.max()),
        early=(pl.col("ttft_ns") > pl.col("latency_ns") * _ROUNDING).sum(),
    ).row(0)
    if span_ns and run.duration_s is not None and span_ns / 1e9 > run.duration_s * _ROUNDING + 0.01:
        yield f"the requests span {span_ns / 1e9:.6g} s, longer than the run's duration ({run.duration_s:.6g} s)"
    if early:
        yield f"{early:,} requests ended before their first token"
    successes = requests.filter("success")
    if successes.height != run.completed:  # the counts have a finding of their own
        return
    for column in ("input_tokens", "output_tokens"):
        # Clients differ in whether a total covers the requests that failed.
        least, most = (int(rows[column].cast(pl.Float64).sum()) for rows in (successes, requests))
        if (total := getattr(run, column)) is not None and not least / _ROUNDING <= total <= most * _ROUNDING:
            yield f"the total of {column} is {total:,}, but the requests' add up to {least:,}"
