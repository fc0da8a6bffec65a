"""Rows that repeat other rows.

Where two nearby samples occur again, equally far apart, the rows around them are read and compared by hash.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from inferaudit.bank.checks.order import LengthOrder, read_lengths, sort_keys
from inferaudit.bank.checks.ranges import Ints
from inferaudit.bank.duplicates.fingerprints import Hashes, mixed, row_hashes
from inferaudit.bank.duplicates.samples import WINDOW
from inferaudit.bank.reading.blocks import read_blocks
from inferaudit.bank.reading.pieces import RowSpan, StoredArray
from inferaudit.runtime.storage import File

MIN_RUN, MIN_DISTINCT, MIN_SHARD_ROWS = 2 * WINDOW, 16, 4
_COMPARED_AT_ONCE = 2**16
# What occurs up to this often is paired with all its earlier occurrences, and otherwise with the previous one.
_FEW = 4


@dataclass(frozen=True)
class Suspect:
    """A range of positions, in file order or length order, whose rows may equal those `distance` before them."""

    start: int
    stop: int
    distance: int

    @property
    def spans(self) -> list[tuple[int, int]]:
        return [(self.start, self.stop), (self.start - self.distance, self.stop - self.distance)]


def suspects_of(prints: Hashes, positions: Ints, bank_rows: int, least_distance: int) -> list[Suspect]:
    """Find the ranges worth comparing: those where two nearby samples occur again, equally far apart."""
    couples, positions = _couples(prints, positions)
    order = np.lexsort((positions, couples))
    couples, positions = couples[order], positions[order]
    counts = np.unique(couples, return_counts=True)[1]
    few, pairs = np.repeat(counts <= _FEW, counts), []
    for lag in range(1, _FEW):
        apart = positions[lag:] - positions[:-lag]
        paired = (couples[lag:] == couples[:-lag]) & (apart >= least_distance) & (few[lag:] | (lag == 1))
        pairs.append((positions[lag:][paired], apart[paired]))
    copies, distances = (np.concatenate(column) for column in zip(*pairs, strict=True))
    if not len(order := np.lexsort((copies, distances))):
        return []
    copies, distances = copies[order], distances[order]
    apart = (np.diff(distances) != 0) | (np.diff(copies) > 2 * MIN_RUN)
    firsts, lasts = np.append(True, apart), np.append(apart, True)
    places = zip(copies[firsts].tolist(), copies[lasts].tolist(), distances[firsts].tolist(), strict=True)
    return [part for first, last, back in places for part in _parts(first - MIN_RUN, last + MIN_RUN, back, bank_rows)]


def _couples(prints: Hashes, positions: Ints) -> tuple[Hashes, Ints]:
    """For any two samples at most a window apart: a hash of both and of their gap, and the first one's position."""
    order = np.argsort(positions)
    prints, positions, hashes, places = prints[order], positions[order], [], []
    for lag in range(1, WINDOW + 1):
        gaps = positions[lag:] - positions[:-lag]
        near = np.flatnonzero(gaps <= WINDOW)
        hashes.append(mixed(prints[near] + gaps[near].view(np.uint64)) + prints[near + lag])
        places.append(positions[near])
    return np.concatenate(hashes), np.concatenate(places)


def _parts(start: int, stop: int, distance: int, bank_rows: int) -> list[Suspect]:
    """Cut a range into suspects.

    They overlap, so that a repeat across a cut has enough distinct rows in one of them.
    """
    start, stop = max(start, distance), min(stop, bank_rows)
    starts = range(start, stop, _COMPARED_AT_ONCE)
    return [Suspect(at, min(stop, at + _COMPARED_AT_ONCE + MIN_RUN), distance) for at in starts]


@dataclass(frozen=True)
class RowReader:
    """Some of a bank's pieces, to read rows by their global numbers."""

    pieces: list[StoredArray]
    firsts: list[int]

    @staticmethod
    def of(pieces: list[StoredArray]) -> RowReader:
        return RowReader(pieces, [0, *accumulate(piece.rows for piece in pieces)][:-1])

    def holding(self, *spans: tuple[int, int]) -> RowReader:
        places = sorted({n for start, stop in spans for n in range(self._place(start), self._place(stop - 1) + 1)})
        return RowReader([self.pieces[n] for n in places], [self.firsts[n] for n in places])

    def sizes(self) -> dict[int, int]:
        """The rows of each piece that has any, by its first row."""
        return {first: piece.rows for first, piece in zip(self.firsts, self.pieces, strict=True) if piece.rows}

    def _place(self, row: int) -> int:
        return bisect_right(self.firsts, row) - 1

    def hashes(self, rows: Ints) -> Hashes:
        """Hash distinct rows. Those that are absent give 0."""
        order = np.argsort(rows)
        ascending = rows[order]
        places = np.searchsorted(self.firsts, ascending, side="right") - 1
        starts = np.append(0, np.flatnonzero((np.diff(ascending) != 1) | (np.diff(places) != 0)) + 1).tolist()
        spans = []
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
            first_in_piece = int(ascending[start]) - self.firsts[places[start]]
            spans.append(RowSpan(self.pieces[places[start]], first_in_piece, first_in_piece + stop - start))
        hashes = np.zeros(len(rows), np.uint64)
        for index, block in read_blocks(spans):
            if block.data is not None:
                at = starts[index] + block.row - spans[index].start
                hashes[order[at : at + block.rows]] = row_hashes(block.data.reshape(block.rows, -1))
        return hashes


