"""Reads the files that the store lacks. Traces and AIPerf exports have their own stages, since they can be large."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import polars as pl

from inferaudit.ingest import aiperf, traces
from inferaudit.ingest.digests import artifact_ids
from inferaudit.ingest.existing import Existing
from inferaudit.ingest.target import Target
from inferaudit.results.content import digest
from inferaudit.results.latencies import saved
from inferaudit.results.sources import Source
from inferaudit.runs.loading.build import labels_at, rates_of
from inferaudit.runs.loading.copies import likely_copy
from inferaudit.runs.loading.inputs import InputFiles
from inferaudit.runs.loading.read import FileReading, read_batch, read_sources
from inferaudit.runs.loading.restated import is_of_requests
from inferaudit.runs.options import Options
from inferaudit.runs.run import Run
from inferaudit.runtime.execute.runner import Runner
from inferaudit.store.write import Draft
from inferaudit.traces.read import FORMATS as TRACE_FORMATS

# Traces and AIPerf exports go through all their stages this many at a time, since the driver holds 10 KB for each.
_SOURCES_AT_ONCE = 2_500


@dataclass
class SourceReadings:
    new: dict[Source, FileReading] = field(default_factory=dict)
    stored: dict[Source, FileReading] = field(default_factory=dict)
    """The files that the store holds as they are, with their runs from there."""
    same_bytes: dict[Source, Source] = field(default_factory=dict)
    """Each file that was not read because another has its bytes, with that one."""

    def of_results(self) -> dict[Source, FileReading]:
        readings = self.new | self.stored
        damaged = {
            copy: readings[first] for copy, first in self.same_bytes.items() if readings[first].findings.error_codes()
        }
        return {source: reading for source, reading in (readings | damaged).items() if source.kind not in TRACE_FORMATS}


def read_new(runner: Runner, inputs: InputFiles, existing: Existing, target: Target) -> SourceReadings:
    read, first_of, unread = SourceReadings(), dict[str, Source](), list[Source]()
    has_servers = bool(inputs.logs or inputs.streams)
    for source in _with_artifact_ids(runner, [*inputs.results, *inputs.traces], existing, target.options):
        if (first := first_of.setdefault(source.artifact_id, source)) is not source:
            read.same_bytes[source] = first
        elif existing.lacks(source) or existing.relabels or _may_tell_more(source, existing, has_servers, target):
            unread.append(source)
        else:
            runs = existing.runs.get(source.artifact_id, ())
            read.stored[source] = FileReading([_as_read(run, source) for run in runs])
    of_traces = [source for source in unread if source.kind in TRACE_FORMATS]
    of_aiperf = [source for source in unread if source.kind.startswith("aiperf")]
    for read_some, sources in ((traces.read, of_traces), (aiperf.read, of_aiperf)):
        for start in range(0, len(sources), _SOURCES_AT_ONCE):
            some = sources[start : start + _SOURCES_AT_ONCE]
            read.new.update(zip(some, read_some(runner, some, target), strict=True))
    others = [source for source in unread if source not in read.new]
    read.new |= read_sources(runner, others, target.options, read_and_write, target.draft)
    if not existing.relabels:
        for reading in read.new.values():
            existing.keep_labels(reading.runs)
    return read


def _may_tell_more(source: Source, existing: Existing, has_servers: bool, target: Target) -> bool:
    """Whether to read a stored file again: for new server files, tables that restate it, or a trace's hit rate.

    A table of runs is left as it is, since it may have been stored with `--column`.
    """
    stored = existing.runs.get(source.artifact_id, ())
    if stored and stored[0].summary.traits.is_users_table:
        return is_of_requests(stored[0])
    return target.kv_tokens is not None if source.kind in TRACE_FORMATS else has_servers


def _as_read(run: Run, source: Source) -> Run:
    """Give a stored run its main figures, which are needed to find the tables that restate it."""
    return replace(run, path=source.file.path, findings=[], figures=rates_of(run.summary) | saved(run.summary, ()))


def _with_artifact_ids(runner: Runner, sources: list[Source], existing: Existing, options: Options) -> list[Source]:
    """Return the sources with the likeliest originals first."""
    sources = sorted(sources, key=lambda s: (not s.summary, s.kind == "aiperf_summary", likely_copy(s.file.path)))
    hashed = iter(artifact_ids(runner, [source.file for source in sources if not source.artifact_id]))
    identified, first_labels = [], dict[str, object]()
    for source in sources:
        artifact = source.artifact_id or next(hashed)
        if source.kind == "sweep_failure" and existing.paths.get(artifact) != source.file.path:
            artifact = digest([artifact, source.file.uri])  # two failures may have the same text
        elif options.columns and source.kind in ("table", "document"):
            # Two configs' tables may have the same bytes, if their figures are rounded.
            labels = labels_at(source, options)
            artifact = artifact if first_labels.setdefault(artifact, labels) == labels else digest([artifact, labels])
        identified.append(replace(source, artifact_id=artifact))
    return identified


def read_and_write(sources: list[Source], options: Options, draft: Draft) -> list[FileReading]:
    """Runs in a task. The requests go to the store from here, and not to the driver."""
    readings, frames, with_requests = read_batch(sources, options), [], []
    for reading in readings:
        for run in reading.runs:
            if run.requests is not None and run.requests.height:
                ids = {"run_id": run.run_id, "artifact_id": run.artifact_id, "evidence_level": "observed"}
                request_id = pl.concat_str(pl.lit(f"{run.run_id}/"), pl.int_range(pl.len()))
                frames.append(
                    run.requests.with_columns(request_id=request_id, **{k: pl.lit(v) for k, v in ids.items()})
                )
                with_requests.append(reading)
            run.requests = None
    if frames:
        file = draft.write("requests", sources[0].artifact_id[:16], pl.concat(frames, how="diagonal_relaxed"))
        for reading in with_requests:
            reading.request_files = [file]
    return readings
