"""The comparison as a comment for a pull request."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit import markdown
from inferaudit.compare.gate.table import change_columns, percent, verdict_of
from inferaudit.compare.gate.view import notable, severity
from inferaudit.compare.report import Change, CompareReport, Comparison
from inferaudit.compare.view import view
from inferaudit.results.metric import figure_name, unit_of
from inferaudit.text import count, number
from inferaudit.view import Command

_MAX_CHANGES = 3


def summary(report: CompareReport) -> str:
    """Return the answer, its caveats, one short table and the next step."""
    answer = view(report)
    table = _comparisons(report) if report.comparisons else _groups(report)
    last_line = f"Means over repeats, from {count(report.runs, 'run')} in {count(len(report.groups), 'group')}."
    steps = [step.text if isinstance(step, Command) else step for step in answer.next_step]
    return markdown.comment(answer.answer, answer.basis, table, report.finding_counts, steps, last_line)


def _number(value: float | None) -> str:
    return number(value) or ""


def _comparisons(report: CompareReport) -> str:
    rows: list[list[str]] = []
    left = len(report.comparisons)
    for pair in sorted(report.comparisons, key=severity):
        if len(rows) >= markdown.MAX_ROWS:
            break
        rows += _rows(report.name_of(pair.group), pair)
        left -= 1
    headers = ["Group", "Figure", "Baseline", "Candidate", "Change", "Limit", "Verdict"]
    if report.passed is None and not any(row[-1] for row in rows):
        headers, rows = headers[:-2], [row[:-2] for row in rows]
    return markdown.table(headers, rows, left, "comparison")


def _rows(group: str, pair: Comparison) -> Iterator[list[str]]:
    changes = notable(pair)
    if pair.unknown_because:
        yield [group, *[""] * 5, "missing" if pair.missing else f"unknown: {pair.unknown_because}"]
    elif not changes:
        yield [group, "", "", "", "none", "", pair.verdict or ""]
    if not pair.unknown_because or pair.verdict == "regressed":
        yield from ([group, *_columns(change)] for change in changes[:_MAX_CHANGES])
        if rest := changes[_MAX_CHANGES:]:
            yield [group, count(len(rest), "more figure"), "", "", "", "", "regressed"]


def _columns(change: Change) -> list[str]:
    limit = "" if change.limit is None else percent(change.limit)
    return [*(text or "" for text in change_columns(change)), limit, verdict_of(change)]


def _heading(figure: str) -> str:
    return f"{figure_name(figure)} ({unit_of(figure)})"


def _groups(report: CompareReport) -> str:
    groups = sorted(report.groups, key=lambda group: (not group.best, not group.pareto))[: markdown.MAX_ROWS]
    wanted = (report.axes.throughput, report.axes.latency, "goodput")
    figures = [figure for figure in wanted if figure and any(group.figures.get(figure) for group in groups)]
    rows = (
        [
            group.name or group.label,
            str(group.repeats),
            *(_number(group.mean(figure)) for figure in figures),
            *([{True: "met", False: "missed", None: "unknown"}[group.meets_slo]] if report.slo else []),
            "broken" if group.broken or group.all_failed_runs else "best" if group.best else "",
        ]
        for group in groups
    )
    headers = ["Group", "Runs", *map(_heading, figures), *(["SLO"] if report.slo else []), "Note"]
    return markdown.table(headers, rows, len(report.groups) - len(groups), "group")
