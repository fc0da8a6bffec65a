"""A replay's answer: that of `acceptance` on its dumps, and what became of each document."""

from __future__ import annotations

from dataclasses import replace

from inferaudit.acceptance.view import view as acceptance_view
from inferaudit.replay.report import ReplayReport
from inferaudit.text import count
from inferaudit.view import Section, Table, View, first_errors


def view(report: ReplayReport) -> View:
    rows = ((own.name, own.status.replace("_", " "), own.tokens, own.rows) for own in report.documents)
    documents = Section("Documents", [Table(("Path", "Status", "Tokens", "Rows"), rows, 2)])
    if report.gate_failed:
        answer = "The chunk gate failed."
        remedy = "Do not use the figures until a replay of this model in float32 passes the gate."
    elif report.exit_code:
        answer, remedy = "The replay is not complete.", "Fix or remove the documents with errors, and replay again."
    elif not (done := sum(own.status != "skipped" for own in report.documents)):
        answer = "Nothing was replayed: every document is too short."
        remedy = "Give longer documents. For short answers in chats, lower --stride."
    elif not report.acceptance:
        answer = f"Replayed {count(done, 'document')}, with no drafts."
        remedy = "Nothing to do, unless you meant to measure a drafter: that needs --dump DIR."
    else:
        measured = acceptance_view(report.acceptance)
        return replace(measured, subject=report.corpus, sections=[*measured.sections, documents], preamble="")
    return View(report.corpus, answer, first_errors(report.findings), [documents], next_step=[remedy])
