"""AIPerf exports: the stages that read them into the store.

An export is known by its index among the sources. Small ones go through each stage in batches.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

import polars as pl
import pyarrow as pa

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.ingest import aiperf_inputs
from inferaudit.ingest.target import Target
from inferaudit.results.formats.aiperf import records as aiperf_records
from inferaudit.results.formats.aiperf import runs as aiperf_runs
from inferaudit.results.formats.aiperf.files import read_summary
from inferaudit.results.parsed import Correlation
from inferaudit.results.sources import Limits, Source, batches
from inferaudit.runs.loading.build import ReadResult
from inferaudit.runs.loading.read import FileReading
from inferaudit.runs.options import Options
from inferaudit.runtime.decode.documents import read_ahead
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import Partial, Sources, scan
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import Keyed, keyed_task
from inferaudit.runtime.storage import File

_FOR_SESSIONS = ("export", "session_id", "turn")


@dataclass(frozen=True, slots=True)
class _Export:
    index: int
    batch: int
    source: Source


@dataclass
class _Written:
    """The files that hold an export's requests. No two batches share one."""

    files: list[str] = field(default_factory=list)

    def merge(self, later: Self) -> None:
        self.files += later.files


@dataclass
class _Checked:
    readings: dict[int, FileReading]
    rewritten: dict[str, str]
    """The files of requests that held repeated records, and those that replace them."""


def read(runner: Runner, sources: list[Source], target: Target) -> list[FileReading]:
    batched = list(batches(range(len(sources)), lambda index: sources[index].file.size))
    exports = [_Export(index, batch, sources[index]) for batch, indexes in enumerate(batched) for index in indexes]
    readings, requests = _scan_records(runner, exports, target)
    sound = [[exports[index] for index in indexes if not readings[index].findings.totals] for indexes in batched]
    written = [reading.request_files for reading in readings]
    tasks = [
        replace(
            keyed_task(
                members[0].source.file.path,
                _check_batch,
                [requests[members[0].batch]] if members[0].batch in requests else [],
                members,
                {export.index: written[export.index] for export in members},
                target,
            ),
            reusable=False,
        )
        for members in sound
        if members
    ]
    checked, sent = runner.shuffle("Checking AIPerf runs", tasks)
    rewritten = {old: new for batch in checked for old, new in batch.rewritten.items()}
    target.draft.delete(rewritten)
    for batch in checked:
        for index, reading in batch.readings.items():
            readings[index] = reading
    for reading, files in zip(readings, written, strict=True):
        reading.request_files = [rewritten.get(file, file) for file in files]
    _add_correlations(runner, [export for members in sound for export in members], sent, readings, target.limits)
    return readings


def _scan_records(runner: Runner, exports: list[_Export], target: Target) -> tuple[list[FileReading], Shuffle]:
    """Scan the records. Return each export's findings and request files, and the requests by batch."""
    by_path = {export.source.file.path: export for export in exports if export.source.kind == "aiperf"}
    scanned = scan(
        runner,
        "Reading AIPerf records",
        [export.source.file for export in by_path.values()],
        aiperf_records.reader(target.limits),
        _store_requests,
        target,
        contexts=by_path,
        absolute_lines=True,
        reusable=False,
    )
    readings = [FileReading() for _ in exports]
    for path, tally in scanned.tallies.items():
        reading = readings[index := by_path[path].index]
        reading.findings, reading.request_files = tally.damage(), scanned.summaries.get(index, _Written()).files
        if not tally.read and not reading.findings.totals:
            reading.findings.error("unreadable_file", "the file is empty", path, 1)
    return readings, scanned.shuffle


def _store_requests(frame: pl.DataFrame, sources: Sources, target: Target) -> Partial:
    """Write the requests, and pass on the columns needed for the figures and for finding duplicates."""
    exports: list[_Export] = list(sources.contexts)
    ids = pl.DataFrame(
        [(export.index, export.batch, export.source.run_id(), export.source.artifact_id) for export in exports],
        ["export", "batch", "run_id", "artifact_id"],
        orient="row",
    )
    requests = aiperf_records.requests_of(frame, sources.tallies, target.limits)
    requests = requests.hstack(ids[requests["source"]]).with_columns(
        request_id=pl.concat_str("run_id", "row", separator="/"), evidence_level=pl.lit("observed")
    )
    partial = Partial()
    for (batch,), of_batch in requests.partition_by("batch", as_dict=True).items():
        file = target.draft.write("requests", f"{of_batch['artifact_id'][0][:16]}-{of_batch['row'][0]:012}", of_batch)
        partial.summaries |= {index: _Written([file]) for index in of_batch["export"].unique()}
        sessions = _FOR_SESSIONS[1:] if any(export.source.inputs for export in exports) else ()
        partial.tables[batch] = of_batch.select(*aiperf_runs.COLUMNS, *sessions).to_arrow()
    return partial


