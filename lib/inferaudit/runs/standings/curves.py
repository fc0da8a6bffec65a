"""How much load each config holds within an SLO."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from inferaudit.results.slo import Slo
from inferaudit.runs.groups.group import MISLEADING, Group
from inferaudit.runs.groups.names import joined_names
from inferaudit.runs.report import Curve, Point
from inferaudit.runs.run import Settings
from inferaudit.runs.slo import meets
from inferaudit.runs.standings.series import GroupAtLoad, LoadSeries, find_series

# Shares of the requested rate. See `_kept_up`.
MIN_SHARE_SERVED, MIN_SHARE_WITHOUT_DRAIN, MIN_SHARE_TO_JUDGE = 0.9, 0.95, 0.7
MIN_SHARE_SUSTAINED = 0.95


def find_curves(rivals: Sequence[Group], slo: Slo | None) -> list[Curve]:
    """Return a curve for each config of one workload that ran at several loads."""
    sweeps = find_series(rivals)
    names = joined_names([series.levels[0].group.config_name for series in sweeps], list(map(_fixed_load, sweeps)))
    return [_curve(series, name, slo) for series, name in zip(sweeps, names, strict=True)]


def _fixed_load(series: LoadSeries) -> Settings:
    """Return the limit that stays the same along a curve, such as the concurrency in a sweep of rates."""
    return {key: value for key, value in series.key.items() if key not in series.levels[0].config}


def most_known(known: Callable[[str], int], figures: Sequence[str]) -> str | None:
    """Return the first of the figures that is known most often, or None if none is known at all."""
    return max(filter(known, figures), key=known, default=None)


def _curve(series: LoadSeries, name: str, slo: Slo | None) -> Curve:
    # Of two groups at one load, such as a short run and a long one, a miss comes first.
    levels = sorted(series.levels, key=lambda level: (level.load, level.group.meets(slo) is not False))
    limits = _latency_limits(levels, slo)
    unloaded_s = min(filter(None, map(_unqueued_latency_ms, levels)), default=0) / 1000
    points = [_point(level, list(limits), unloaded_s, slo) for level in levels]
    first_miss = next((index for index, point in enumerate(points) if point.meets_slo is False), len(points))
    passed = [index for index, point in enumerate(points) if point.passed and point.sustained_rate]
    top = max(
        (index for index in passed if index < first_miss), key=lambda i: points[i].sustained_rate or 0, default=None
    )
    return Curve(
        name=name,
        key=series.key,
        workload=series.levels[0].group.workload,
        load=series.load,
        points=points,
        latency_limits_ms=limits,
        knee=_knee(levels, points),
        max_rate_within_slo=None if top is None else points[top].sustained_rate,
        max_rate_point=None if top is None else points[top],
        highest_load_passed=points[-1].passed,
        passed_above_a_miss=[points[index] for index in passed if index > first_miss],
    )


def _latency_limits(levels: Sequence[GroupAtLoad], slo: Slo | None) -> dict[str, float | None]:
    """Choose a saved figure to show for each limit of the SLO or, failing that, one tail latency."""

    def known(figure: str) -> int:
        return sum(level.group.mean(figure) is not None for level in levels)

    limits: dict[str, float | None] = {}
    for name, limit in (slo.statistics | slo.limits()).items() if slo else ():
        nearby = [f"{name.partition('_')[0]}_p{rank}_ms" for rank in (95, 99, 50)]
        if figure := most_known(known, [name]) or most_known(known, nearby):
            limits.setdefault(figure, None if "mean" in name and figure != name else limit)
    if limits:
        return limits
    tail = most_known(known, [f"{latency}_p{rank}_ms" for rank in (99, 95, 50) for latency in ("ttft", "e2e", "tpot")])
    return {tail: None} if tail else {}


def _point(level: GroupAtLoad, latencies: Sequence[str], unloaded_s: float, slo: Slo | None) -> Point:
    return Point(
        group=level.group.label,
        request_rate=level.load.rate if level.load.rate < math.inf else None,
        concurrency=level.load.concurrency if level.load.concurrency < math.inf else None,
        request_throughput=level.group.mean("request_throughput"),
        output_throughput=level.group.mean("output_throughput"),
        latencies_ms={figure: value for figure in latencies if (value := level.group.mean(figure)) is not None},
        sustained_rate=_sustained_rate(level, unloaded_s),
        kept_up=_kept_up(level, unloaded_s),
        meets_slo=level.group.meets(slo),
        repeats=len(level.group.runs),
        repeats_within_slo=sum(meets(run, slo) is True for run in level.group.runs) if slo else None,
        broken=bool(level.group.broken),
        doubts=_doubts(level.group),
    )


def _doubts(group: Group) -> list[str]:
    """Return the group's warnings if all its runs mislead. One sound repeat is enough to trust it."""
    codes = (*MISLEADING, "few_requests")
    return sorted(group.codes.intersection(codes)) if all(run.has_finding(*codes) for run in group.runs) else []


