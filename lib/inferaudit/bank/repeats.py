"""Rows that repeat other rows.

The scan samples rows by their fingerprints, so a row and its copy are sampled together wherever they lie. A second
stage finds the samples that occur twice. Where several pairs lie equally far apart, the rows around them are compared.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from inferaudit.bank.blocks import read_blocks
from inferaudit.bank.fingerprints import Hashes, mixed, row_hashes
from inferaudit.bank.order import LengthOrder, read_lengths, sort_keys
from inferaudit.bank.pieces import Piece, Span
from inferaudit.bank.ranges import Ints
from inferaudit.runtime.storage import File

MIN_RUN, MIN_DISTINCT, MIN_SHARD_ROWS, MIN_COPIES = 32, 16, 4, 1000
_FULLY_SAMPLED_ROWS, _ONE_IN = 2**17, 8
# One row may fill a bank and not be sampled by its fingerprint, so rows are also drawn at random.
_DRAWN_ONE_IN, _MIN_DRAWN = 32, 12
_ROWS_PER_KEY, _MAX_KEYS = 2**22, 256
_COMPARED_AT_ONCE = 2**16
# When this share of the samples repeats a fingerprint, a few pairs are read to see whether they are really equal.
_SUSPICIOUS_SHARE, _SPOT_CHECKS = 1 / 4, 8


def _one_in(bank_rows: int) -> int:
    return 1 if bank_rows <= _FULLY_SAMPLED_ROWS else _ONE_IN


def samples(prints: Hashes, rows: Ints, bank_rows: int) -> Hashes:
    """Return the sampled rows as pairs of a mixed fingerprint and a row."""
    prints = mixed(prints)
    drawn = mixed(prints + rows.view(np.uint64)) & (_DRAWN_ONE_IN - 1) == 0
    kept = np.flatnonzero((prints & (_one_in(bank_rows) - 1) == 0) | drawn)
    return np.column_stack([prints[kept], rows[kept].view(np.uint64)])


def tables_by_key(sampled: Hashes, bank_rows: int) -> dict[int, pa.Table]:
    count = min(_MAX_KEYS, -(-bank_rows // _ROWS_PER_KEY))
    if count == 1:
        return {0: _table(sampled)}
    keys = ((sampled[:, 0] >> 32) % count).astype(np.uint8)
    parts = np.split(sampled[np.argsort(keys, kind="stable")], np.cumsum(np.bincount(keys)))
    return {key: _table(part) for key, part in enumerate(parts) if len(part)}


def _table(pairs: Hashes) -> pa.Table:
    # From the buffer, because pyarrow's conversions from and to NumPy import pandas where it is installed.
    column = pa.Array.from_buffers(pa.binary(16), len(pairs), [None, pa.py_buffer(pairs)])
    return pa.Table.from_arrays([column], ["sample"])


@dataclass
class Duplicates:
    pairs: bytes
    """The samples whose fingerprint occurs more than once."""
    frequent: list[int]
    """Examples of rows that may have `MIN_COPIES` copies."""
    spot_checks: list[list[int]]
    """If suspiciously many samples share fingerprints: a few pairs of rows that do."""


def find_duplicates(tables: list[pa.Table], bank_rows: int) -> Duplicates:
    chunks = (chunk for table in tables for chunk in table.column(0).chunks)
    found = np.concatenate([np.frombuffer(own.buffers()[1], np.uint64, 2 * len(own)) for own in chunks]).reshape(-1, 2)
    ascending = np.sort(found[:, 0])
    if not len(equal := np.flatnonzero(ascending[1:] == ascending[:-1])):
        return Duplicates(b"", [], [])
    found = found[np.argsort(found[:, 0], kind="stable")]
    checked = equal[:: -(-len(equal) // _SPOT_CHECKS)] if len(equal) >= _SUSPICIOUS_SHARE * len(found) else equal[:0]
    prints, firsts, counts = np.unique(ascending, return_index=True, return_counts=True)
    every_copy = prints & (_one_in(bank_rows) - 1) == 0
    frequent = counts >= np.where(every_copy, MIN_COPIES, _MIN_DRAWN)
    # Unequal rows may share a fingerprint, so each has several examples.
    examples = firsts[frequent, None] + counts[frequent, None] * np.arange(1, 8, 2) // 8
    paired = np.repeat(every_copy & (counts > 1) & ~frequent, counts)
    spot_checks = [found[at : at + 2, 1].tolist() for at in checked.tolist()]
    return Duplicates(found[paired].tobytes(), found[examples.ravel(), 1].tolist(), spot_checks)


@dataclass(frozen=True)
class Stretch:
    """Positions, in file order or in length order, whose rows may repeat those `distance` before them."""

    start: int
    stop: int
    distance: int


def stretches(prints: Hashes, positions: Ints, bank_rows: int, least_distance: int) -> list[Stretch]:
    """Pair each sample with its previous occurrence, and cover the places where pairs agree on their distance."""
    order = np.lexsort((positions, prints))
    prints, positions = prints[order], positions[order]
    paired = (prints[1:] == prints[:-1]) & (np.diff(positions) >= least_distance)
    copies, distances = positions[1:][paired], np.diff(positions)[paired]
    order = np.lexsort((copies, distances))
    copies, distances = copies[order], distances[order]
    # A run is all but sure to have a sample in any stretch of this many rows.
    reach = MIN_RUN * _one_in(bank_rows)
    firsts = np.append(0, np.flatnonzero((np.diff(distances) != 0) | (np.diff(copies) > reach)) + 1)
    sizes = np.diff(firsts, append=len(copies))
    enough = sizes >= (2 if _one_in(bank_rows) > 1 else MIN_SHARD_ROWS)
    found = []
    for first, size in zip(firsts[enough].tolist(), sizes[enough].tolist(), strict=True):
        distance = int(distances[first])
        start, stop = max(distance, int(copies[first]) - reach), min(bank_rows, int(copies[first + size - 1]) + reach)
        # Parts overlap, so that a run across a border is long enough in one of them.
        for at in range(start, stop, _COMPARED_AT_ONCE):
            found.append(Stretch(at, min(stop, at + _COMPARED_AT_ONCE + reach), distance))
    return found


@dataclass(frozen=True)
class Rows:
    """Some of a bank's pieces, to read rows by their global numbers."""

    pieces: list[Piece]
    firsts: list[int]

    @staticmethod
    def of(pieces: list[Piece]) -> Rows:
        return Rows(pieces, [0, *accumulate(piece.rows for piece in pieces)][:-1])

    def holding(self, *spans: tuple[int, int]) -> Rows:
        places = sorted({n for start, stop in spans for n in range(self._place(start), self._place(stop - 1) + 1)})
        return Rows([self.pieces[n] for n in places], [self.firsts[n] for n in places])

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
            own = int(ascending[start]) - self.firsts[places[start]]
            spans.append(Span(self.pieces[places[start]], own, own + stop - start))
        found = np.zeros(len(rows), np.uint64)
        for index, block in read_blocks(spans):
            if block.data is not None:
                at = starts[index] + block.row - spans[index].start
                found[order[at : at + block.rows]] = row_hashes(block.data.reshape(block.rows, -1))
        return found


