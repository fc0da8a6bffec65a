"""What to do about a comparison."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inferaudit.compare.capacity.fleet.view import fleet_steps
from inferaudit.compare.capacity.view import capacity_step
from inferaudit.compare.report import CompareReport
from inferaudit.view import Block

_RESTORE = "Restore the rejected or missing runs, or run them again. Then repeat the comparison."
_SEPARATE = "Separate the runs that are not repeats, with --by KEY or --label-from, before you choose."
_ONE_WORKLOAD = "To look at one workload, give only its files, or add --where KEY=VALUE."


def next_step(report: CompareReport, workload: int | None) -> Sequence[Block]:
    """`workload` is the one that the headline is about."""
    if report.passed is not None:
        return [_after_gate(report)]
    if report.gaps:
        return [_RESTORE]
    if report.comparisons:
        return ["To fail a build that is worse, add a limit such as --max-regression 5%."]
    if report.trace:
        return fleet_steps(report)
    has_several_best = sum(group.best for group in report.groups) > 1
    if workload is None and has_several_best and len(report.groups) > len(report.workloads):
        return [_ONE_WORKLOAD]
    return [capacity_step(report, workload) or _choice(report)]


def other_steps(report: CompareReport) -> Iterator[Block]:
    if report.comparisons:
        yield from fleet_steps(report)
    elif report.trends:
        yield "To gate the latest build, add --baseline previous --max-regression 5%."
    if len(report.workloads) > 1:
        yield _ONE_WORKLOAD


def _after_gate(report: CompareReport) -> str:
    if any(pair.verdict == "regressed" for pair in report.comparisons):
        return "Hold this change back until you know why it is worse. Repeat both sides to rule out chance."
    if not report.passed:
        return "Run what is missing or could not be judged, with the same load on both sides. Then gate again."
    return _RESTORE if report.gaps else "Nothing to do: the gate passed."


def _choice(report: CompareReport) -> str:
    if report.target_rate or report.replica_hour_price:
        return "Run one config at several request rates, and compare those runs under an --slo."
    if not (winners := [group for group in report.groups if group.best]):
        if not report.slo and "mixed_group" in report.finding_counts:
            return _SEPARATE
        if not report.slo or any(group.broken or group.meets_slo for group in report.groups):
            return "Find out why the runs failed or lack a throughput, and run them again."
        if any(group.meets_slo is None for group in report.groups):
            return "Run again, and save per-request latencies or the percentiles that your SLO limits."
        return "Run again at a lower load, to find what one replica holds within the SLO."
    if len(report.groups) == len(report.workloads):
        return "Run another config on the same requests, so that there is something to compare."
    if "unequal_work" in report.finding_counts:
        return "Run every config on the same requests before you choose."
    if "mixed_group" in report.finding_counts:
        return _SEPARATE
    if report.too_close_to_call or any(group.repeats == 1 for group in winners):
        return "Repeat the runs of the leading groups before you choose."
    if not report.slo:
        return "This ranks by throughput alone. To allow for latency, add an SLO, such as --slo ttft_p99=1000."
    return "Use each workload's best group." if len(winners) > 1 else f"Use {report.name_of(winners[0].label)}."
