"""A replay's answer: that of `acceptance` on its dumps, and what became of each document."""

from __future__ import annotations

from dataclasses import replace

from inferaudit.acceptance.view import view as acceptance_view
from inferaudit.replay.report import ReplayReport
from inferaudit.text import count
from inferaudit.view import Section, Table, View

_STATUS_ORDER = ("gate_failed", "unreadable", "skipped", "replayed", "reused")


def view(report: ReplayReport) -> View:
    documents, model = _documents(report), report.settings.model
    if report.gate_failed:
        answer = "The chunk gate failed."
        remedy = "Do not use the figures until a replay of this model in float32 passes the gate."
    elif report.exit_code:
        answer, remedy = "The replay is not complete.", "Fix or remove the documents with errors, and replay again."
    elif not (done := sum(document.status != "skipped" for document in report.documents)):
        answer = "Nothing was replayed: every document is too short."
        remedy = "Give longer documents. For short answers in chats, lower --stride."
    elif not report.acceptance:
        answer = f"Replayed {count(done, 'document')}, with no drafts."
        remedy = "Nothing to do, unless you meant to measure a drafter: that needs --dump DIR."
    else:
        measured = acceptance_view(report.acceptance)
        sections = [*measured.sections, Section("Documents", [documents])]
        return replace(measured, subject=report.corpus, model=model, sections=sections, preamble="")
    return View(report.corpus, answer, next_step=[remedy], table=documents, model=model)


def _documents(report: ReplayReport) -> Table:
    """Those that were not replayed come first."""
    ordered = sorted(report.documents, key=lambda document: _STATUS_ORDER.index(document.status))
    rows = ((document.name, document.status.replace("_", " "), document.tokens, document.rows) for document in ordered)
    return Table(("Path", "Status", "Tokens", "Rows"), rows, 2, paths=0).without_empty_columns()
