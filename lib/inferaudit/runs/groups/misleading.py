"""Finds runs whose figures are real, but do not show what their config does at their load."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from inferaudit.findings import Findings
from inferaudit.results.metric import figure_name, unit_of
from inferaudit.results.setting_names import limit_value
from inferaudit.results.slo import Slo
from inferaudit.runs.groups.group import MISLEADING, Group
from inferaudit.runs.run import Load, Run
from inferaudit.runs.slo import MIN_REQUESTS_FOR_TAIL, requests_sent, too_few_requests
from inferaudit.runs.standings.series import GroupAtLoad, find_series

_LEAST_STALL_MS, _STALL_MARGIN = 2000, 1.5
_CACHE_MARGIN = 1.25
_OUTLIER_FACTOR, _OTHERS_AGREE = 1.3, 1.1
# By what factor each latency must fall from one load to the next, and how often. TTFT and tails vary more by chance.
_FALLS = {
    **{f"{latency}_{stat}_ms": (1.5, 1) for latency in ("e2e", "tpot") for stat in ("p50", "mean")},
    "ttft_p50_ms": (3, 1),
    **{f"{latency}_{stat}_ms": (3, 2) for latency in ("ttft", "e2e") for stat in ("p95", "p99")},
}


class _Latency(NamedTuple):
    load: Load
    runs: list[Run]
    ms: float


def check_each_run(runs: Sequence[Run], slo: Slo | None) -> None:
    """Give each run the warnings that need no other run."""
    for run in (run for run in runs if not run.is_broken):
        messages = {
            "cold_start": _cold_start(run),
            "concurrency_not_reached": _concurrency_not_reached(run),
            "shared_prefixes": _shared_prefixes(run),
            "few_requests": _few_requests(run, slo),
        }
        for code, message in messages.items():
            if message:
                run.warn(code, message)


def check_against_others(rivals: Sequence[Group], findings: Findings) -> None:
    """Warn of the runs of one workload that their repeats, or their neighbours in a sweep, contradict."""

    def warn(run: Run, code: str, message: str) -> None:
        if not run.has_finding(code):
            run.warn(code, message)
            findings.add(run.findings[-1])

    for group in rivals:
        for run, message in _outliers(group):
            warn(run, "outlier_repeat", message)
    for series in find_series(rivals):
        for run, message in list(_erratic_runs(series.levels)):
            warn(run, "erratic_sweep", message)


def _cold_start(run: Run) -> str | None:
    """Warn of a long wait for the first token that only the first requests had, and that no queue explains."""
    typical, tail = run.figures.get("ttft_p50_ms"), run.figures.get("ttft_p99_ms")
    if not typical or not tail or (stall := tail - typical) < _LEAST_STALL_MS:
        return None
    if not (count := run.summary.completed) or (answer_ms := _decoding_ms(run)) is None:
        return None
    wave = min(count, run.load.concurrency, 1 + run.load.rate * stall / 1000)
    # Prompts that arrive together may be computed one by one, and a full server admits more only as answers end.
    if stall < _STALL_MARGIN * (wave * typical + answer_ms):
        return None
    total_wait = (run.figures.get("ttft_mean_ms", typical) - typical) * count
    if total_wait > _STALL_MARGIN * wave * stall:
        return None
    return (
        f"the server looks cold: TTFT has a median of {typical:,.0f} ms but a p99 of {tail:,.0f} ms, as when the first "
        "requests wait for compilation. Warm the server up, and repeat the run"
    )


def _decoding_ms(run: Run) -> float | None:
    """Return the time from a typical request's first token to its last."""
    summary, figures = run.summary, run.figures
    if (tpot := figures.get("tpot_p50_ms")) and summary.output_tokens and summary.completed:
        return tpot * (summary.output_tokens / summary.completed - 1)
    if "e2e_p50_ms" in figures and "ttft_p50_ms" in figures:
        return figures["e2e_p50_ms"] - figures["ttft_p50_ms"]
    return None


def _concurrency_not_reached(run: Run) -> str | None:
    """Warn if fewer requests were sent than the concurrency. With a request rate it is only a cap, and is ignored."""
    rate, concurrency = run.load
    if rate < math.inf or not (sent := requests_sent(run.summary)) or not sent < concurrency < math.inf:
        return None
    return (
        f"the concurrency is {concurrency:,.0f}, but the run counts only {sent:,} requests, so it does not show that "
        "load. Send several times as many requests as the concurrency"
    )


