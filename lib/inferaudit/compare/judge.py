"""From runs to groups: their figures, whether they meet the SLOs, the Pareto front and the best one."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from inferaudit.benchmarks.slo import Slo
from inferaudit.compare.loaded import StoredRun
from inferaudit.compare.report import FIGURES, MIN_ATTAINMENT, Axes, Estimate, Group
from inferaudit.compare.runs import label, varying
from inferaudit.compare.slo_verdicts import attainment, meets
from inferaudit.findings import Findings
from inferaudit.stats.intervals import t_interval
from inferaudit.stats.pareto import on_front

MAX_WORK_DIFFERENCE = 0.05


def summarise(runs: Sequence[StoredRun], keys: Sequence[str], slo: Slo | None, findings: Findings) -> Group:
    key = {name: runs[0].settings.get(name) for name in keys}
    if ignored := [name for name in varying(runs) if name != "name"]:
        findings.warn("mixed_group", f"the runs of {label(key)} are not repeats: they differ in {', '.join(ignored)}")
    return Group(
        label=label(key),
        key=key,
        repeats=len(runs),
        run_ids=[run.run_id for run in runs],
        paths=[run.path for run in runs],
        figures={figure: _estimate([stored.figure(figure) for stored in runs]) for figure in FIGURES},
        input_tokens_per_request=_ratio(runs, "input_tokens", "completed"),
        output_tokens_per_request=_ratio(runs, "output_tokens", "completed"),
        failure_rate=_ratio(runs, "failed", "requests"),
        all_failed_runs=sum(stored.run.completed == 0 for stored in runs),
        attainment=attainment(runs),
        meets_slo=meets(runs, slo) if slo else None,
    )


def _estimate(values: Sequence[float | None]) -> Estimate | None:
    """Return None unless every run has the figure: a mean of only some would hide the ones that went wrong."""
    known = [value for value in values if value is not None]
    return Estimate(mean=fmean(known), interval=t_interval(known), values=known) if len(known) == len(values) else None


def _ratio(runs: Sequence[StoredRun], part: str, whole: str) -> float | None:
    parts, wholes = ([getattr(stored.run, name) for stored in runs] for name in (part, whole))
    return None if None in parts or None in wholes or not sum(wholes) else float(sum(parts) / sum(wholes))


def check_equal_work(runs: Sequence[StoredRun], who: str, findings: Findings) -> None:
    for side in ("input", "output"):
        work = [tokens for run in runs if (tokens := _ratio([run], f"{side}_tokens", "completed")) is not None]
        if work and max(work) > (1 + MAX_WORK_DIFFERENCE) * min(work):
            findings.warn(
                "unequal_work",
                f"{who} did unequal work: from {min(work):,.1f} to {max(work):,.1f} {side} tokens per request",
            )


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
    """Return the groups that may win, best first, and the figure that ordered them."""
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
