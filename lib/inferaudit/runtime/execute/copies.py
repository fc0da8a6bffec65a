"""Files that hold the same text as another, whatever their name, compression, encoding or line ends."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode.shards import Shard, label_of, line_blocks, packed
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File, recoding
from inferaudit.split import split_by

_HEAD_BYTES, _COMPARED_BYTES = 2**14, 2**12
_OPENING_BYTES = 48


@dataclass(frozen=True, slots=True)
class _Start:
    digest: str
    is_plain: bool
    """Whether it is uncompressed UTF-8 with LF line ends. Two such files can be equal only if their sizes are."""
    opening: str
    """The digest of the first few bytes, for a file too short for `digest` to match its longer version."""
    is_short: bool


def without_copies(
    runner: Runner, files: Sequence[File], findings: Findings, may_be_cut: Collection[File] = ()
) -> list[File]:
    """Drop copies, keeping the file with the shortest path. Only files that start alike are read whole.

    Also drop any of `may_be_cut` that is only the start of another file, as an interrupted run leaves.
    """
    if len(files) < 2:
        return list(files)
    by_file = zip(files, map_files(runner, "Looking for copies", _start, files, reusable=True), strict=True)
    starts = {file: start for file, start in by_file if start}  # else it is empty or damaged, which its job reports
    suspects = sorted(_suspects(starts), key=lambda file: (len(file.path), file.path))
    packs = [pack for pack in packed(suspects, runner.shard_size) if not pack[0].start]
    wholes = [tuple(Shard(shard.file, 0, shard.file.size) for shard in pack) for pack in packs]
    tasks = [
        Task(label_of(pack), _digests, (pack,), sum(shard.size for shard in pack), files=len(pack)) for pack in wholes
    ]
    digests = chain.from_iterable(runner.map("Comparing files", tasks))
    originals: dict[str, File] = {}
    copies = set()
    for file, digest in zip(suspects, digests, strict=True):
        if digest and (original := originals.setdefault(digest, file)) is not file:
            findings.warn("duplicate_file", f"this is a copy of {original.path}, and is counted once", file.path)
            copies.add(file)
    distinct = {file: start for file, start in starts.items() if file not in copies}
    for file, longer in _beginnings(runner, distinct) if may_be_cut else ():
        if file in may_be_cut:
            findings.warn("duplicate_file", f"this is the start of {longer.path}, and is counted once", file.path)
            copies.add(file)
    return [file for file in files if file not in copies]


def _beginnings(runner: Runner, starts: dict[File, _Start]) -> Iterator[tuple[File, File]]:
    """Yield each file that another continues, with the longest such file."""
    digests, openings = (
        Counter(start.digest for start in starts.values()),
        Counter(start.opening for start in starts.values()),
    )
    short = {start.opening for start in starts.values() if start.is_short and openings[start.opening] > 1}
    if not (files := [file for file, start in starts.items() if digests[start.digest] > 1 or start.opening in short]):
        return
    wholes = dict(zip(files, map_files(runner, "Measuring files", _whole, files), strict=True))
    by_text = {whole: file for file, whole in wholes.items() if whole}
    known = defaultdict(set)
    for length, digest in by_text:
        known[length].add(digest)
    files = [by_text[whole] for whole in sorted(by_text, reverse=True)]
    for longer, parts in zip(files, map_files(runner, "Comparing starts", _parts, files, dict(known)), strict=True):
        yield from ((by_text.pop(part), longer) for part in parts if part in by_text)


def _whole(file: File) -> tuple[int, bytes] | None:
    """Return the length and the digest of a file's text, or None for a damaged one."""
    length, digest = 0, hashlib.sha256()
    try:
        for text in map(_compared, storage.content_blocks(file)):
            length += len(text)
            digest.update(text)
    except DamagedFile:
        return None
    return length, digest.digest()


def _parts(file: File, known: dict[int, set[bytes]]) -> list[tuple[int, bytes]]:
    """Return the known texts that a file starts with and goes on after. `known` has their digests by length."""
    parts, done, digest, lengths = [], 0, hashlib.sha256(), sorted(known, reverse=True)
    for block in storage.content_blocks(file):
        text = memoryview(_compared(block))
        while lengths and (step := lengths[-1] - done) < len(text):
            digest.update(text[:step])
            text, done = text[step:], lengths.pop()
            if digest.digest() in known[done]:
                parts.append((done, digest.digest()))
        digest.update(text)
        done += len(text)
    return parts


def _suspects(starts: dict[File, _Start]) -> list[File]:
    alike = defaultdict(list)
    for file, start in starts.items():
        alike[start.digest].append((file, start.is_plain))
    return [file for group in alike.values() if len(group) > 1 for file in _may_be_equal(group)]


def _may_be_equal(group: list[tuple[File, bool]]) -> list[File]:
    all_plain = all(is_plain for _, is_plain in group)
    by_size = split_by((file for file, _ in group), lambda file: file.size if all_plain else None)
    return [file for same in by_size if len(same) > 1 for file in same]


def _compared(text: bytes) -> bytes:
    return text.replace(b"\r", b"").replace(b"\n", b"")


def _contents(files: Sequence[File]) -> Iterator[bytes]:
    """A damaged file counts as empty."""
    for content in storage.read_many(files):
        if isinstance(content, InputError) and not isinstance(content, DamagedFile):
            raise content
        yield content if isinstance(content, bytes) else b""


def _start(file: File) -> _Start | None:
    try:
        stored = None if file.codec else storage.read(file, 0, _HEAD_BYTES)
        head = storage.head(file, _HEAD_BYTES) if stored is None else recoding.recoded(stored)
    except DamagedFile:
        return None
    if not (text := _compared(head)[:_COMPARED_BYTES]):
        return None
    is_plain = head == stored and b"\r" not in head
    digest, opening = (hashlib.sha256(part).hexdigest()[:16] for part in (text, text[:_OPENING_BYTES]))
    return _Start(digest, is_plain, opening, len(text) < _COMPARED_BYTES)


def _digests(pack: Sequence[Shard]) -> list[str | None]:
    """Return the digest of each whole file, or None for a damaged one."""
    contents = _contents([shard.file for shard in pack if shard.is_small])
    return [_digest(next(contents)) if shard.is_small else _digest_in_blocks(shard) for shard in pack]


def _digest(content: bytes) -> str | None:
    return hashlib.sha256(_compared(content)).hexdigest() if content else None


def _digest_in_blocks(shard: Shard) -> str | None:
    digest = hashlib.sha256()
    try:
        for block in line_blocks(shard):
            digest.update(_compared(block))
    except DamagedFile:
        return None
    return digest.hexdigest()
