"""One pass over a range of rows."""

from __future__ import annotations

import errno
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from inferaudit.bank import ranges
from inferaudit.bank.faults import ABSENT, NONFINITE, OFF_NORM, PAGE, TORN, ZERO, Bytes, mark_torn, row_faults
from inferaudit.bank.pieces import Piece
from inferaudit.bank.ranges import Runs
from inferaudit.errors import RunFailed
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.storage import File

# A local block stays in the CPU's last cache between the read and the tests; with smaller ones, threads queue for the
# GIL. A remote one must be worth a request.
_LOCAL_BLOCK_BYTES, _REMOTE_BLOCK_BYTES = 4 * 2**20, 16 * 2**20
_ROWS_AT_ONCE = 2**19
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


def scan_rows(piece: Piece, start: int, stop: int, base: int, setup: Setup) -> Scan:
    """`base` is the global number of the piece's first row."""
    scan = None
    with _opened(piece.file) as descriptor:
        while start < stop:
            if start >= piece.present_rows and not setup.lengths:  # a damaged header can promise any number
                end, part = stop, _absent(base + start, base + stop, setup)
            else:
                end = min(stop, start + _ROWS_AT_ONCE)
                part = _summarise(_faults(descriptor, piece, start, end, setup), base + start, setup)
            if scan is None:
                scan = part
            else:
                scan.merge(part)
            start = end
    return scan or Scan()


@contextmanager
def _opened(file: File) -> Iterator[int | None]:
    """A local file is read directly, to reuse one buffer and to find its holes."""
    if "://" in file.uri:
        yield None
        return
    try:
        with open(file.uri, "rb", buffering=0) as source:
            yield source.fileno()
    except OSError as error:
        raise RunFailed(f"{file.path}: {error.strerror}") from None


def _faults(descriptor: int | None, piece: Piece, start: int, stop: int, setup: Setup) -> Bytes:
    faults, row_bytes = np.zeros(stop - start, np.uint8), piece.row_bytes
    step = max(1, (_REMOTE_BLOCK_BYTES if descriptor is None else _LOCAL_BLOCK_BYTES) // row_bytes)
    row, present = start, min(stop, piece.present_rows)
    while row < present:
        cancel.check()
        at, own = piece.offset + row * row_bytes, faults[row - start : present - start]
        may_be_hole = row == start or faults[row - start - 1] == ZERO
        if may_be_hole and descriptor is not None and (skipped := min(len(own), _hole(descriptor, at) // row_bytes)):
            own[:skipped] = ZERO
            row += skipped
            continue
        own, lead = own[:step], at % PAGE
        end = lead + len(own) * row_bytes
        pages = _read(descriptor, piece.file, at - lead, -(-end // PAGE) * PAGE)
        if len(pages) < end:  # cut since the plan, which the driver will notice
            break
        row_faults(pages[lead:end], piece, own, setup.unit_norm)
        if setup.torn:
            mark_torn(pages, lead, row_bytes, own)
        row += len(own)
    faults[row - start :] = ABSENT
    return faults


def _hole(descriptor: int, at: int) -> int:
    """How many bytes from here on were never written."""
    try:
        return os.lseek(descriptor, at, os.SEEK_DATA) - at
    except OSError as error:
        return max(0, os.fstat(descriptor).st_size - at) if error.errno == errno.ENXIO else 0


def _read(descriptor: int | None, file: File, at: int, size: int) -> Bytes:
    if descriptor is None:
        return np.frombuffer(storage.read_range(file.uri, at, min(file.size, at + size)), np.uint8)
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
