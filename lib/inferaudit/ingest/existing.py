"""What is already stored under an ingest's name: which artifacts are intact, and how new runs relate to them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from inferaudit.findings import Findings
from inferaudit.redaction import is_digest
from inferaudit.results.formats.vllm import is_not_measured
from inferaudit.results.sources import Source
from inferaudit.runs.run import Run
from inferaudit.runs.stored import PARSER_VERSION, runs_of
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.split import split_by
from inferaudit.store.copies import Identity, find_copies, is_revision
from inferaudit.store.read import Snapshot
from inferaudit.store.repair import damaged_files
from inferaudit.store.tables import TABLES


class Existing:
    def __init__(self, runner: Runner, store: Snapshot, name: str | None, relabels: bool) -> None:
        """`relabels` says whether the user gave columns or labels."""
        self.relabels = relabels
        under_name = replace(store, current=store.current.filter(pl.col("name").eq_missing(name)))
        is_damaged = pl.col("file").is_in(damaged_files(runner, under_name))
        self.readable = replace(under_name, current=under_name.current.filter(~is_damaged))
        self.paths: dict[str, str] = dict(under_name.current.select("artifact_id", "path").rows())
        self.damaged = set(under_name.current.filter(is_damaged)["artifact_id"])
        self.sound = (
            set(under_name.current.filter(pl.col("parser_version") >= PARSER_VERSION)["artifact_id"]) - self.damaged
        )
        self.outdated = self.paths.keys() - self.sound - self.damaged
        """The artifacts that an earlier parser read."""
        self.replaced: set[str] = set()
        """The artifacts to withdraw."""
        rows = (
            row for part in self.readable.parts("runs", TABLES["runs"].names()) for row in part.iter_rows(named=True)
        )
        by_artifact = split_by(runs_of(under_name, rows), lambda run: run.artifact_id)
        self.runs = {runs[0].artifact_id: runs for runs in by_artifact}
        self._identities = {artifact: [run.identity() for run in runs] for artifact, runs in self.runs.items()}
        for artifact, commit in under_name.current.filter(is_damaged, table_name="runs")[
            "artifact_id", "commit_id"
        ].rows():
            contents = under_name.contents.get(commit, {}).get(artifact, {}).items()
            self._identities[artifact] = [
                Identity(artifact, run_id, self.paths[artifact], content, {}, {}) for run_id, content in contents
            ]
        self._damaged_paths = {self.paths[artifact] for artifact in self.damaged}

    def lacks(self, source: Source) -> bool:
        """Whether a file is new, was read by an earlier parser, or has damaged data in the store under its path."""
        return source.artifact_id not in self.sound or source.file.path in self._damaged_paths

    def keep_labels(self, runs: Sequence[Run]) -> None:
        """Give runs that are read again without labels the labels and the server that they were stored with."""
        stored = {run.run_id: run for run in self.runs.get(runs[0].artifact_id, ())} if runs else {}
        for run, old in ((run, stored[run.run_id]) for run in runs if run.run_id in stored):
            fresh = run.summary.parameters
            kept = {k: v for k, v in old.summary.parameters.items() if k not in fresh or not is_digest(str(v))}
            run.origins = {key: old.origins.get(key, "label") for key in kept if key not in fresh} | run.origins
            run.summary = run.summary.model_copy(update={"parameters": fresh | kept})
            run.server, run.stream_limits, run.names_sglang = old.server, old.stream_limits, old.names_sglang

    def withdraw_warm_ups(self, skipped: Iterable[str], findings: Findings) -> None:
        """Mark the runs that an earlier parser took from files that are now skipped as warm-ups."""
        warm_ups = {_place(path): path for path in skipped if is_not_measured(os.path.basename(path).lower())}
        for artifact in sorted(self.outdated & self.runs.keys()) if warm_ups else ():
            if path := warm_ups.get(_place(self.paths[artifact])):
                self.replaced.add(artifact)
                message = "an earlier release stored this warm-up as a run, and it is withdrawn"
                findings.warn("warm_up_withdrawn", message, path)

    def copies_among(self, new: Sequence[Run], findings: Findings) -> dict[Run, Identity]:
        """Return the new runs that are copies, with their originals. Mark the stored artifacts that the others replace.

        A stored run is the original, unless it is damaged, a new one tells more, or the user gives it other labels.
        """
        by_identity = {run.identity(): run for run in new}
        self._replace_revised_tables(list(by_identity), findings)
        gone = {run.artifact_id for run in new} | self.replaced
        stored = {artifact: runs for artifact, runs in self._identities.items() if artifact not in gone}

        def with_last(artifacts: set[str]) -> dict[Identity, Identity]:
            first = [run for artifact, runs in stored.items() if artifact not in artifacts for run in runs]
            last = [run for artifact, runs in stored.items() if artifact in artifacts for run in runs]
            return find_copies([*first, *by_identity, *last])

        copies = with_last(self.damaged)
        of_new = ((copy, original) for copy, original in copies.items() if copy in by_identity and self.relabels)
        if relabelled := {original.artifact_id for copy, original in of_new if copy.parameters != original.parameters}:
            copies = with_last(self.damaged | relabelled)
        for artifact, runs in stored.items():
            if runs and all(copies.get(run) in by_identity for run in runs):
                self.replaced.add(artifact)
                message = f"this holds all the runs stored from {self.paths[artifact]}, and replaces them"
                findings.warn("duplicate_run", message, copies[runs[0]].path)
        return {by_identity[copy]: original for copy, original in copies.items() if copy in by_identity}

    def _replace_revised_tables(self, new: Sequence[Identity], findings: Findings) -> None:
        """Mark a stored table as replaced if a corrected, sorted or extended one comes from the same path."""
        at_place = defaultdict(list)
        for artifact, runs in self._identities.items():
            if runs and runs[0].row.get("format") == "table":
                at_place[_place(self.paths[artifact])].append(artifact)
        for rows in split_by((run for run in new if run.row_id and at_place), lambda run: run.artifact_id):
            path, artifact = rows[0].path, rows[0].artifact_id
            for older in (older for older in at_place.get(_place(path), ()) if older != artifact):
                if is_revision(rows, self._identities[older]):
                    self.replaced.add(older)
                    findings.warn("table_replaced", "this table replaces the rows that were stored from its path", path)
                elif artifact not in self.paths:
                    message = (
                        "this table shares few rows with the one that was stored from its path, so both are kept. "
                        "If it corrects that one, ingest it under a new --run-id, and leave the other out with --where"
                    )
                    findings.warn("table_rewritten", message, path)


def _place(path: str) -> str:
    return storage.identity(storage.plain_name(path))
