"""How each group of one workload stands against the best one, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from inferaudit.compare.judge import choose_axes
from inferaudit.compare.report import Axes, CompareReport, Group
from inferaudit.compare.views.answer import good_share
from inferaudit.results.metric import figure_name
from inferaudit.results.slo import MIN_ATTAINMENT, Slo
from inferaudit.split import grouped
from inferaudit.text import number


@dataclass
class Standings:
    groups: list[Group]
    """The best comes first, and those that cannot be best come last."""
    figure: str
    """What they are ranked by."""
    axes: Axes
    """What their Pareto front was computed on."""
    ties: set[str]
    slo: Slo | None
    is_decided: bool = True
    """Without an SLO, configs that share no load cannot be ranked."""

    @property
    def best(self) -> Group | None:
        return self.groups[0] if self.groups[0].best else None

    def result_of(self, group: Group) -> str:
        if not self.is_decided:
            return self.problem_of(group) or ""
        if group.best:
            return "best" if len(self.groups) > 1 else ""
        if group.label in self.ties:
            return "ties with the best"
        if problem := self.problem_of(group):
            return problem
        value, top = group.sound_median(self.figure), self.best and self.best.sound_median(self.figure)
        return f"{1 - value / top:.1%} behind" if value and top else ""

    def problem_of(self, group: Group) -> str | None:
        if group.broken:
            return f"broken run: {', '.join(group.broken).replace('_', ' ')}"
        if group.failure_rate and group.why_not_best and "requests failed" in group.why_not_best:
            return f"{100 * group.failure_rate:.3g}% of requests failed"
        if self.slo and group.meets_slo is False:
            return ": ".join(filter(None, ("missed the SLO", _miss(group, self.slo))))
        return group.why_not_best


def standings_by_workload(report: CompareReport) -> dict[int, Standings]:
    """The workloads with the most groups come first."""
    workloads = {workload.number: workload for workload in report.workloads}
    contested, by_workload = {matchup.workload for matchup in report.matchups}, {}
    for workload_number, rivals in sorted(
        grouped(report.groups, lambda g: g.workload).items(), key=lambda pair: -len(pair[1])
    ):
        ranked = (
            workloads[workload_number] if workload_number in workloads and workloads[workload_number].best else report
        )
        axes = choose_axes(rivals, report.slo)
        figure = ranked.best_by if ranked.best_by and any(group.best for group in rivals) else axes.throughput
        is_decided = (
            bool(report.slo)
            or workload_number in contested
            or workload_number not in workloads
            or workloads[workload_number].configs == 1
        )
        ties = set(ranked.too_close_to_call)
        by_workload[workload_number] = Standings(_in_order(rivals, figure), figure, axes, ties, report.slo, is_decided)
    return by_workload


def _in_order(rivals: Sequence[Group], figure: str) -> list[Group]:
    return sorted(rivals, key=lambda g: (not g.best, bool(g.why_not_best), -(g.sound_median(figure) or 0)))


def _miss(group: Group, slo: Slo) -> str | None:
    """Name a figure that is over its limit."""
    if group.attainment is not None and group.attainment < MIN_ATTAINMENT:
        return f"{good_share(group.attainment)} good"
    percentiles = {
        name.replace("_ms", f"_p{rank}_ms"): limit for rank in (95, 50) for name, limit in slo.limits().items()
    }
    for figure, limit in (percentiles | slo.statistics).items():
        if (estimate := group.figures.get(figure)) and (worst := max(estimate.values)) > limit:
            return f"{figure_name(figure)} {'up to ' * (group.repeats > 1)}{number(worst)} ms"
    return None
