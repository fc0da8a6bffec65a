"""The objective and the latencies over what was swept, and which limit held the queue."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from inferaudit.charts import (
    BLUE,
    CAUSES,
    COLOURS,
    GREEN,
    GREY,
    INK,
    Axis,
    Chart,
    Details,
    Marker,
    Panel,
    Point,
    Series,
)
from inferaudit.regime.report import ACTIONS, Action, ConfigResult, RegimeReport
from inferaudit.regime.views.capacity import curve_name, load_of
from inferaudit.regime.views.names import (
    FIGURES,
    UNITS,
    amount,
    full_name,
    latency_name,
    name_among,
    pairs,
    rate,
    traffic,
)
from inferaudit.regime.views.tables import best_first, fault, main_latencies, slo_limits
from inferaudit.runs.report import Curve
from inferaudit.runs.report import Point as Step
from inferaudit.split import grouped
from inferaudit.text import shortened

MAX_CONFIGS, _MAX_CELLS = 30, 256
# The colours span at least from this share of the best cell, so that noise does not look like a difference.
_PALEST_SHARE = 0.8
# Overload would flatten a linear axis around the SLO.
_LOG_FROM_SPREAD = 10
_LIMITS = {"mns": "MNS (max_num_seqs)", "mbbt": "MBBT (max_num_batched_tokens)"}
_SHARES = {
    "mns_exclusive_fraction": ("MNS alone", "mns"),
    "mbbt_exclusive_fraction": ("MBBT alone", "mbbt"),
    "both_fraction": ("both", "both"),
    "waiting_unresolved_fraction": ("neither", "other"),
}


def at_load(report: RegimeReport, configs: list[ConfigResult], best: ConfigResult | None) -> list[Chart]:
    """Draw the configs of one load along a limit that was swept or, if none was, by name."""
    if len(configs) < 2:
        return []
    configs = best_first(report, configs, best)[:_MAX_CELLS]
    swept = [limit for limit in ACTIONS if len({getattr(config, limit) for config in configs} - {None}) > 1]
    figures = [None, *main_latencies(report, configs)]
    hovers = {config.config_id: _details(report, config, name_among(report, config, configs)) for config in configs}
    swept.sort(key=lambda limit: -len(_levels(configs, limit)))
    if len(swept) == 2:
        caption = f"Median {FIGURES[report.objective]} in {UNITS[report.objective]}. The stronger the colour, the more."
        charts, figures = [Chart(caption, [_heat_map(report, configs, best, hovers)])], figures[1:]
    else:
        charts = []
    median_of = "Each point is the median of a config's runs."
    if swept and len(lines := _lines(report, configs, swept[0])) <= len(COLOURS):
        panels = [_along_limit(report, lines, swept[0], figure, best, hovers) for figure in figures]
        return [*charts, Chart(median_of, panels)]
    # Names need the page's whole width.
    panels = [_by_name(report, configs[:MAX_CONFIGS], figure, best, hovers) for figure in figures]
    return [*charts, *(Chart(median_of, [panel]) for panel in panels)]


def _details(report: RegimeReport, config: ConfigResult, name: str) -> Details:
    first = next(run for run in report.runs if run.config_id == config.config_id)
    return {
        "Config": name,
        "Load": ", ".join(pairs(traffic(config))) or None,
        "Runs": config.repetitions,
        "First file" if config.repetitions > 1 else "File": first.result_path,
        "Result": fault(report, config),
    }


def _value(config: ConfigResult, latency: str | None) -> float | None:
    """Return a config's latency of this name or, for None, its objective."""
    return config.latencies_ms.get(latency) if latency else config.objective_value


def _axis(report: RegimeReport, latency: str | None) -> Axis:
    objective = f"{FIGURES[report.objective].capitalize()}, {UNITS[report.objective]}"
    return Axis(f"{latency_name(latency)}, ms" if latency else objective)


def _levels(configs: Sequence[ConfigResult], limit: Action) -> list[str]:
    return [_level(value) for value in sorted({getattr(config, limit) or 0 for config in configs})]


def _level(value: int | None) -> str:
    return str(value or "unknown")


def _lines(report: RegimeReport, configs: list[ConfigResult], limit: Action) -> dict[str, list[ConfigResult]]:
    """Group the configs that differ in `limit` alone, in rising order, and name each line by what they share."""
    other = "mbbt" if limit == "mns" else "mns"
    settings = [{other.upper(): getattr(config, other)} | config.settings | config.load for config in configs]
    differing = [
        key
        for key in dict.fromkeys(k for of_config in settings for k in of_config)
        if len({of_config.get(key) for of_config in settings}) > 1
    ]
    names = {
        config.config_id: ", ".join(pairs({key: of_config.get(key) for key in differing})) or "measured"
        for config, of_config in zip(configs, settings, strict=True)
    }
    in_order = sorted(configs, key=lambda config: (getattr(config, other) or 0, getattr(config, limit) or 0))
    return grouped(in_order, lambda config: names[config.config_id])


