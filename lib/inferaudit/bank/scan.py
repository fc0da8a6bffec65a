"""One pass over a range of rows."""

from __future__ import annotations

import errno
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from inferaudit.bank import ranges
from inferaudit.bank.faults import ABSENT, NONFINITE, OFF_NORM, PAGE, TORN, ZERO, Bytes, mark_torn, row_faults
from inferaudit.bank.pieces import Piece, Span
from inferaudit.bank.ranges import Runs
from inferaudit.errors import RunFailed
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.storage import File

# A block stays in the CPU's last cache between the read and the tests. With smaller ones, threads queue for the GIL.
_BLOCK_BYTES = 4 * 2**20
ROWS_AT_ONCE = 2**19
_KINDS = {"zero": ZERO, "nonfinite": NONFINITE, "torn": TORN, "off_norm": OFF_NORM, "absent": ABSENT}
_scratch = threading.local()


@dataclass(frozen=True, slots=True)
class Setup:
    """What all the tasks of a bank share."""

    rows: int
    lengths: File | None
    torn: bool
    unit_norm: bool


@dataclass
class Scan:
    counts: Counter[str] = field(default_factory=Counter)
    by_row: Runs = field(default_factory=ranges.no_rows)
    by_rank: Runs = field(default_factory=ranges.no_rows)
    bins: Counter[int] = field(default_factory=Counter)

    def merge(self, later: Scan) -> None:
        self.counts.update(later.counts)
        self.bins.update(later.bins)
        self.by_row, self.by_rank = ranges.merge(self.by_row, later.by_row), ranges.merge(self.by_rank, later.by_rank)


def scan_rows(spans: Sequence[Span], first: int, setup: Setup) -> Scan:
    """Scan consecutive rows: part of one file, or many small files. `first` is the global number of the first."""
    if len(spans) > 1:
        return _summarise(np.concatenate(_faults(spans, setup)), first, setup)
    scans, piece, start, stop = [], spans[0].piece, spans[0].start, spans[0].stop
    while start < stop:
        if start >= piece.present_rows and not setup.lengths:  # a damaged header can promise any number
            end, part = stop, _absent(first, first + stop - start, setup)
        else:
            end = min(stop, start + ROWS_AT_ONCE)
            part = _summarise(_faults([Span(piece, start, end)], setup)[0], first, setup)
        scans.append(part)
        if len(scans) > 1:
            scans[0].merge(scans.pop())
        start, first = end, first + end - start
    return scans[0]


def _faults(spans: Sequence[Span], setup: Setup) -> list[Bytes]:
    """Return the faults of each row of each span. A row that the file does not hold is marked absent."""
    faults = [np.full(span.stop - span.start, ABSENT) for span in spans]
    read = _local_blocks if "://" not in spans[0].piece.file.uri else _remote_blocks
    for block, pages in read(spans, faults):
        lead, piece = block.offset % PAGE, block.piece
        if len(pages) >= (end := lead + len(block.faults) * piece.row_bytes):  # else the file was cut since the plan
            block.faults[:] = 0
            row_faults(pages[lead:end], piece, block.faults, setup.unit_norm)
            if setup.torn and len(pages) >= PAGE:
                mark_torn(pages, lead, piece.row_bytes, block.faults)
    return faults


@dataclass(frozen=True, slots=True)
class _Block:
    """Rows that are read and tested together."""

    piece: Piece
    row: int
    faults: Bytes
    """Their part of the span's array."""

    @property
    def offset(self) -> int:
        return self.piece.offset + self.row * self.piece.row_bytes

    @property
    def pages(self) -> tuple[int, int]:
        """The range of whole pages that holds them."""
        stop = self.offset + len(self.faults) * self.piece.row_bytes
        return self.offset // PAGE * PAGE, min(self.piece.file.size, -(-stop // PAGE) * PAGE)


