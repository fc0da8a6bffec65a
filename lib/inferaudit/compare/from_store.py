"""Loads the runs of a store."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

import polars as pl

from inferaudit.benchmarks.run import Run
from inferaudit.benchmarks.slo import Slo
from inferaudit.compare.gaps import known_gaps
from inferaudit.compare.loaded import COLUMNS, Loaded, StoredRun
from inferaudit.compare.old_runs import screen_old_runs
from inferaudit.compare.scan import recompute_goodput
from inferaudit.findings import Finding, Findings
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import claim_work_dir, start
from inferaudit.runtime.storage import destinations
from inferaudit.store.copies import parse_parameters
from inferaudit.store.read import Snapshot, snapshot

_FROM_JSON = {"parameters", "trace", "correlation"}


def load_store(store: str | os.PathLike[str], slo: Slo | None, execution: Execution | None) -> Loaded:
    claim_work_dir(execution)
    current, findings = snapshot(store), Findings()
    rows = screen_old_runs(current.table("runs"), current)
    runs = stored_runs(current, rows.filter(pl.col("trace").is_null()))
    gaps = known_gaps(current, runs)
    destinations.protect([*rows["path"], *(gap.path for gap in gaps)])
    _carry_findings(current, runs, findings)
    if slo and slo.limits() and runs:
        with start(execution) as runner:
            recompute_goodput(current, runs, slo, runner, findings)
    return Loaded(os.fspath(store), runs, gaps, findings, rows.height - len(runs))


def stored_runs(store: Snapshot, rows: pl.DataFrame) -> list[StoredRun]:
    return [
        StoredRun(
            row["run_id"],
            row["artifact_id"],
            row["commit_id"],
            row["path"],
            {column: row[column] for column in COLUMNS}
            | {
                f"parameters.{key}" if key in COLUMNS else key: value
                for key, value in parse_parameters(row["parameters"]).items()
            },
            Run.model_validate({name: row[name] for name in Run.model_fields.keys() - _FROM_JSON}),
            store.identity(row),
        )
        for row in map(_interned, rows.sort("path", "run_id", "commit_id").iter_rows(named=True))
    ]


def _interned(row: dict[str, Any]) -> dict[str, Any]:
    """Keep one copy of each text that many runs have."""
    return row | {name: sys.intern(row[name]) for name in ("commit_id", "name", "format", "model") if row[name]}


def _carry_findings(store: Snapshot, runs: Sequence[StoredRun], findings: Findings) -> None:
    """Repeat the findings of `ingest` for these runs, once each, even if a run is stored under several names."""
    for copy, original in store.copies:
        findings.warn(
            "duplicate_run", f"this is a copy of a run stored from {original.path}, and counts once", copy.path
        )
    commits = {run.run_id: run.commit_id for run in runs}
    files = {(run.artifact_id, run.commit_id) for run in runs}
    for row in store.table("findings").iter_rows(named=True):
        of_file = row["run_id"] is None and (row["artifact_id"], row["commit_id"]) in files
        if of_file or commits.get(row["run_id"]) == row["commit_id"]:
            findings.add(Finding.model_validate({name: row[name] for name in Finding.model_fields}))
