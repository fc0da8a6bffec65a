"""Everything about one workload at a time: its best group, its charts, why the others missed, and its files."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.compare.capacity.view import curve_blocks
from inferaudit.compare.report import CompareReport, Estimate, Group
from inferaudit.compare.views.answer import (
    Answer,
    Columns,
    good_share,
    heading,
    name_among_rivals,
    table_of,
    workload_name,
)
from inferaudit.compare.views.best import best_sentence, overview_table
from inferaudit.compare.views.charts import pareto_front
from inferaudit.compare.views.matchups import matchup_blocks
from inferaudit.compare.views.standings import Standings, standings_by_workload
from inferaudit.results.metric import figure_name
from inferaudit.text import number
from inferaudit.view import MAX_ROWS, Block, Choice, Note, Section, Table, more

_MAX_WORKLOADS, _MIN_ROWS = 100, 20
_EXTRAS = {
    "Tokens\na round": "tokens_per_round",
    "Per GPU\ntok/s": "throughput_per_gpu",
    "Cost of 1M\noutput tokens": "cost_per_million_output_tokens",
}


def workloads_section(report: CompareReport, answer: Answer) -> Section:
    """Show each workload in turn. They share one budget of rows, which keeps the page small."""
    by_workload = standings_by_workload(report)
    shown = sorted(by_workload, key=lambda workload: workload != answer.workload)[:_MAX_WORKLOADS]
    max_rows = max(_MIN_ROWS, MAX_ROWS // len(shown))
    options = [Section(workload_name(report, at), _blocks(report, by_workload[at], max_rows)) for at in shown]
    if len(options) <= 1:
        blocks = [block for block in options[0].blocks if not _is_in(answer, block)]
        return Section("The runs", [*blocks, _note(report)])
    return Section(
        "Each workload", [Choice("Workload", options), _note(report), more(len(by_workload) - len(shown), "workloads")]
    )


def overview_section(report: CompareReport, answer: Answer) -> Section | None:
    table = overview_table(report, standings_by_workload(report))
    is_new = not _is_in(answer, table)
    return (
        Section("All workloads", [table])
        if len(report.workloads) > 1 and is_new and report.passed is not False
        else None
    )


def _is_in(answer: Answer, block: Block) -> bool:
    if isinstance(block, Table) and answer.table:
        return block.rows == answer.table.rows
    return block == answer.sentence


def _blocks(report: CompareReport, standings: Standings, max_rows: int) -> list[Block]:
    groups, is_ranked = standings.groups[:max_rows], report.passed is not False
    curves = curve_blocks(report, groups[0].workload, max_rows)
    matchups = matchup_blocks(report, groups[0].workload) if is_ranked else []
    best = best_sentence(report, standings) if is_ranked else None
    first: list[Block] = [best, *curves]
    last = matchups
    if matchups and not report.slo:
        first, last = [*matchups, f"Next are all its groups, at whatever load. {best}"], curves
    return [
        *first,
        pareto_front(report, groups, standings.axes, standings.is_decided) if is_ranked else None,
        _figures(report, standings, groups, is_ranked),
        more(len(standings.groups) - len(groups), "groups"),
        *last,
        *_files(report, groups, max_rows),
    ]


def _figures(report: CompareReport, standings: Standings, groups: Sequence[Group], is_ranked: bool) -> Table:
    def with_margins(figure: str) -> list[str | None]:
        return [_with_margin(group.figures.get(figure)) for group in groups]

    ranked_by, has_repeats = standings.figure, any(group.repeats > 1 for group in groups)
    figures = filter(None, (standings.axes.throughput, standings.axes.latency, "goodput"))
    columns: Columns = {
        "Group": [name_among_rivals(report, group) for group in groups],
        f"Median\n{heading(ranked_by)}": [number(g.sound_median(ranked_by)) if has_repeats else None for g in groups],
        **{heading(figure): with_margins(figure) for figure in figures},
        "Good\nrequests": [None if group.attainment is None else good_share(group.attainment) for group in groups],
        **{header: [number(getattr(group, name)) for group in groups] for header, name in _EXTRAS.items()},
        "Runs": [group.repeats for group in groups],
        "Result": [_result(standings, group) if is_ranked else standings.problem_of(group) for group in groups],
    }
    return table_of(columns, ("Group", "Result"))


def _result(standings: Standings, group: Group) -> str:
    is_worth_a_look = group.pareto and not group.best and not group.why_not_best
    return ", ".join(filter(None, (standings.result_of(group), "on the Pareto front" * is_worth_a_look)))


def _with_margin(value: Estimate | None) -> str | None:
    if value is None:
        return None
    digits = 0 if value.mean >= 100 else 1 if value.mean >= 10 else 2 if value.mean >= 0.1 or not value.mean else 4
    text = f"{value.mean:,.{digits}f}"
    if value.interval is None:
        return text
    margin, step = value.interval.high - value.mean, 10.0**-digits
    if margin > value.mean:
        return f"{text} (0 to {value.interval.high:,.{digits}f})"
    # A small margin must not be rounded to zero.
    return f"{text} ±{max(margin, step) if margin > 1e-9 * value.mean else 0:,.{digits}f}"


def _files(report: CompareReport, groups: Sequence[Group], max_rows: int) -> list[Block]:
    files = [(path, group) for group in groups for path in dict.fromkeys(group.paths)]
    rows = files[:max_rows]
    columns: Columns = {
        "File": [path for path, _ in rows],
        "Group": [name_among_rivals(report, group) for _, group in rows],
        "Settings in full": ["" if group.name.endswith(group.label) else group.label for _, group in rows],
    }
    return [table_of(columns, columns, paths="File"), more(len(files) - len(rows), "files")]


def _note(report: CompareReport) -> Note:
    note = "Groups are ranked by the median of their runs that do not mislead. Other figures are means over the runs, "
    note += "± their 95% interval."
    if latency := report.axes.latency:
        note += f" A latency such as {figure_name(latency)} is the mean of the runs' own, not a pooled percentile."
    if not (report.slo and report.slo.limits()) and any(group.figures["goodput"] for group in report.groups):
        note += " Goodput is each tool's own, under its own limits. Recompute it with a limit such as --slo ttft=500."
    return Note(note)
