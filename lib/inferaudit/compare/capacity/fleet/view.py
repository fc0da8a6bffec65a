"""Replicas over a trace, in plain words."""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from inferaudit.compare.capacity.fleet.report import Fleet, Replicas, TraceSizing
from inferaudit.compare.capacity.fleet.sizing import MAX_LENGTH_RATIO, MAX_REUSE_GAP, UNTIMED
from inferaudit.compare.capacity.view import MAX_WORKLOADS_IN_ANSWER, full_name
from inferaudit.compare.report import CompareReport
from inferaudit.plots import BLUE, GREY, Canvas
from inferaudit.split import split_by
from inferaudit.text import count, number
from inferaudit.view import Block, Command, Note, Plot, Section, Table

_MAX_STEPS_DRAWN = 500
_LONG_TAIL, _NOTABLE_SHARE = 3, 0.05


def fleet_answer(report: CompareReport) -> list[str]:
    if not (trace := report.trace):
        return []
    if not (leaders := _leaders(report, trace)):
        return [f"No replica count for this trace: {_why_none(trace)}."]
    sentences = [_sentence(report, fleet, own) for fleet, own in leaders[:MAX_WORKLOADS_IN_ANSWER]]
    return [*sentences, *_caveats(trace, *leaders[0])]


def fleet_steps(report: CompareReport) -> list[Block]:
    if not (trace := report.trace):
        return []
    if leaders := _leaders(report, trace):
        fleet, own = leaders[0]
        size = "the peak of the workload that you serve" if leaders[1:] else count(own.peak, "replica")
        steps: list[Block] = [f"Plan for {size}, and add headroom for bursts within a window."]
        if report.curves[fleet.curve].highest_load_passed and own.peak > 1:
            steps.append("Fewer may do: try a higher load, until one misses the SLO.")
        return steps
    if not trace.benchmark_command:
        return ["Give a trace with each request's arrival time and lengths, or size by --target-rate."]
    return [
        "Benchmark one replica at the trace's lengths, and compare those results. The rates are a first guess.",
        Command(trace.benchmark_command),
    ]


def fleet_section(report: CompareReport) -> Section | None:
    if not (trace := report.trace) or not trace.window_s or not (leaders := _leaders(report, trace)):
        return None
    counted = [(_name(report, fleet), fleet.replicas) for fleet in trace.fleets if fleet.replicas]
    columns: dict[str, list[object]] = {
        "Config": [name for name, _ in counted],
        "Replicas\nat the peak": [own.peak for _, own in counted],
        "Fixed\nreplica-hours": [number(own.fixed_hours) for _, own in counted],
        "Following\nreplica-hours": [number(own.following_hours) for _, own in counted],
    }
    if any(own.fixed_cost for _, own in counted):
        columns["Fixed\ncost"] = [number(own.fixed_cost) for _, own in counted]
        columns["Following\ncost"] = [number(own.following_cost) for _, own in counted]
    note = (
        f"{count(trace.requests, 'request')} over {timedelta(seconds=trace.duration_s or 0)}, in windows of "
        f"{trace.window_s:,} s, with up to {number(trace.peak_rate)} req/s. A fleet that follows the load is taken to "
        "resize at once, and never to under one replica."
    )
    left_out = [f"No count for {_name(report, f)}: {f.why_no_count}." for f in trace.fleets if not f.replicas]
    fleet, own = leaders[0]
    blocks: list[Block] = [
        Table(list(columns), zip(*columns.values(), strict=True)),
        Note(note),
        *map(Note, left_out[:MAX_WORKLOADS_IN_ANSWER]),
        Note("The JSON report has the other configs.") if left_out[MAX_WORKLOADS_IN_ANSWER:] else None,
        Plot(partial(_draw, own, trace.window_s, _name(report, fleet))),
    ]
    return Section("Replicas over the trace", blocks)


