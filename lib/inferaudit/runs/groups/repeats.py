"""Whether the runs of a group really are repeats of one measurement."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from inferaudit.findings import Findings
from inferaudit.results.metric import figure_name, unit_of
from inferaudit.runs.groups.group import FAULTS, MISLEADING, Group
from inferaudit.runs.run import Run
from inferaudit.runs.settings import is_inferred, varying

MAX_WORK_DIFFERENCE = 0.05
# TTFT and the tails are left out: they jump between true repeats.
_STEADY = ("output_throughput", "request_throughput", "tpot_p50_ms", "e2e_p50_ms")
_LEAST_GAP, _GAP_OVER_SPREAD = 0.15, 4
_FAR_APART = 1.3


def check_repeats(group: Group, findings: Findings) -> None:
    if len(runs := group.runs) < 2:
        return
    if ignored := [key for key in varying(runs) if key != "name" and not is_inferred(runs, key)]:
        findings.warn("mixed_group", f"the runs of {group.name} are not repeats: they differ in {', '.join(ignored)}")
        return
    sound = [run for run in runs if not run.has_finding(*FAULTS, *MISLEADING)]
    for figure in _STEADY:
        by_value = {run.figures[figure]: run for run in sound if figure in run.figures}
        values = [run.figures[figure] for run in sound if figure in run.figures]
        if clusters := two_clusters(values) or (_far_apart(values) if figure.endswith("throughput") else None):
            low, high = (
                f"{len(side)} near {fmean(side):,.4g} {unit_of(figure)} (such as {by_value[side[0]].path})"
                for side in clusters
            )
            findings.warn(
                "mixed_group",
                f"the runs of {group.name} do not look like repeats: their {figure_name(figure)} falls in two "
                f"clusters, {low} and {high}. If they are two deployments or builds, label them with --label-from",
            )
            group.is_mixed = True
            return


def _far_apart(values: Sequence[float]) -> tuple[list[float], list[float]] | None:
    """Split values whose middle half is wider than any noise. Of fewer than five, that is all of them."""
    ordered = sorted(values)
    middle = ordered[(quarter := (len(ordered) - 1) // 4) : len(ordered) - quarter]
    if not middle or middle[-1] <= _FAR_APART * middle[0]:
        return None
    halfway = (middle[0] + middle[-1]) / 2
    return [value for value in ordered if value <= halfway], [value for value in ordered if value > halfway]


def two_clusters(values: Sequence[float]) -> tuple[list[float], list[float]] | None:
    """Split at the widest gap, if it is large and dwarfs the spread on both sides. One outlier is not a cluster."""
    ordered = sorted(values)
    if len(ordered) < 4:
        return None
    cut = max(range(2, len(ordered) - 1), key=lambda place: ordered[place] - ordered[place - 1])
    low, high = ordered[:cut], ordered[cut:]
    gap, spread = high[0] - low[-1], max(low[-1] - low[0], high[-1] - high[0])
    # The range of many values is wider than that of two, so a smaller multiple of it is as clear.
    needed = _GAP_OVER_SPREAD if min(len(low), len(high)) == 2 else _GAP_OVER_SPREAD / 2
    return (low, high) if gap > _LEAST_GAP * low[-1] and gap > needed * spread else None


def check_equal_work(runs: Sequence[Run], who: str, findings: Findings) -> None:
    for side in ("input", "output"):
        work = [
            tokens / run.summary.completed
            for run in runs
            if run.summary.completed and (tokens := getattr(run.summary, f"{side}_tokens")) is not None
        ]
        if work and max(work) > (1 + MAX_WORK_DIFFERENCE) * min(work):
            findings.warn(
                "unequal_work",
                f"{who} did unequal work: from {min(work):,.1f} to {max(work):,.1f} {side} tokens per request",
            )
