"""The ingest report."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import Field

from inferaudit.base_report import Report
from inferaudit.models import Model
from inferaudit.results.parsed import Summary

Status = Literal["ingested", "unchanged", "skipped", "rejected"]


class FileStatus(Model):
    path: str
    status: Status
    reason: str | None = None
    artifact_id: str | None = None


class IngestedRun(Summary):
    run_id: str
    artifact_id: str
    name: str | None
    path: str
    date: datetime | None = None
    """When it was measured, in UTC, if its file says. A time without a zone is taken as UTC."""
    warnings: list[str]
    """The codes of its findings."""
    measurements: dict[str, float]


class IngestReport(Report):
    MAIN_TABLE = "runs"

    schema_name: Literal["inferaudit-ingest-v1"] = Field("inferaudit-ingest-v1", alias="schema")
    store: str | None
    """Null if the files were only checked. `ingested` then means that a file was read and is sound."""
    commit_id: str | None
    """Null when nothing was new, not even a rejection."""
    files: list[FileStatus]
    runs: list[IngestedRun]
    """The runs that this ingest added."""
    unchanged_traces: list[IngestedRun] = []
    """The given traces that the store already held."""
    kv_tokens: int | None = None
    columns: dict[str, str] = {}
    """The `--column` flags that were given."""

    def _exit_code(self) -> int:
        return int(any(file.status == "rejected" for file in self.files))
