"""What an ingest reports: each file's status, the runs that it added, and its findings."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.ingest.report import FileStatus, IngestedRun, Status
from inferaudit.results.detect import UNKNOWN
from inferaudit.results.sources import Source
from inferaudit.results.tables.hints import column_hint
from inferaudit.runs.loading.copies import REPEATS_SAVED, warn_of_copy
from inferaudit.runs.loading.files import rejected
from inferaudit.runs.loading.inputs import InputFiles
from inferaudit.runs.loading.read import FileReading
from inferaudit.runs.report import Gap
from inferaudit.runs.run import Run, RunSet
from inferaudit.runtime.storage import File


@dataclass
class Account:
    files: dict[str, FileStatus] = field(default_factory=dict)
    added: list[IngestedRun] = field(default_factory=list)
    unchanged_traces: list[IngestedRun] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    gaps: list[Gap] = field(default_factory=list)
    """The rejected and missing files that the store should remember."""

    def mark(self, source: Source, status: Status, reason: str | None = None) -> None:
        artifact = None if status == "skipped" else source.artifact_id
        for file in filter(None, (source.file, source.summary, source.inputs)):
            why = reason if file is source.file else f"it goes with {os.path.basename(source.file.path)}"
            self.files[file.path] = FileStatus(path=file.path, status=status, reason=why, artifact_id=artifact)

    def mark_same_bytes(self, source: Source, original: str) -> None:
        self.mark(source, "unchanged", f"the same bytes as {original}")
        if source.kind != "sweep_failure":
            warn_of_copy(source.file.path, None, original, self.findings)

    def add_trace(self, source: Source, reading: FileReading) -> None:
        self.findings.merge(reading.findings)
        if reading.findings.error_codes():
            gap = rejected(source.file.path, reading.findings.listed()[0])
            self.gaps.append(gap.model_copy(update={"code": "rejected_trace", "cause": None}))

    def add_runs(self, runs: Sequence[Run]) -> None:
        for run in runs:
            self.added.append(_ingested(run))
            for finding in run.findings:
                self.findings.add(finding)

    def mark_unchanged(self, source: Source, runs: Sequence[Run], reason: str | None = None) -> None:
        self.mark(source, "unchanged", reason)
        self.unchanged_traces += [_ingested(run) for run in runs if run.summary.trace]

    def add_the_rest(self, inputs: InputFiles, run_set: RunSet, stored_paths: set[str]) -> None:
        """Add the gaps and findings of the set of runs, and the files that hold none. `stored_paths` are not lost."""
        gaps = [gap for gap in run_set.gaps if gap.code != "missing_run" or gap.path not in stored_paths]
        self.gaps += [gap for gap in gaps if gap.code != "sweep_failure"]  # a failure is stored as a file of its own
        causes = {gap.cause.path: gap.cause for gap in gaps if gap.cause}
        for gap in (gap for gap in gaps if not gap.cause):
            self.findings.warn(gap.code, gap.message, gap.path, gap.line)
        for finding in (finding for finding in run_set.findings.listed() if finding.code != "unknown_format"):
            code = "damaged_file" if finding.code == "unreadable_file" else finding.code
            severity = "error" if finding.path in causes else finding.severity  # any rejection fails an ingest
            self.findings.add(finding.model_copy(update={"code": code, "severity": severity}))
        for path, reason in run_set.skipped.items():
            self.files.setdefault(path, FileStatus(path=path, status="skipped", reason=reason))
        of_servers = {run.server.path for run in run_set.runs if run.server}
        for file in inputs.files:
            status, cause = self.files.get(file.path), causes.get(file.path)
            if status and status.status != "skipped":
                continue
            reason = (status and status.reason) or ("it goes with the runs that it served" if not cause else UNKNOWN)
            is_named_unknown = (
                file.path in inputs.given.files and file.path not in inputs.repeats and reason != REPEATS_SAVED
            )
            if cause and cause.code != "unknown_format":
                self.files[file.path] = FileStatus(path=file.path, status="rejected", reason=cause.message)
            elif cause or (is_named_unknown and status and file.path not in of_servers):
                self._reject_unknown(file, cause.message if cause else reason)
            else:
                self.files[file.path] = FileStatus(path=file.path, status="skipped", reason=reason)

    def _reject_unknown(self, file: File, reason: str) -> None:
        with suppress(DamagedFile):
            if reason == UNKNOWN and (hint := column_hint(file)):
                reason = f"{reason}; {hint}"
        self.files[file.path] = FileStatus(path=file.path, status="rejected", reason=reason)
        self.findings.error("unknown_format", reason, file.path, 1)


def _ingested(run: Run) -> IngestedRun:
    fields = {name: getattr(run, name) for name in ("run_id", "artifact_id", "name", "path", "date")}
    measurements = {measurement.name: float(measurement.value) for measurement in run.measurements}
    warnings = list(dict.fromkeys(finding.code for finding in run.findings))
    return IngestedRun(**vars(run.summary), **fields, warnings=warnings, measurements=measurements)
