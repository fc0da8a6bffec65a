"""The trends, as a table and a plot."""

from __future__ import annotations

from datetime import UTC

from inferaudit.charts import COLOURS, Axis, Chart, Panel, Point, Series
from inferaudit.compare.report import CompareReport, Trend
from inferaudit.compare.views.answer import heading, with_unit
from inferaudit.view import Note, Section, Table

_MAX_BUILDS = 120


def trend_section(report: CompareReport) -> Section | None:
    if not report.trends:
        return None
    figures = list(report.trends[0].points[0].figures)
    rows = (
        [
            trend.name,
            *(_movement(trend, figure) for figure in figures),
            len(trend.points),
            f"{trend.points[0].date:%Y-%m-%d} to {trend.points[-1].date:%Y-%m-%d}",
        ]
        for trend in report.trends
    )
    headers = ["Config", *map(heading, figures), "Builds", "Measured"]
    note = Note("The latest build's mean, and its change from the one before and from the first.")
    return Section("Over time", [_chart(report.trends, figures), Table(headers, rows, (0, len(headers) - 1)), note])


def _movement(trend: Trend, figure: str) -> str | None:
    *earlier, latest = (point.figures[figure] for point in trend.points)
    if latest is None:
        return None
    changes = [f"{latest / then - 1:+.1%}" if then else "-" for then in earlier[-1:] + earlier[:-1][:1]]
    return f"{latest:,.{0 if latest >= 100 else 2}f} ({', '.join(changes)})"


def _chart(trends: list[Trend], figures: list[str]) -> Chart:
    def lines(figure: str) -> list[Series]:
        return [
            Series(trend.name, _points(trend, figure), colour=colour)
            for trend, colour in zip(trends, COLOURS, strict=False)
        ]

    panels = [Panel(Axis("Measured, UTC", "time"), Axis(with_unit(figure)), lines(figure)) for figure in figures]
    return Chart("The mean of each build.", panels)


def _points(trend: Trend, figure: str) -> list[Point]:
    return [
        Point(
            build.date.replace(tzinfo=build.date.tzinfo or UTC).timestamp(),
            build.figures[figure],
            {"Build": build.build, "Runs": build.repeats},
        )
        for build in trend.points[-_MAX_BUILDS:]
    ]
