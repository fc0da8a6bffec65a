"""One pass over a range of rows."""

from __future__ import annotations

import zlib
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from inferaudit.bank.checks import faults as checks
from inferaudit.bank.checks import ranges
from inferaudit.bank.checks.faults import ABSENT, NULL, OTHER_WIDTH, PARTIAL, REPEATED, TORN, ZERO, Faults
from inferaudit.bank.checks.order import read_lengths, sort_keys
from inferaudit.bank.checks.partial import Tails, tails_of
from inferaudit.bank.checks.ranges import BadRuns, Ints
from inferaudit.bank.duplicates import samples
from inferaudit.bank.duplicates.fingerprints import Hashes, fingerprints, row_hashes
from inferaudit.bank.reading.blocks import read_blocks
from inferaudit.bank.reading.pieces import Block, RowSpan, StoredArray
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.runtime.storage import File

ROWS_AT_ONCE = 2**19
SAMPLES = "samples"
_KINDS = {
    "zero": ZERO,
    "nonfinite": checks.NONFINITE,
    "torn": TORN,
    "off_norm": checks.OFF_NORM,
    "absent": ABSENT,
    "partial": PARTIAL,
    "repeated": REPEATED,
    "null": NULL,
    "other_width": OTHER_WIDTH,
    "repeated_id": checks.REPEATED_ID,
    "token_mismatch": checks.TOKEN_MISMATCH,
}


@dataclass(frozen=True)
class Marks:
    """Rows that an earlier pass showed to need repair."""

    partial: list[int] = field(default_factory=list)
    repeated_rows: list[int] = field(default_factory=list)
    repeated_keys: list[int] = field(default_factory=list)
    """These two have starts and stops in turn: of rows, and of sort keys in length order."""
    frequent: list[tuple[int, int]] = field(default_factory=list)
    """By ascending hash: each row that has too many copies, and the number of its original."""

    def of_rows(self, first: int, stop: int) -> Marks:
        """Return the marks in a range of rows, numbered from its start. An original outside it is put at its end."""
        partial, edges = self.partial, self.repeated_rows
        before = bisect_right(edges, first)
        return Marks(
            [row - first for row in partial[bisect_left(partial, first) : bisect_left(partial, stop)]],
            [0] * (before % 2) + [edge - first for edge in edges[before : bisect_left(edges, stop)]],
            self.repeated_keys,
            [(value, (row if first <= row < stop else stop) - first) for value, row in self.frequent],
        )


@dataclass(frozen=True, slots=True)
class ScanOptions:
    """What all the tasks of a bank share."""

    lengths: File | None
    """Only a bank of one piece has them."""
    torn: bool
    unit_norm: bool
    repeats: bool = True
    padded: bool = False
    marks: Marks | None = None
    hash_whole_rows: bool = False
    """Whether to sample rows by their hashes, because their fingerprints do not tell them apart."""


@dataclass
class ScanSummary:
    counts: Counter[str] = field(default_factory=Counter)
    by_row: BadRuns = field(default_factory=ranges.no_rows)
    by_rank: BadRuns = field(default_factory=ranges.no_rows)
    damage: list[tuple[int, int, bytes]] = field(default_factory=list)
    """Ranges with bad rows: start, stop, and a compressed bit for each row, or nothing if all are bad."""
    bins: Counter[int] = field(default_factory=Counter)
    """The bad rows in each of the bank's bins. `place` counts them from `damage`."""
    tails: Tails = field(default_factory=Tails)
    repeat_example: str = ""

    def place(self, first: int, bank_rows: int) -> None:
        """Count a task's bad rows in the bank's bins, given the number in the bank of its first row."""
        self.tails.move(first)
        for start, stop, bits in self.damage:
            edges = np.clip(ranges.bin_edges(bank_rows) - (first + start), 0, stop - start).tolist()
            bad = np.unpackbits(np.frombuffer(zlib.decompress(bits), np.uint8)) if bits else None
            for index in np.flatnonzero(np.diff(edges)).tolist():
                low, high = edges[index : index + 2]
                self.bins[index] += high - low if bad is None else int(np.count_nonzero(bad[low:high]))
        self.damage = []

    def merge(self, later: ScanSummary) -> None:
        self.damage += later.damage
        self.tails.merge(later.tails)
        self.counts.update(later.counts)
        self.bins.update(later.bins)
        self.by_row, self.by_rank = ranges.merge(self.by_row, later.by_row), ranges.merge(self.by_rank, later.by_rank)


