"""From groups of runs to the groups of the report: their figures and the Pareto front."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, median

from inferaudit.compare import report
from inferaudit.compare.capacity.cost import cost_per_million
from inferaudit.compare.report import FIGURES, Axes, Estimate
from inferaudit.results.slo import Slo
from inferaudit.runs.groups.group import Group
from inferaudit.runs.loading.speculation import pooled
from inferaudit.runs.standings.curves import most_known
from inferaudit.stats.intervals import t_interval
from inferaudit.stats.pareto import on_front


def summarise(group: Group, slo: Slo | None, why_not_best: str | None) -> report.Group:
    throughput = median(values) if (values := group.sound_values("output_throughput")) else None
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
        tokens_per_round=counted.tokens_per_round
        if (counted := pooled([run.speculation for run in group.runs]))
        else None,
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
    """Tools save different figures, so take those that most groups have. A latency under an SLO comes first."""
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