def _along_limit(
    report: RegimeReport,
    lines: dict[str, list[ConfigResult]],
    limit: Action,
    latency: str | None,
    best: ConfigResult | None,
    hovers: dict[str, Details],
) -> Panel:
    def point(config: ConfigResult) -> Point:
        return Point(_level(getattr(config, limit)), _value(config, latency), hovers[config.config_id])

    configs = [config for line in lines.values() for config in line]
    series = [
        Series(shortened(name, 80), [point(config) for config in line], colour=colour)
        for (name, line), colour in zip(lines.items(), COLOURS, strict=False)
    ]
    series.append(Series("highest", [point(best)] if best else [], "rings", INK))
    markers = [Marker("SLO", y=ms) for key, ms in slo_limits(report, configs).items() if key == latency]
    return Panel(
        Axis(_LIMITS[limit], "category", order=_levels(configs, limit)), _axis(report, latency), series, markers
    )


def _by_name(
    report: RegimeReport,
    configs: list[ConfigResult],
    latency: str | None,
    best: ConfigResult | None,
    hovers: dict[str, Details],
) -> Panel:
    points = {
        config.config_id: Point(value, str(hovers[config.config_id]["Config"]), hovers[config.config_id])
        for config in configs
        if (value := _value(config, latency)) is not None
    }
    ringed = [point for name, point in points.items() if best and name == best.config_id]
    series = [Series("measured", list(points.values()), "points"), Series("highest", ringed, "rings", INK)]
    markers = [Marker("SLO", x=ms) for key, ms in slo_limits(report, configs).items() if key == latency]
    return Panel(_axis(report, latency), Axis("", "category"), series, markers)


def _heat_map(
    report: RegimeReport, configs: list[ConfigResult], best: ConfigResult | None, hovers: dict[str, Details]
) -> Panel:
    """Draw MNS against MBBT. Of configs with equal limits the first is shown, and one that cannot win is grey."""
    shown = [alike[0] for alike in grouped(configs, lambda config: (config.mns, config.mbbt)).values()]
    values = [config.objective_value for config in shown if not fault(report, config)]
    top = max(values, default=0) or 1
    palest = min([*values, _PALEST_SHARE * top])

    def cell(config: ConfigResult) -> Point:
        details = {
            **hovers[config.config_id],
            FIGURES[report.objective].capitalize(): rate(report, config.objective_value),
        }
        shade = 0.2 if fault(report, config) else (config.objective_value - palest) / (top - palest)
        return Point(
            _level(config.mbbt), _level(config.mns), details, label=amount(report, config.objective_value), shade=shade
        )

    series = [
        Series(why or "measured", [cell(config) for config in alike], "cells", GREY if why else BLUE)
        for why, alike in grouped(shown, lambda config: fault(report, config)).items()
    ]
    series.append(Series("highest", [cell(best)] if best else [], "outlines", GREEN))
    across = Axis(_LIMITS["mbbt"], "category", order=_levels(configs, "mbbt"))
    return Panel(across, Axis(_LIMITS["mns"], "category", order=_levels(configs, "mns")[::-1]), series)


def over_loads(report: RegimeReport, curves: Sequence[Curve]) -> Chart:
    """Draw latency against the sustained rate, with a ring at the highest rate that each config holds."""
    by_id = {config.config_id: config for config in report.configs}
    named = [(curve_name(report, curve), curve) for curve in curves[: len(COLOURS)]]

    def points(name: str, curve: Curve, steps: Sequence[Step], figure: str) -> list[Point]:
        return [
            Point(
                served,
                step.latencies_ms.get(figure),
                {**_details(report, by_id[step.group], name), "Load": load_of(curve, step)},
            )
            for step in steps
            if (served := step.sustained_rate or step.request_throughput)
        ]

    def panel(figure: str, limit: float | None) -> Panel:
        series = [
            Series(name, points(name, curve, curve.points, figure), colour=colour)
            for (name, curve), colour in zip(named, COLOURS, strict=False)
        ]
        held = [p for name, c in named if c.max_rate_point for p in points(name, c, [c.max_rate_point], figure)]
        series.append(Series("highest load held", held, "rings", INK))
        markers = [Marker("SLO", y=limit)] if limit else []
        y = _axis(report, figure.removesuffix("_ms"))
        known = [step.latencies_ms[figure] for _, c in named for step in c.points if figure in step.latencies_ms]
        if known and 0 < _LOG_FROM_SPREAD * min(known) < max(known):
            y = Axis(y.title, "log")
        return Panel(Axis("Sustained rate, req/s"), y, series, markers)

    limits = {figure: limit for curve in curves for figure, limit in curve.latency_limits_ms.items()}
    caption = "Each line is a config, from its lowest load to its highest. Each point is the mean of its runs."
    return Chart(caption, [panel(figure, limit) for figure, limit in limits.items()])


def bound_steps(report: RegimeReport) -> Chart:
    runs = grouped(report.runs, lambda run: run.config_id)
    bars: dict[str, list[Point]] = {key: [] for key in _SHARES}
    for config in report.configs[:MAX_CONFIGS]:
        bindings, start = [run.binding for run in runs[config.config_id] if run.binding], 0.0
        name = full_name(report, config)
        for key in _SHARES:
            share = 100 * median([getattr(binding, key) for binding in bindings] or [0])
            details = {**_details(report, config, name), "Steps": f"{share:.1f}%"}
            bars[key].append(Point(start, name, details, x_end=start + share))
            start += share
    series = [Series(name, bars[key], "bars", CAUSES[cause]) for key, (name, cause) in _SHARES.items()]
    caption = "The median share of a run's steps in which requests queued, by the limit that was reached."
    return Chart(caption, [Panel(Axis("% of steps", limits=(0, 100)), Axis("", "category"), series)])
