"""A group's figures, and whether groups can fairly be compared."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from inferaudit.benchmarks.slo import Slo
from inferaudit.compare import goodput
from inferaudit.compare.report import FIGURES, Estimate, Group
from inferaudit.compare.runs import Stored, label, varying
from inferaudit.findings import Findings
from inferaudit.stats.intervals import t_interval

MAX_WORK_DIFFERENCE = 0.05


def summarise(runs: Sequence[Stored], keys: Sequence[str], slo: Slo | None, findings: Findings) -> Group:
    key = {name: runs[0].settings.get(name) for name in keys}
    if ignored := [name for name in varying(runs) if name != "name"]:
        findings.warn("mixed_group", f"the runs of {label(key)} are not repeats: they differ in {', '.join(ignored)}")
    return Group(
        label=label(key),
        key=key,
        repeats=len(runs),
        run_ids=[run.run_id for run in runs],
        paths=[run.path for run in runs],
        figures={figure: _estimate([getattr(stored.run, figure) for stored in runs]) for figure in FIGURES},
        input_tokens_per_request=_ratio(runs, "input_tokens", "completed"),
        output_tokens_per_request=_ratio(runs, "output_tokens", "completed"),
        failure_rate=_ratio(runs, "failed", "requests"),
        all_failed_runs=sum(stored.run.completed == 0 for stored in runs),
        attainment=goodput.attainment(runs),
        meets_slo=goodput.meets(runs, slo) if slo else None,
    )


def _estimate(values: Sequence[float | None]) -> Estimate | None:
    """The mean of only some repeats would hide the ones that went wrong."""
    known = [value for value in values if value is not None]
    return Estimate(mean=fmean(known), interval=t_interval(known), values=known) if len(known) == len(values) else None


def _ratio(runs: Sequence[Stored], part: str, whole: str) -> float | None:
    parts, wholes = ([getattr(stored.run, name) for stored in runs] for name in (part, whole))
    return None if None in parts or None in wholes or not sum(wholes) else float(sum(parts) / sum(wholes))


def check_equal_work(runs: Sequence[Stored], who: str, findings: Findings) -> None:
    for side in ("input", "output"):
        work = [tokens for run in runs if (tokens := _ratio([run], f"{side}_tokens", "completed")) is not None]
        if work and max(work) > (1 + MAX_WORK_DIFFERENCE) * min(work):
            findings.warn(
                "unequal_work",
                f"{who} did unequal work: from {min(work):,.1f} to {max(work):,.1f} {side} tokens per request",
            )
