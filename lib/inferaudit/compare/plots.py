"""Throughput against latency. Bars are 95% intervals, and numbers are those of the table of groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple

from inferaudit.compare.report import CompareReport, Estimate, Group
from inferaudit.plots import BLUE, GREEN, GREY, INK, MARKERS, RED, SERIES, Canvas, errors, plain_log
from inferaudit.results.metric import figure_name, unit_of
from inferaudit.runs.report import Curve, Point
from inferaudit.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS, _MAX_LABELLED, _MAX_PANELS, _MAX_NAME = 1000, 40, 3, 20


class _GroupPoint(NamedTuple):
    number: int
    group: Group
    latency: Estimate
    throughput: Estimate


def pareto_front(report: CompareReport, latency: str, canvas: Canvas) -> None:
    """Draw a panel for each of the workloads that have the most groups: only a workload's own groups are rivals."""
    throughput = report.axes.throughput
    by_workload: defaultdict[int, list[_GroupPoint]] = defaultdict(list)
    for number, group in enumerate(report.groups, 1):
        if (x := group.figures[latency]) and (y := group.figures[throughput]):
            by_workload[group.workload].append(_GroupPoint(number, group, x, y))
    largest = sorted(by_workload.values(), key=len, reverse=True)[:_MAX_PANELS]
    drawn = [points for points in largest if points[1:]] or largest or [[]]
    titles = {workload.number: workload.name for workload in report.workloads}
    for axes, points in zip(canvas.panels(1, len(drawn), height=4.4), drawn, strict=True):
        points.sort(key=lambda point: (not point.group.best, not point.group.pareto))
        title = titles[points[0].group.workload] if points and len(titles) > 1 else ""
        _draw_front(axes, points[:_MAX_POINTS], report.axes.latency_limit_ms)
        axes.set(xlabel=f"{figure_name(latency)}, ms", ylabel=f"{figure_name(throughput)}, {unit_of(throughput)}")
        axes.set_title(canvas.label(title))
        _label_points(axes, points[:_MAX_LABELLED], f"{title}: ", canvas)
    _legend(canvas)


def _draw_front(axes: Axes, points: Sequence[_GroupPoint], limit: float | None) -> None:
    for on_front, colour, style, label in ((False, GREY, "o", "dominated"), (True, BLUE, "D-", "Pareto front")):
        if own := sorted(((x, y) for _, g, x, y in points if g.pareto == on_front), key=lambda point: point[0].mean):
            xs, ys = ([point[side].mean for point in own] for side in (0, 1))
            across, up = (errors(means, [p[side].interval for p in own]) for side, means in enumerate((xs, ys)))
            axes.errorbar(xs, ys, up, across, fmt=style, color=colour, label=label, elinewidth=1, ms=6)
    for _, group, x, y in points:
        if group.best:
            axes.plot(x.mean, y.mean, "o", ms=18, mfc="none", mec=GREEN, mew=2, label="best")
    if limit:
        axes.axvline(limit, color=RED, ls="--", label=f"SLO, {limit:,.10g} ms")
    axes.margins(0.12)
    _scale(axes, "x", [x.mean for _, _, x, _ in points] + ([limit] if limit else []))
    _scale(axes, "y", [y.mean for _, _, _, y in points])
    axes.autoscale_view()


def _label_points(axes: Axes, points: Sequence[_GroupPoint], prefix: str, canvas: Canvas) -> None:
    """Label points by their short names if all are short, and else by number. Skip labels that would overlap."""
    labels = [printable(point.group.name.removeprefix(prefix)) for point in points]
    if not all(0 < len(label) <= _MAX_NAME for label in labels) or canvas.narrow:
        labels = [f"#{point.number}" for point in points]
    width = 0.1 + 0.085 * max(map(len, labels), default=0)
    taken: list[tuple[float, float]] = []
    for (_, _, x, y), label in zip(points, labels, strict=True):
        left, top = axes.transData.transform((x.mean, y.mean)) / canvas.figure.dpi  # in inches
        if all(abs(left - a) > width or abs(top - b) > 0.2 for a, b in taken):
            taken.append((left, top))
            axes.annotate(label, (x.mean, y.mean), (0, 11), textcoords="offset points", ha="center")


def _legend(canvas: Canvas) -> None:
    """Show each label once, however many panels have it."""
    handles = {
        label: handle
        for axes in canvas.figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if handles:
        canvas.legend(4, handles=list(handles.values()))


def load_curves(rivals: Sequence[Curve], workload: str, canvas: Canvas) -> None:
    """Draw latency against throughput for the curves of one workload, with a panel for each limit of the SLO."""
    rivals = rivals[: len(SERIES)]
    limits = dict(islice({f: limit for c in rivals for f, limit in c.latency_limits_ms.items()}.items(), _MAX_PANELS))
    labels = [canvas.label(curve.name or "measured") for curve in rivals]
    if len(set(labels)) < len(labels):  # shortening made them equal
        labels = [f"{place}. {label}" for place, label in enumerate(labels, 1)]
    by_requests = any(point.request_throughput for curve in rivals for point in curve.points)
    throughput = "request_throughput" if by_requests else "output_throughput"

    def served(point: Point) -> float | None:
        return (point.sustained_rate or point.request_throughput) if by_requests else point.output_throughput

    for axes, (latency, limit) in zip(canvas.panels(1, len(limits) or 1, height=4), limits.items(), strict=False):
        xs, ys = list[float](), [limit] if limit else []
        for curve, label, colour, marker in zip(rivals, labels, SERIES, MARKERS, strict=False):
            drawn = [
                (point, x, y)
                for point in curve.points
                if (x := served(point)) is not None and (y := point.latencies_ms.get(latency)) is not None
            ]
            if not drawn:
                continue
            _, own_xs, own_ys = zip(*drawn, strict=True)
            axes.plot(own_xs, own_ys, f"{marker}-", color=colour, ms=5, label=label)
            xs += own_xs
            ys += own_ys
            for point, x, y in drawn:
                if point == curve.max_rate_point:
                    axes.plot(x, y, "o", ms=15, mfc="none", mec=GREEN, mew=2, label="most within SLO")
                if point == curve.knee:
                    axes.plot(x, y, "x", ms=10, color=INK, label="knee")
        if limit:
            axes.axhline(limit, color=RED, ls="--", label="SLO")
        _scale(axes, "x", xs)
        _scale(axes, "y", ys)
        axes.set(xlabel=f"{figure_name(throughput)}, {unit_of(throughput)}", ylabel=f"{figure_name(latency)}, ms")
        axes.set_title(canvas.label(workload))
    _legend(canvas)


def _scale(axes: Axes, side: Literal["x", "y"], values: Sequence[float]) -> None:
    """Start at zero, unless the values span so much that only a log scale shows them."""
    if values and 0 < 100 * min(values) < max(values):
        axes.set(**{f"{side}scale": "log"})
        plain_log(axes.xaxis if side == "x" else axes.yaxis)
    else:
        axes.set(**{f"{side}lim": (0, 1.15 * max(values, default=0) or 1)})