def _block_at(span: Span, row: int, faults: Bytes) -> _Block:
    stop = min(span.stop, span.piece.present_rows, row + max(1, _BLOCK_BYTES // span.piece.row_bytes))
    return _Block(span.piece, row, faults[row - span.start : stop - span.start])


def _remote_blocks(spans: Sequence[Span], faults: list[Bytes]) -> Iterator[tuple[_Block, Bytes]]:
    blocks = []
    for span, own in zip(spans, faults, strict=True):
        row = span.start
        while row < min(span.stop, span.piece.present_rows):
            blocks.append(_block_at(span, row, own))
            row += len(blocks[-1].faults)
    stored = storage.read_ranges(((b.piece.file, *b.pages) for b in blocks), checked=False)  # a change is a finding
    for block, pages in zip(blocks, stored, strict=True):
        yield block, np.frombuffer(pages, np.uint8)


def _local_blocks(spans: Sequence[Span], faults: list[Bytes]) -> Iterator[tuple[_Block, Bytes]]:
    """Read directly, to reuse one buffer. Rows in a hole of the file are marked as zero without being read."""
    for span, own in zip(spans, faults, strict=True):
        piece, row, present = span.piece, span.start, min(span.stop, span.piece.present_rows)
        with _opened(piece.file) as descriptor:
            while row < present:
                cancel.check()
                block, done = _block_at(span, row, own), row - span.start
                hole = _hole(descriptor, block.offset) if not done or own[done - 1] == ZERO else 0
                if skipped := min(present - row, hole // piece.row_bytes):
                    own[done : done + skipped] = ZERO
                else:
                    yield block, _read(descriptor, *block.pages)
                row += skipped or len(block.faults)


@contextmanager
def _opened(file: File) -> Iterator[int]:
    try:
        with open(file.uri, "rb", buffering=0) as source:
            yield source.fileno()
    except OSError as error:
        raise RunFailed(f"{file.path}: {error.strerror}") from None


def _hole(descriptor: int, at: int) -> int:
    """Count the bytes from `at` on that were never written."""
    try:
        return os.lseek(descriptor, at, os.SEEK_DATA) - at
    except OSError as error:
        return max(0, os.fstat(descriptor).st_size - at) if error.errno == errno.ENXIO else 0


def _read(descriptor: int, at: int, stop: int) -> Bytes:
    size = stop - at
    if len(getattr(_scratch, "buffer", ())) < size:
        _scratch.buffer = np.empty(size + 2 * PAGE, np.uint8)
    buffer: Bytes = _scratch.buffer[:size]
    filled = 0
    while filled < size and (got := os.preadv(descriptor, [buffer[filled:].data], at + filled)):
        filled += got
    return buffer[:filled]


def _summarise(faults: Bytes, first: int, setup: Setup) -> Scan:
    bad = faults != 0
    scan = Scan(by_row=ranges.runs_of(bad))
    if setup.lengths:
        lengths = np.frombuffer(storage.read_range(setup.lengths.uri, 4 * first, 4 * (first + len(bad))), "<i4")
        if len(lengths) == len(bad):  # else it changed since the plan
            scan.by_rank = ranges.runs_of(bad, lengths)
    if bad.any():
        scan.counts.update({kind: int(np.count_nonzero(faults & bit)) for kind, bit in _KINDS.items()})
        for index, start, stop in _bins(first, first + len(bad), setup):
            scan.bins[index] = int(np.count_nonzero(bad[start - first : stop - first]))
    return scan


def _absent(first: int, stop: int, setup: Setup) -> Scan:
    bins = Counter({index: end - start for index, start, end in _bins(first, stop, setup)})
    return Scan(Counter(absent=stop - first), ranges.all_bad(stop - first), bins=bins)


def _bins(first: int, stop: int, setup: Setup) -> list[tuple[int, int, int]]:
    edges = np.clip(ranges.bin_edges(setup.rows), first, stop)
    return [(n, int(edges[n]), int(edges[n + 1])) for n in np.flatnonzero(np.diff(edges)).tolist()]
