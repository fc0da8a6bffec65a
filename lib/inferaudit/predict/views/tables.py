"""Tables of predictions, where every figure has a ~, and of measured runs, where none has."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from inferaudit.predict.report import FIGURES, Capacity, Figure, HeldOutRun, Point, PredictReport, RunCheck, Search
from inferaudit.predict.views.basis import checked_figures, in_prose
from inferaudit.predict.views.wording import (
    SETTINGS,
    describe,
    estimate,
    figure_name,
    load_order,
    number,
    point_keys,
    setting_value,
    span,
    varying,
)
from inferaudit.view import Note, Section, Table

_BOUNDS = {
    "slo": "the SLO",
    "overload": "overload",
    "withheld": "too little evidence",
    "search_range": "the search's range",
}
_LIMITS = {"mns": "MNS", "mbbt": "MBBT", "kv": "KV cache", "none": "nothing", None: "unknown"}
_MAIN_FIGURES = ("output_throughput", "ttft_p99_ms", "tpot_p50_ms")


def _header(name: str) -> str:
    return ",\n".join(figure_name(name))


def _of_points(
    report: PredictReport,
    points: Sequence[Point],
    names: Sequence[str],
    write: Callable[[Figure | None], str | None],
    last: dict[str, Callable[[Point], str]],
) -> Table:
    """`last` has the columns of text that follow the figures."""
    keys = point_keys(report) or ["rate"]
    headers = [*(SETTINGS[key] for key in keys), *map(_header, names), *last]
    rows = (
        [
            *(setting_value(point.settings, key) for key in keys),
            *(write(point.figures.get(name)) for name in names),
            *(text(point) for text in last.values()),
        ]
        for point in points
    )
    return Table(headers, rows, range(len(headers) - len(last), len(headers)))


def _outlook(point: Point) -> str:
    if point.withheld_because:
        return "withheld"
    within = {"likely": "meets SLO", "possible": "may meet SLO", "unlikely": "misses SLO", None: ""}[point.meets_slo]
    queue = "no queue" if point.limit == "none" else f"queues on {_LIMITS[point.limit]}"
    return ("overload" if point.keeps_up is False else within or queue) + " !" * bool(point.warnings)


def main_figures(report: PredictReport, first: Point) -> Table:
    limited = [name for name in (report.slo.statistics if report.slo else ()) if name in first.figures]
    names = list(dict.fromkeys(["output_throughput", *limited, *_MAIN_FIGURES]))[: len(_MAIN_FIGURES)]
    points = sorted(report.points, key=lambda point: point is not first)
    return _of_points(report, points, names, estimate, {"Outlook": _outlook})


def _all_figures(report: PredictReport) -> list[str]:
    return list(dict.fromkeys([*FIGURES, *(name for point in report.points for name in point.figures)]))


def predictions(report: PredictReport) -> Table:
    last = {"Outlook": _outlook, "Limit": lambda point: _LIMITS[point.limit]}
    return _of_points(report, report.points, _all_figures(report), estimate, last)


def ranges(report: PredictReport) -> Table:
    points = [point for point in report.points if not point.withheld_because]
    return _of_points(report, points, _all_figures(report), span, {})


def hit_rates(points: Sequence[Point]) -> Table | None:
    """A trace's hits change with the cache's size and the number of requests, and with nothing else."""
    keys = ("kv_tokens", "requests")
    rates = {
        tuple(setting_value(point.settings, key) for key in keys): f"~{point.prefix_hit_rate:.1%}"
        for point in points
        if point.prefix_hit_rate is not None
    }
    if len(set(rates.values())) < 2:
        return None
    return Table(
        [*(SETTINGS[key] for key in keys), "Prefix hits"], ([*values, rate] for values, rate in rates.items()), 2
    )


def capacities(search: Search) -> Table:
    """The advised config comes first, and then those that reach the highest rates."""
    settings = [config.point.settings for config in search.configs]
    keys = ["mns", "mbbt", *(key for key in varying(settings) if key in ("kv_tokens", "concurrency"))]

    def row(config: Capacity) -> list[object]:
        roles = ("current",) * (config is search.configs[0]) + ("advised",) * (config is search.best)
        rates = (f"~{number(rate)}" if rate else "none" for rate in (config.expected_rate, config.cautious_rate))
        name = describe(config.point.settings, keys) + (f" ({', '.join(roles)})" if roles else "")
        return [name, *rates, _BOUNDS[config.bounded_by]]

    headers = ["Config", "Expected,\nreq/s", "Cautious,\nreq/s", "Bounded by"]
    configs = sorted(
        search.configs, key=lambda c: (c is not search.best, c is not search.configs[0], -(c.expected_rate or 0))
    )
    return Table(headers, map(row, configs), (0, len(headers) - 1))


def measured(report: PredictReport) -> Section:
    runs = sorted(report.fit.runs, key=lambda run: (run.settings.mns, run.settings.mbbt, load_order(run.settings)))
    keys = varying([run.settings for run in runs]) or ["rate"]
    names = [name for name in FIGURES if any(name in run.figures for run in runs)]

    def row(run: RunCheck) -> list[object]:
        checks = (run.figures.get(name) for name in names)
        fit = ("ok" if run.reproduced else "missed") + ", unseen" * (not run.fitted)
        figures = (check and f"{number(check.measured)} ({check.error:+.1%})" for check in checks)
        return [*(setting_value(run.settings, key) for key in keys), *figures, fit, run.path]

    headers = [*(SETTINGS[key] for key in keys), *map(_header, names), "Fit", "File"]
    table = Table(headers, map(row, runs), (len(headers) - 2, len(headers) - 1), paths=len(headers) - 1)
    unseen = " The fit did not use the unseen runs, so they test it." if not all(run.fitted for run in runs) else ""
    note = Note(f"Beside each measured figure is the model's error for the same run.{unseen}")
    return Section("Measured, and the fit's errors", [table, note])


def held_out(report: PredictReport) -> Section:
    runs = report.held_out
    keys, names = varying([run.settings for run in runs]) or ["rate"], checked_figures(report, runs)

    def error(run: HeldOutRun, name: str) -> str | None:
        if not (figure := run.figures.get(name)):
            return None
        return f"{figure.error:+.1%}" + ("" if figure.interval.low <= figure.measured <= figure.interval.high else " !")

    headers = [*(SETTINGS[key] for key in keys), *(figure_name(name)[0].replace(" ", "\n") for name in names)]
    rows = ([*(setting_value(run.settings, key) for key in keys), *(error(run, n) for n in names)] for run in runs)
    factors = ", ".join(f"{in_prose(name)} {report.widening.get(name, 1):.1f}" for name in names)
    note = Note(
        "Each was predicted by a fit that saw no run at its settings. ! marks a run outside its predicted range. "
        f"These errors multiply the width of every range: {factors}."
    )
    return Section("Errors on runs that were left out", [Table(headers, rows, len(keys)), note])
