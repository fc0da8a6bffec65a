"""Throughput against latency. Bars are 95% intervals, and numbers are those of the table of groups."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Literal

from inferaudit.compare.capacity_report import Curve
from inferaudit.compare.figures import name, unit
from inferaudit.compare.report import CompareReport
from inferaudit.plots import BLUE, GREEN, GREY, MARKERS, RED, SERIES, Canvas, errors, plain_log

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS, _MAX_NUMBERED, _MAX_PANELS = 1000, 40, 3


def pareto_front(report: CompareReport, latency: str, canvas: Canvas) -> None:
    (axes,), throughput, limit = canvas.panels(height=4.4), report.axes.throughput, report.axes.latency_limit_ms
    points = [
        (number, group, x, y)
        for number, group in enumerate(report.groups, 1)
        if (x := group.figures[latency]) and (y := group.figures[throughput])
    ]
    points = sorted(points, key=lambda point: (not point[1].best, not point[1].pareto))[:_MAX_POINTS]
    for on_front, colour, style, label in ((False, GREY, "o", "dominated"), (True, BLUE, "D-", "Pareto front")):
        if own := sorted(((x, y) for _, g, x, y in points if g.pareto == on_front), key=lambda point: point[0].mean):
            xs, ys = ([point[side].mean for point in own] for side in (0, 1))
            across, up = (errors(means, [p[side].interval for p in own]) for side, means in enumerate((xs, ys)))
            axes.errorbar(xs, ys, up, across, fmt=style, color=colour, label=label, elinewidth=1, ms=6)
    if limit:
        axes.axvline(limit, color=RED, ls="--", label=f"SLO, {limit:,.10g} ms")
    axes.margins(0.12)
    _scale(axes, "x", [x.mean for _, _, x, _ in points] + ([limit] if limit else []))
    _scale(axes, "y", [y.mean for _, _, _, y in points])
    axes.set(xlabel=f"{name(latency)}, ms", ylabel=f"{name(throughput)}, {unit(throughput)}")
    axes.autoscale_view()
    labelled: list[tuple[float, float]] = []
    for number, group, x, y in points[:_MAX_NUMBERED]:
        if group.best:
            axes.plot(x.mean, y.mean, "o", ms=18, mfc="none", mec=GREEN, mew=2, label="best")
        left, top = axes.transData.transform((x.mean, y.mean)) / canvas.figure.dpi  # in inches
        if all(abs(left - a) > 0.35 or abs(top - b) > 0.2 for a, b in labelled):  # skip labels that would overlap
            labelled.append((left, top))
            axes.annotate(f"#{number}", (x.mean, y.mean), (0, 11), textcoords="offset points", ha="center")
    if points:
        canvas.legend(4)


def load_curves(rivals: Sequence[Curve], canvas: Canvas) -> None:
    """Draw latency against throughput for the curves of one workload, with a panel for each limit of the SLO."""
    rivals = rivals[: len(SERIES)]
    limits = dict(islice({f: limit for c in rivals for f, limit in c.latency_limits_ms.items()}.items(), _MAX_PANELS))
    by_requests = any(point.request_throughput for curve in rivals for point in curve.points)
    throughput = "request_throughput" if by_requests else "output_throughput"
    legend = {}
    for axes, (latency, limit) in zip(canvas.panels(1, len(limits) or 1, height=4), limits.items(), strict=False):
        xs, ys = [], [limit] if limit else []
        for curve, colour, marker in zip(rivals, SERIES, MARKERS, strict=False):
            drawn = [
                (point, x, y)
                for point in curve.points
                if (x := getattr(point, throughput)) is not None and (y := point.latencies_ms.get(latency)) is not None
            ]
            if not drawn:
                continue
            _, own_xs, own_ys = zip(*drawn, strict=True)
            (legend[canvas.label(curve.name)],) = axes.plot(own_xs, own_ys, f"{marker}-", color=colour, ms=5)
            xs += own_xs
            ys += own_ys
            for point, x, y in drawn:
                if point == curve.max_rate_point:
                    (legend["highest rate within the SLO"],) = axes.plot(x, y, "o", ms=15, mfc="none", mec=GREEN, mew=2)
                if point == curve.knee:
                    axes.annotate("knee", (x, y), (0, 10), textcoords="offset points", ha="center")
        if limit:
            legend["SLO"] = axes.axhline(limit, color=RED, ls="--")
        _scale(axes, "x", xs)
        _scale(axes, "y", ys)
        axes.set(xlabel=f"{name(throughput)}, {unit(throughput)}", ylabel=f"{name(latency)}, ms")
    if legend:
        canvas.legend(3, handles=list(legend.values()), labels=list(legend))


def _scale(axes: Axes, side: Literal["x", "y"], values: Sequence[float]) -> None:
    """Start at zero, unless the values span so much that only a log scale shows them."""
    if values and 0 < 100 * min(values) < max(values):
        axes.set(**{f"{side}scale": "log"})
        plain_log(axes.xaxis if side == "x" else axes.yaxis)
    else:
        axes.set(**{f"{side}lim": (0, 1.15 * max(values, default=0) or 1)})
