"""Files that hold the same text as another, whatever their name, compression or line ends."""

from __future__ import annotations

import codecs
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode.shards import Shard, line_blocks
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File

_HEAD_BYTES, _COMPARED_BYTES = 2**14, 2**12


@dataclass(frozen=True, slots=True)
class _Start:
    digest: str
    is_plain: bool
    """Stored as it is compared, so that a copy which is also plain has the same size."""


def without_copies(runner: Runner, files: Sequence[File], findings: Findings) -> list[File]:
    """Of each set of copies, keep the file with the shortest path. Only files that start alike are read whole."""
    if len(files) < 2:
        return list(files)
    tasks = [Task(file.path, _start, (file,), min(file.size, _HEAD_BYTES)) for file in files]
    alike = defaultdict(list)
    for file, start in zip(files, runner.map("Looking for copies", tasks), strict=True):
        if start:
            alike[start.digest].append((file, start.is_plain))
    suspects = [file for group in alike.values() for file in _may_be_equal(group)]
    suspects.sort(key=lambda file: (len(file.path), file.path))
    digests = runner.map("Comparing files", [Task(file.path, _whole, (file,), file.size) for file in suspects])
    originals: dict[str, File] = {}
    copies = set()
    for file, digest in zip(suspects, digests, strict=True):
        if digest and (original := originals.setdefault(digest, file)) is not file:
            findings.warn("duplicate_file", f"this is a copy of {original.path}, and is counted once", file.path)
            copies.add(file)
    return [file for file in files if file not in copies]


def _may_be_equal(group: list[tuple[File, bool]]) -> list[File]:
    all_plain, by_size = all(is_plain for _, is_plain in group), defaultdict(list)
    for file, _ in group:
        by_size[file.size if all_plain else None].append(file)
    return [file for same in by_size.values() if len(same) > 1 for file in same]


def _compared(text: bytes) -> bytes:
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"").replace(b"\n", b"")


def _start(file: File) -> _Start | None:
    """None for a file that is empty or damaged: its job reports that."""
    try:
        head = storage.head(file, _HEAD_BYTES)
    except DamagedFile:
        return None
    if not (text := _compared(head)[:_COMPARED_BYTES]):
        return None
    is_plain = not file.codec and b"\r" not in head and not head.startswith(codecs.BOM_UTF8)
    return _Start(hashlib.sha256(text).hexdigest()[:16], is_plain)


def _whole(file: File) -> str | None:
    digest = hashlib.sha256()
    try:
        for block in line_blocks(Shard(file, 0, file.size)):
            digest.update(_compared(block))
    except DamagedFile:
        return None
    return digest.hexdigest()