@dataclass(frozen=True)
class Repeat(Suspect):
    """A range whose rows were read, and do equal those `distance` before them."""

    first_hash: int
    distinct: int
    """At least this many of its rows are different and not zero."""
    may_start_earlier: bool
    may_stop_later: bool

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def original(self) -> int:
        return self.start - self.distance

    def closed(self) -> Repeat:
        return replace(self, may_start_earlier=False, may_stop_later=False)


def compare(suspects: Sequence[Suspect], bank: RowReader, order: LengthOrder | None) -> list[Repeat]:
    """Read the suspects and return the parts that do repeat. With an `order`, positions are in length order."""
    positions = np.unique(np.concatenate([np.arange(*span) for suspect in suspects for span in suspect.spans]))
    hashes, matches = bank.hashes(order.keys_at(positions) % sum(order.counts) if order else positions), []
    for suspect in suspects:
        size = suspect.stop - suspect.start
        copies, originals = (hashes[np.searchsorted(positions, start) :][:size] for start, _ in suspect.spans)
        edges = np.flatnonzero(np.diff(copies == originals, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in edges.tolist():
            rows = copies[start:stop].tolist()
            # Zeros are not followed: they need repair anyway, and may go on for terabytes.
            ends = (start == 0 and rows[0] != 0, stop == size and rows[-1] != 0)
            matches.append(
                Repeat(
                    suspect.start + start, suspect.start + stop, suspect.distance, rows[0], len({*rows} - {0}), *ends
                )
            )
    return matches


def joined(matches: list[Repeat]) -> list[Repeat]:
    """Join the matches that are parts of one."""
    whole: list[Repeat] = []
    for match in sorted(matches, key=lambda match: (match.distance, match.start, match.may_start_earlier)):
        if not whole or whole[-1].distance != match.distance or whole[-1].stop < match.start:
            whole.append(match)
            continue
        last = max(whole[-1], match, key=lambda part: (part.stop, not part.may_stop_later))
        distinct = max(whole[-1].distinct, match.distinct)
        whole[-1] = replace(whole[-1], stop=last.stop, may_stop_later=last.may_stop_later, distinct=distinct)
    return whole


def beyond(match: Repeat, reach: int, bank_rows: int) -> list[Suspect]:
    """Return the ranges before and after a repeat that must be compared to find its ends."""
    before = _parts(match.start - reach, match.start, match.distance, bank_rows) if match.may_start_earlier else []
    after = _parts(match.stop, match.stop + reach, match.distance, bank_rows) if match.may_stop_later else []
    return before + after


@dataclass
class Copies:
    """Where the copies of one row are, and how many there are."""

    count: int
    first: int
    last: int
    first_encoded: tuple[int, int]
    """The sort key and the row of the first in length order."""
    adjacent: int
    """How many directly follow another."""

    def moved(self, rows: int) -> Copies:
        key, row = self.first_encoded
        return replace(self, first=self.first + rows, last=self.last + rows, first_encoded=(key, row + rows))

    def merge(self, later: Copies) -> None:
        self.adjacent += later.adjacent + (later.first == self.last + 1)
        self.count, self.last = self.count + later.count, later.last
        self.first_encoded = min(self.first_encoded, later.first_encoded)

    @property
    def original(self) -> int:
        return self.first if self.last - self.first < self.count else self.first_encoded[1]


def count_copies(spans: Sequence[RowSpan], hashes: list[int], lengths: File | None) -> dict[int, Copies]:
    """Find the rows of consecutive spans that have one of these ascending hashes. The first row is number 0."""
    firsts, wanted = list(accumulate((s.stop - s.start for s in spans), initial=0)), np.array(hashes, np.uint64)
    parts = []
    for index, block in read_blocks(spans):
        if block.data is None:
            continue
        start, block_hashes = (
            firsts[index] + block.row - spans[index].start,
            row_hashes(block.data.reshape(block.rows, -1)),
        )
        at = np.flatnonzero(wanted[np.searchsorted(wanted, block_hashes).clip(max=len(wanted) - 1)] == block_hashes)
        rows, keys, stop = start + at, np.zeros_like(at), block.row + block.rows
        if len(at) and lengths and len(sizes := read_lengths(lengths, block.row, stop)) == block.rows:
            keys = sort_keys(sizes[at], block.row + at, spans[index].piece.rows)
        parts.append((block_hashes[at], rows, keys))
    if not parts:
        return {}
    values, rows, keys = (np.concatenate(column) for column in zip(*parts, strict=True))
    order, copies_by_hash = np.argsort(values, kind="stable"), {}
    present, starts = np.unique(values[order], return_index=True)
    for value, at in zip(present.tolist(), np.split(order, starts)[1:], strict=True):
        earliest, adjacent = at[keys[at].argmin()], int(np.count_nonzero(np.diff(rows[at]) == 1))
        encoded = (int(keys[earliest]), int(rows[earliest]))
        copies_by_hash[value] = Copies(len(at), int(rows[at[0]]), int(rows[at[-1]]), encoded, adjacent)
    return copies_by_hash


def add_copies(total: dict[int, Copies], later: dict[int, Copies], first: int) -> None:
    """Add one task's counts to `total`. `first` is the number, in the bank, of that task's first row."""
    for value, in_task in later.items():
        copies = in_task.moved(first)
        if total.setdefault(value, copies) is not copies:
            total[value].merge(copies)
