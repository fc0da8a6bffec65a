"""Predicted curves, dashed and hollow with their ranges, against the measured runs as solid points."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.charts import COLOURS, GREY, INK, Axis, Chart, Marker, Panel, Series
from inferaudit.charts import Point as Mark
from inferaudit.predict.report import FIGURES, Point, PredictReport, Settings
from inferaudit.predict.views.wording import SETTINGS, describe, figure_name, point_keys, setting_value, varying
from inferaudit.split import grouped

MAX_CURVES = 6


def curves_of(report: PredictReport) -> tuple[str, dict[str, list[Point]]]:
    """Return the setting along the x axis, and the points of each curve by its name."""
    settings = [point.settings for point in report.points]
    keys = point_keys(report) or varying([*settings, *(run.settings for run in report.fit.runs)])[:1] or ["rate"]
    along, *others = keys
    in_order = sorted(report.points, key=lambda point: _order(point.settings, along))
    return along, grouped(in_order, lambda point: describe(point.settings, others))


def curves(report: PredictReport) -> Chart:
    limited = [name for name in (report.slo.statistics if report.slo else ()) if name in report.points[0].figures]
    caption = (
        "Hollow points on dashed lines are predicted, and their bars should hold 90% of single runs. "
        "Solid points were measured."
    )
    return Chart(caption, [_panel(report, name) for name in dict.fromkeys([*limited, *FIGURES])])


def _order(settings: Settings, key: str) -> float:
    return getattr(settings, key) or float("inf")


def _panel(report: PredictReport, figure: str) -> Panel:
    along, by_name = curves_of(report)
    everything = [*(point.settings for point in report.points), *(run.settings for run in report.fit.runs)]
    everything.sort(key=lambda settings: _order(settings, along))
    title = SETTINGS[along] + ", req/s" * (along == "rate")
    # A value such as an unlimited rate has no place on a scale of numbers.
    is_numeric = all(getattr(settings, along) for settings in everything)
    x = Axis(title) if is_numeric else Axis(title, "category", order=[setting_value(s, along) for s in everything])

    def place(settings: Settings) -> float | str:
        return getattr(settings, along) if is_numeric else setting_value(settings, along)

    def predicted(point: Point) -> Mark:
        details = {"Predicted at": _described(point.settings), "Caution": "; ".join(point.warnings.values()) or None}
        return Mark(place(point.settings), point.figures[figure].value, details, point.figures[figure].interval)

    series = [
        Series(f"predicted{name and ': '}{name}", [predicted(point) for point in points], "predicted", colour)
        for (name, points), colour in zip(by_name.items(), COLOURS[:MAX_CURVES], strict=False)
    ]
    runs = [run for run in report.fit.runs if figure in run.figures]
    drawn = [] if report.trace else list(by_name.values())[:MAX_CURVES]
    for is_on_curve, alike in grouped(runs, lambda run: _is_on_a_curve(run.settings, along, drawn)).items():
        marks = [
            Mark(
                place(run.settings),
                run.figures[figure].measured,
                {"Measured at": _described(run.settings), "File": run.path},
            )
            for run in alike
        ]
        name, colour = ("measured", INK) if is_on_curve else ("measured, at other settings", GREY)
        series.append(Series(name, marks, "points", colour))
    limit = report.slo and report.slo.statistics.get(figure)
    return Panel(x, Axis(", ".join(figure_name(figure))), series, [Marker("SLO", y=limit)] if limit else [])


def _described(settings: Settings) -> str:
    return describe(settings, [key for key in SETTINGS if key == "rate" or getattr(settings, key)])


def _is_on_a_curve(measured: Settings, along: str, drawn: Sequence[Sequence[Point]]) -> bool:
    return any(set(varying([measured, points[0].settings])) <= {along, "requests"} for points in drawn)