@dataclass(frozen=True)
class Run:
    """A confirmed copy: rows in file order, or sort keys in length order."""

    start: int
    stop: int
    original: int
    """The row that its first row repeats."""


def confirm_in_file_order(stretch: Stretch, bank: Rows) -> list[Run]:
    rows, distance = np.arange(stretch.start, stretch.stop), stretch.distance
    shards = {first: first + piece.rows for first, piece in zip(bank.firsts, bank.pieces, strict=True)}
    return [
        Run(start, stop, start - distance)
        for start, stop, distinct in _equal_runs(bank.hashes(rows), bank.hashes(rows - distance), stretch.start)
        if _is_long(stop - start, distinct)
        or (distinct >= MIN_SHARD_ROWS and start - distance in shards and shards.get(start, stop + 1) <= stop)
    ]


def confirm_in_length_order(own: Sequence[Stretch], bank: Rows, order: LengthOrder) -> list[Run]:
    total, runs = sum(order.counts), []
    ranks = np.unique(np.concatenate([np.arange(s.start, s.stop) - back for s in own for back in (0, s.distance)]))
    keys = order.keys_at(ranks)
    hashes = bank.hashes(keys % total)
    for stretch in own:
        size = stretch.stop - stretch.start
        copy, original = np.searchsorted(ranks, [stretch.start, stretch.start - stretch.distance]).tolist()
        for start, stop, distinct in _equal_runs(hashes[copy:][:size], hashes[original:][:size], 0):
            if _is_long(stop - start, distinct):
                runs.append(
                    Run(int(keys[copy + start]), int(keys[copy + stop - 1]) + 1, int(keys[original + start] % total))
                )
    return runs


def _is_long(rows: int, distinct: int) -> bool:
    return rows >= MIN_RUN and distinct >= MIN_DISTINCT


def _equal_runs(copies: Hashes, originals: Hashes, first: int) -> list[tuple[int, int, int]]:
    """The start and stop of each run of equal hashes, and how many different rows it has that are not zero."""
    edges = np.flatnonzero(np.diff(copies == originals, prepend=False, append=False)).reshape(-1, 2)
    return [
        (first + start, first + stop, int(np.count_nonzero(np.unique(copies[start:stop]))))
        for start, stop in edges[edges[:, 1] - edges[:, 0] >= MIN_SHARD_ROWS].tolist()
    ]


@dataclass
class Copies:
    """Of one row."""

    count: int
    first: int
    last: int
    first_encoded: tuple[int, int]
    """The sort key and the row of the first in length order."""

    def merge(self, later: Copies) -> None:
        self.count, self.last = self.count + later.count, later.last
        self.first_encoded = min(self.first_encoded, later.first_encoded)

    @property
    def original(self) -> int:
        return self.first if self.last - self.first < self.count else self.first_encoded[1]


def count_copies(
    spans: Sequence[Span], first: int, hashes: list[int], lengths: File | None, bank_rows: int
) -> dict[int, Copies]:
    """Find the rows of consecutive spans that have one of these hashes."""
    firsts, wanted = list(accumulate((s.stop - s.start for s in spans), initial=first)), np.array(hashes, np.uint64)
    found: dict[int, Copies] = {}
    for index, block in read_blocks(spans):
        if block.data is None:
            continue
        start, own = firsts[index] + block.row - spans[index].start, row_hashes(block.data.reshape(block.rows, -1))
        keys = rows = start + np.arange(block.rows)
        present = np.intersect1d(own, wanted).tolist()
        if present and lengths and len(sizes := read_lengths(lengths, start, start + block.rows)) == block.rows:
            keys = sort_keys(sizes, rows, bank_rows)
        for value in present:
            at = np.flatnonzero(own == value)
            earliest = at[keys[at].argmin()]
            copies = Copies(len(at), int(rows[at[0]]), int(rows[at[-1]]), (int(keys[earliest]), int(rows[earliest])))
            add_copies(found, {value: copies})
    return found


def add_copies(total: dict[int, Copies], later: dict[int, Copies]) -> None:
    for value, copies in later.items():
        if total.setdefault(value, copies) is not copies:
            total[value].merge(copies)