def _shared_prefixes(run: Run) -> str | None:
    """Warn if more prompt tokens were in flight than the KV cache holds, which only shared prefixes allow.

    Answers are not counted: a preempted request gives up its answer's tokens, but no prompt is admitted without room.
    """
    server, summary = run.server, run.summary
    if not server or not server.setup.kv_tokens or not summary.input_tokens or not summary.completed:
        return None
    if server.settings.get("enable_prefix_caching") is False or server.settings.get("disable_radix_cache") is True:
        return None
    if not (rate := summary.request_throughput) or not (answer_ms := _decoding_ms(run)):
        return None
    ranks = limit_value(server.settings.get("data_parallel_size") or server.settings.get("dp_size")) or 1
    # By Little's law. The log's own peak is lower if the client also used other replicas.
    peak = server.queueing and server.queueing.peak_running
    decoding = min(rate * answer_ms / 1000, run.load.concurrency, ranks * (peak or server.mns or math.inf))
    in_flight, cache = decoding * summary.input_tokens / summary.completed, ranks * server.setup.kv_tokens
    if in_flight <= _CACHE_MARGIN * cache:
        return None
    return (
        f"about {in_flight:,.0f} prompt tokens were in flight, but the KV cache holds {cache:,}, so the prompts shared "
        "prefixes. Unless your traffic shares as much, repeat the run with distinct prompts or without prefix caching"
    )


def _few_requests(run: Run, slo: Slo | None) -> str | None:
    if not slo or not too_few_requests(run, slo):
        return None
    return (
        f"{requests_sent(run.summary)} requests are too few to show that a tail latency is within the SLO. "
        f"Send at least {MIN_REQUESTS_FOR_TAIL}, and hundreds for a p99"
    )


def _sound_runs(group: Group) -> list[Run]:
    """Leave out the runs whose odd figures already have a cause."""
    return [run for run in group.runs if not run.is_broken and not run.has_finding("high_failure_rate", *MISLEADING)]


def _outliers(group: Group) -> Iterator[tuple[Run, str]]:
    runs = _sound_runs(group)
    if len(runs) < 3 or len({run.load for run in runs}) > 1:  # --by may pool loads
        return
    figure = "output_throughput" if group.values("output_throughput") else "request_throughput"
    if not all(run.figures.get(figure) for run in runs):
        return
    runs.sort(key=lambda run: run.figures[figure])
    for outlier, others in ((runs[0], runs[1:]), (runs[-1], runs[:-1])):
        value, low, high = (run.figures[figure] for run in (outlier, others[0], others[-1]))
        if high <= _OTHERS_AGREE * low and max(value / high, low / value) > _OUTLIER_FACTOR:
            message = (
                f"its {figure_name(figure)} is {value:,.5g} {unit_of(figure)}, but its {len(others)} other repeats "
                f"give {low:,.5g} to {high:,.5g}. Check that it ran on the same server, or repeat it"
            )
            yield outlier, message


def _erratic_runs(levels: Sequence[GroupAtLoad]) -> Iterator[tuple[Run, str]]:
    """Give the runs on both sides of each fall in latency, since the figures do not say which side is wrong."""
    sound = [(level.load, runs) for level in levels if (runs := _sound_runs(level.group))]
    for figure, (factor, times) in _FALLS.items():
        points = [
            _Latency(load, runs, median(run.figures[figure] for run in runs))
            for load, runs in sound
            if all(run.figures.get(figure) for run in runs)
        ]
        neighbours = [(lower, higher) for lower, higher in pairwise(points) if lower.load < higher.load]
        falls = [(lower, higher) for lower, higher in neighbours if lower.ms > factor * higher.ms]
        if len(falls) < times or not any(lower.ms < higher.ms for lower, higher in neighbours):
            continue
        for lower, higher in falls:
            message = (
                f"latency jumps up and down with load: {figure_name(figure)} falls from {lower.ms:,.5g} ms at "
                f"{_load_name(lower.load)} to {higher.ms:,.5g} ms at {_load_name(higher.load)}. "
                "Repeat both on a warm server that has no other traffic, with new prompts"
            )
            yield from ((run, message) for run in (*lower.runs, *higher.runs))


def _load_name(load: Load) -> str:
    if load.rate < math.inf:
        return f"{load.rate:g} req/s"
    return f"concurrency {load.concurrency:g}" if load.concurrency < math.inf else "an unlimited load"
