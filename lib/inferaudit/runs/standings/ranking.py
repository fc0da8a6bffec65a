"""Which group of a workload is best."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median

from inferaudit.results.slo import Slo
from inferaudit.runs.groups.group import FAULTS, Group
from inferaudit.runs.groups.grouping import Grouping
from inferaudit.runs.report import Curve, Workload
from inferaudit.runs.standings.curves import find_curves, most_known
from inferaudit.runs.standings.series import by_config
from inferaudit.stats.noise import differ


@dataclass
class Ranking:
    objective: str
    order: list[Group]
    """Those that may be best, from the highest median down."""
    ties: list[Group]
    """Those that the runs do not tell from the best."""
    excluded: dict[Group, str]
    """The others, each with the reason."""


def rank_workloads(grouping: Grouping, slo: Slo | None) -> tuple[list[Curve], dict[Group, str]]:
    """Name each workload's best group. Return the curves of load, and why each excluded group cannot be best."""
    curves, excluded = list[Curve](), dict[Group, str]()
    for workload, rivals in grouping.rivals():
        curves += (of_workload := find_curves(rivals, slo))
        ranking = rank(rivals, slo, of_workload)
        excluded |= ranking.excluded
        workload.configs = len(by_config(rivals))
        if ranking.order:
            workload.best, workload.best_by = ranking.order[0].label, ranking.objective
            workload.too_close_to_call = [group.label for group in ranking.ties]
    return curves, excluded


def only_winner(workloads: Sequence[Workload]) -> Workload | None:
    """Return the only workload that has a best group, if there is just one. Workloads are not ranked together."""
    winners = [workload for workload in workloads if workload.best]
    return winners[0] if len(winners) == 1 else None


def throughput_of(groups: Sequence[Group]) -> str:
    """Return the throughput that most groups have, since tools save different ones."""
    commonest = most_known(
        lambda name: sum(bool(g.mean(name)) for g in groups), ["output_throughput", "request_throughput"]
    )
    return commonest or "output_throughput"


def objective_of(groups: Sequence[Group], slo: Slo | None) -> str:
    """Choose the figure to rank by: goodput if every group has it under the user's SLO, or else a throughput."""
    throughput = throughput_of(groups)
    measured = [group for group in groups if group.values(throughput) or group.values("goodput")]
    applies = slo is None or bool(slo.limits())
    return "goodput" if applies and measured and all(group.values("goodput") for group in measured) else throughput


def why_not_best(faults: Collection[str], meets_slo: bool | None, slo: Slo | None, value: float | None) -> str | None:
    if faults:
        return "its requests failed, came back empty or were cancelled"
    if slo and not meets_slo:
        return "it misses the SLO" if meets_slo is False else "its results do not show that it meets the SLO"
    return None if value else "it has no throughput, or no good request"


def rank(rivals: Sequence[Group], slo: Slo | None, curves: Sequence[Curve]) -> Ranking:
    """Rank one workload's groups. With an SLO, a group beyond its config's capacity is excluded."""
    objective, excluded = objective_of(rivals, slo), {}
    not_held = {label for curve in curves for label in _beyond_capacity(curve)} if slo else set()
    for group in rivals:
        if why := why_not_best(group.codes.intersection(FAULTS), group.meets(slo), slo, group.median(objective)):
            excluded[group] = why
        elif group.label in not_held:
            excluded[group] = "its config does not hold this load"
        elif why := group.why_in_doubt(objective):
            excluded[group] = why
    values = {group: group.sound_values(objective) for group in rivals}
    order = sorted((g for g in rivals if g not in excluded), key=lambda g: (-median(values[g]), _tail(g)))
    # Some runs of a mixed group may be of the best config.
    if order and any(g.is_mixed and max(values[g], default=0) > median(values[order[0]]) for g in rivals):
        return Ranking(objective, [], [], excluded)
    held = {curve.max_rate_point.group: curve.max_rate_within_slo for curve in curves if curve.max_rate_point}
    # Servers that sustain one request rate all serve that rate, whatever the last digits say.
    rate = held.get(order[0].label) if order else None
    ties = [g for g in order[1:] if _ties(values[g], values[order[0]]) or (rate and held.get(g.label) == rate)]
    return Ranking(objective, order, ties, excluded)


def _beyond_capacity(curve: Curve) -> list[str]:
    return [point.group for point in curve.points if point.kept_up is False or point in curve.passed_above_a_miss]


def _tail(group: Group) -> float:
    """Return a tail latency, to order groups that are equally fast."""
    return group.median("e2e_p99_ms") or group.median("ttft_p99_ms") or 0


def _ties(values: list[float], best: list[float]) -> bool:
    """Whether the values are within noise of the best. A zero gives no ratio to test, and never ties."""
    return min(*values, *best) > 0 and not differ(values, best)
