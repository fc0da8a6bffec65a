"""The Pareto front and the best group."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.benchmarks.slo import Slo
from inferaudit.compare.report import MIN_ATTAINMENT, Axes, Group
from inferaudit.stats.pareto import on_front


def choose_axes(groups: Sequence[Group], slo: Slo | None) -> Axes:
    """Tools save different figures, so take those that most groups have. A latency under an SLO comes first."""
    limits, latencies = slo.limits() if slo else {}, ("e2e", "ttft", "tpot")
    latency = (
        _most_known(groups, [name.replace("_ms", f"_p{rank}_ms") for name in limits for rank in (95, 99)])
        or _most_known(groups, [f"{name}_p{rank}_ms" for rank in (99, 95) for name in latencies])
        or _most_known(groups, [f"{name}_p50_ms" for name in latencies])
    )
    return Axes(
        throughput=_most_known(groups, ["output_throughput", "request_throughput"]) or "output_throughput",
        latency=latency,
        latency_limit_ms=limits.get(f"{latency.partition('_')[0]}_ms") if latency else None,
    )


def _most_known(groups: Sequence[Group], figures: Sequence[str]) -> str | None:
    known = {figure: sum(bool(group.mean(figure)) for group in groups) for figure in figures}
    return max(known, key=known.__getitem__) if any(known.values()) else None


def mark_front(groups: Sequence[Group], axes: Axes) -> None:
    working = [group for group in groups if not group.all_failed_runs and group.mean(axes.throughput)]
    points = [(group.mean(axes.throughput), group.mean(axes.latency)) for group in working]
    for group, marked in zip(working, on_front(points), strict=True):
        group.pareto = marked


def rank(groups: Sequence[Group], axes: Axes, slo: Slo | None) -> tuple[list[Group], str]:
    """The groups that may win, best first, and the figure that ordered them."""
    eligible = [
        group
        for group in groups
        if not group.all_failed_runs and group.mean(axes.throughput)
        if (group.meets_slo if slo else 1 - (group.failure_rate or 0) >= MIN_ATTAINMENT)
    ]
    figure = "goodput" if slo and all(group.figures["goodput"] for group in eligible) else axes.throughput
    return sorted(eligible, key=lambda group: (-(group.mean(figure) or 0), not group.pareto)), figure


def too_close(ranked: Sequence[Group], figure: str) -> list[str]:
    spans = [
        (estimate.interval.low, estimate.interval.high) if estimate.interval else (estimate.mean, estimate.mean)
        for group in ranked
        if (estimate := group.figures[figure])
    ]
    return [group.label for group, (_, high) in zip(ranked[1:], spans[1:], strict=True) if high >= spans[0][0]]
