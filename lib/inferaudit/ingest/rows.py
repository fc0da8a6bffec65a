"""From readings to the report's runs, and to the rows of the small tables."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from inferaudit.benchmarks.run import Run
from inferaudit.benchmarks.sources import Source
from inferaudit.findings import Finding, Findings
from inferaudit.ingest.report import IngestedRun
from inferaudit.ingest.sources import Reading, Target
from inferaudit.store.read import Contents
from inferaudit.store.tables import TABLES
from inferaudit.store.write import Entry

_ROWS_A_FILE = 100_000


@dataclass
class Accepted:
    """Gathers the accepted readings, writing rows as they pile up."""

    target: Target
    findings: Findings
    runs: list[IngestedRun] = field(default_factory=list)
    listed: list[Entry] = field(default_factory=list)
    """For the commit."""
    contents: Contents = field(default_factory=dict)
    copied: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By file of requests, the runs in it that turned out to be copies."""
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    paths: dict[str, str] = field(default_factory=dict)
    gap_names: dict[str, str | None] = field(default_factory=dict)

    def add(self, source: Source, reading: Reading) -> None:
        artifact, path = source.artifact_id, source.file.path
        self.paths[artifact] = path
        self.listed += [Entry(artifact, self.target.name, path, "requests", file) for file in reading.request_files]
        for file in reading.request_files if reading.copies else ():
            self.copied[file] += [self.target.run_id(source, index) for index in reading.copies]
        self.contents[artifact] = {self.target.run_id(source, n): reading.contents[n] for n, _ in reading.kept()}
        of_file = {"artifact_id": artifact, "run_id": self.target.run_id(source) if len(reading.runs) == 1 else None}
        self.rows["findings"] += [dict(finding) | of_file for finding in reading.findings.listed()]
        for index, parsed in reading.kept():
            ids = {"run_id": self.target.run_id(source, index), "artifact_id": artifact}
            values = {measurement.name: measurement.value for measurement in parsed.measurements}
            facts = {"name": self.target.name, "path": path, "warnings": list(parsed.warnings), "measurements": values}
            self.runs.append(run := IngestedRun.model_validate(dict(parsed.run) | ids | facts))
            self.rows["runs"].append(run_row(run))
            for code, message in parsed.warnings.items():
                self.findings.add(
                    found := Finding(code=code, severity="warning", message=message, path=path, line=parsed.line)
                )
                self.rows["findings"].append(dict(found) | ids)
            self.rows["measurements"] += [
                {
                    **ids,
                    "measurement_id": f"{run.run_id}/{m.name}",
                    "name": m.name,
                    "value_float": float(m.value),
                    "unit": m.unit,
                    "aggregation": m.aggregation,
                    "dimensions": _json(
                        {"producer": run.format, "stat": m.stat, "percentile": m.percentile, "time_scale": m.time_scale}
                    ),
                    "evidence_level": "derived",
                }
                for m in parsed.measurements
            ]
        for table in [table for table, rows in self.rows.items() if len(rows) >= _ROWS_A_FILE]:
            self._write(table)

    def add_gap(self, gap_id: str, findings: list[Finding], name: str | None) -> None:
        self.gap_names[gap_id] = name
        self.paths[gap_id] = findings[0].path or ""
        self.rows["findings"] += [dict(finding) | {"artifact_id": gap_id} for finding in findings]

    def finish(self) -> None:
        draft = self.target.draft
        renamed = {file: draft.without(file, "run_id", runs) for file, runs in self.copied.items()}
        draft.delete(old for old, new in renamed.items() if old != new)
        self.listed = [entry._replace(file=renamed.get(entry.file or "", entry.file)) for entry in self.listed]
        for table in list(self.rows):
            self._write(table)

    def _write(self, table: str) -> None:
        if rows := self.rows.pop(table):
            frame = pl.DataFrame({name: [row.get(name) for row in rows] for name in TABLES[table]}, TABLES[table])
            file = self.target.draft.write(table, str(len(self.listed)), frame)
            artifacts = dict.fromkeys(row["artifact_id"] for row in rows)
            self.listed += [
                Entry(a, self.gap_names.get(a, self.target.name), self.paths[a], table, file) for a in artifacts
            ]


def run_row(run: Run) -> dict[str, Any]:
    nested = run.model_dump(include={"parameters", "trace", "correlation"})
    return dict(run) | {key: _json(value) for key, value in nested.items()}


def _json(value: Any) -> str | None:
    return None if value is None else json.dumps(value)
