"""The answer as a comment for a pull request."""

from __future__ import annotations

from inferaudit import markdown
from inferaudit.text import count
from inferaudit.trials import verdict
from inferaudit.trials.report import TrialsReport
from inferaudit.trials.view import view


def summary(report: TrialsReport) -> str:
    answer, (headers, rows) = view(report), verdict.rows(report)
    shown = rows[: markdown.MAX_ROWS]
    table = markdown.table(headers, shown, len(rows) - len(shown), "pair") if rows else ""
    last_line = f"Paired by question, with 95% intervals, from {count(report.trials, 'trial')}."
    return markdown.comment(answer.answer, answer.basis, table, report.finding_counts, answer.next_step, last_line)
