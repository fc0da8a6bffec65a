"""Capacity in plain words: the rate that one replica holds, the replicas needed, and what the figures rest on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from inferaudit.compare.plots import load_curves
from inferaudit.compare.report import CompareReport
from inferaudit.results.metric import figure_name
from inferaudit.runs.report import Curve, Point
from inferaudit.text import count, number
from inferaudit.view import MAX_SECTIONS, Note, Plot, Section, Table

MAX_WORKLOADS_IN_ANSWER = 3


def capacity_answer(report: CompareReport) -> list[str]:
    """Return sentences about the best curve of each workload, the most important first."""
    if not report.curves:
        asked = report.target_rate or report.replica_hour_price
        return ["Replicas and cost are unknown: no config ran at several rates or concurrencies."] if asked else []
    if not report.slo:
        return [f"{count(len(report.curves), 'config')} ran at several loads, but capacity is unknown without an SLO."]
    leaders = _leaders(report)
    if not leaders[1:]:
        return list(_about(report, leaders[0]))
    lines = [" ".join(_about(report, curve)) for curve in leaders[:MAX_WORKLOADS_IN_ANSWER]]
    if (hidden := len(leaders) - MAX_WORKLOADS_IN_ANSWER) > 0:
        lines.append(f"The capacity table has {count(hidden, 'more workload')}.")
    return lines


def capacity_steps(report: CompareReport) -> list[str]:
    """Return what would settle the capacity of each workload that the answer names."""
    if not report.slo:
        wanted = "replicas and cost" if report.target_rate or report.replica_hour_price else "the rate a replica holds"
        return [f"For {wanted}, give an SLO, such as --slo ttft_p99=1000."] if report.curves else []
    leaders = _leaders(report)
    steps = ((curve, _step(curve)) for curve in leaders[:MAX_WORKLOADS_IN_ANSWER])
    return [f"{full_name(report, curve)}: {step}" if leaders[1:] else step for curve, step in steps]


def _step(curve: Curve) -> str:
    lowest = curve.points[0]
    if curve.passed_above_a_miss:
        return "Repeat both runs that disagree, after a warm-up."
    if curve.max_rate_point is None:
        if lowest.broken:
            return f"Repeat the broken run at {_load(curve, lowest)}."
        if lowest.doubts:
            return f"Repeat the run at {_load(curve, lowest)}, as its warning says."
        if lowest.meets_slo is None:
            return "Save that percentile, or per-request latencies, and run the loads again."
        return "Try a lower load." if False in (lowest.meets_slo, lowest.kept_up) else "Run each load for longer."
    if curve.highest_load_passed:
        return "Try a higher load, until one misses the SLO."
    if curve.replicas:
        return f"Plan for at least {count(curve.replicas, 'replica')}, and add headroom for bursts."
    return "To count replicas, add --target-rate with the requests a second that you must serve."


def _leaders(report: CompareReport) -> list[Curve]:
    return sorted((rivals[0] for rivals in _by_workload(report.curves)), key=lambda c: not c.max_rate_within_slo)


def _by_workload(curves: Sequence[Curve]) -> list[list[Curve]]:
    """Return each workload's curves, the one that holds the highest rate first. Of equals, the one that served most."""

    def rank(curve: Curve) -> tuple[int, float, float]:
        served = max((point.request_throughput or 0 for point in curve.points if not point.broken), default=0)
        return curve.workload, -(curve.max_rate_within_slo or 0), -served

    rivals: dict[int, list[Curve]] = {}
    for curve in sorted(curves, key=rank):
        rivals.setdefault(curve.workload, []).append(curve)
    return list(rivals.values())


def full_name(report: CompareReport, curve: Curve) -> str:
    workload = report.workloads[curve.workload - 1].name
    if not curve.name:
        return workload
    return f"{workload}: {curve.name}" if report.workloads[1:] else curve.name


def _about(report: CompareReport, curve: Curve) -> Iterator[str]:
    assert report.slo
    slo, top = report.slo.describe(), curve.max_rate_point
    who = f" ({full_name(report, curve)})" if report.curves[1:] or report.workloads[1:] else ""
    if top is None:
        yield _why_no_rate(curve, who, slo)
    else:
        at = f", at {_load(curve, top)}" if top.request_rate is None else ""
        yield f"One replica{who} holds {number(curve.max_rate_within_slo)} req/s within {slo}{at}."
        if top.request_rate and top.sustained_rate and top.sustained_rate < top.request_rate:
            yield f"That is what it served when offered {_load(curve, top)}. A longer run may show more."
        if curve.replicas:
            yield f"{report.target_rate:,.10g} req/s needs {count(curve.replicas, 'replica')}, with no headroom."
        if (cost := curve.cost_per_million_output_tokens) is not None:
            yield f"At that rate, a million output tokens cost {number(cost)}, in the currency of your price."
        elif report.replica_hour_price is not None:
            yield "The cost of a million tokens is unknown: the runs have no output throughput."
    if curve.passed_above_a_miss:
        miss = next(point for point in curve.points if point.meets_slo is False)
        yield (
            f"It passed at {_load(curve, curve.passed_above_a_miss[-1])}, but that does not count, because it missed "
            f"the SLO at {_load(curve, miss)}."
        )
    elif top and curve.highest_load_passed:
        yield "The highest load tried still passed, so it may hold more."
    elif top:
        higher = curve.points[curve.points.index(top) + 1 :]
        if stop := next((point for point in higher if not point.passed), None):
            yield f"At {_load(curve, stop)}: {_outcome(stop)}."


