"""Whether the runs of a group really are repeats of one measurement."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from inferaudit.compare.figures import name, unit
from inferaudit.compare.loaded import StoredRun
from inferaudit.compare.report import Group
from inferaudit.compare.runs import varying
from inferaudit.findings import Findings

MAX_WORK_DIFFERENCE = 0.05
# TTFT and the tails are left out: they jump between true repeats.
_STEADY = ("output_throughput", "request_throughput", "tpot_p50_ms", "e2e_p50_ms")
_LEAST_GAP, _GAP_OVER_SPREAD = 0.15, 4


def check_repeats(group: Group, runs: Sequence[StoredRun], findings: Findings) -> None:
    if not runs[1:]:
        return
    if ignored := [key for key in varying(runs) if key != "name"]:
        findings.warn("mixed_group", f"the runs of {group.name} are not repeats: they differ in {', '.join(ignored)}")
        return
    for figure in _STEADY:
        if (estimate := group.figures[figure]) and (clusters := two_clusters(estimate.values)):
            low, high = (
                f"{len(own)} near {fmean(own):,.4g} {unit(figure)} (such as {runs[estimate.values.index(own[0])].path})"
                for own in clusters
            )
            findings.warn(
                "mixed_group",
                f"the runs of {group.name} do not look like repeats: their {name(figure)} falls in two clusters, "
                f"{low} and {high}. If they are two deployments or builds, label them with --label-from",
            )
            return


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


def check_equal_work(runs: Sequence[StoredRun], who: str, findings: Findings) -> None:
    for side in ("input", "output"):
        work = [
            tokens / stored.run.completed
            for stored in runs
            if stored.run.completed and (tokens := getattr(stored.run, f"{side}_tokens")) is not None
        ]
        if work and max(work) > (1 + MAX_WORK_DIFFERENCE) * min(work):
            findings.warn(
                "unequal_work",
                f"{who} did unequal work: from {min(work):,.1f} to {max(work):,.1f} {side} tokens per request",
            )
