"""Gaps: files that were rejected or are known to be missing. The store keeps each until its path is ingested whole."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence

from inferaudit.findings import Finding
from inferaudit.ingest.account import Account
from inferaudit.ingest.existing import Existing
from inferaudit.ingest.rows import Accepted
from inferaudit.runs.report import Gap
from inferaudit.runtime import storage
from inferaudit.store import repair, write
from inferaudit.store.read import Snapshot
from inferaudit.store.tables import GAP_PREFIX


def _gap_id(path: str) -> str:
    """Make an id for a gap, to use as its artifact id. A file and its compressed form get the same id."""
    return GAP_PREFIX + hashlib.sha256(os.fsencode(storage.identity(storage.plain_name(path)))).hexdigest()


def _warning(code: str, message: str, path: str, line: int | None = None) -> Finding:
    return Finding(code=code, severity="warning", message=message, path=path, line=line)


def _rows_of(gap: Gap) -> list[Finding]:
    """A gap is stored as a finding, followed by the damage that caused it."""
    return [_warning(gap.code, gap.message, gap.path, gap.line), *filter(None, [gap.cause])]


def _stored_gaps(store: Snapshot) -> dict[str, list[Finding]]:
    gaps: dict[str, list[Finding]] = {}
    for listed in store.files("findings"):
        if any(artifact.startswith(GAP_PREFIX) for artifact in listed.artifacts):
            for row in listed.read(["artifact_id", *Finding.model_fields]).iter_rows(named=True):
                gaps.setdefault(row.pop("artifact_id"), []).append(Finding.model_validate(row))
    return gaps


def _clearing(store: Snapshot, name: str | None, whole: Sequence[str]) -> list[write.CommitRow]:
    """Make the commit rows that clear the gaps at these paths, whether stored under this name or under none."""
    rows = store.current.select("artifact_id", "name", "path").unique().rows()
    open_gaps = [row for row in rows if row[0].startswith(GAP_PREFIX) and row[1] in (name, None)]
    filled = set(map(_gap_id, whole)) if open_gaps else set()
    return [write.CommitRow(artifact, its_name, path) for artifact, its_name, path in open_gaps if artifact in filled]


def record(
    before: Snapshot, unreadable: list[str], existing: Existing, account: Account, accepted: Accepted
) -> list[write.CommitRow]:
    """Add the new gaps to `accepted`. Returns the commit's rows for gaps that are filled and artifacts replaced."""
    name, statuses = accepted.name, account.files.values()
    whole = [file.path for file in statuses if file.status in ("ingested", "unchanged")]
    whole += [file.path for file in statuses if file.status == "skipped" and file.path.lower().endswith("summary.csv")]
    for commit_id in unreadable:
        present = {(file.artifact_id, name) for file in statuses if file.status != "rejected"}
        present |= set(before.current.select("artifact_id", "name").rows())
        for artifact, its_name, path in sorted(repair.inputs_of(before.root, commit_id), key=str):
            if (artifact, its_name) not in present:
                under = f" with --run-id {its_name}" if its_name else ""
                lost = _warning("missing_run", f"its commit was damaged: ingest this file again{under}", path)
                account.findings.add(lost)
                accepted.add_gap(_gap_id(path), [lost], its_name)
    new_gaps: dict[str, list[Finding]] = {}
    for gap in account.gaps:
        new_gaps.setdefault(_gap_id(gap.path), []).extend(_rows_of(gap))
    for path in whole if new_gaps else ():
        if account.files[path].status != "skipped":  # a sound file beside its damaged compressed form
            new_gaps.pop(_gap_id(path), None)
    renewed = new_gaps.keys() | {artifact for artifact in accepted.paths if artifact.startswith(GAP_PREFIX)}
    withdrawn = [entry for entry in _clearing(before, name, whole) if entry.artifact_id not in renewed]
    withdrawn += [write.CommitRow(artifact, name, existing.paths[artifact]) for artifact in sorted(existing.replaced)]
    for artifact in existing.damaged.difference(new_gaps, accepted.paths, (entry.artifact_id for entry in withdrawn)):
        if artifact.startswith(GAP_PREFIX):
            new_gaps[artifact] = [
                _warning("rejected_file", "this file was rejected or missing", existing.paths[artifact])
            ]
        else:
            message = "the store's rows from this file are damaged or gone: ingest it again"
            account.findings.warn("damaged_store", message, existing.paths[artifact])
    known = _stored_gaps(existing.readable)
    for gap_id, findings in new_gaps.items():
        if known.get(gap_id) != findings:
            accepted.add_gap(gap_id, findings, name)
    return withdrawn
