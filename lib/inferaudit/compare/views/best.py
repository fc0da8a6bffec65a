"""The best group in plain words: of one workload, or of each of several."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.compare.capacity.view import load_effect
from inferaudit.compare.report import CompareReport, Group
from inferaudit.compare.views.answer import (
    Answer,
    Columns,
    heading,
    median_of,
    name_among_rivals,
    short_workload_names,
    table_of,
    workload_name,
)
from inferaudit.compare.views.matchups import contest_sentences
from inferaudit.compare.views.standings import Standings, standings_by_workload
from inferaudit.results.checks.review import MAX_FAILURE_RATE
from inferaudit.results.metric import figure_name
from inferaudit.text import count, number
from inferaudit.view import Table

_MAX_GROUPS_IN_OVERVIEW, _MAX_CONTESTS = 12, 2


def best_answer(report: CompareReport) -> Answer:
    """Answer for runs that are all of one workload."""
    standings = next(iter(standings_by_workload(report).values()))
    best, latency = standings.best if standings.is_decided else None, standings.axes.latency
    shown = [figure for figure in (standings.figure, latency) if best and figure and best.sound_median(figure)]
    key_figures = {_title(figure): median_of(best, figure) for figure in shown if best}
    basis = [*load_effect(report, standings.groups[0].workload), *_caveats(report, best)]
    return Answer(best_sentence(report, standings), basis, _ranking_table(report, standings), key_figures)


def _title(figure: str) -> str:
    """Return "TTFT p95" for a latency, and "Output throughput" for a rate."""
    first_word, space, rest = figure_name(figure).partition(" ")
    return (first_word.upper() if figure.endswith("_ms") else first_word.capitalize()) + space + rest


def best_sentence(report: CompareReport, standings: Standings) -> str:
    if not (best := standings.best):
        return _why_no_best(standings)
    if not standings.is_decided:
        return "No config is shown to lead: no two of them ran at the same load, with a figure in common."
    scope = " of the runs that could be read" if report.gaps else ""
    scope += f" within {report.slo.describe()}" if report.slo else ""
    value = f"{'median ' * (best.repeats > 1)}{figure_name(standings.figure)} {median_of(best, standings.figure)}"
    name = name_among_rivals(report, best) or "its only group"
    if close := [group for group in standings.groups if group.label in standings.ties]:
        rivals = f"{len(close):,} other groups" if len(close) > 1 else name_among_rivals(report, close[0])
        return f"Too close to call{scope}: {name}, with {value}, ties with {rivals}."
    return f"Best{scope}: {name}, with {value}."


def _why_no_best(standings: Standings) -> str:
    groups = standings.groups
    if all(group.broken for group in groups):
        return "No best group: each has a broken run."
    reasons = (group.why_not_best for group in groups if group.mean("output_throughput"))
    if not standings.slo and (why := next(filter(None, reasons), None)):
        return f"No best group: the runs that could decide are in doubt or failed (for one, {why})."
    if not standings.slo:
        return f"No best group: none has a known throughput with at most {MAX_FAILURE_RATE:.0%} of its requests failed."
    slo = standings.slo.describe()
    if any(group.meets_slo for group in groups):
        return f"No best group: those that meet {slo} failed requests, did not hold their load, or have no throughput."
    return f"No group {'meets' if all(group.meets_slo is False for group in groups) else 'is shown to meet'} {slo}."


def _caveats(report: CompareReport, best: Group | None) -> Iterator[str]:
    if report.slo and (unknown := sum(group.meets_slo is None for group in report.groups)):
        yield f"The runs of {unknown:,} of {len(report.groups):,} groups do not show whether they meet the SLOs."
    if best and best.repeats == 1:
        yield "The best group ran once, so its spread is unknown."
    if best and report.slo and report.slo.limits() and best.attainment is None:
        yield "It meets the SLOs by its saved percentiles: its requests are not stored."
    if broken := sum(bool(group.broken) for group in report.groups):
        yield f"A group with a broken run cannot be best, which rules out {count(broken, 'group')}."
    if "high_failure_rate" in report.finding_counts:
        yield f"A group cannot be best if over {MAX_FAILURE_RATE:.0%} of the requests of one of its runs failed."
    yield "Each figure is the median of a group's runs."


def _ranking_table(report: CompareReport, standings: Standings) -> Table:
    groups, figures = standings.groups, filter(None, (standings.figure, standings.axes.latency))
    columns: Columns = {
        "Group": [name_among_rivals(report, group) for group in groups],
        **{heading(figure): [number(group.sound_median(figure)) for group in groups] for figure in figures},
        "Result": [standings.result_of(group) for group in groups],
    }
    return table_of(columns, ("Group", "Result"))


def workloads_answer(report: CompareReport) -> Answer:
    by_workload = standings_by_workload(report)
    winners = [standings for standings in by_workload.values() if standings.best]
    table, key_figures = overview_table(report, by_workload), {"Workloads": f"{len(by_workload):,}"}
    contests = [] if report.slo else contest_sentences(report)[:_MAX_CONTESTS]
    basis = [*contests, "A workload is a model and a kind of requests. Only groups of one workload are rivals."]
    if not winners:
        everything = Standings(report.groups, report.axes.throughput, report.axes, set(), report.slo)
        return Answer(_why_no_best(everything), [*_caveats(report, None)], table, key_figures)
    if len(winners) <= 1 and (best := winners[0].best):
        only = f"No group is eligible in {count(len(by_workload) - 1, 'other workload')}."
        sentence = f"{workload_name(report, best.workload)}: {best_sentence(report, winners[0])}"
        return Answer(sentence, [only, *_caveats(report, best)], table, key_figures, best.workload)
    if report.slo:
        basis.insert(0, f"{len(winners):,} of them have a group that meets {report.slo.describe()}.")
    sentence = f"No config is best: these {len(by_workload):,} workloads are not rivals{_range(report, winners)}."
    return Answer(sentence, basis, table, key_figures)


def _range(report: CompareReport, winners: list[Standings]) -> str:
    figure, names = report.axes.throughput, short_workload_names(report)
    known = [standings.best for standings in winners if standings.best and standings.best.sound_median(figure)]
    if len(known) <= 1:
        return ""
    known.sort(key=lambda group: group.sound_median(figure) or 0)
    low, high = (f"{median_of(group, figure)} ({names[group.workload]})" for group in (known[0], known[-1]))
    return f", and their best groups run from {low} to {high}"


def overview_table(report: CompareReport, by_workload: dict[int, Standings]) -> Table:
    """Show each workload's best group, or every group if there are few."""

    def described(standings: Standings, group: Group) -> str:
        problem = standings.problem_of(group)
        return " ".join(filter(None, (name_among_rivals(report, group), problem and f"({problem})")))

    figure, names = report.axes.throughput, short_workload_names(report)
    is_whole = len(report.groups) <= _MAX_GROUPS_IN_OVERVIEW
    order = sorted(by_workload.values(), key=lambda s: (not s.best, -(s.groups[0].sound_median(figure) or 0)))
    rows = [(standings, group) for standings in order for group in standings.groups[: None if is_whole else 1]]
    columns: Columns = {
        "Workload": [names[group.workload] for _, group in rows],
        heading(figure): [number(group.sound_median(figure)) for _, group in rows],
        "Group": [described(standings, group) for standings, group in rows],
    }
    return table_of(columns, ("Workload", "Group"))
