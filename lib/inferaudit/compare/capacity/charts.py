"""Latency against the rate that was sustained, which is the rate that the text and the tables give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inferaudit.charts import COLOURS, GREEN, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.compare.capacity.points import load_of, outcome_of, sustained_rate
from inferaudit.compare.report import CompareReport, Group
from inferaudit.compare.views.answer import runs_of, with_unit
from inferaudit.runs import report as measured
from inferaudit.runs.report import Curve
from inferaudit.text import number

_MAX_PANELS, _MAX_LOADS = 3, 80


def load_curves(report: CompareReport, rivals: Sequence[Curve]) -> Chart | None:
    """Draw the first curves of one workload, with a panel for each limit of the SLO."""
    drawn, groups = rivals[: len(COLOURS)], {group.label: group for group in report.groups}
    limits = {figure: limit for curve in drawn for figure, limit in curve.latency_limits_ms.items()}
    panels = [_panel(drawn, groups, latency, limit) for latency, limit in list(limits.items())[:_MAX_PANELS]]
    loads = " or ".join(sorted({"concurrency" if c.load == "concurrency" else "offered req/s" for c in drawn}))
    first = f" It shows the first {len(drawn)} configs." if len(rivals) > len(drawn) else ""
    return Chart(f"Latency as the load rises. Points are labelled by their {loads}.{first}", panels) if panels else None


def _panel(curves: Sequence[Curve], groups: Mapping[str, Group], latency: str, limit: float | None) -> Panel:
    by_requests = any(point.request_throughput for curve in curves for point in curve.points)

    def points(curve: Curve, loads: Sequence[measured.Point]) -> list[Point]:
        return [
            Point(x, y, _details(curve, point, groups[point.group]), label=_label(curve, point))
            for point in loads
            if (x := sustained_rate(curve, point) if by_requests else point.output_throughput) is not None
            and (y := point.latencies_ms.get(latency)) is not None
        ]

    rings = [ring for curve in curves if curve.max_rate_point for ring in points(curve, [curve.max_rate_point])]
    lines = [
        Series(curve.name or "measured", points(curve, curve.points[:_MAX_LOADS]), colour=colour)
        for curve, colour in zip(curves, COLOURS, strict=False)
    ]
    served = Axis("Sustained req/s" if by_requests else with_unit("output_throughput"))
    markers = [Marker("SLO", y=limit)] if limit else []
    return Panel(
        served, Axis(with_unit(latency)), [Series("most within the SLO", rings, "rings", GREEN), *lines], markers
    )


def _label(curve: Curve, point: measured.Point) -> str:
    return number(point.concurrency if curve.load == "concurrency" else point.request_rate) or "no limit"


def _details(curve: Curve, point: measured.Point, group: Group) -> dict[str, object]:
    result = None if point.meets_slo is None else outcome_of(point)
    knee = "latency grows faster than throughput past here" if point == curve.knee else None
    return {
        "Config": curve.name or None,
        "Load": load_of(curve, point),
        "Result": result,
        "Knee": knee,
        **runs_of(group),
    }
