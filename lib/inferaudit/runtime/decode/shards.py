"""Cutting line files into shards, and reading a shard's lines."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from inferaudit.errors import DamagedFile
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File, expansion, recoding

MAX_LINE_BYTES = 16 * 2**20
# What opening a file costs, in bytes of decoding. It keeps a batch of tiny files from growing without bound.
OPENING_BYTES = 64 * 2**10
# A line takes memory however short it is, so a decompressed block is cut at this many.
BLOCK_LINES = 2**16
# Files up to this size are read whole and decoded together.
SMALL_BYTES = 2**20
_USUAL_COMPRESSION, _USUAL_LINE_BYTES = 16, 2**14


class LineTooLong(DamagedFile):
    """In a compressed file, where the end of the line may be any distance away."""


@dataclass(frozen=True, slots=True)
class Shard:
    """The lines that start within a range of bytes. Planning one needs no reading."""

    file: File
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def is_small(self) -> bool:
        return self.size == self.file.size and self.likely_text_bytes <= SMALL_BYTES

    @property
    def likely_text_bytes(self) -> int:
        return self.size * (_USUAL_COMPRESSION if self.file.codec or is_parquet(self.file) else 1)

    @property
    def label(self) -> str:
        return self.file.path if self.size == self.file.size else f"{self.file.path} bytes {self.start}:{self.stop}"


def is_parquet(file: File) -> bool:
    return file.name.lower().endswith((".parquet", ".pq"))


def cut(file: File, shard_size: int) -> list[Shard]:
    """Cut a file into equal shards of at most `shard_size` bytes. A compressed file cannot be cut."""
    count = 1 if file.codec else max(1, math.ceil(file.size / shard_size))
    return [Shard(file, file.size * index // count, file.size * (index + 1) // count) for index in range(count)]


def packed(files: Iterable[File], shard_size: int) -> list[tuple[Shard, ...]]:
    """Group small files into packs, each decoded as one frame. A pack of several holds only whole files."""
    packs: list[list[Shard]] = []
    room = 0
    for file in files:
        for shard in cut(file, shard_size):
            cost = shard_size if shard.size < file.size else shard.likely_text_bytes + OPENING_BYTES
            # About one name in 1,000 always starts a pack. A new file then changes few packs, and the rest are reused.
            if cost > room or not zlib.crc32(file.uri.encode()) % 1024:
                packs.append([])
                room = shard_size
            packs[-1].append(shard)
            room -= cost
    return list(map(tuple, packs))


def label_of(pack: tuple[Shard, ...]) -> str:
    return pack[0].label + (f" to {pack[-1].label}" if len(pack) > 1 else "")


def line_blocks(shard: Shard, max_line: int = MAX_LINE_BYTES) -> Iterator[bytes]:
    """Yield blocks of whole lines. Only the last line of the file can lack its newline."""
    file = shard.file
    if file.codec:
        return _decompressed_lines(file, max_line)
    if shard.size == file.size or _needs_recoding(file):  # it cannot be entered midway, so its first shard reads it all
        return _whole_lines(() if shard.start else storage.content_blocks(file), max_line)
    return _whole_lines(_shard_bytes(shard) if shard.start else recoding.without_mark(_shard_bytes(shard)), max_line)


@lru_cache(maxsize=64)  # every shard of a file asks
def _needs_recoding(file: File) -> bool:
    return recoding.needs_recoding(storage.read(file, 0, recoding.START_BYTES))


def too_long(max_line: int) -> str:
    return f"the line is over the limit of {max_line:,} bytes"


def _decompressed_lines(file: File, max_line: int) -> Iterator[bytes]:
    """Raises DamagedFile at the first limit that the file passes, after the lines before it."""
    partial, lines = b"", 0
    for block in expansion.bounded_blocks(file):
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
        if len(partial) + (ends[0] - 1 if len(ends) else len(block)) > max_line:
            raise LineTooLong(file.path, too_long(max_line), lines + 1)
        start = 0
        for at in range(0, len(ends), BLOCK_LINES):
            block_ends = ends[at : at + BLOCK_LINES]
            expansion.require_few_lines(file, lines := lines + len(block_ends))
            yield b"".join((partial, memoryview(block)[start : block_ends[-1]]))
            partial, start = b"", int(block_ends[-1])
        partial += block[start:]
    if partial:
        yield partial


def _shard_bytes(shard: Shard) -> Iterator[bytes]:
    """The lines that start within the shard. Their ends are found while reading, which saves S3 two round trips."""
    file, at, in_earlier_line = shard.file, max(0, shard.start - 1), shard.start > 0
    likely_end = min(file.size, shard.stop + _USUAL_LINE_BYTES)
    for start, stop in ((at, likely_end), (likely_end, file.size)):
        for block in storage.stored_blocks(file, start, stop):
            last = max(0, shard.stop - 1 - at)  # the shard's last line ends at the first newline from here on
            first = block.find(b"\n", 0, last) + 1 if in_earlier_line else 0
            at += len(block)
            if in_earlier_line and not first:
                if at >= shard.stop - 1:
                    return
                continue
            in_earlier_line = False
            if end := block.find(b"\n", last) + 1:
                yield block[first:end]
                return
            yield block[first:]


def _whole_lines(blocks: Iterable[bytes], max_line: int) -> Iterator[bytes]:
    partial = b""
    for block in blocks:
        end = block.rfind(b"\n") + 1
        if end:
            yield b"".join((partial, memoryview(block)[:end]))
            partial = block[end:]
        elif len(partial) <= max_line:  # beyond that, keep only enough for the reader to see that it is too long
            partial += block
    if partial:
        yield partial
