"""Reading the runs of one file, in whichever format it is."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from inferaudit.errors import DamagedFile
from inferaudit.results.detect import HEAD_BYTES, UNKNOWN
from inferaudit.results.formats import auto_tune
from inferaudit.results.formats.known import FORMATS, JsonFormat, TextFormat
from inferaudit.results.parsed import Parsed
from inferaudit.results.sources import Limits, Source, too_deep, too_large
from inferaudit.results.tables.columns import ColumnMap, read_table
from inferaudit.results.tables.own_tables import read_own_table
from inferaudit.runtime.decode.documents import Document, nested_beyond, parse_documents, read_text
from inferaudit.runtime.storage import File
from inferaudit.runtime.text.spaces import plain_spaces

_JSON_FORMATS = [known for known in FORMATS if isinstance(known, JsonFormat)]
_TEXT_FORMATS = [known for known in FORMATS if isinstance(known, TextFormat)]


@dataclass
class FileResults:
    """What one file holds."""

    runs: list[tuple[Parsed, Document | None]] = field(default_factory=list)
    """Each with the document that it came from, if it is in a JSON format."""
    skipped: str | None = None
    """The reason, if the file has no run."""
    failed: bool = False
    """Whether the file shows that a sweep tried a run and got no result."""


def read_results(
    source: Source,
    limits: Limits,
    wanted: str | None = None,
    columns: ColumnMap | None = None,
    allowed: Collection[str] = (),
    content: bytes | None = None,
) -> FileResults:
    """Read a `document`, `text` or `table`, using `columns` if the file has all that they name. Raises DamagedFile."""
    file, skipped = source.file, f"not in the format {wanted}" if wanted else UNKNOWN
    if source.kind == "text":
        return _read_text(file, plain_spaces(read_text(file, limits.max_document_bytes, content)), wanted)
    mapped: list[Parsed] | str = skipped
    if columns is not None and columns.has_figures:
        mapped = read_table(file, columns, limits.max_document_bytes)
    if isinstance(mapped, str) and source.kind == "document":
        if file.size > limits.max_document_bytes:
            raise DamagedFile(file.path, too_large(limits))
        if runs := list(_json_runs(source, limits, wanted, allowed, content)):
            return FileResults(runs)
    if columns is not None and not columns.has_figures:
        mapped = read_table(file, columns, limits.max_document_bytes)
    elif columns is None and not wanted:
        mapped = read_own_table(file, limits.max_document_bytes)
    return (
        FileResults(skipped=mapped) if isinstance(mapped, str) else FileResults([(parsed, None) for parsed in mapped])
    )


def _read_text(file: File, text: str, wanted: str | None) -> FileResults:
    head = text[:HEAD_BYTES].encode()
    fitting = (known for known in _TEXT_FORMATS if known.name == wanted or known.recognises(file.name, head))
    known = next(fitting, None)
    if not (runs := known.read(file.path, text) if known else []):
        return FileResults(skipped="it holds no result table", failed=auto_tune.is_client_log(file.name))
    return FileResults([(parsed, None) for parsed in runs])


def _json_runs(
    source: Source, limits: Limits, wanted: str | None, allowed: Collection[str], content: bytes | None
) -> Iterator[tuple[Parsed, Document | None]]:
    candidates = [known for known in _JSON_FORMATS if wanted in (None, known.name)]
    any_known, unknown_lines = False, []
    for document in documents(source.file, limits, content):
        if (known := next((known for known in candidates if known.is_result(document.value)), None)) is None:
            unknown_lines.append(document.line)
            continue
        any_known = True
        if source.requests and known.read_with_requests:
            runs = known.read_with_requests(document, next(_top_level(source.requests, limits, None)), allowed)
        else:
            runs = known.read(document, allowed)
        for run in runs:
            run.line = run.line or document.line
            yield run, document
    if any_known and unknown_lines:
        raise DamagedFile(source.file.path, "this is not a result like the others in the file", unknown_lines[0])


def documents(file: File, limits: Limits, content: bytes | None = None) -> Iterator[Document]:
    """One object, several in a row, or an array of them. An array that is one run's requests stays whole."""
    for document in _top_level(file, limits, content):
        if isinstance(document.value, list) and not any(known.is_result(document.value) for known in _JSON_FORMATS):
            yield from document.items()
        else:
            yield document


def _top_level(file: File, limits: Limits, content: bytes | None) -> Iterator[Document]:
    for document in parse_documents(file.path, read_text(file, limits.max_document_bytes, content)):
        if nested_beyond(document.value, limits.max_nesting):
            raise DamagedFile(file.path, too_deep(limits), document.line)
        yield document