def _check_batch(
    tables: list[pa.Table], exports: list[_Export], written: dict[int, list[str]], target: Target
) -> Keyed[_Checked]:
    """Build each export's run, and pass on the sessions that its measured requests refer to."""
    measured: dict[int, aiperf_runs.ExportTotals] = {}
    copies: dict[int, list[int]] = {}
    sent = {}
    if tables:
        requests, copies = aiperf_runs.without_copies(pl.concat(map(pl.DataFrame, tables), how="diagonal"))
        measured = aiperf_runs.measure(requests, [export.index for export in exports if export.source.kind == "aiperf"])
        if "session_id" in requests.columns:
            sent[exports[0].batch] = requests.select(_FOR_SESSIONS).to_arrow()
    summaries = [
        export.source.file if export.source.kind == "aiperf_summary" else export.source.summary for export in exports
    ]
    readings, repeated = {}, defaultdict(list)
    for export, summary, content in zip(exports, summaries, read_ahead(summaries), strict=True):
        lines = copies.get(index := export.index, [])
        readings[index] = _reading(export.source, summary, content, measured.get(index), lines, target.options)
        ids = [f"{export.source.run_id()}/{line}" for line in lines]
        for file in written[index] if ids else ():
            repeated[file].append(ids)
    new = {file: target.draft.without(file, "request_id", list(chain(*ids))) for file, ids in repeated.items()}
    return Keyed(_Checked(readings, {file: other for file, other in new.items() if other != file}), sent)


def _reading(
    source: Source,
    summary: File | None,
    summary_content: bytes | None,
    measured: aiperf_runs.ExportTotals | None,
    copied_lines: list[int],
    options: Options,
) -> FileReading:
    try:
        stated = read_summary(summary, options.limits, summary_content) if summary else None
    except DamagedFile as damage:
        return FileReading.of_damage(damage)
    return FileReading.of_results(
        source, [ReadResult(*aiperf_runs.export_run(stated, measured, copied_lines))], options
    )


def _add_correlations(
    runner: Runner, exports: list[_Export], sent: Shuffle, readings: list[FileReading], limits: Limits
) -> None:
    """Match requests to the sessions in inputs.json. A file that several exports share is read once."""
    users = defaultdict(list)
    for export in exports:
        if export.source.inputs:
            users[export.source.inputs].append(export)
    tasks = []
    for files in batches(users, lambda file: file.size):
        datasets = {export.index: dataset for dataset, file in enumerate(files) for export in users[file]}
        inputs = [sent[batch] for batch in sorted({export.batch for file in files for export in users[file]})]
        task = keyed_task(files[0].path, _correlate, inputs, files, datasets, limits)
        tasks.append(replace(task, size=sum(file.size for file in files), reusable=False))
    for outcomes in runner.map("Reading AIPerf inputs", tasks):
        for index, outcome in outcomes.items():
            if isinstance(outcome, Findings):
                readings[index] = FileReading(findings=outcome, request_files=readings[index].request_files)
            else:
                for run in readings[index].runs:
                    run.summary = run.summary.model_copy(update={"correlation": outcome})


def _correlate(
    tables: list[pa.Table], files: list[File], datasets: dict[int, int], limits: Limits
) -> dict[int, Correlation | Findings]:
    """`datasets` gives the index of each export's inputs.json. The findings describe damage to that file."""
    of_export = pl.DataFrame({"export": list(datasets), "dataset": list(datasets.values())})
    requests = pl.concat(map(pl.DataFrame, tables)).join(of_export, on="export")
    sessions, damaged = aiperf_inputs.read_sessions(files, limits, requests.select("dataset", "session_id").unique())
    correlations = aiperf_inputs.correlate(requests, sessions)
    return {
        index: FileReading.of_damage(damaged[dataset]).findings
        if dataset in damaged
        else correlations.get(index) or Correlation()
        for index, dataset in datasets.items()
    }
