"""Throughput against latency. Bars are 95% intervals, and numbers are those of the table of groups."""

from __future__ import annotations

from inferaudit.compare.figures import name, unit
from inferaudit.compare.report import CompareReport
from inferaudit.plots import BLUE, GREEN, GREY, RED, Canvas, errors, plain_log

_MAX_POINTS, _MAX_NUMBERED = 1000, 40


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
    for side, axis, values in (
        ("x", axes.xaxis, [x.mean for _, _, x, _ in points] + [limit] * bool(limit)),
        ("y", axes.yaxis, [y.mean for _, _, _, y in points]),
    ):
        known = [value for value in values if value is not None] or [0]
        if 0 < 100 * min(known) < max(known):
            axes.set(**{f"{side}scale": "log"})
            plain_log(axis)
        else:
            axes.set(**{f"{side}lim": (0, 1.15 * max(known) or 1)})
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
