"""The rows of a bank as bytes, a block at a time, whatever the format of its files."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby

import numpy as np

from inferaudit.bank.checks.faults import PAGE, Bytes
from inferaudit.bank.reading.pieces import Block, RowSpan, StoredArray
from inferaudit.errors import RunFailed
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.storage import File
from inferaudit.stats.arithmetic import ceil_div

# A block stays in the CPU's last cache between the read and the tests. With smaller ones, threads queue for the GIL.
_BLOCK_BYTES = 4 * 2**20
# On S3 a block is a request, which costs processor time whatever its size.
_REMOTE_BLOCK_BYTES = 8 * 2**20
_MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_scratch = threading.local()


def read_blocks(spans: Sequence[RowSpan]) -> Iterator[tuple[int, Block]]:
    """Yield the blocks of each span in order, each with the index of its span.

    Rows that a file does not hold, or that cannot be decoded, are in no block.
    A block's bytes are valid only until this thread reads another.
    """
    for _, run in groupby(enumerate(spans), lambda item: _way_to_read(item[1].piece)):
        indexes, alike = zip(*run, strict=True)
        if reader := alike[0].piece.reader:
            yield from ((indexes[at], block) for at, block in reader.blocks(alike))
            continue
        if column := alike[0].piece.column:
            from inferaudit.bank.reading.columns import column_blocks

            yield from ((index, block) for index in indexes for block in column_blocks(spans[index], column))
            continue
        read = _remote_blocks if alike[0].piece.file.is_remote else _local_blocks
        for at, block in read(alike):
            # A block is short if the file was cut since the plan.
            if block.data is None or len(block.data) == block.rows * alike[at].piece.row_bytes:
                yield indexes[at], block


def _way_to_read(piece: StoredArray) -> object:
    return piece if piece.reader else piece.column


def _rows_at(span: RowSpan, row: int, block_bytes: int) -> int:
    """Count the rows of the block that starts at `row`."""
    return min(span.stop - row, span.piece.present_rows - row, max(1, block_bytes // span.piece.row_bytes))


def _page_range(piece: StoredArray, row: int, rows: int) -> tuple[int, int]:
    """Return the byte range of the whole pages that hold the rows."""
    return piece.offset_of(row) // PAGE * PAGE, min(piece.file.size, ceil_div(piece.offset_of(row + rows), PAGE) * PAGE)


def _block(piece: StoredArray, row: int, rows: int, pages: Bytes) -> Block:
    lead = piece.offset_of(row) % PAGE
    return Block(row, rows, pages[lead : lead + rows * piece.row_bytes], pages, lead)


def _remote_blocks(spans: Sequence[RowSpan]) -> Iterator[tuple[int, Block]]:
    wanted = []
    for index, span in enumerate(spans):
        row = span.start
        while (rows := _rows_at(span, row, _REMOTE_BLOCK_BYTES)) > 0:
            wanted.append((index, span.piece, row, rows))
            row += rows
    byte_ranges = ((piece.file, *_page_range(piece, row, rows)) for _, piece, row, rows in wanted)
    stored = storage.read_ranges(byte_ranges, checked=False)  # a change is a finding
    for (index, piece, row, rows), pages in zip(wanted, stored, strict=True):
        yield index, _block(piece, row, rows, np.frombuffer(pages, np.uint8))


def _local_blocks(spans: Sequence[RowSpan]) -> Iterator[tuple[int, Block]]:
    """Read directly, to reuse one buffer. Rows in a hole of the file are not read."""
    for index, span in enumerate(spans):
        piece, row, present = span.piece, span.start, min(span.stop, span.piece.present_rows)
        may_be_hole = True
        with _opened(piece.file) as descriptor:
            while row < present:
                cancel.check()
                hole = _hole(descriptor, piece.offset_of(row)) if may_be_hole else 0
                if rows := min(present - row, hole // piece.row_bytes):
                    yield index, Block(row, rows, None)
                else:
                    rows = _rows_at(span, row, _BLOCK_BYTES)
                    pages = _read(descriptor, *_page_range(piece, row, rows))
                    may_be_hole = not pages[-8:].any()
                    yield index, _block(piece, row, rows, pages)
                row += rows


@contextmanager
def _opened(file: File) -> Iterator[int]:
    try:
        with open(file.uri, "rb", buffering=0) as source:
            if _outgrows_memory(file):
                with suppress(AttributeError, OSError):  # not every system and file system has direct reads
                    fcntl.fcntl(source, fcntl.F_SETFL, os.O_DIRECT)
            yield source.fileno()
    except OSError as error:
        raise RunFailed(f"{file.path}: {error.strerror}") from None


def _outgrows_memory(file: File) -> bool:
    """Tell whether the bank is larger than memory, so that reads should bypass the page cache.

    A task does not know the size of its bank, so the bytes that this thread has read stand in for it.
    """
    return max(file.size, getattr(_scratch, "bytes_read", 0)) > _MEMORY_BYTES


def _hole(descriptor: int, at: int) -> int:
    """Count the bytes from `at` on that were never written."""
    try:
        return os.lseek(descriptor, at, os.SEEK_DATA) - at
    except OSError as error:
        return max(0, os.fstat(descriptor).st_size - at) if error.errno == errno.ENXIO else 0


def _read(descriptor: int, at: int, stop: int) -> Bytes:
    """Read whole pages into an aligned buffer. The kernel copies faster to one, and direct reads need it."""
    size = stop - at
    pages = ceil_div(size, PAGE) * PAGE
    if len(getattr(_scratch, "buffer", ())) < pages:
        _scratch.buffer = np.frombuffer(mmap.mmap(-1, pages + 2 * PAGE, mmap.MAP_PRIVATE), np.uint8)
    buffer: Bytes = _scratch.buffer[:pages]
    filled = 0
    while filled < size and (got := os.preadv(descriptor, [buffer[filled:].data], at + filled)):
        filled += got
    _scratch.bytes_read = getattr(_scratch, "bytes_read", 0) + filled
    return buffer[: min(filled, size)]
