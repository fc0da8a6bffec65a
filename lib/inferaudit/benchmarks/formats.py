"""The formats of benchmark results, and reading a file in whichever it is."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from inferaudit.benchmarks import guidellm, inference_perf, sglang, vllm, vllm_replayer
from inferaudit.benchmarks.columns import ColumnMap, read_table
from inferaudit.benchmarks.detect import UNKNOWN
from inferaudit.benchmarks.run import Parsed
from inferaudit.benchmarks.sources import Limits, Source, too_deep
from inferaudit.errors import DamagedFile
from inferaudit.runtime.decode.documents import Document, nested_beyond, parse_documents, read_text
from inferaudit.runtime.storage import File

# A reader takes a document and the keys of `--allow-key`. The last three copy only settings that we know.
_READERS: list[tuple[str, Callable[[Any], bool], Callable[[Document, Collection[str]], list[Parsed]]]] = [
    ("sglang", sglang.is_result, sglang.read),
    ("vllm", vllm.is_result, vllm.read),
    ("vllm", vllm_replayer.is_result, lambda document, _: vllm_replayer.read(document)),
    ("guidellm", guidellm.is_result, lambda document, _: guidellm.read(document)),
    ("inference_perf", inference_perf.is_result, lambda document, _: inference_perf.read(document)),
]
DOCUMENT_FORMATS = tuple(dict.fromkeys(name for name, _, _ in _READERS))
"""The formats that are read whole. AIPerf's come as several files."""


@dataclass
class Results:
    """What one file holds."""

    runs: list[tuple[Parsed, Document | None]] = field(default_factory=list)
    """Each with the document that it came from, if it is in one of the document formats."""
    skipped: str | None = None
    """The reason, if the file has no run."""


def read_results(
    source: Source,
    limits: Limits,
    wanted: str | None = None,
    columns: ColumnMap | None = None,
    allowed: Collection[str] = (),
    content: bytes | None = None,
) -> Results:
    """Read a `document` or a `table`, using `columns` if the file has all that they name. Raises DamagedFile."""
    file, skipped = source.file, f"not in the format {wanted}" if wanted else UNKNOWN
    if columns is not None:
        if not isinstance(mapped := read_table(file, columns, limits.max_document_bytes), str):
            return Results([(parsed, None) for parsed in mapped])
        skipped = mapped
    runs = list(_known_runs(file, limits, wanted, allowed, content)) if source.kind == "document" else []
    return Results(runs, None if runs else skipped)


def _known_runs(
    file: File, limits: Limits, wanted: str | None, allowed: Collection[str], content: bytes | None
) -> Iterator[tuple[Parsed, Document | None]]:
    if file.size > limits.max_document_bytes:
        raise DamagedFile(file.path, f"over the limit of {limits.max_document_bytes:,} bytes (--max-document-bytes)")
    known, strangers = False, []
    for document in documents(file, limits, content):
        for name, is_result, read_result in _READERS:
            if wanted in (None, name) and is_result(document.value):
                known = True
                for run in read_result(document, allowed):
                    run.line = run.line or document.line
                    yield run, document
                break
        else:
            strangers.append(document.line)
    if known and strangers:
        raise DamagedFile(file.path, "this is not a result like the others in the file", strangers[0])


def documents(file: File, limits: Limits, content: bytes | None = None) -> Iterator[Document]:
    """One object, several in a row, or an array of them."""
    for document in parse_documents(file.path, read_text(file, limits.max_document_bytes, content)):
        if nested_beyond(document.value, limits.max_nesting):
            raise DamagedFile(file.path, too_deep(limits), document.line)
        yield from document.items() if isinstance(document.value, list) else [document]
