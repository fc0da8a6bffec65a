"""From runs and gaps to the rows of the store's small tables."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import Any

import polars as pl

from inferaudit.findings import Finding
from inferaudit.results.sources import Source
from inferaudit.runs.loading.read import FileReading
from inferaudit.runs.run import Run
from inferaudit.runs.stored import row_of
from inferaudit.store.copies import Content
from inferaudit.store.tables import TABLES
from inferaudit.store.write import CommitRow, Draft

_ROWS_A_FILE = 25_000
# The order of the values in a row. A draft adds the other columns.
_COLUMNS = {
    "runs": tuple(name for name in TABLES["runs"] if name != "commit_id"),
    "measurements": ("run_id", "artifact_id", "name", "value_float", "unit", "aggregation", "dimensions"),
    "findings": ("run_id", "artifact_id", *Finding.model_fields),
}
_RUN_VALUES, _FINDING_VALUES = itemgetter(*_COLUMNS["runs"]), attrgetter(*Finding.model_fields)


@dataclass
class Accepted:
    """Gathers what goes into a commit, writing rows as they pile up."""

    draft: Draft
    name: str | None
    listed: list[CommitRow] = field(default_factory=list)
    """The rows of the commit."""
    contents: dict[str, dict[str, Content]] = field(default_factory=dict)
    """By artifact, then by run."""
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By file of requests, the runs in it that turned out to be copies or damaged."""
    rows: dict[str, list[tuple[Any, ...]]] = field(default_factory=lambda: defaultdict(list))
    paths: dict[str, str] = field(default_factory=dict)
    gap_names: dict[str, str | None] = field(default_factory=dict)

    def add(self, source: Source, reading: FileReading, runs: Sequence[Run]) -> None:
        """`runs` are those of the reading that are no copies."""
        artifact, path = source.artifact_id, source.file.path
        self.paths[artifact] = path
        self.listed += [CommitRow(artifact, self.name, path, "requests", file) for file in reading.request_files]
        self.contents[artifact] = {run.run_id: run.content for run in runs if run.content}
        only_run = runs[0].run_id if len(runs) == 1 else None
        self.rows["findings"] += [(only_run, artifact, *_FINDING_VALUES(f)) for f in reading.findings.listed()]
        for run in runs:
            ids = run.run_id, artifact
            self.rows["runs"].append(_RUN_VALUES(row_of(run)))
            self.rows["findings"] += [(*ids, *_FINDING_VALUES(finding)) for finding in run.findings]
            for measurement in run.measurements:
                dimensions = _dimensions(
                    run.summary.format, measurement.stat, measurement.percentile, measurement.time_scale
                )
                self.rows["measurements"].append(
                    (
                        *ids,
                        measurement.name,
                        float(measurement.value),
                        measurement.unit,
                        measurement.aggregation,
                        dimensions,
                    )
                )
        for table in [table for table, rows in self.rows.items() if len(rows) >= _ROWS_A_FILE]:
            self._write(table)

    def leave_out(self, reading: FileReading, run_ids: Collection[str]) -> None:
        """Mark these runs' requests for removal: they were written before the runs proved to be copies or damaged."""
        for file in reading.request_files if run_ids else ():
            self.left_out[file] += run_ids

    def add_gap(self, gap_id: str, findings: list[Finding], name: str | None) -> None:
        self.gap_names[gap_id] = name
        self.paths[gap_id] = findings[0].path or ""
        self.rows["findings"] += [(None, gap_id, *_FINDING_VALUES(finding)) for finding in findings]

    def finish(self) -> None:
        draft, used = self.draft, {entry.file for entry in self.listed}
        renamed = {file: draft.without(file, "run_id", runs) for file, runs in self.left_out.items() if file in used}
        draft.delete(file for file in self.left_out if renamed.get(file) != file)
        self.listed = [e._replace(file=renamed[e.file]) if e.file in renamed else e for e in self.listed]
        for table in list(self.rows):
            self._write(table)

    def _write(self, table: str) -> None:
        if not (rows := self.rows.pop(table)):
            return
        columns = zip(_COLUMNS[table], zip(*rows, strict=True), strict=True)
        frame = pl.DataFrame([pl.Series(name, values, TABLES[table][name]) for name, values in columns])
        if table == "measurements":
            frame = frame.with_columns(
                measurement_id=pl.concat_str("run_id", "name", separator="/"), evidence_level=pl.lit("derived")
            )
        file = self.draft.write(table, str(len(self.listed)), frame)
        artifacts = dict.fromkeys(map(itemgetter(1), rows))
        self.listed += [CommitRow(a, self.gap_names.get(a, self.name), self.paths[a], table, file) for a in artifacts]


@lru_cache(maxsize=1024, typed=True)
def _dimensions(producer: str, stat: str | None, percentile: float | None, time_scale: float | None) -> str:
    return json.dumps({"producer": producer, "stat": stat, "percentile": percentile, "time_scale": time_scale})
