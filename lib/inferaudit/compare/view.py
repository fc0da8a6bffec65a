"""The comparison in plain words: the answer to the question that the flags ask, and then everything else."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from inferaudit.compare.capacity.fleet.view import fleet_answer, fleet_section
from inferaudit.compare.capacity.view import capacity_answer, capacity_section
from inferaudit.compare.gate.view import gate_answer, gate_section
from inferaudit.compare.history.view import trend_section
from inferaudit.compare.report import CompareReport
from inferaudit.compare.views.answer import Answer, model_of
from inferaudit.compare.views.best import best_answer, workloads_answer
from inferaudit.compare.views.matchups import matchup_answer
from inferaudit.compare.views.next_step import next_step, other_steps
from inferaudit.compare.views.reading import how_runs_were_read
from inferaudit.compare.views.workloads import overview_section, workloads_section
from inferaudit.runs.groups.group import FAULTS, MISLEADING
from inferaudit.runs.report import describe_gaps
from inferaudit.text import count
from inferaudit.view import Section, View, date_range

_MAX_BASIS = 5
_FIRST_CODES = (*FAULTS, *MISLEADING, "summary_mismatch", "candidate_is_copy", "mixed_group")
# Where fewer groups have a rival, the runs are about their workloads more than about configs.
_MIN_SHARE_WITH_RIVALS = 2 / 3


def view(report: CompareReport) -> View:
    asked, unasked = _answers(report)
    first, *others = asked
    basis = [*_gaps(report), *(answer.sentence for answer in others), *first.basis]
    rest = [*basis[_MAX_BASIS:], *(line for answer in others for line in answer.basis)]
    rest += [line for answer in unasked for line in (answer.sentence, *answer.basis) if line not in basis]
    sections = [
        gate_section(report),
        fleet_section(report),
        workloads_section(report, first),
        overview_section(report, first),
        capacity_section(report),
        trend_section(report),
        Section("More about these runs", [*dict.fromkeys(rest), *other_steps(report)]),
        Section("How the runs were read", list(how_runs_were_read(report))),
    ]
    return View(
        report.store,
        first.sentence,
        basis[:_MAX_BASIS],
        [section for section in sections if section],
        _tone(report),
        next_step=next_step(report, first.workload),
        table=first.table,
        model=model_of(report),
        dates=date_range(date for group in report.groups for date in group.dates),
        key_figures={**first.key_figures, "Runs": f"{report.runs:,} in {count(len(report.groups), 'group')}"},
        first_codes={*_FIRST_CODES, *(gap.code for gap in report.gaps)},
    )


def _answers(report: CompareReport) -> tuple[list[Answer], list[Answer]]:
    """Return the answers to what the flags ask, and the others. A build that failed its gate gets no praise."""
    capacity, ranking = capacity_answer(report), _ranking(report)
    is_sizing = report.target_rate or report.replica_hour_price or (report.slo and _all_have_curves(report))
    asked = list(filter(None, (gate_answer(report), fleet_answer(report), capacity if is_sizing else None)))
    unasked = [capacity] if capacity and not is_sizing else []
    if not asked:
        return [ranking], unasked
    return asked, unasked if report.passed is False else [ranking, *unasked]


def _all_have_curves(report: CompareReport) -> bool:
    return len({curve.workload for curve in report.curves}) == len(report.workloads)


def _ranking(report: CompareReport) -> Answer:
    """Choose the ranking. Under an SLO the best group holds the most load, which no matchup at one load shows."""
    if len(report.workloads) <= 1:
        return matchup_answer(report) if report.matchups and not report.slo else best_answer(report)
    with_rivals = sum(len(matchup.groups) for matchup in report.matchups)
    if not report.slo and with_rivals >= _MIN_SHARE_WITH_RIVALS * len(report.groups):
        return matchup_answer(report)
    return workloads_answer(report)


def _gaps(report: CompareReport) -> Iterator[str]:
    if report.gaps:
        yield f"{describe_gaps(report.gaps)} Those runs could change this answer."


def _tone(report: CompareReport) -> Literal["good", "act", "bad"]:
    has_ranking = report.matchups or any(group.best for group in report.groups)
    return "bad" if report.passed is False or report.gaps or not has_ranking else "good" if report.passed else "act"
