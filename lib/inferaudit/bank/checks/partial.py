"""The row in which a writer died: it ends in zeros where the bank's other rows do not, and lies next to a gap."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from inferaudit.bank.checks.order import LengthOrder
from inferaudit.bank.checks.ranges import Ints, Ranges

MAX_SUSPECTS = 1024
# A row is unusual if at most this share of the others end in even half as many zeros.
_RARE = 0.001
# The last row of a file has no gap after it as evidence, so it needs more zeros, and more rows to be compared with.
_LAST_ROW_ZEROS, _LAST_ROW_OTHERS = 4, 16


@dataclass
class Tails:
    """A row's tail is the number of zeros at its end. Only rows with no other fault are here."""

    rows_by_tail: Counter[int] = field(default_factory=Counter)
    longest: list[tuple[int, int]] = field(default_factory=list)
    """The longest tails, each with its row, longest first."""

    def move(self, rows: int) -> None:
        self.longest = [(tail, row + rows) for tail, row in self.longest]

    def merge(self, other: Tails) -> None:
        self.rows_by_tail.update(other.rows_by_tail)
        if other.longest:
            self.longest = sorted(self.longest + other.longest, reverse=True)[:MAX_SUSPECTS]


def tails_of(rows: Ints, tails: Ints, good_rows: int) -> Tails:
    """Summarise the rows that have a tail, which are among `good_rows`."""
    sizes, counts = np.unique(tails, return_counts=True)
    by_tail = Counter(dict(zip(sizes.tolist(), counts.tolist(), strict=True)) | {0: good_rows - len(rows)})
    kept = np.lexsort((rows, tails))[::-1][:MAX_SUSPECTS]
    return Tails(by_tail, list(zip(tails[kept].tolist(), rows[kept].tolist(), strict=True)))


def partial_rows(
    tails: Tails, by_row: Ranges, by_rank: Ranges, order: LengthOrder | None, last_rows: Ints
) -> list[int]:
    """Find the rows that end in unusually many zeros, next to a gap or at one of `last_rows`, which end files."""
    if not tails.longest:
        return []
    rows, sizes = np.array(sorted((row, tail) for tail, row in tails.longest)).T
    at_gap, at_end = _touches(rows, sizes, by_row), np.isin(rows, last_rows)
    if order:
        ranks = order.ranks_of(rows)
        at_gap |= _touches(ranks, sizes, by_rank)
        at_end |= ranks == last_rows[-1]
    others = tails.rows_by_tail - Counter(sizes[at_gap | at_end].tolist())
    usual = min(others, default=0)  # above 0 where the width itself is padded with zeros
    ascending = sorted(others)
    shorter = np.cumsum([0, *(others[tail] for tail in ascending)])
    similar = others.total() - shorter[np.searchsorted(ascending, usual + (sizes - usual + 1) // 2)]
    at_end &= (sizes - usual >= _LAST_ROW_ZEROS) & (others.total() >= _LAST_ROW_OTHERS)
    return list(rows[(at_gap | at_end) & (sizes > usual) & (similar <= _RARE * others.total())].tolist())


def _touches(positions: Ints, tails: Ints, gaps: Ranges) -> NDArray[np.bool_]:
    # Where gaps are too many to list, any row may be next to one, and some row will end in one zero by chance.
    first, last = (gaps.rest[0] - 1, gaps.rest[1]) if gaps.rest else (0, -1)
    unlisted = (tails > 1) & (positions >= first) & (positions <= last)
    return np.isin(positions, [edge for _, start, stop in gaps.listed for edge in (start - 1, stop)]) | unlisted
