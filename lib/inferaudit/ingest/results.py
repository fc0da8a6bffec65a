"""Result documents, read whole. They are small and many, so a task takes several and writes one table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl

from inferaudit.benchmarks import guidellm, inference_perf, sglang, vllm, vllm_replayer
from inferaudit.benchmarks.run import Parsed
from inferaudit.errors import DamagedFile
from inferaudit.ingest.detect import UNKNOWN
from inferaudit.ingest.sources import Limits, Reading, Source, Target
from inferaudit.runtime import cancel
from inferaudit.runtime.documents import Document, nested_beyond, parse_documents, read_text
from inferaudit.runtime.runner import Runner
from inferaudit.runtime.tasks import Task

_READERS: list[tuple[str, Callable[[Any], bool], Callable[[Document], list[Parsed]]]] = [
    ("sglang", sglang.is_result, sglang.read),
    ("vllm", vllm.is_result, vllm.read),
    ("vllm", vllm_replayer.is_result, vllm_replayer.read),
    ("guidellm", guidellm.is_result, guidellm.read),
    ("inference_perf", inference_perf.is_result, inference_perf.read),
]
FORMATS = tuple(dict.fromkeys(name for name, _, _ in _READERS))
_BATCH_FILES, _BATCH_BYTES = 250, 8 * 2**20


@contextmanager
def stream(
    runner: Runner, sources: Sequence[Source], target: Target, wanted: str | None
) -> Iterator[Iterator[Reading]]:
    """A reading for each source, as they come: there may be too many to hold."""
    tasks = [
        Task(batch[0].file.path, read_batch, (batch, target, wanted), sum(s.file.size for s in batch), reusable=False)
        for batch in _batches(sources)
    ]
    with runner.stream("Reading results", tasks) as batches:
        yield chain.from_iterable(batches)


def _batches(sources: Sequence[Source]) -> Iterator[list[Source]]:
    batch: list[Source] = []
    size = 0
    for source in sources:
        batch.append(source)
        size += source.file.size
        if len(batch) == _BATCH_FILES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def read_batch(sources: list[Source], target: Target, wanted: str | None) -> list[Reading]:
    readings, frames, with_requests = [], [], []
    for source in sources:
        cancel.check()
        readings.append(reading := _read(source, target.limits, wanted))
        for index, parsed in enumerate(reading.runs):
            if parsed.requests is not None and parsed.requests.height:
                frames.append(target.identify(source, parsed.requests.with_row_index("row"), index))
                with_requests.append(reading)
            parsed.requests = None
    if frames:
        file = target.draft.write("requests", sources[0].artifact_id[:16], pl.concat(frames, how="diagonal_relaxed"))
        for reading in with_requests:
            reading.request_files = [file]
    return readings


def _read(source: Source, limits: Limits, wanted: str | None) -> Reading:
    reading, path = Reading(), source.file.path
    if source.kind == "sweep_failure":  # its text is private, and its name says what failed
        reading.findings.warn("sweep_failure", "the sweep could not run this config, so it has no result", path)
        return reading
    try:
        if source.file.size > limits.max_document_bytes:
            raise DamagedFile(path, f"over the limit of {limits.max_document_bytes:,} bytes (--max-document-bytes)")
        strangers = []
        for document in _documents(path, read_text(source.file, limits.max_document_bytes), limits):
            for name, is_result, read_result in _READERS:
                if wanted in (None, name) and is_result(document.value):
                    reading.runs += [replace(run, line=run.line or document.line) for run in read_result(document)]
                    break
            else:
                strangers.append(document.line)
        if reading.runs and strangers:
            raise DamagedFile(path, "this is not a result like the others in the file", strangers[0])
        if not reading.runs:
            reading.skipped = f"not in the format {wanted}" if wanted else UNKNOWN
    except DamagedFile as damage:
        reading.runs = []
        reading.findings.error("damaged_file", damage.reason, path, damage.line)
    return reading


def _documents(path: str, text: str, limits: Limits) -> Iterator[Document]:
    """One object, several in a row, or an array of them."""
    for document in parse_documents(path, text):
        if nested_beyond(document.value, limits.max_nesting):
            raise DamagedFile(
                path, f"nested deeper than the limit of {limits.max_nesting} (--max-nesting)", document.line
            )
        yield from document.items() if isinstance(document.value, list) else [document]
