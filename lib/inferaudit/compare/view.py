"""The comparison in plain words: the gate's verdict, capacity, the best groups, and the runs that cannot be trusted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from inferaudit.compare.capacity.fleet.view import fleet_answer, fleet_section
from inferaudit.compare.capacity.view import capacity_answer, capacity_sections
from inferaudit.compare.gate.view import gate_answer, gate_section
from inferaudit.compare.groups_view import group_sections, median_of
from inferaudit.compare.history.view import trend_section
from inferaudit.compare.matchups_view import matchup_answer, matchup_section
from inferaudit.compare.next_step import next_step
from inferaudit.compare.reading_view import how_runs_were_read
from inferaudit.compare.report import CompareReport, Group
from inferaudit.results.checks.review import BROKEN, MAX_FAILURE_RATE
from inferaudit.results.metric import figure_name
from inferaudit.runs.report import describe_gaps
from inferaudit.text import count
from inferaudit.view import Block, Section, View, more

_UNTRUSTED = {"high_failure_rate", "summary_mismatch", *BROKEN}
_MAX_LISTED = 20


def view(report: CompareReport) -> View:
    winners = [group for group in report.groups if group.best]
    capacity = capacity_answer(report)
    best = matchup_answer(report) if _leads_with_matchups(report) else [_best(report, winners)]
    # Capacity is the question once a load or an SLO is given for one workload.
    asked = report.trace or report.target_rate or report.replica_hour_price or (report.slo and not report.workloads[1:])
    lines = [*gate_answer(report), *fleet_answer(report), *(capacity + best if asked else best + capacity)]
    actions: list[Block] = [*lines[1:], *_caveats(report, winners), *how_runs_were_read(report)]
    sections = [
        gate_section(report),
        fleet_section(report),
        matchup_section(report) if _leads_with_matchups(report) else None,
        _broken_runs(report),
        *capacity_sections(report),
        *group_sections(report),
        None if _leads_with_matchups(report) else matchup_section(report),
        trend_section(report),
    ]
    is_bad = report.passed is False or report.gaps or not (winners or report.matchups)
    tone: Literal["good", "act", "bad"] = "bad" if is_bad else "good" if report.passed else "act"
    return View(
        report.store, lines[0], actions, [section for section in sections if section], tone, next_step=next_step(report)
    )


def _leads_with_matchups(report: CompareReport) -> bool:
    """Under an SLO the best group is the one that holds the most load, which no matchup at one load shows."""
    return bool(report.matchups) and not report.slo


def _best(report: CompareReport, winners: list[Group]) -> str:
    slo = report.slo.describe() if report.slo else ""
    if len(report.groups) == len(report.workloads) > 1:
        return f"No config is best: these {len(report.workloads):,} workloads are not rivals{_range(report)}."
    if not slo and any(workload.configs > 1 for workload in report.workloads) and winners:
        return "No config is shown to lead: no two of them ran at the same load, with a figure in common."
    if winners[1:]:
        return (
            f"These runs cover {len(report.workloads):,} workloads (a model and a kind of requests). "
            "They are not rivals, so each has its own best group."
        )
    if winners and (figure := report.best_by):
        scope = (" of the runs that could be read" if report.gaps else "") + (f" within {slo}" if slo else "")
        value = f"{'median ' * (winners[0].repeats > 1)}{figure_name(figure)} {median_of(winners[0], figure)}"
        if close := report.too_close_to_call:
            rivals = f"{len(close):,} other groups" if close[1:] else report.name_of(close[0])
            return f"Too close to call{scope}: {report.name_of(winners[0].label)}, with {value}, ties with {rivals}."
        return f"Best{scope}: {report.name_of(winners[0].label)}, with {value}."
    if all(group.broken for group in report.groups):
        return "No best group: each has a broken run."
    if not report.slo and (why := next((g.why_not_best for g in report.groups if g.mean("output_throughput")), None)):
        return f"No best group, and the runs that could decide are in doubt or failed. For one, {why}."
    if not report.slo:
        return f"No best group: none has a known throughput with at most {MAX_FAILURE_RATE:.0%} of its requests failed."
    if any(group.meets_slo for group in report.groups):
        return f"No best group: those that meet {slo} failed requests, did not hold their load, or have no throughput."
    verb = "meets" if all(group.meets_slo is False for group in report.groups) else "is shown to meet"
    return f"No group {verb} {slo}."


def _range(report: CompareReport) -> str:
    figure = report.axes.throughput
    if not (known := sorted((g for g in report.groups if g.mean(figure)), key=lambda g: g.sound_median(figure) or 0)):
        return ""
    low, high = (f"{median_of(group, figure)} ({group.name})" for group in (known[0], known[-1]))
    return f". They run from {low} to {high}"


def _caveats(report: CompareReport, winners: list[Group]) -> Iterator[str]:
    best = winners[0] if len(winners) == 1 else None
    if report.gaps:
        yield describe_gaps(report.gaps)
        yield "Those runs could change this answer."
    if best and report.workloads[1:] and not _leads_with_matchups(report):
        yield f"That is the best of one workload. No group is eligible in the {len(report.workloads) - 1:,} others."
    if best and best.repeats == 1:
        yield "The best group ran once, so its spread is unknown."
    if best and report.slo and report.slo.limits() and best.attainment is None:
        yield "It meets the SLOs by its saved percentiles: its requests are not stored."
    if report.slo and (unknown := sum(group.meets_slo is None for group in report.groups)):
        yield f"The runs of {unknown:,} of {len(report.groups):,} groups do not show whether they meet the SLOs."
    if (broken := sum(bool(group.broken) for group in report.groups)) and not _leads_with_matchups(report):
        yield f"A group with a broken run cannot be best, which rules out {count(broken, 'group')}."
    if "high_failure_rate" in report.finding_counts and not _leads_with_matchups(report):
        yield f"A group cannot be best if over {MAX_FAILURE_RATE:.0%} of the requests of one of its runs failed."
    if "unequal_work" in report.finding_counts:
        yield "The runs did unequal work, so their figures are not like for like."
    if "mixed_group" in report.finding_counts:
        yield "Some groups mix runs that are not repeats."


def _broken_runs(report: CompareReport) -> Section:
    reasons: defaultdict[str, list[str]] = defaultdict(list)
    codes, causes = _UNTRUSTED | {gap.code for gap in report.gaps}, [gap.cause for gap in report.gaps]
    repeated = {(cause.code, cause.path) for cause in causes if cause}  # their gaps' messages hold them
    for finding in report.findings:
        if finding.code in codes and (finding.code, finding.path) not in repeated:
            reasons[finding.path or "A run"].append(finding.message)
    lines = [
        f"{'/'.join(path.split('/')[-3:])}: {'; '.join(messages[:3])}."
        for path, messages in list(reasons.items())[:_MAX_LISTED]
    ]
    return Section("Broken runs", [*lines, more(len(reasons) - _MAX_LISTED, "files")])
