"""Request traces as runs of a store. The scan's tasks write their requests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from inferaudit.findings import Findings
from inferaudit.ingest.target import Target
from inferaudit.results.content import digest
from inferaudit.results.parsed import Parsed, Summary
from inferaudit.results.sources import Source
from inferaudit.runs.loading.build import ReadResult, build_runs
from inferaudit.runs.loading.read import FileReading
from inferaudit.runtime.execute.runner import Runner
from inferaudit.store.copies import Content
from inferaudit.store.write import Draft
from inferaudit.traces.read import TraceReading, read_traces
from inferaudit.traces.scan import Trace


def read(runner: Runner, sources: list[Source], target: Target) -> list[FileReading]:
    traces = read_traces(runner, sources, target.options, _Writer(target.draft), target.kv_tokens)
    return [_as_run(source, trace, target) for source, trace in zip(sources, traces, strict=True)]


def _as_run(source: Source, trace: TraceReading, target: Target) -> FileReading:
    reading = FileReading(findings=trace.findings, request_files=list(trace.kept.files) if trace.kept else [])
    if figures := trace.figures:
        run = Parsed(Summary(format=source.kind, requests=figures.request_count, trace=figures))
        content = Content((digest([source.kind, trace.row_sum]),))
        reading.runs = build_runs(source, [ReadResult(run, content)], target.options, Findings())
    return reading


@dataclass(frozen=True, slots=True)
class _Written:
    files: tuple[str, ...]

    def then(self, later: _Written) -> _Written:
        return _Written(self.files + later.files)


@dataclass(frozen=True)
class _Writer:
    draft: Draft

    def __call__(self, requests: pl.DataFrame, traces: Sequence[Trace]) -> _Written:
        """Write the requests of all the frame's traces to one file."""
        source = requests["source"]
        identified = requests.with_columns(
            run_id=pl.Series([trace.source.run_id() for trace in traces]).gather(source),
            artifact_id=pl.Series([trace.source.artifact_id for trace in traces]).gather(source),
            evidence_level=pl.lit("observed"),
        ).with_columns(request_id=pl.concat_str("run_id", "row", separator="/"))
        part = f"{traces[source[0]].source.artifact_id[:16]}-{requests['row'][0]:012}"
        return _Written((self.draft.write("requests", part, identified),))
