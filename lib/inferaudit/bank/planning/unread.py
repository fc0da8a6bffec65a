"""The files of a folder that were not read: which of them keep its banks from being complete."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from inferaudit.bank.reading.headers import RAW_ADVICE, FileContents
from inferaudit.findings import Finding
from inferaudit.kinds.bank_suffixes import RAW, WITH_HEADER
from inferaudit.runtime import storage
from inferaudit.runtime.execute import checkpoints
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match

_UNFINISHED = re.compile(
    r"/(?:_temporary|_te?mp|\.spark-staging[^/]*|[^/]*\.(?:te?mp|incomplete))/"
    r"|(?:\.(?:te?mp|incomplete|inprogress|crdownload|_copying_)(?![a-z])[^/]*|\.part(?:ial)?|[-_]te?mp(?:\.\w+)?)$"
)
_TEXT = (".json", ".jsonl", ".ndjson", ".txt", ".csv", ".tsv", ".vec")
_NO_VECTORS = (
    *(".md", ".rst", ".log", ".out", ".err", ".yaml", ".yml", ".toml", ".py", ".pyc", ".ipynb", ".sh", ".html", ".pdf"),
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".wav", ".flac", ".mp3", ".mp4", ".model"),
    *(".lock", ".crc", ".md5", ".sha256", ".metadata", "_metadata", ".ds_store", ".i32", ".i64", ".ibin", ".ivecs"),
)
# Version control, TensorBoard, what macOS leaves beside each file, the copies that HF datasets makes in `map`,
# and our own checkpoints.
_HOUSEKEEPING = re.compile(
    r"/\.git/|/events\.out\.tfevents\.|/\._[^/]*$|/cache-[^/]*\.arrow$"
    rf"|/shards/{checkpoints.FILE_NAME.pattern}$"
)
_NAMED_AS_NO_VECTORS = re.compile(r"(?<![a-z])(?:mask|label|id|token|text|length|offset|name|path)s?(?![a-z])")
_NAMED_AS_VECTORS = re.compile(r"emb|vec|feat|hidden|state")
_VECTOR_COLUMN = re.compile(r"(?<![a-z])(?:emb|embedding|vec|vector)s?$")
_NUMBER = rb"-?\d{1,9}\.\d{1,30}(?:[eE][-+]?\d+)?"
_ROW_OF_NUMBERS = re.compile(_NUMBER + rb"(?:(?:,\s*|[ \t;]+)" + _NUMBER + rb"){15,}")
_HEAD_BYTES, _LARGE_FILE_BYTES = 2**19, 2**20
_OR_LEAVE_OUT = "If it is no part of the bank, move it, or name only the bank's files."


def set_unfinished_aside(matches: list[Match], roots: Sequence[str]) -> tuple[list[Match], list[Finding]]:
    """Take out the files of writes that never ended. `roots` are the paths that the user gave."""
    folders = sorted({os.path.join(root, "") for root in roots}, key=len, reverse=True)
    kept, findings = [], []
    for match in matches:
        path = match.file.path
        if not match.named and _is_unfinished(path):
            root = next((folder for folder in folders if path.startswith(folder)), "")
            if _is_unfinished(path.removeprefix(root)):  # what the user called the folder itself says nothing
                message = "a write has not finished. Let it end or run it again, and delete what it left behind."
                findings.append(Finding(code="unfinished_write", severity="error", message=message, path=path))
                continue
        kept.append(match)
    return kept, findings


def _is_unfinished(path: str) -> bool:
    path = "/" + path.lower()
    return bool(_UNFINISHED.search(path)) and not _is_harmless(path)


def _is_harmless(path: str) -> bool:
    return path.endswith(_NO_VECTORS) or bool(_HOUSEKEEPING.search(path))


def hides_vectors(schema: Iterable[Any]) -> bool:
    """Whether an Arrow schema with no list of floats has vectors as bytes or text, or a column for each dimension."""
    types = {field.name.lower(): str(field.type) for field in schema}
    encoded = any(_VECTOR_COLUMN.search(name) and re.search("binary|string", kind) for name, kind in types.items())
    stems = Counter(name.rstrip("0123456789") for name, kind in types.items() if kind.endswith(("float", "double")))
    return encoded or max(stems.values(), default=0) >= 16


def skipped(contents: FileContents) -> Finding:
    """The finding for a file whose header was read, and showed nothing to scan."""
    path, name = contents.file.path, contents.file.name.lower()
    if contents.may_hold_vectors and (_NAMED_AS_VECTORS.search(name) or not _NAMED_AS_NO_VECTORS.search(name)):
        message = f"it may hold vectors, and was not read: {contents.refusal} {_OR_LEAVE_OUT}"
        return Finding(code="unread_file", severity="error", message=message, path=path)
    return Finding(code="skipped_file", severity="warning", message=f"skipped: {contents.refusal}", path=path)


def unread(runner: Runner, files: list[File], contents: list[FileContents]) -> Iterator[Finding]:
    """An error for each file that may hold vectors, and a warning for any other that is large."""
    reasons = {header.file.path: header.refusal for header in contents}
    unknown = [file for file in files if file.path not in reasons and not _is_harmless("/" + file.path.lower())]
    # Of files that differ only in their numbers, the largest stands for all.
    largest = {_kind(file): file for file in sorted(unknown, key=lambda file: file.size)}
    looked = map_files(runner, "Looking at other files", _may_hold_vectors, list(largest.values()))
    doubtful_kinds = {kind for kind, may_hold in zip(largest, looked, strict=True) if may_hold}
    doubtful = {file.path for file in unknown if _kind(file) in doubtful_kinds}
    for file in files:
        if file.path in doubtful:
            advice = f" {RAW_ADVICE}" if file.name.lower().endswith(RAW) else ""
            message = f"it may hold vectors, and was not read.{advice} {_OR_LEAVE_OUT}"
            yield Finding(code="unread_file", severity="error", message=message, path=file.path)
        elif file.size >= _LARGE_FILE_BYTES:
            reason = f": {reasons[file.path]}" if reasons.get(file.path) else "."
            message = f"this file of {file.size / 1e6:,.1f} MB was not read{reason}"
            yield Finding(code="unread_file", severity="warning", message=message, path=file.path)


def _kind(file: File) -> str:
    stem, suffix = os.path.splitext(file.path)
    return re.sub(r"\d+", "0", stem) + suffix


def _may_hold_vectors(file: File) -> bool:
    """True for binary data, and for text with several equally long rows of numbers."""
    name = file.name.lower()
    if name.endswith(RAW) or (not name.endswith(_TEXT) and any(suffix in name for suffix in WITH_HEADER)):
        return True
    if file.codec:
        return not name.endswith(_TEXT) or bool(_NAMED_AS_VECTORS.search(name))
    head = storage.read_range(file.uri, 0, min(file.size, _HEAD_BYTES))
    if not name.endswith(_TEXT) and re.search(rb"[\x00-\x08]", head):
        return True
    if re.search(rb'"schema": ?"inferaudit-', head):  # an earlier report, with its maps of damage
        return False
    widths = Counter(row.count(b".") for row in _ROW_OF_NUMBERS.findall(head))
    return max(widths.values(), default=0) >= 3