@dataclass
class _Tested:
    """Consecutive rows, and what their blocks showed."""

    first: int
    """Counted from the task's first row."""
    faults: Faults
    prints: list[tuple[int, Hashes]] = field(default_factory=list)
    """For each block: its place in `faults`, and its fingerprints."""
    tails: list[tuple[Ints, Ints]] = field(default_factory=list)
    """Places in `faults`, and the zeros that those rows end in."""
    padded_rows: int = 0
    marked: list[tuple[int, int, int]] = field(default_factory=list)
    """Ranges of places in `faults` that their ids show to be wrong, each with its fault."""


def scan_rows(spans: Sequence[RowSpan], setup: ScanOptions) -> Keyed[ScanSummary]:
    """Scan consecutive rows: part of one file, or many small files. The first is number 0, wherever it is in the bank.

    The one table holds samples for the search for repeats.
    """
    total, first, sampled = None, 0, [samples.NONE]
    for part in [spans] if len(spans) > 1 else _parts(spans[0], setup):
        rows = sum(span.stop - span.start for span in part)
        if len(spans) == 1 and _only_promised(part[0].piece, part[0].start, setup):
            scan = _absent(first, first + rows)
        else:
            tested, lengths = _test(part, first, setup), _lengths(part[0].start, rows, setup)
            scan = _summarise(tested, part[0], lengths, setup)
            sampled += [samples.moved(_samples(tested, part, lengths), first)] if tested.prints else []
        if total:
            total.merge(scan)
        total, first = total or scan, first + rows
    return Keyed(total or ScanSummary(), {SAMPLES: samples.table_of(np.concatenate(sampled))} if setup.repeats else {})


def _only_promised(piece: StoredArray, row: int, setup: ScanOptions) -> bool:
    """Tell whether the rows from `row` on are past the end of the file, and can be counted without a scan.

    A damaged header may state any number of rows.
    """
    return row >= piece.present_rows and not setup.lengths


def _parts(span: RowSpan, setup: ScanOptions) -> Iterator[list[RowSpan]]:
    start = span.start
    while start < span.stop:
        stop = span.stop if _only_promised(span.piece, start, setup) else min(span.stop, start + ROWS_AT_ONCE)
        yield [RowSpan(span.piece, start, stop)]
        start = stop


def _test(spans: Sequence[RowSpan], first: int, setup: ScanOptions) -> _Tested:
    """Test every block of the spans. A row that its file does not hold stays marked as absent."""
    places = list(accumulate((span.stop - span.start for span in spans), initial=0))
    tested = _Tested(first, np.full(places[-1], ABSENT))
    for span, place in zip(spans, places, strict=False):
        shift = place - span.start
        tested.marked += [
            (max(start, span.start) + shift, min(stop, span.stop) + shift, fault)
            for start, stop, fault in span.piece.marked
            if start < span.stop and stop > span.start
        ]
    for index, block in read_blocks(spans):
        _test_block(block, spans[index].piece, tested, places[index] + block.row - spans[index].start, setup)
    return tested


