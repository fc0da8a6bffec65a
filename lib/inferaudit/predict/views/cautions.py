"""What the answer says of points that are easily misread: overloads, runs of another length, a trace's hits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from inferaudit.predict.report import PredictReport, Settings
from inferaudit.predict.views.wording import load_order, point_keys, some_of, varying
from inferaudit.text import count

_SAME_COUNT = 1.1


def overloads(report: PredictReport) -> str | None:
    if not (points := [point.settings for point in report.points if point.keeps_up is False]):
        return None
    return (
        f"Overload at {_named(report, points)}: requests arrive faster than the server finishes them, "
        "so a longer run would wait longer."
    )


def other_counts(report: PredictReport) -> str | None:
    runs = [run.settings for run in report.fit.runs]
    points = [point.settings for point in report.points if not point.withheld_because]
    if report.trace or not (points := [point for point in points if _other_counts_beside(point, runs)]):
        return None
    counts = " or ".join(f"{requests:,}" for requests in _other_counts_beside(points[0], runs))
    likewise = f" Likewise at {_named(report, points[1:])}." if len(points) > 1 else ""
    return (
        f"The point at {_named(report, points[:1])} has {points[0].requests:,} requests, and a measured run beside it "
        f"has {counts}.{likewise} Figures change with a run's length: to compare them, set it with --try requests=N."
    )


def trace_hits(report: PredictReport) -> str | None:
    if not (prefixes := report.trace_prefixes):
        return None
    if prefixes.source == "caching_off":
        return "The server has prefix caching off, so all of each prompt of the trace is prefilled."
    if prefixes.source == "no_block_ids":
        return (
            "The trace has no block ids, so no prefix hits are counted. If its file has them, give --trace the file: "
            "a store of an earlier release did not keep them."
        )
    if not (rates := sorted(_hit_rates(report))):
        return None
    shares = " to ".join(dict.fromkeys(f"{rate:.1%}" for rate in (rates[0], rates[-1])))
    text = f"Going by the trace's block ids, {shares} of the replayed prompt tokens hit an LRU cache that starts empty."
    if prefixes.assumed_kv_tokens and any(point.settings.kv_tokens is None for point in report.points):
        text += (
            f" Its size is unknown, so the hits are those of {prefixes.assumed_kv_tokens:,} tokens, which just hold "
            f"the longest request. An endless cache would give {prefixes.endless_hit_rate:.1%}. Give --kv-tokens."
        )
    if prefixes.requests_without_ids:
        text += f" No hits are counted for {count(prefixes.requests_without_ids, 'request')} without ids."
    return text


def random_prompts(report: PredictReport) -> str | None:
    if max(_hit_rates(report), default=0) < 0.01 or (report.plan and not report.plan.example_load):
        return None
    return "Random prompts share no prefixes, so they take more prefill than the trace's."


def _hit_rates(report: PredictReport) -> list[float]:
    searched = [config.point for config in report.search.configs] if report.search else []
    return [point.prefix_hit_rate for point in (*report.points, *searched) if point.prefix_hit_rate is not None]


def _named(report: PredictReport, points: Sequence[Settings]) -> str:
    keys = point_keys(report) or ["concurrency" if points[0].concurrency else "rate"]
    return some_of(points, keys)


def _other_counts_beside(point: Settings, runs: Sequence[Settings]) -> list[int]:
    """Look at the nearest load below the point and above it, among the runs of its config if there are any."""
    runs = [run for run in runs if set(varying([point, run])) <= {"rate", "concurrency", "requests"}] or runs
    loads = sorted({load_order(run) for run in runs})
    below = [load for load in loads if load <= load_order(point)]
    above = [load for load in loads if load >= load_order(point)]
    others: set[int] = set()
    for load in below[-1:] + above[:1]:
        counts = {run.requests for run in runs if load_order(run) == load}
        if all(abs(math.log(requests / point.requests)) > math.log(_SAME_COUNT) for requests in counts):
            others |= counts
    return sorted(others)