def _kept_up(level: GroupAtLoad, unloaded_s: float) -> bool | None:
    """Tell whether the server served the requested rate.

    A run lasts until its last answer ends, so even an idle server's throughput is below the rate. We allow for that
    drain by the curve's lowest tail latency. A backlog inflates this point's, which would hide the overload.
    """
    if level.load.rate == math.inf:
        return True
    if any(run.has_finding("client_queueing") for run in level.group.runs):
        return False
    if (served := level.group.mean("request_throughput")) is None:
        return None
    share, duration = round(served / level.load.rate, 9), _mean_duration(level.group)
    if share >= MIN_SHARE_SERVED:
        return True
    if not duration:
        return False
    sending_s = share * duration
    if sending_s >= MIN_SHARE_WITHOUT_DRAIN * (duration - unloaded_s):
        return share >= MIN_SHARE_TO_JUDGE or None  # a run that is mostly drain never held the rate for long
    # Answers are slower under load, so a short run may also end late without any backlog.
    return None if sending_s < 2 * unloaded_s and duration - sending_s < 2 * unloaded_s else False


def _sustained_rate(level: GroupAtLoad, unloaded_s: float) -> float | None:
    """Return the lesser of the requested and the served rate, unless only a brief drain sets them apart.

    A run that ends up to two drains late has no backlog, since answers are slower under load. But if the drain is
    much of the run, the server was never full for long, and only what it served is shown.
    """
    if (served := level.group.mean("request_throughput")) is None:
        return None
    share, duration = round(served / level.load.rate, 9), _mean_duration(level.group)
    if share >= MIN_SHARE_SUSTAINED and duration and (1 - share) * duration <= 2 * unloaded_s:
        return level.load.rate
    return min(level.load.rate, served)


def _mean_duration(group: Group) -> float | None:
    known = [run.summary.duration_s for run in group.runs if run.summary.duration_s is not None]
    return fmean(known) if len(known) == len(group.runs) else None


def _knee(levels: Sequence[GroupAtLoad], points: Sequence[Point]) -> Point | None:
    """Return the point with the most throughput for its latency. Past it, latency grows faster than throughput."""
    scores = [
        (throughput / latency, point)
        for level, point in zip(levels, points, strict=True)
        if not point.broken
        and not set(point.doubts).intersection(MISLEADING)
        and (throughput := point.request_throughput or point.output_throughput)
        and (latency := _typical_latency_ms(level))
    ]
    if len(scores) < 3:
        return None
    _, knee = max(reversed(scores), key=lambda scored: scored[0])
    return None if knee is scores[-1][1] else knee


def _unqueued_latency_ms(level: GroupAtLoad) -> float | None:
    """Return how long the last answer would take without a backlog, since every load of a curve may be too high.

    That answer is one of the longest. A queue that grows all through a run delays it twice as much as the median one.
    """
    tail = level.group.mean("e2e_p99_ms") or level.group.mean("e2e_p95_ms")
    if not (latency := tail or _typical_latency_ms(level)):
        return None
    median, slow = level.group.mean("ttft_p50_ms"), level.group.mean("ttft_p99_ms")
    queued = min(slow, 2 * (slow - median)) if median and slow else 0
    decoding = (level.group.mean("tpot_p50_ms") or 0) * ((level.group.ratio("output_tokens", "completed") or 1) - 1)
    return max(latency - (queued if tail else queued / 2), min(latency, decoding))


def _typical_latency_ms(level: GroupAtLoad) -> float | None:
    """Return a whole request's latency. vLLM saves only TTFT and TPOT unless it is asked for more."""
    for statistic in ("mean", "p50", "p99"):
        e2e, ttft, tpot = (level.group.mean(f"{latency}_{statistic}_ms") for latency in ("e2e", "ttft", "tpot"))
        if e2e:
            return e2e
        if ttft is not None and tpot is not None and (tokens := level.group.ratio("output_tokens", "completed")):
            return ttft + tpot * (tokens - 1)
    return None
