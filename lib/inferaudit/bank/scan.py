"""One pass over a range of rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from inferaudit.bank import ranges
from inferaudit.bank.blocks import read_blocks
from inferaudit.bank.faults import ABSENT, NONFINITE, OFF_NORM, PAGE, TORN, ZERO, Bytes, mark_torn, row_faults
from inferaudit.bank.pieces import Span
from inferaudit.bank.ranges import Runs
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File

ROWS_AT_ONCE = 2**19
_KINDS = {"zero": ZERO, "nonfinite": NONFINITE, "torn": TORN, "off_norm": OFF_NORM, "absent": ABSENT}


@dataclass(frozen=True, slots=True)
class Setup:
    """What all the tasks of a bank share."""

    rows: int
    lengths: File | None
    torn: bool
    unit_norm: bool
    repeats: bool = True
    padded: bool = False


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
    for index, block in read_blocks(spans):
        span = spans[index]
        own = faults[index][block.row - span.start :][: block.rows]
        if block.data is None:
            own[:] = ZERO
            continue
        own[:] = 0
        row_faults(block.data, span.piece, own, setup.unit_norm)
        if setup.torn and block.pages is not None and len(block.pages) >= PAGE:
            mark_torn(block.pages, block.lead, span.piece.row_bytes, own)
    return faults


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
