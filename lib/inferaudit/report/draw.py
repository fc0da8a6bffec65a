"""From a report, live or saved, to its page."""

from __future__ import annotations

import os
from dataclasses import replace
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from inferaudit.errors import DamagedFile, InputError
from inferaudit.report import plots
from inferaudit.report.page import Page, html_of
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_document
from inferaudit.runtime.scope import entry_point

# By schema: the job, which names both its report's package and its page's module, and the model.
_KINDS = {
    "action-aware-constraint-pilot-audit-v0": ("regime", "RegimeReport"),
    "inferaudit-diagnose-v1": ("diagnose", "DiagnoseReport"),
    "inferaudit-compare-v1": ("compare", "CompareReport"),
    "inferaudit-acceptance-v1": ("acceptance", "AcceptanceReport"),
    "inferaudit-trials-v1": ("trials", "TrialsReport"),
    "inferaudit-bank-v1": ("bank", "BankReport"),
}
_NO_PAGE = f"there are pages for the reports of {', '.join(job for job, _ in _KINDS.values())} only"


def page_of(report: Any) -> Page:
    if (kind := _KINDS.get(getattr(report, "schema_name", ""))) is None:
        raise InputError(_NO_PAGE)
    with plots.style():
        page: Page = import_module(f"inferaudit.report.{kind[0]}").page(report)
    damaged = any(finding.severity == "error" for finding in report.findings)
    return replace(
        page, tone="bad" if damaged else page.tone, findings=report.findings, finding_counts=report.finding_counts
    )


@entry_point
def draw_report(report: BaseModel | str | os.PathLike[str]) -> str:
    """One self-contained HTML page, from a job's report or the path of a saved one."""
    if isinstance(report, BaseModel):
        return html_of(page_of(report))
    if (file := storage.find(path := os.fspath(report))) is None:
        raise InputError(f"{path}: no such file")
    document = read_document(file)
    schema = document.value.get("schema") if isinstance(document.value, dict) else None
    if not isinstance(schema, str) or schema not in _KINDS:
        raise DamagedFile(path, _NO_PAGE, document.line_of(["schema"]))
    job, model = _KINDS[schema]
    saved = document.validate(getattr(import_module(f"inferaudit.{job}.report"), model))
    try:
        return html_of(page_of(saved))
    except (LookupError, ValueError) as error:  # it has the right keys, but was edited into contradicting itself
        raise DamagedFile(path, f"the report's parts do not agree ({type(error).__name__})", document.line) from None
