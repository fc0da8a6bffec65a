"""Summarises groups of runs for the report: their figures, their standings and the Pareto front."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from inferaudit.compare import report
from inferaudit.compare.capacity.cost import cost_per_million
from inferaudit.compare.history.trends import trends
from inferaudit.compare.report import FIGURES, Axes, Estimate
from inferaudit.results.slo import Slo
from inferaudit.runs.groups.group import Group
from inferaudit.runs.groups.grouping import Grouping
from inferaudit.runs.loading.speculation import pooled
from inferaudit.runs.standings.curves import most_known
from inferaudit.runs.standings.matchups import find_crossovers, find_matchups
from inferaudit.runs.standings.ranking import only_winner
from inferaudit.split import split_by
from inferaudit.stats.intervals import t_interval
from inferaudit.stats.pareto import on_front


def ranking_fields(grouping: Grouping, excluded: Mapping[Group, str], slo: Slo | None) -> dict[str, Any]:
    """Return the report's fields on the groups and their standings. `excluded` says why a group cannot be best."""
    groups = [summarise(group, slo, excluded.get(group)) for group in grouping.groups]
    for group in groups:
        group.best = group.label == grouping.workloads[group.workload - 1].best
    for rivals in split_by(groups, lambda group: group.workload):
        mark_front(rivals, slo)
    axes, winner = choose_axes(groups, slo), only_winner(grouping.workloads)
    matchups = find_matchups(grouping, slo)
    return {
        "runs": sum(group.repeats for group in groups),
        "axes": axes,
        "best": winner.best if winner else None,
        "best_by": winner.best_by if winner else None,
        "too_close_to_call": winner.too_close_to_call if winner else [],
        "groups": groups,
        "workloads": grouping.workloads,
        "matchups": matchups,
        "crossovers": list(find_crossovers(matchups)),
        "trends": trends(grouping.groups, axes),
    }


def summarise(group: Group, slo: Slo | None, why_not_best: str | None) -> report.Group:
    throughput = median(values) if (values := group.sound_values("output_throughput")) else None
    speculation = pooled([run.speculation for run in group.runs])
    gpus, price = group.gpus, group.price_per_hour
    return report.Group(
        label=group.label,
        key=group.key,
        name=group.name,
        workload=group.workload,
        repeats=len(group.runs),
        run_ids=[run.run_id for run in group.runs],
        paths=[run.path for run in group.runs],
        dates=[run.date for run in group.runs],
        tokens_per_round=speculation.tokens_per_round if speculation else None,
        figures={figure: _estimate(group.values(figure), group.sound_values(figure)) for figure in FIGURES},
        input_tokens_per_request=group.ratio("input_tokens", "completed"),
        output_tokens_per_request=group.ratio("output_tokens", "completed"),
        failure_rate=group.ratio("failed", "requests"),
        all_failed_runs=sum(run.has_finding("all_failed") for run in group.runs),
        attainment=group.attainment,
        meets_slo=group.meets(slo),
        broken=group.broken,
        why_not_best=why_not_best,
        gpus=gpus,
        throughput_per_gpu=throughput / gpus if throughput and gpus else None,
        cost_per_million_output_tokens=cost_per_million(price, throughput) if throughput and price else None,
    )


def _estimate(values: list[float], sound: list[float]) -> Estimate | None:
    if not values:
        return None
    interval = t_interval(values)
    return Estimate(
        mean=fmean(values),
        interval=interval and interval.clipped(0, math.inf),
        values=values,
        sound_median=median(sound) if sound else None,
    )


def choose_axes(groups: Sequence[report.Group], slo: Slo | None) -> Axes:
    """Choose the figures that most groups have, since tools save different ones. One under an SLO comes first."""
    limits, latencies = slo.limits() if slo else {}, ("e2e", "ttft", "tpot")
    stated = slo.statistics if slo else {}

    def known(figure: str) -> int:
        return sum(bool(group.mean(figure)) for group in groups)

    latency = (
        most_known(known, [name for name in stated if name in FIGURES])
        or most_known(known, [name.replace("_ms", f"_p{rank}_ms") for name in limits for rank in (95, 99)])
        or most_known(known, [f"{name}_p{rank}_ms" for rank in (99, 95) for name in latencies])
        or most_known(known, [f"{name}_p50_ms" for name in latencies])
    )
    return Axes(
        throughput=most_known(known, ["output_throughput", "request_throughput"]) or "output_throughput",
        latency=latency,
        latency_limit_ms=stated.get(latency, limits.get(f"{latency.partition('_')[0]}_ms")) if latency else None,
    )


def mark_front(rivals: Sequence[report.Group], slo: Slo | None) -> None:
    axes = choose_axes(rivals, slo)
    working = [group for group in rivals if not group.broken and group.mean(axes.throughput)]
    points = [(group.mean(axes.throughput), group.mean(axes.latency)) for group in working]
    for group, marked in zip(working, on_front(points), strict=True):
        group.pareto = marked
