"""The encoder's order, a stable sort by length, worked out from the lengths file a part at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inferaudit.bank.checks.ranges import Ints, length_order
from inferaudit.errors import RunFailed
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.storage import File

_ROWS_AT_ONCE = 2**19


def read_lengths(file: File, start: int, stop: int) -> NDArray[np.int32]:
    """The result is shorter if the file was cut since the plan."""
    return np.frombuffer(storage.read_range(file.uri, 4 * start, 4 * stop), "<i4")


def sort_keys(lengths: NDArray[np.int32], rows: Ints, bank_rows: int) -> Ints:
    """Return keys that sort rows by length and then by number, without counting the other rows."""
    return lengths.astype(np.int64) * bank_rows + rows


@dataclass(frozen=True)
class LengthOrder:
    file: File
    lengths: list[int]
    """Those that occur, ascending."""
    counts: list[int]

    def ranks_of(self, rows: Ints) -> Ints:
        """The ranks of ascending rows."""
        result = np.zeros(len(rows), np.int64)
        for first, _, ranks in self._parts():
            in_part = slice(*np.searchsorted(rows, [first, first + len(ranks)]))
            result[in_part] = ranks[rows[in_part] - first]
            if in_part.stop == len(rows):
                break
        return result

    def keys_at(self, wanted: Ints) -> Ints:
        """The sort keys at ascending, distinct ranks. A key modulo the bank's rows is its row."""
        keys, total = np.zeros(len(wanted), np.int64), sum(self.counts)
        for first, lengths, ranks in self._parts():
            places = np.searchsorted(wanted, ranks).clip(max=len(wanted) - 1)
            hits = np.flatnonzero(wanted[places] == ranks)
            keys[places[hits]] = sort_keys(lengths[hits], first + hits, total)
        return keys

    def _parts(self) -> Iterator[tuple[int, NDArray[np.int32], Ints]]:
        """Yield the first row of each part of the file, and the lengths and ranks of its rows."""
        known, next_rank = np.array(self.lengths), np.cumsum(self.counts) - self.counts
        for first in range(0, sum(self.counts), _ROWS_AT_ONCE):
            cancel.check()
            lengths = read_lengths(self.file, first, min(sum(self.counts), first + _ROWS_AT_ONCE))
            order = length_order(lengths, known)
            ascending = lengths[order]
            starts = np.searchsorted(ascending, known)
            counts = np.searchsorted(ascending, known, side="right") - starts
            if counts.sum() != len(lengths):
                raise RunFailed(f"{self.file.path}: it changed during the scan. Scan again once nothing writes to it.")
            ranks = np.empty(len(lengths), np.int64)
            ranks[order] = np.arange(len(lengths)) + np.repeat(next_rank - starts, counts)
            next_rank += counts
            yield first, lengths, ranks
