"""Decides what becomes of each file that was read: its runs are new, stored already, or copies, or it is rejected."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inferaudit.ingest.account import Account
from inferaudit.ingest.existing import Existing
from inferaudit.ingest.rows import Accepted
from inferaudit.ingest.scan import SourceReadings
from inferaudit.results.sources import Source
from inferaudit.runs.loading.copies import REPEATS_SAVED, is_printed_form, warn_of_copy
from inferaudit.runs.loading.read import FileReading
from inferaudit.runs.run import Run
from inferaudit.runs.stored import row_of
from inferaudit.runtime import storage
from inferaudit.store.copies import Identity
from inferaudit.traces.read import FORMATS as TRACE_FORMATS

_CONTRADICTIONS = ("self_contradiction", "summary_mismatch", "request_accounting")


def judge(read: SourceReadings, existing: Existing, accepted: Accepted, account: Account) -> None:
    """Add the new runs to `accepted`, and give each file that holds runs its status."""
    copies = existing.copies_among([run for reading in read.new.values() for run in reading.runs], account.findings)
    for source, reading in read.new.items():
        if source.kind in TRACE_FORMATS:  # the set of runs has the findings of results
            account.add_trace(source, reading)
        if reading.findings.error_codes():
            _reject(source, reading, existing, account)
        elif reading.skipped:
            account.mark(source, "skipped", reading.skipped)
        else:
            _keep(source, reading, copies, existing, accepted, account)
        unwanted = [run for run in reading.runs if run in copies or source.artifact_id not in accepted.paths]
        ids = [run.run_id for run in unwanted] if reading.runs else [source.run_id()]
        accepted.leave_out(reading, ids + reading.restated)
    for source, reading in read.stored.items():
        account.mark_unchanged(source, reading.runs)
        if storage.identity(stored := existing.paths[source.artifact_id]) != storage.identity(source.file.path):
            account.mark_same_bytes(source, stored)
    for copy, source in read.same_bytes.items():
        if (first := account.files[source.file.path]).status in ("ingested", "unchanged"):
            account.mark_same_bytes(copy, source.file.path)
        else:
            account.mark(copy, first.status, first.reason)


def _reject(source: Source, reading: FileReading, existing: Existing, account: Account) -> None:
    cause = reading.findings.listed()[0]
    account.mark(source, "rejected", cause.message)
    if cause.code in _CONTRADICTIONS and source.artifact_id in existing.runs:  # an earlier release did not notice
        existing.replaced.add(source.artifact_id)


def _keep(
    source: Source,
    reading: FileReading,
    copies: Mapping[Run, Identity],
    existing: Existing,
    accepted: Accepted,
    account: Account,
) -> None:
    artifact, kept = source.artifact_id, [run for run in reading.runs if run not in copies]
    copied = [run for run in reading.runs if run in copies and not is_printed_form(run.identity(), copies[run])]
    for run in copied:
        warn_of_copy(run.path, run.line, copies[run].path, account.findings)
    stored = existing.runs.get(artifact, [])
    if reading.runs and not kept:
        account.mark(
            source, *(("unchanged", "its runs are stored from another file") if copied else ("skipped", REPEATS_SAVED))
        )
        existing.replaced |= {artifact} & existing.paths.keys()
    elif artifact in existing.sound and _rows(kept) == _rows(stored):
        account.mark_unchanged(source, kept)
    elif artifact in existing.outdated and _labels(kept, existing) == _labels(stored, existing):
        accepted.add(source, reading, kept)
        account.mark_unchanged(source, kept, "an earlier release stored it, and it was read again")
    else:
        accepted.add(source, reading, kept)
        account.add_runs(kept)
        account.mark(source, "ingested", "it repairs the store" if artifact in existing.damaged else None)


def _rows(runs: Sequence[Run]) -> list[object]:
    return [(row_of(run) | {"path": None, "parameters": None}, run.summary.parameters) for run in runs]


def _labels(runs: Sequence[Run], existing: Existing) -> list[object]:
    return [(run.run_id, existing.relabels and run.summary.parameters) for run in runs]
