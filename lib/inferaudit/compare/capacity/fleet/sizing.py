"""The replicas that each config needs for a trace, or why its runs do not show that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from inferaudit.compare.capacity.cost import price_of, replicas_for
from inferaudit.compare.capacity.fleet.benchmark import matching_command
from inferaudit.compare.capacity.fleet.report import Fleet, Replicas, TraceSizing
from inferaudit.compare.capacity.fleet.windows import Windows, in_windows, mean_length
from inferaudit.runs.groups.group import Group
from inferaudit.runs.groups.grouping import Grouping
from inferaudit.runs.report import Curve
from inferaudit.runs.run import Run

if TYPE_CHECKING:
    from inferaudit.traces.load import LoadedTrace

MAX_LENGTH_RATIO = 1.5
"""Mean lengths that are further apart than this, either way, are those of another workload."""
MAX_REUSE_GAP = 0.1
"""Shares of prompt tokens from the prefix cache that are closer than this count as the same."""
UNTIMED = "the trace does not spread its requests over time: some have no arrival time, or all have the same"


def size_fleets(
    trace: LoadedTrace,
    window_s: int,
    curves: Sequence[Curve],
    grouping: Grouping,
    default_price: float | None,
) -> TraceSizing:
    windows, figures = in_windows(trace.rows, window_s), trace.figures
    sizing = TraceSizing(
        path=trace.path,
        requests=figures.request_count,
        input_tokens_per_request=mean_length(trace.rows, "input"),
        output_tokens_per_request=mean_length(trace.rows, "output"),
        input_tokens_p99=figures.input_length.p99 if figures.input_length else None,
        prefix_reuse=figures.prefix_reuse,
        duration_s=int(windows.seconds.sum()) if windows else None,
        window_s=windows.window_s if windows else None,
        peak_rate=float(windows.requests.max()) if windows else None,
        fleets=[],
        benchmark_command=None,
    )
    by_label = {group.label: group for group in grouping.groups}
    for index, curve in enumerate(curves):
        group = by_label[(curve.max_rate_point or curve.points[0]).group]
        sizing.fleets.append(_fleet(index, curve, group, sizing, windows, price_of(group, default_price)))
    _sort(sizing.fleets, curves)
    if not any(fleet.replicas for fleet in sizing.fleets):
        sizing.benchmark_command = matching_command(sizing, curves, grouping.workloads)
    return sizing


def _fleet(
    index: int, curve: Curve, group: Group, trace: TraceSizing, windows: Windows | None, price: float | None
) -> Fleet:
    inputs, outputs = group.ratio("input_tokens", "completed"), group.ratio("output_tokens", "completed")
    cached = max((share for run in group.runs if (share := _cached_share(run)) is not None), default=None)
    why, replicas = None, None
    if not windows:
        why = UNTIMED
    elif not (trace.input_tokens_per_request and trace.output_tokens_per_request):
        why = "the trace does not say how long its prompts and answers are"
    elif not (inputs and outputs):
        why = "the results do not say how long their prompts and answers were"
    elif _are_far(inputs, trace.input_tokens_per_request) or _are_far(outputs, trace.output_tokens_per_request):
        why = (
            f"the runs averaged {inputs:,.0f} tokens in and {outputs:,.0f} out, far from the trace's "
            f"{trace.input_tokens_per_request:,.0f} in and {trace.output_tokens_per_request:,.0f} out"
        )
    elif cached and trace.prefix_reuse is not None and cached > trace.prefix_reuse + MAX_REUSE_GAP:
        why = f"the runs reused {cached:.0%} of their prompt tokens, and the trace can reuse {trace.prefix_reuse:.0%}"
    elif not curve.max_rate_within_slo:
        why = "no load that was tried is shown to hold within the SLO"
    else:
        replicas = _replicas(windows, curve.max_rate_within_slo, inputs, outputs, price)
    return Fleet(
        curve=index,
        input_tokens_per_request=inputs,
        output_tokens_per_request=outputs,
        cached_share=cached,
        replicas=replicas,
        why_no_count=why,
    )


def _are_far(length: float, other: float) -> bool:
    return max(length, other) > MAX_LENGTH_RATIO * min(length, other)


def _cached_share(run: Run) -> float | None:
    """Return the share of prompt tokens that hit the prefix cache, as counted or as implied by a shared prefix."""
    tokens, prefix = run.summary.input_tokens, run.settings.get("random_prefix_len")
    if tokens and run.cached_tokens is not None:
        return run.cached_tokens / tokens
    if tokens and run.summary.completed and isinstance(prefix, int | float):
        return min(1, prefix * run.summary.completed / tokens)
    return None


def _replicas(windows: Windows, capacity: float, inputs: float, outputs: float, price: float | None) -> Replicas:
    """Size each window so that no replica gets more requests or tokens a second than it was shown to serve."""
    load = np.maximum.reduce([windows.requests, windows.input_tokens / inputs, windows.output_tokens / outputs])
    by_window = [replicas_for(rate, capacity) for rate in load.tolist()]
    fixed_hours = max(by_window) * int(windows.seconds.sum()) / 3600
    following_hours = int(windows.seconds @ np.array(by_window)) / 3600
    requests = windows.requests * windows.seconds
    return Replicas(
        peak=max(by_window),
        peak_at_s=int(load.argmax()) * windows.window_s,
        peak_by_requests=replicas_for(windows.requests.max(), capacity),
        fixed_hours=fixed_hours,
        following_hours=following_hours,
        fixed_cost=price and price * fixed_hours,
        following_cost=price and price * following_hours,
        share_in_long_windows=requests[load > MAX_LENGTH_RATIO * windows.requests].sum() / requests.sum(),
        by_window=by_window,
    )


def _sort(fleets: list[Fleet], curves: Sequence[Curve]) -> None:
    """Put a workload's cheapest fleet first or, unless all have a price, its smallest."""
    priced = all(fleet.replicas.fixed_cost for fleet in fleets if fleet.replicas)

    def rank(fleet: Fleet) -> tuple[float, ...]:
        if not (replicas := fleet.replicas):
            return (1,)
        curve, size = curves[fleet.curve], (priced and replicas.fixed_cost) or replicas.peak
        return 0, curve.workload, size, replicas.following_hours, -(curve.max_rate_within_slo or 0)

    fleets.sort(key=rank)
