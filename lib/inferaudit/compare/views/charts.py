"""The charts of one workload's rivals: their Pareto front, and their figures at each load."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.charts import BLUE, COLOURS, GREEN, GREY, RED, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.compare.report import Axes, CompareReport, Group
from inferaudit.compare.views.answer import in_order, is_by_concurrency, name_among_rivals, runs_of, with_unit
from inferaudit.runs.groups.names import load_name
from inferaudit.runs.report import Matchup
from inferaudit.split import grouped

_MAX_POINTS, _MAX_BARS, _MAX_LOADS = 300, 24, 60


def pareto_front(report: CompareReport, rivals: Sequence[Group], axes: Axes, ring_best: bool) -> Chart | None:
    """`axes` are those that the front of these rivals was computed on."""

    def points(groups: Sequence[Group]) -> list[Point]:
        return [
            Point(x.mean, y.mean, {"Group": name_among_rivals(report, group), **runs_of(group)}, y.interval, x.interval)
            for group in groups
            if (x := group.figures[axes.latency or ""]) and (y := group.figures[axes.throughput])
        ]

    if not axes.latency or len(rivals) <= 1:
        return None
    drawn = sorted(rivals, key=lambda group: not (group.best or group.pareto))[:_MAX_POINTS]
    front = sorted((group for group in drawn if group.pareto), key=lambda group: group.mean(axes.latency) or 0)
    series = [
        Series("best", points([group for group in drawn if group.best and ring_best]), "rings", GREEN),
        Series("other groups", points([group for group in drawn if not group.pareto]), "points", GREY),
        Series("Pareto front", points(front)),
    ]
    markers = [Marker("SLO", x=axes.latency_limit_ms)] if axes.latency_limit_ms else []
    panel = Panel(Axis(with_unit(axes.latency)), Axis(with_unit(axes.throughput)), series, markers)
    description = "No group beats one on the front in both figures. Points are means, and bars are 95% intervals."
    return Chart(description + f" It shows {_MAX_POINTS} groups." * (len(rivals) > _MAX_POINTS), [panel])


def matchup_chart(report: CompareReport, matchups: Sequence[Matchup], configs: Sequence[str]) -> Chart:
    """Draw a line for each of the first configs or, where there is one load, a bar. The matchups share a figure."""
    groups, values = {group.label: group for group in report.groups}, Axis(with_unit(matchups[0].figure))
    if len(matchups) <= 1:
        return Chart("The median of each config.", [Panel(values, Axis("", "category"), _bars(matchups[0], groups))])
    matchups = matchups[-_MAX_LOADS:]
    measured = grouped(((m, label) for m in matchups for label in m.groups), lambda pair: pair[0].config_of(pair[1]))

    title, prefix = ("Concurrency", "concurrency ") if is_by_concurrency(matchups) else ("Load", "")

    def point(matchup: Matchup, label: str) -> Point:
        details = {"Set aside": matchup.set_aside.get(label), **runs_of(groups[label])}
        return Point(load_name(matchup.load).removeprefix(prefix), matchup.median_of(label), details)

    series = [
        Series(config, [point(*pair) for pair in measured.get(config, ())], colour=colour)
        for config, colour in zip(configs, COLOURS, strict=False)
    ]
    loads = Axis(title, "category", order=[load_name(matchup.load).removeprefix(prefix) for matchup in matchups])
    which = f"the first {len(COLOURS)} configs" if configs[len(COLOURS) :] else "each config"
    return Chart(f"The median of {which}, at each load that has rivals.", [Panel(loads, values, series)])


def _bars(matchup: Matchup, groups: dict[str, Group]) -> list[Series]:
    def kind(label: str) -> tuple[str, str]:
        if label == matchup.winner or label in matchup.tied:
            return "leads", GREEN
        return ("set aside", RED) if label in matchup.set_aside else ("the others", BLUE)

    def bar(label: str) -> Point:
        median = matchup.median_of(label)
        details = {"Median": median, "Set aside": matchup.set_aside.get(label), **runs_of(groups[label])}
        return Point(0, matchup.config_of(label), details, x_end=median)

    kinds = grouped(in_order(matchup)[:_MAX_BARS], kind)
    return [Series(name, [bar(label) for label in labels], "bars", colour) for (name, colour), labels in kinds.items()]