def _leaders(report: CompareReport, trace: TraceSizing) -> list[tuple[Fleet, Replicas]]:
    """Return the best fleet of each workload that has a count."""
    counted = [(fleet, fleet.replicas) for fleet in trace.fleets if fleet.replicas]
    return [rivals[0] for rivals in split_by(counted, lambda pair: report.curves[pair[0].curve].workload)]


def _name(report: CompareReport, fleet: Fleet) -> str:
    return full_name(report, report.curves[fleet.curve])


def _why_none(trace: TraceSizing) -> str:
    """Give the reason of the config whose lengths are nearest to the trace's."""

    def distance(fleet: Fleet) -> float:
        pairs = (
            (fleet.input_tokens_per_request, trace.input_tokens_per_request),
            (fleet.output_tokens_per_request, trace.output_tokens_per_request),
        )
        return max(abs(math.log(ran / wanted)) if ran and wanted else math.inf for ran, wanted in pairs)

    if trace.fleets:
        return str(min(trace.fleets, key=distance).why_no_count)
    return "no config ran at several rates or concurrencies" if trace.window_s else UNTIMED


def _sentence(report: CompareReport, fleet: Fleet, own: Replicas) -> str:
    who = f" ({_name(report, fleet)})" if report.curves[1:] or report.workloads[1:] else ""
    fixed, following = (f", costing {number(cost)}" if cost else "" for cost in (own.fixed_cost, own.following_cost))
    return (
        f"This trace needs {count(own.peak, 'replica')}{who} at its peak, with no headroom: {number(own.fixed_hours)} "
        f"replica-hours as a fixed fleet{fixed}, or {number(own.following_hours)} following the load{following}."
    )


def _caveats(trace: TraceSizing, fleet: Fleet, own: Replicas) -> Iterator[str]:
    if own.peak > own.peak_by_requests:
        yield f"The peak's requests are longer than the benchmark's. At its lengths, {own.peak_by_requests:,} would do."
    if own.share_in_long_windows >= _NOTABLE_SHARE:
        yield (
            f"{own.share_in_long_windows:.0%} of requests come in windows whose lengths are over {MAX_LENGTH_RATIO} "
            "times the benchmark's. Those get more replicas, but their latency was not measured."
        )
    if (tail := trace.input_tokens_p99 or 0) > _LONG_TAIL * (fleet.input_tokens_per_request or math.inf):
        yield (
            f"1% of the trace's prompts have {tail:,.0f} tokens or more. Unless the benchmark had such prompts too, "
            "they may miss the SLO on any number of replicas."
        )
    cached = fleet.cached_share or 0
    if trace.prefix_reuse is None and cached > MAX_REUSE_GAP:
        yield f"The runs reused {cached:.0%} of their prompt tokens. Traffic that reuses less needs more replicas."
    elif trace.prefix_reuse and trace.prefix_reuse > cached + MAX_REUSE_GAP:
        yield (
            f"The trace can reuse up to {trace.prefix_reuse:.0%} of its prompt tokens, more than the runs are known "
            "to have. With a large prefix cache, fewer replicas may do."
        )


def _draw(replicas: Replicas, window_s: int, title: str, canvas: Canvas) -> None:
    """Where there are too many windows to draw, a step shows the greatest of several."""
    per_step = math.ceil(len(replicas.by_window) / _MAX_STEPS_DRAWN)
    steps = [max(replicas.by_window[at : at + per_step]) for at in range(0, len(replicas.by_window), per_step)]
    unit, unit_s = ("hours", 3600) if len(replicas.by_window) * window_s > 3 * 3600 else ("minutes", 60)
    times = [step * per_step * window_s / unit_s for step in range(len(steps) + 1)]
    [axes] = canvas.panels()
    axes.step(times, [*steps, steps[-1]], where="post", color=BLUE, label="following the load")
    axes.axhline(replicas.peak, color=GREY, ls="--", label="fixed fleet")
    axes.set(xlabel=f"{unit} into the trace", ylabel="replicas", ylim=(0, 1.15 * replicas.peak))
    axes.set_title(canvas.label(title))
    canvas.legend(2)