def _test_block(block: Block, piece: StoredArray, tested: _Tested, place: int, setup: ScanOptions) -> None:
    faults = tested.faults[place : place + block.rows]
    faults[:] = ZERO if block.data is None else 0
    if block.data is None:
        return
    bits, rows = checks.bits_of(block.data, piece), block.data.reshape(block.rows, -1)
    if piece.vectors:
        checks.sample_faults(block, piece, faults, setup.unit_norm, setup.padded)
        if setup.torn and not setup.padded:
            checks.mark_torn(block, piece.row_bytes, faults, piece.row_bytes)
    else:
        checks.row_faults(bits, piece, faults, setup.unit_norm)
        used_bytes = (
            checks.mark_holes(bits, piece, faults) if setup.padded and len(piece.shape) > 1 else piece.row_bytes
        )
        if setup.torn:
            checks.mark_torn(block, piece.row_bytes, faults, used_bytes)
    ending, tails = checks.zero_tails(bits, piece, faults)
    if len(ending) and not block.samples:
        in_token = tails % checks.token_width(piece)
        tested.padded_rows += int(np.count_nonzero(in_token < tails))
        tested.tails.append((place + ending, in_token if setup.padded else tails))
    for which, fault in (
        (block.token_mismatch, checks.TOKEN_MISMATCH),
        (block.null, NULL),
        (block.other_width, OTHER_WIDTH),
    ):
        if which is not None:
            faults[which] = fault
    if setup.repeats:
        tested.prints.append((place, row_hashes(rows) if setup.hash_whole_rows else fingerprints(rows)))
    if setup.marks and setup.marks.frequent:
        (frequent, originals), hashes = np.array(setup.marks.frequent, np.uint64).T, row_hashes(rows)
        at = np.searchsorted(frequent, hashes).clip(max=len(frequent) - 1)
        numbers = tested.first + place + np.arange(block.rows, dtype=np.uint64)
        faults[(frequent[at] == hashes) & (originals[at] != numbers) & (faults == 0)] = REPEATED


def _lengths(first: int, rows: int, setup: ScanOptions) -> NDArray[np.int32] | None:
    lengths = read_lengths(setup.lengths, first, first + rows) if setup.lengths else None
    return lengths if lengths is not None and len(lengths) == rows else None  # it may have changed since the plan


def _samples(tested: _Tested, spans: Sequence[RowSpan], lengths: NDArray[np.int32] | None) -> Hashes:
    prints = np.zeros(len(tested.faults), np.uint64)
    for place, of_block in tested.prints:
        prints[place : place + len(of_block)] = of_block
    return samples.samples(prints, tested.faults == 0, [range(span.start, span.stop) for span in spans], lengths)


def within(values: Ints, edges: list[int]) -> NDArray[np.bool_]:
    """Which values lie in half-open ranges, given as ascending starts and stops in turn."""
    return np.asarray(np.searchsorted(edges, values, side="right") % 2 == 1)


def _mark(tested: _Tested, marks: Marks, span: RowSpan, lengths: NDArray[np.int32] | None) -> None:
    if not len(good := np.flatnonzero(tested.faults == 0)):
        return
    rows = tested.first + good
    repeated = within(rows, marks.repeated_rows)
    if lengths is not None:
        repeated |= within(sort_keys(lengths[good], span.start + good, span.piece.rows), marks.repeated_keys)
    tested.faults[good[repeated]] = REPEATED
    tested.faults[good[np.isin(rows, marks.partial)]] = PARTIAL


def _tails(tested: _Tested, good_rows: int) -> Tails:
    if not tested.tails:
        return Tails(Counter({0: good_rows}))
    places, tails = (np.concatenate(column) for column in zip(*tested.tails, strict=True))
    kept = (tested.faults[places] == 0) & (tails > 0)
    return tails_of(tested.first + places[kept], tails[kept], good_rows)


def _summarise(tested: _Tested, span: RowSpan, lengths: NDArray[np.int32] | None, setup: ScanOptions) -> ScanSummary:
    """Summarise the tested rows, which start at `span`."""
    faults, first = tested.faults, tested.first
    if setup.marks:
        _mark(tested, setup.marks, span, lengths)
    for start, stop, fault in tested.marked:
        faults[start:stop] |= fault
    bad = faults != 0
    tails = _tails(tested, len(bad) - int(np.count_nonzero(bad)))
    scan = ScanSummary(Counter(padded=tested.padded_rows), ranges.runs_of(bad), tails=tails)
    if lengths is not None:
        scan.by_rank = ranges.runs_of(bad, lengths)
    if bad.any():
        seen = np.bitwise_or.reduce(faults)
        scan.counts.update({kind: int(np.count_nonzero(faults & bit)) for kind, bit in _KINDS.items() if seen & bit})
        scan.damage = [(first, first + len(bad), zlib.compress(np.packbits(bad).tobytes(), 1))]
    return scan


def _absent(first: int, stop: int) -> ScanSummary:
    return ScanSummary(Counter(absent=stop - first), ranges.all_bad(stop - first), damage=[(first, stop, b"")])
