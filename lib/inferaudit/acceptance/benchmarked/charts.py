"""The measured speed of each config, by load."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit import charts
from inferaudit.acceptance.benchmarked.report import Point
from inferaudit.runs.groups.names import load_name
from inferaudit.split import grouped


def speed_by_load(points: Sequence[Point], headline: Point) -> charts.Chart:
    """The points are of one workload. If there are too many configs, the headline's and the references stay."""
    measured = [point for point in points if point.output_throughput is not None]
    configs = grouped(measured, lambda point: point.config)
    ordered = sorted(configs, key=lambda config: (config != headline.config, configs[config][0].role == "speculative"))
    loads = list(dict.fromkeys(_load(point) for point in measured))
    speed = charts.Axis("Output tok/s")
    if len(loads) == 1:
        dots = [charts.Point(point.output_throughput or 0, point.config, _details(point)) for point in measured]
        panel = charts.Panel(speed, charts.Axis("", "category"), [charts.Series("speed", dots, "points")])
        return charts.Chart(f"Each config's speed at {loads[0]}.", [panel])
    series = [
        charts.Series(config, [_by_load(point) for point in configs[config]], colour=colour)
        for config, colour in zip(ordered, charts.COLOURS, strict=False)
    ]
    which = f"{len(series)} of the {len(configs):,} configs" if len(series) < len(configs) else "each config"
    panel = charts.Panel(charts.Axis("Load", "category", order=loads), speed, series)
    return charts.Chart(f"The speed of {which}, by load.", [panel])


def _load(point: Point) -> str:
    return load_name(point.load) if point.load else "the load that was run"


def _by_load(point: Point) -> charts.Point:
    return charts.Point(_load(point), point.output_throughput, _details(point))


def _details(point: Point) -> charts.Details:
    return {
        "Config": point.config,
        "Load": _load(point),
        "File": point.paths[0],
        "Runs": len(point.paths),
        "Tokens a round": point.tokens_per_round,
        "Speed-up": point.verdict and f"{point.measured_speedup:.2f}x, {point.verdict.replace('_', ' ')}",
    }
