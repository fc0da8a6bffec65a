"""A replay's answer: that of `acceptance` on its dumps, and what became of each document."""

from __future__ import annotations

from inferaudit.acceptance.view import view as acceptance_view
from inferaudit.replay.report import ReplayReport
from inferaudit.text import count
from inferaudit.view import Section, Table, View, first_errors


def view(report: ReplayReport) -> View:
    rows = ((own.name, own.status.replace("_", " "), own.tokens, own.rows) for own in report.documents)
    documents = Section("Documents", [Table(("Path", "Status", "Tokens", "Rows"), rows, 2)])
    if report.exit_code:
        answer = "The chunk gate failed." if report.gate_failed else "The replay is not complete."
        return View(report.corpus, answer, first_errors(report.findings), [documents])
    if not report.acceptance:
        return View(
            report.corpus, f"Replayed {count(len(report.documents), 'document')}, with no drafts.", [], [documents]
        )
    measured = acceptance_view(report.acceptance)
    return View(report.corpus, measured.answer, measured.actions, [*measured.sections, documents])