def _why_no_rate(curve: Curve, who: str, slo: str) -> str:
    lowest = curve.points[0]
    if curve.passed_above_a_miss:
        return f"The runs{who} disagree on the rate that one replica holds within {slo}."
    if lowest.meets_slo is None and not lowest.broken:
        return f"The runs{who} do not show what load meets {slo}."
    return f"No load tried{who} is shown to hold within {slo}. At {_load(curve, lowest)}: {_outcome(lowest)}."


def _outcome(point: Point) -> str:
    problems = [
        *(["broken run"] if point.broken else []),
        *(["missed the SLO"] if point.meets_slo is False else []),
        *(["did not keep up"] if point.kept_up is False else []),
        *(code.replace("_", " ") for code in point.doubts),
    ]
    if not problems and point.request_throughput is None:
        return "request throughput unknown"
    if not problems and point.kept_up is None:
        return "too short a run to show that it kept up"
    return ", ".join(problems) or ("passed" if point.passed else "SLO unknown")


def _load(curve: Curve, point: Point) -> str:
    if curve.load == "concurrency":
        return f"concurrency {point.concurrency:,.10g}" if point.concurrency else "unlimited concurrency"
    return f"{number(point.request_rate)} req/s" if point.request_rate else "an unlimited rate"


def capacity_sections(report: CompareReport) -> list[Section]:
    if not report.curves:
        return []
    workloads = _by_workload(report.curves)
    curves = [curve for rivals in workloads for curve in rivals]
    plots = [
        Plot(partial(load_curves, rivals, report.workloads[rivals[0].workload - 1].name))
        for rivals in workloads[:MAX_SECTIONS]
        if any(curve.latency_limits_ms for curve in rivals)
    ]
    note = "Past the knee, latency grows faster than throughput."
    if report.slo:
        note += ' "+" marks a config whose highest load still passed. Nothing is extrapolated.'
    details = [_points(report, curve, page_only=len(curves) > 2) for curve in curves[:MAX_SECTIONS]]
    hidden = Note("The JSON report has the points of every curve.") if curves[MAX_SECTIONS:] else None
    return [Section("Capacity", [_summary(report, curves), Note(note), *plots, hidden]), *details]


def _summary(report: CompareReport, curves: Sequence[Curve]) -> Table:
    columns: dict[str, Sequence[object]] = {
        "Config": [full_name(report, curve) for curve in curves],
        "Knee": [_knee(curve) for curve in curves],
        "Loads": [len(curve.points) for curve in curves],
    }
    if report.slo:
        columns["Within SLO\nreq/s"] = [_max_rate(curve) for curve in curves]
        if report.target_rate:
            columns[f"Replicas for\n{report.target_rate:,.10g} req/s"] = [curve.replicas for curve in curves]
        if report.replica_hour_price or any(curve.cost_per_million_output_tokens for curve in curves):
            columns["Cost of 1M\noutput tokens"] = [number(c.cost_per_million_output_tokens) for c in curves]
    return Table(list(columns), zip(*columns.values(), strict=True), 2)


def _knee(curve: Curve) -> str | None:
    if curve.knee is None:
        return None
    return f"{_load(curve, curve.knee)}{' or less' if curve.knee == curve.points[0] else ''}"


def _max_rate(curve: Curve) -> str | None:
    rate = number(curve.max_rate_within_slo)
    return f"{rate}+" if rate and curve.highest_load_passed and not curve.passed_above_a_miss else rate


def _points(report: CompareReport, curve: Curve, page_only: bool) -> Section:
    latencies = list(curve.latency_limits_ms)
    headers = [
        "Load",
        "Result",
        "Sustained\nreq/s",
        "Output\ntok/s",
        *(f"{figure_name(figure)}\nms" for figure in latencies),
    ]
    rows = (
        [
            _load(curve, point),
            _outcome(point) if report.slo or point.broken or point.kept_up is False else "",
            number(point.sustained_rate or point.request_throughput),
            number(point.output_throughput),
            *(number(point.latencies_ms.get(figure)) for figure in latencies),
        ]
        for point in curve.points
    )
    return Section(f"Load by load: {full_name(report, curve)}", [Table(headers, rows, 2)], page_only)
