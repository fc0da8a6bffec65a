"""Labels on the runs of an ingest, and whether they change what the store has."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field

import polars as pl

from inferaudit.benchmarks.labels import Labels
from inferaudit.benchmarks.placement import added_settings
from inferaudit.benchmarks.run import Run
from inferaudit.benchmarks.sources import Source
from inferaudit.ingest.sources import Reading
from inferaudit.store.read import Snapshot

_NESTED = ("parameters", "trace", "correlation")


@dataclass
class Labelling:
    labels: Labels
    given: list[str]
    """The paths as the user gave them."""
    stored: dict[str, list[Run]] = field(default_factory=dict)
    """By artifact, the runs of those that are being read again."""

    def apply(self, source: Source, reading: Reading) -> None:
        path = source.file.path
        root = os.path.dirname(path) if source.named else self._root(path)
        for parsed in reading.runs:
            added, contradictions = added_settings(parsed.run.parameters, path, root, self.labels)
            parsed.run = parsed.run.model_copy(update={"parameters": parsed.run.parameters | added})
            if contradictions:
                parsed.warnings["path_contradicts_file"] = "; ".join(contradictions)

    def changes_nothing(self, source: Source, reading: Reading) -> bool:
        return self.stored.get(source.artifact_id) == [parsed.run for parsed in reading.runs]

    def _root(self, path: str) -> str:
        """The folder that brought a file in, or the part of a glob before its wildcards."""
        starts = (re.split(r"[*?[]", given)[0] for given in self.given)
        return max((start for start in (*self.given, *starts) if path.startswith(start)), key=len, default="")


def stored_runs(store: Snapshot, name: str | None, artifacts: set[str]) -> dict[str, list[Run]]:
    rows = store.table("runs").filter(pl.col("name").eq_missing(name), pl.col("artifact_id").is_in(artifacts))
    runs: dict[str, list[Run]] = {artifact: [] for artifact in artifacts}
    for row in sorted(rows.to_dicts(), key=lambda row: int(row["run_id"].rpartition("-")[2])):
        nested = {key: json.loads(row[key] or "null") for key in _NESTED}
        runs[row["artifact_id"]].append(Run.model_validate({key: row[key] for key in Run.model_fields} | nested))
    return runs
