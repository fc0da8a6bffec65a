"""Quality against cost, cost against the reuse count, and a gate's changes against its limit."""

from __future__ import annotations

from inferaudit.charts import BLUE, COLOURS, GREEN, GREY, ORANGE, RED, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.stats.intervals import Interval
from inferaudit.trials.report import Arm, Pair, Table, TrialsReport
from inferaudit.trials.views import verdict
from inferaudit.trials.views.advice import best_first

_MOST_ROWS = 40
_METHOD_COLOURS = [colour for colour in COLOURS if colour != GREY]  # grey is the front's
_USES = [2**power for power in range(9)]
_VERDICT_COLOURS = {"regressed": RED, "unknown": ORANGE, "passed": GREEN}


def quality(ranking: Table) -> Chart:
    arms = best_first(ranking)[:_MOST_ROWS]
    points = [
        Point(
            arm.standing.quality_operational or 0,
            arm.name,
            _details(arm),
            x_range=arm.standing.quality_operational_interval,
        )
        for arm in arms
    ]
    panel = Panel(Axis("Quality"), Axis("", "category"), [Series("quality", points, "points", BLUE)])
    return Chart("The quality of the highest scorers, with 95% intervals.", [panel])


def quality_and_cost(timed: list[Arm]) -> Chart:
    """Methods on the front come first, if there are more methods than colours."""
    shown = sorted(timed, key=lambda arm: "cost_amortized_ms" not in arm.pareto)[: len(_METHOD_COLOURS)]
    front = sorted((_standing(arm) for arm in timed if "cost_amortized_ms" in arm.pareto), key=lambda point: point.x)
    standings, costs = [Series("the Pareto front", front, "steps", GREY)], []
    for arm, colour in zip(shown, _METHOD_COLOURS, strict=False):
        standings.append(Series(arm.name, [_standing(arm)], "points", colour))
        build, query = arm.standing.cost_build_ms, arm.standing.cost_warm_query_ms
        if build is not None and query is not None:
            costs.append(Series(arm.name, [Point(uses, build / uses + query) for uses in _USES], colour=colour))
    others = [_standing(arm) for arm in timed if all(arm is not other for other in shown)]
    standings.insert(1, Series("other methods", others, "points", GREY))
    panels = [
        Panel(Axis("Amortised cost, ms"), Axis("Quality"), standings, title="Quality against cost"),
        Panel(Axis("Uses of one build", "log"), Axis("Cost of a query, ms"), costs, title="Cost by reuse count"),
    ]
    return Chart("Quality has its 95% interval. No method is both better and cheaper than one on the front.", panels)


def gate(report: TrialsReport) -> Chart:
    pairs = [pair for pair in verdict.worst_first(report) if pair.relative_difference is not None][:_MOST_ROWS]
    names_method = len({pair.method.name for pair in pairs}) > 1
    rows = [(pair, _change(pair, report, names_method)) for pair in pairs]
    series = [
        Series(name, [point for pair, point in rows if pair.verdict == name], "points", colour)
        for name, colour in _VERDICT_COLOURS.items()
    ]
    markers = [Marker("the limit", -100 * (report.max_regression or 0)), Marker("no change", 0, colour=GREY)]
    names = Axis("", "category", order=[str(point.y) for _, point in rows])
    panel = Panel(Axis("Change in quality, %"), names, series, markers)
    return Chart("The limit is shown to hold only where the whole 95% interval is to its right.", [panel])


def _change(pair: Pair, report: TrialsReport, names_method: bool) -> Point:
    name = pair.method.name
    if len(report.tables) > 1:
        name = verdict.task_of(pair, report) + f": {name}" * names_method
    details = {
        "Method": pair.method.name,
        "Task": verdict.task_of(pair, report),
        "Before": pair.baseline_score,
        "After": pair.score,
        "95% interval": verdict.relative_bounds(pair),
        "Questions": f"{pair.questions:,}, {pair.lost:,} lost and {pair.won:,} won",
    }
    spread = pair.relative_interval and Interval(
        low=100 * pair.relative_interval.low, high=100 * pair.relative_interval.high
    )
    return Point(100 * (pair.relative_difference or 0), name, details, x_range=spread)


def _standing(arm: Arm) -> Point:
    figures = arm.standing
    return Point(
        figures.cost_amortized_ms or 0,
        figures.quality_operational or 0,
        _details(arm),
        figures.quality_operational_interval,
    )


def _details(arm: Arm) -> dict[str, object]:
    return {
        "Method": arm.name,
        "Trials": f"{arm.trials:,}",
        "Build, ms": arm.standing.cost_build_ms,
        "Query, ms": arm.standing.cost_warm_query_ms,
    }
