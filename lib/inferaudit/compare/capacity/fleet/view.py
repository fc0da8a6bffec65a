"""Replicas over a trace, in plain words."""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import timedelta

from inferaudit.charts import GREY, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.compare.capacity.fleet.report import Fleet, Replicas, TraceSizing
from inferaudit.compare.capacity.fleet.sizing import MAX_LENGTH_RATIO, MAX_REUSE_GAP, UNTIMED
from inferaudit.compare.capacity.view import MAX_WORKLOADS_IN_ANSWER, full_name
from inferaudit.compare.report import CompareReport
from inferaudit.compare.views.answer import Answer, Columns, table_of
from inferaudit.split import split_by
from inferaudit.stats.arithmetic import ceil_div
from inferaudit.text import count, number
from inferaudit.view import Block, Command, Section, Table

_MAX_STEPS = 500


_LONG_TAIL, _NOTABLE_SHARE = 3, 0.05


def fleet_answer(report: CompareReport) -> Answer | None:
    if not (trace := report.trace):
        return None
    if not (leaders := _leaders(report, trace)):
        return Answer(f"No replica count for this trace: {_why_none(trace)}.")
    sentence, *others = (_sentence(report, *leader) for leader in leaders[:MAX_WORKLOADS_IN_ANSWER])
    fleet, replicas = leaders[0]
    key_figures = {
        "Replicas at the peak": f"{replicas.peak:,}",
        "Replica-hours, fixed": number(replicas.fixed_hours),
        "Following the load": number(replicas.following_hours),
    }
    basis = [*_caveats(trace, fleet, replicas), *others, _about(trace)]
    return Answer(sentence, basis, _table(report, trace), key_figures, report.curves[fleet.curve].workload)


def fleet_steps(report: CompareReport) -> list[Block]:
    if not (trace := report.trace):
        return []
    if leaders := _leaders(report, trace):
        fleet, replicas = leaders[0]
        size = "the peak of the workload that you serve" if len(leaders) > 1 else count(replicas.peak, "replica")
        may_hold_more = report.curves[fleet.curve].highest_load_passed and replicas.peak > 1
        fewer = " Fewer may do: try a higher load, until one misses the SLO." * may_hold_more
        return [f"Plan for {size}, and add headroom for bursts within a window.{fewer}"]
    if not trace.benchmark_command:
        return ["Give a trace with each request's arrival time and lengths, or size by --target-rate."]
    return [
        "Benchmark one replica at the trace's lengths, and compare those results. The rates are a first guess.",
        Command(trace.benchmark_command),
    ]


def fleet_section(report: CompareReport) -> Section | None:
    if not (trace := report.trace) or not trace.window_s or not (leaders := _leaders(report, trace)):
        return None
    left_out = [(_name(report, fleet), fleet.why_no_count) for fleet in trace.fleets if not fleet.replicas]
    fleet, replicas = leaders[0]
    chart = _chart(replicas, trace.window_s, _name(report, fleet))
    table = _table(report, trace) if report.comparisons else None  # otherwise the answer has it
    return Section("Replicas over the trace", [chart, table, Table(("Config", "Why it has no count"), left_out, 2)])


def _table(report: CompareReport, trace: TraceSizing) -> Table:
    counted = [(_name(report, fleet), fleet.replicas) for fleet in trace.fleets if fleet.replicas]
    columns: Columns = {
        "Config": [name for name, _ in counted],
        "Replicas\nat the peak": [replicas.peak for _, replicas in counted],
        "Fixed\nhours": [number(replicas.fixed_hours) for _, replicas in counted],
        "Following\nhours": [number(replicas.following_hours) for _, replicas in counted],
        "Fixed\ncost": [number(replicas.fixed_cost) for _, replicas in counted],
        "Following\ncost": [number(replicas.following_cost) for _, replicas in counted],
    }
    return table_of(columns, ("Config",))


def _about(trace: TraceSizing) -> str:
    return (
        f"{count(trace.requests, 'request')} over {timedelta(seconds=trace.duration_s or 0)}, in windows of "
        f"{trace.window_s:,} s, with up to {number(trace.peak_rate)} req/s. A fleet that follows the load is taken to "
        "resize at once, and never to under one replica."
    )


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


def _sentence(report: CompareReport, fleet: Fleet, needed: Replicas) -> str:
    who = f" ({_name(report, fleet)})" if len(report.curves) > 1 or len(report.workloads) > 1 else ""
    costs = (needed.fixed_cost, needed.following_cost)
    fixed, following = (f", costing {number(cost)}" if cost else "" for cost in costs)
    return (
        f"This trace needs {count(needed.peak, 'replica')}{who} at its peak, with no headroom: "
        f"{number(needed.fixed_hours)} replica-hours as a fixed fleet{fixed}, "
        f"or {number(needed.following_hours)} following the load{following}."
    )


def _caveats(trace: TraceSizing, fleet: Fleet, needed: Replicas) -> Iterator[str]:
    if needed.peak > (enough := needed.peak_by_requests):
        yield f"The peak's requests are longer than the benchmark's. At its lengths, {enough:,} would do."
    if needed.share_in_long_windows >= _NOTABLE_SHARE:
        yield (
            f"{needed.share_in_long_windows:.0%} of requests come in windows whose lengths are over {MAX_LENGTH_RATIO} "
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


def _chart(replicas: Replicas, window_s: int, title: str) -> Chart:
    """Draw the replicas over time. Where there are too many windows, a step shows the greatest of several."""
    windows = replicas.by_window
    per_step = ceil_div(len(windows), _MAX_STEPS)
    unit, unit_s = ("Hours", 3600) if len(windows) * window_s > 3 * 3600 else ("Minutes", 60)
    points = [
        Point(at * window_s / unit_s, max(windows[at : at + per_step])) for at in range(0, len(windows), per_step)
    ]
    end = Point(len(windows) * window_s / unit_s, points[-1].y)
    series, fixed = (
        Series("following the load", [*points, end], "steps"),
        Marker("fixed fleet", y=replicas.peak, colour=GREY),
    )
    panel = Panel(Axis(f"{unit} into the trace", "elapsed"), Axis("Replicas"), [series], [fixed], title)
    return Chart(f"The most replicas needed in each {per_step * window_s:,} s.", [panel])
