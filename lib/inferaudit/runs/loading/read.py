"""Reads result files into checked runs, in tasks."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.results.content import contents_of
from inferaudit.results.detect import HEAD_BYTES
from inferaudit.results.formats import vllm
from inferaudit.results.formats.aiperf import files as aiperf
from inferaudit.results.formats.aiperf import records as aiperf_records
from inferaudit.results.formats.aiperf import runs as aiperf_runs
from inferaudit.results.formats.known import find_format
from inferaudit.results.read import documents, read_results
from inferaudit.results.sources import Source, batches
from inferaudit.results.tables.columns import read_table
from inferaudit.results.tables.table_files import is_json, mentioned
from inferaudit.runs.loading.build import ReadResult, build_runs
from inferaudit.runs.options import Options
from inferaudit.runs.run import Run
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.documents import read_ahead
from inferaudit.runtime.decode.shards import cut
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task

_VLLM_KEYS = re.compile(rb'"(tokenizer_id|endpoint_type)"\s*:.*"(duration|completed|start_times)"\s*:', re.DOTALL)


@dataclass(slots=True)
class FileReading:
    """What became of one file. Any error among the findings rejects it whole."""

    runs: list[Run] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    skipped: str | None = None
    """Why, when the file turns out to hold no run."""
    may_be_unrelated: bool = False
    """Set for a damaged file if nothing in it shows that it was a result."""
    request_files: list[str] = field(default_factory=list)
    """The files of a store to which an ingest has written its requests."""
    restated: list[str] = field(default_factory=list)
    """The ids of the runs that were taken out of `runs`, because other files hold them."""

    @classmethod
    def of_damage(cls, damage: DamagedFile, may_be_unrelated: bool = False) -> FileReading:
        reading = cls(may_be_unrelated=may_be_unrelated)
        reading.findings.error("unreadable_file", damage.reason, damage.path, damage.line or 1)
        return reading

    @classmethod
    def of_results(cls, source: Source, results: Sequence[ReadResult], options: Options) -> FileReading:
        reading = cls()
        reading.runs = build_runs(source, results, options, reading.findings)
        is_guess = not options.columns and any(result.parsed.guessed_columns for result in results)
        reading.may_be_unrelated = is_guess and not source.named
        if not reading.runs and not reading.findings.totals:
            reading.skipped = "a warm-up, not a measured run"
        return reading


def read_batch(sources: list[Source], options: Options) -> list[FileReading]:
    contents = read_ahead([source.file if source.kind in ("document", "text") else None for source in sources])
    return [_read(source, content, options) for source, content in zip(sources, contents, strict=True)]


def read_sources(
    runner: Runner,
    sources: Sequence[Source],
    options: Options,
    read: Callable[..., list[FileReading]] = read_batch,
    *arguments: object,
) -> dict[Source, FileReading]:
    """Call `read` on batches of sources, with `options` and `arguments`. A reader of the caller's may write files."""
    tasks = [
        Task(
            batch[0].file.path,
            read,
            (batch, options, *arguments),
            sum(source.file.size for source in batch),
            reusable=read is read_batch,
            files=len(batch),
        )
        for batch in batches(sources, lambda source: source.file.size)
    ]
    return dict(zip(sources, chain.from_iterable(runner.map("Reading results", tasks)), strict=True))


def _read(source: Source, content: bytes | None, options: Options) -> FileReading:
    cancel.check()
    try:
        if source.kind == "sweep_failure":  # its text is private, and its name says what failed
            return _failure(source, "the sweep could not run this config, so it has no result")
        if source.kind.startswith("aiperf"):
            results = _read_aiperf(source, options)
        else:
            limits, allowed = options.limits, options.labels.allowed
            in_file = read_results(source, limits, options.format, options.columns, allowed, content)
            if in_file.failed:
                return _failure(source, "the client printed no result, so a run is absent")
            if in_file.skipped or (not options.columns and in_file.runs[0][0].guessed_columns):
                _require_whole(source, options)
            if in_file.skipped:
                return FileReading(skipped=in_file.skipped)
            contents = contents_of([(parsed, document and document.value) for parsed, document in in_file.runs])
            results = [
                ReadResult(parsed, ids, document)
                for (parsed, document), ids in zip(in_file.runs, contents, strict=True)
            ]
        source = source if source.artifact_id else replace(source, artifact_id=storage.sha256(source.file))
        return FileReading.of_results(source, results, options)
    except DamagedFile as damage:
        return FileReading.of_damage(damage, damage.path == source.file.path and not _was_result(source, options))


def _failure(source: Source, message: str) -> FileReading:
    reading = FileReading()
    reading.findings.warn("sweep_failure", message, source.file.path)
    return reading


def _require_whole(source: Source, options: Options) -> None:
    """Reject a vLLM result that lacks one of the keys that identify the format."""
    if source.kind == "document" and not options.format and _VLLM_KEYS.search(storage.head(source.file, 2**12)):
        for document in documents(source.file, options.limits):
            if isinstance(document.value, dict) and {"tokenizer_id", "num_prompts"} <= document.value.keys():
                document.validate(vllm.ServeResult)


def _was_result(source: Source, options: Options) -> bool:
    if source.named or source.kind.startswith("aiperf"):
        return True
    try:
        head = storage.head(source.file, HEAD_BYTES)
    except DamagedFile:
        return False
    if find_format(source.file.name, head):
        return True
    if options.columns is None:
        return False
    text = head.decode("utf-8", errors="replace")
    if not is_json(text):  # a table is read, and so found damaged, only if it has the sources
        return source.kind == "table"
    return bool(mentioned(text, [column.source for column in options.columns.columns]))


def _read_aiperf(source: Source, options: Options) -> list[ReadResult]:
    limits, summary = options.limits, source.file if source.kind == "aiperf_summary" else source.summary
    if options.columns and summary:
        mapped = read_table(summary, options.columns, limits.max_document_bytes)
        if not isinstance(mapped, str):
            return list(map(ReadResult, mapped, contents_of([(parsed, None) for parsed in mapped])))
    stated = aiperf.read_summary(summary, limits) if summary else None
    measured, copies, requests = None, dict[int, list[int]](), None
    if source.kind == "aiperf":
        (whole,), tally = cut(source.file, source.file.size + 1), records.Tally(source.file.path)
        frames = [
            aiperf_records.requests_of(frame, [tally], limits).rename({"source": "export"}).select(aiperf_runs.COLUMNS)
            for frame in aiperf_records.reader(limits).frames([whole], [tally])
        ]
        if damage := tally.damage().listed():
            raise DamagedFile(tally.path, damage[0].message, damage[0].line)
        requests, copies = aiperf_runs.without_copies(pl.concat(frames))
        measured = aiperf_runs.measure(requests, [0])[0]
    result = ReadResult(*aiperf_runs.export_run(stated, measured, copies.get(0)))
    result.parsed.requests = requests
    return [result]
