"""The answer as a comment for a pull request."""

from __future__ import annotations

from inferaudit import markdown
from inferaudit.text import count
from inferaudit.trials.report import TrialsReport
from inferaudit.trials.view import view
from inferaudit.trials.views import tables
from inferaudit.view import Note

_ERRORS_SHOWN = 3


def summary(report: TrialsReport) -> str:
    answer, pairs = view(report), tables.pairs(report)
    errors = [finding for finding in report.findings if finding.severity == "error"][:_ERRORS_SHOWN]
    notes = [
        *(f"{error.place}: {error.message}".removeprefix(": ") for error in errors),
        *(block.text if isinstance(block, Note) else block for block in answer.basis),
    ]
    headers = [header.replace("\n", " ") for header in pairs.headers]
    rows = [["-" if cell is None else str(cell) for cell in row] for row in pairs.rows[: markdown.MAX_ROWS]]
    table = markdown.table(headers, rows, pairs.total_rows - len(rows), "pair") if rows else ""
    last_line = f"Paired by question, with 95% intervals, from {count(report.trials, 'trial')}."
    return markdown.comment(answer.answer, notes, table, report.finding_counts, answer.next_step, last_line)
