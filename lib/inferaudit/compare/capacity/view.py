"""Capacity in plain words: the rate that one replica holds, the replicas needed, and what the figures rest on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inferaudit.compare.capacity.charts import load_curves
from inferaudit.compare.capacity.points import load_of, outcome_of, sustained_rate
from inferaudit.compare.report import CompareReport
from inferaudit.compare.views.answer import (
    Answer,
    Columns,
    heading,
    median_of,
    name_among_rivals,
    short_workload_names,
    table_of,
    workload_name,
)
from inferaudit.results.metric import figure_name
from inferaudit.runs.report import Curve
from inferaudit.split import split_by
from inferaudit.text import count, number
from inferaudit.view import Block, Note, Section, Table, more

MAX_WORKLOADS_IN_ANSWER = 3


def capacity_answer(report: CompareReport) -> Answer | None:
    """Answer for the best curve of the first workload that has a rate."""
    if not report.curves:
        is_asked = report.target_rate or report.replica_hour_price
        unknown = "Replicas and cost are unknown: no config ran at several rates or concurrencies."
        return Answer(unknown) if is_asked else None
    if not report.slo:
        configs = count(len(report.curves), "config")
        return Answer(f"{configs} ran at several loads, but capacity is unknown without an SLO.")
    curve, *others = _leaders(report)
    basis = [
        " ".join(_limits_of_evidence(curve)),
        *_equals(report, curve),
        *_better_group(report, curve),
        *_cost(report, curve),
        *(_sentence(report, other) for other in others[: MAX_WORKLOADS_IN_ANSWER - 1]),
    ]
    table = _summary(report) if len(report.curves) > 1 else _load_by_load(report, [curve])
    key_figures = {
        "One replica holds": f"{number(curve.max_rate_within_slo)} req/s" if curve.max_rate_within_slo else None,
        f"Replicas for {report.target_rate or 0:,.10g} req/s": f"{curve.replicas:,}" if curve.replicas else None,
        "Cost of 1M output tokens": number(curve.cost_per_million_output_tokens),
    }
    return Answer(_sentence(report, curve), list(filter(None, basis)), table, key_figures, curve.workload)


def capacity_step(report: CompareReport, workload: int | None) -> str | None:
    """Return what would settle the capacity of this workload."""
    if not report.slo:
        wanted = "replicas and cost" if report.target_rate or report.replica_hour_price else "the rate a replica holds"
        return f"For {wanted}, give an SLO, such as --slo ttft_p99=1000." if report.curves else None
    return next((_step(curve) for curve in _leaders(report) if workload in (None, curve.workload)), None)


def _step(curve: Curve) -> str:
    lowest = curve.points[0]
    if curve.passed_above_a_miss:
        return "Repeat both runs that disagree, after a warm-up."
    if curve.max_rate_point is None:
        if lowest.broken:
            return f"Repeat the broken run at {load_of(curve, lowest)}."
        if lowest.doubts:
            return f"Repeat the run at {load_of(curve, lowest)}, as its warning says."
        if lowest.meets_slo is None:
            return "Save that percentile, or per-request latencies, and run the loads again."
        return "Try a lower load." if False in (lowest.meets_slo, lowest.kept_up) else "Run each load for longer."
    if curve.highest_load_passed:
        return "Try a higher load, until one misses the SLO." + " Fewer replicas may do." * ((curve.replicas or 0) > 1)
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

    return split_by(sorted(curves, key=rank), lambda curve: curve.workload)


def full_name(report: CompareReport, curve: Curve) -> str:
    workload = workload_name(report, curve.workload)
    if not curve.name:
        return workload
    return f"{workload}: {curve.name}" if len(report.workloads) > 1 else curve.name


def _sentence(report: CompareReport, curve: Curve) -> str:
    assert report.slo
    slo, top = report.slo.describe(), curve.max_rate_point
    who = f" ({full_name(report, curve)})" if len(report.curves) > 1 or len(report.workloads) > 1 else ""
    if top is None:
        return _why_no_rate(curve, who, slo)
    at = f", at {load_of(curve, top)}" if top.request_rate is None else ""
    needs = f", so {report.target_rate:,.10g} req/s needs {count(curve.replicas, 'replica')}" if curve.replicas else ""
    return f"One replica{who} holds {number(curve.max_rate_within_slo)} req/s within {slo}{at}{needs}."


def load_effect(report: CompareReport, workload: int) -> Iterator[str]:
    """Say what more load does to the config that served this workload the most."""
    groups = {group.label: group for group in report.groups}
    curves = [curve for curve in report.curves if curve.workload == workload]
    for curve in sorted(curves, key=lambda curve: not any(groups[point.group].best for point in curve.points))[:1]:
        sound = [point for point in curve.points if not groups[point.group].why_not_best]
        if len(sound) <= 1:
            return
        low, high = groups[sound[0].group], groups[sound[-1].group]
        moves = [
            f"{figure_name(figure)} goes from {median_of(low, figure)} to {median_of(high, figure)}"
            for figure in ("output_throughput", *curve.latency_limits_ms)
            if low.sound_median(figure) and high.sound_median(figure)
        ]
        if moves:
            who = f", for {curve.name}" if curve.name else ""
            yield f"From {load_of(curve, sound[0])} to {load_of(curve, sound[-1])}{who}, {' and '.join(moves)}."


def _limits_of_evidence(curve: Curve) -> Iterator[str]:
    top = curve.max_rate_point
    if top and top.request_rate and top.sustained_rate and top.sustained_rate < top.request_rate:
        yield f"That is what it served when offered {load_of(curve, top)}. A longer run may show more."
    if curve.passed_above_a_miss:
        miss = next(point for point in curve.points if point.meets_slo is False)
        yield (
            f"It passed at {load_of(curve, curve.passed_above_a_miss[-1])}, but that does not count, because it missed "
            f"the SLO at {load_of(curve, miss)}."
        )
    elif top and curve.highest_load_passed:
        yield "The highest load tried still passed, so it may hold more."
    elif top:
        higher = curve.points[curve.points.index(top) + 1 :]
        if stop := next((point for point in higher if not point.passed), None):
            yield f"At {load_of(curve, stop)}: {outcome_of(stop)}."
    if curve.replicas:
        yield "The count of replicas has no headroom."


def _equals(report: CompareReport, curve: Curve) -> Iterator[str]:
    rates = [rival.max_rate_within_slo for rival in report.curves if rival.workload == curve.workload]
    if curve.max_rate_within_slo and (equals := rates.count(curve.max_rate_within_slo)) > 1:
        yield f"It is one of {equals:,} configs that hold this rate, so the rate is no reason to choose it."


def _better_group(report: CompareReport, curve: Curve) -> Iterator[str]:
    """Mention a best group that ran at one load: it has no curve, but may beat those that have."""
    on_curves = {point.group for rival in report.curves for point in rival.points}
    for group in report.groups:
        if group.best and group.workload == curve.workload and group.label not in on_curves:
            yield f"The best group, {name_among_rivals(report, group)}, ran at one load only. It may hold more."


def _cost(report: CompareReport, curve: Curve) -> Iterator[str]:
    if (cost := curve.cost_per_million_output_tokens) is not None:
        yield f"At that rate, a million output tokens cost {number(cost)}, in the currency of your price."
    elif curve.max_rate_point and report.replica_hour_price is not None:
        yield "The cost of a million tokens is unknown: the runs have no output throughput."


def _why_no_rate(curve: Curve, who: str, slo: str) -> str:
    lowest = curve.points[0]
    if curve.passed_above_a_miss:
        return f"The runs{who} disagree on the rate that one replica holds within {slo}."
    if lowest.meets_slo is None and not lowest.broken:
        return f"The runs{who} do not show what load meets {slo}."
    return f"No load tried{who} is shown to hold within {slo} (at {load_of(curve, lowest)}: {outcome_of(lowest)})."


def capacity_section(report: CompareReport) -> Section | None:
    if not report.curves or not (report.slo or any(curve.knee for curve in report.curves)):
        return None
    note = "Past the knee, latency grows faster than throughput."
    if report.slo:
        note += ' "+" marks a config whose highest load still passed. Nothing is extrapolated.'
    return Section("Capacity of each config", [_summary(report, in_full=True), Note(note)])


def curve_blocks(report: CompareReport, workload: int, max_rows: int) -> list[Block]:
    """Return the chart and the table of one workload's curves."""
    if not (curves := [curve for curve in report.curves if curve.workload == workload]):
        return []
    [rivals] = _by_workload(curves)
    shown = rivals[: max(1, max_rows // max(len(curve.points) for curve in rivals))]
    return [
        _sentence(report, rivals[0]) if report.slo else None,
        load_curves(report, rivals),
        _load_by_load(report, shown),
        more(len(rivals) - len(shown), "curves"),
    ]


def _summary(report: CompareReport, in_full: bool = False) -> Table:
    curves = [curve for rivals in _by_workload(report.curves) for curve in rivals]
    workloads = short_workload_names(report)
    columns: Columns = {
        "Workload": [workloads[curve.workload] if len(workloads) > 1 or len(curves) <= 1 else None for curve in curves],
        "Config": [curve.name for curve in curves],
        "Holds\nreq/s": [_max_rate(curve) for curve in curves],
        "Replicas": [curve.replicas for curve in curves],
        "Cost of 1M\noutput tokens": [number(curve.cost_per_million_output_tokens) for curve in curves],
        "First load that did not pass": [_first_miss(curve) if report.slo else None for curve in curves],
    }
    if in_full:
        columns |= {"Knee": [_knee(curve) for curve in curves], "Loads": [len(curve.points) for curve in curves]}
    return table_of(columns, ("Workload", "Config", "First load that did not pass", "Knee"))


def _first_miss(curve: Curve) -> str | None:
    return next((f"{load_of(curve, point)}: {outcome_of(point)}" for point in curve.points if not point.passed), None)


def _knee(curve: Curve) -> str | None:
    if curve.knee is None:
        return None
    return f"{load_of(curve, curve.knee)}{' or less' if curve.knee == curve.points[0] else ''}"


def _max_rate(curve: Curve) -> str | None:
    rate = number(curve.max_rate_within_slo)
    return f"{rate}+" if rate and curve.highest_load_passed and not curve.passed_above_a_miss else rate


def _load_by_load(report: CompareReport, curves: Sequence[Curve]) -> Table:
    """List the points from the highest load down, since that is where a curve stops passing."""
    rows = [(curve, point) for curve in curves for point in reversed(curve.points)]
    latencies = dict.fromkeys(figure for curve in curves for figure in curve.latency_limits_ms)
    columns: Columns = {
        "Config": [curve.name if len(curves) > 1 else None for curve, _ in rows],
        "Load": [load_of(curve, point) for curve, point in rows],
        "Sustained\nreq/s": [number(sustained_rate(curve, point)) for curve, point in rows],
        **{heading(figure): [number(point.latencies_ms.get(figure)) for _, point in rows] for figure in latencies},
        "Output\ntok/s": [number(point.output_throughput) for _, point in rows],
        "Result": [outcome_of(p) if report.slo or p.broken or p.kept_up is False else "" for _, p in rows],
    }
    return table_of(columns, ("Config", "Load", "Result"))
