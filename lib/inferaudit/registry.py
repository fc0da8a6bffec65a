"""The jobs. The commands, the schemas, `inferaudit report` and the demo are built from this list."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inferaudit.base_report import Report
    from inferaudit.view import View

# Each is a package of this one, and the name of its command.
JOBS = (
    "inspect",
    "regime",
    "diagnose",
    "bank",
    "ingest",
    "compare",
    "predict",
    "acceptance",
    "replay",
    "trials",
)


def command_module(job: str) -> ModuleType:
    return import_module(f"inferaudit.{job}.command")


def report_model(job: str) -> type[Report]:
    model: type[Report] = getattr(import_module(f"inferaudit.{job}.report"), f"{job.capitalize()}Report")
    return model


def view_of(job: str, report: Report) -> View:
    view: View = import_module(f"inferaudit.{job}.view").view(report)
    view.findings, view.finding_counts = report.findings, report.finding_counts
    if report.exit_code:
        view.tone = "bad"
    return view
