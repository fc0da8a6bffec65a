"""Runs of rows to repair, in the encoder's order, with no global sort.

A row's rank is the count of shorter rows, plus the earlier rows of its own length. So each part of the bank is
summarised length by length, and the summaries are merged in file order. File order is the case of one length.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_RANGES = 10_000
BINS = 400
Ints = NDArray[np.int64]
# Columns of `BadRuns.groups`, and of `BadRuns.runs`. Positions count within one length.
LENGTH, ROWS, BAD, RUNS, OPENS_BAD, BAD_STOP = range(6)
START, STOP = 1, 2


@dataclass
class BadRuns:
    groups: Ints
    """One row per length, ascending. Its counts are exact."""
    runs: Ints
    """The earliest runs of bad rows, by length and start."""

    def __getstate__(self) -> tuple[bytes, bytes]:  # checkpoints hold plain data only
        return self.groups.tobytes(), self.runs.tobytes()

    def __setstate__(self, state: tuple[bytes, bytes]) -> None:
        self.groups = np.frombuffer(state[0], np.int64).reshape(-1, 6)
        self.runs = np.frombuffer(state[1], np.int64).reshape(-1, 3)


def no_rows() -> BadRuns:
    return BadRuns(np.zeros((0, 6), np.int64), np.zeros((0, 3), np.int64))


def all_bad(rows: int) -> BadRuns:
    """Summarise `rows` bad rows in file order, in constant time."""
    return BadRuns(np.array([[0, rows, rows, 1, 1, rows]]), np.array([[0, 0, rows]]))


def length_order(lengths: NDArray[np.int32], distinct: NDArray[Any]) -> Ints:
    """Return the indexes of a stable sort by length. `distinct` runs from the least length to the greatest."""
    narrow = distinct[0] >= 0 and distinct[-1] < 2**16  # numpy sorts these by radix
    return np.argsort(lengths.astype(np.uint16) if narrow else lengths, kind="stable")


def runs_of(bad: NDArray[np.bool_], lengths: NDArray[np.int32] | None = None) -> BadRuns:
    if lengths is None:
        values, counts = np.zeros(1, np.int64), np.array([len(bad)])
    else:
        values, counts = np.unique(lengths, return_counts=True)
    groups = np.zeros((len(values), 6), np.int64)
    groups[:, LENGTH], groups[:, ROWS] = values, counts
    if not bad.any():
        return BadRuns(groups, no_rows().runs)
    if lengths is not None and not bad.all():
        bad = bad[length_order(lengths, values)]
    ends = np.cumsum(counts)
    firsts = ends - counts
    opens, closes = bad & ~np.roll(bad, 1), bad & ~np.roll(bad, -1)
    opens[firsts], closes[ends - 1] = bad[firsts], bad[ends - 1]
    starts, stops = np.flatnonzero(opens), np.flatnonzero(closes) + 1
    through = np.searchsorted(starts, ends)
    groups[:, RUNS], groups[:, OPENS_BAD] = np.diff(through, prepend=0), bad[firsts]
    groups[:, BAD] = np.add.reduceat(bad, firsts, dtype=np.int64)
    groups[:, BAD_STOP] = np.where(groups[:, RUNS] > 0, stops[through - 1] - firsts, 0)
    kept = slice(MAX_RANGES + 1 + len(values))
    group = np.searchsorted(ends, starts[kept], side="right")
    runs = np.column_stack([values[group], starts[kept] - firsts[group], stops[kept] - firsts[group]])
    return BadRuns(groups, _capped(runs))


def merge(earlier: BadRuns, later: BadRuns) -> BadRuns:
    left, right, values = earlier.groups, later.groups, earlier.groups[:, LENGTH]
    if not np.array_equal(values, right[:, LENGTH]):
        values = np.union1d(values, right[:, LENGTH])
        left, right = _spread(left, values), _spread(right, values)
    groups = left + right
    groups[:, LENGTH] = values
    groups[:, RUNS] -= _closes_bad(left) & (right[:, OPENS_BAD] > 0)
    groups[:, OPENS_BAD] = np.where(left[:, ROWS] > 0, left[:, OPENS_BAD], right[:, OPENS_BAD])
    groups[:, BAD_STOP] = np.where(right[:, BAD] > 0, left[:, ROWS] + right[:, BAD_STOP], left[:, BAD_STOP])
    if not len(later.runs):
        return BadRuns(groups, earlier.runs)
    moved = later.runs.copy()
    moved[:, START:] += left[np.searchsorted(values, moved[:, LENGTH]), ROWS, None]
    runs = np.concatenate([earlier.runs, moved])
    runs = runs[np.argsort(runs[:, LENGTH], kind="stable")]
    return BadRuns(groups, _capped(_joined(runs, runs[1:, LENGTH] == runs[:-1, LENGTH])))


def _spread(groups: Ints, values: Ints) -> Ints:
    spread = np.zeros((len(values), 6), np.int64)
    spread[np.searchsorted(values, groups[:, LENGTH])] = groups
    return spread


def _closes_bad(groups: Ints) -> NDArray[np.bool_]:
    return np.asarray((groups[:, BAD] > 0) & (groups[:, BAD_STOP] == groups[:, ROWS]))


def _joined(runs: Ints, may_join: NDArray[np.bool_] | bool = True) -> Ints:
    apart = ~(may_join & (runs[1:, START] == runs[:-1, STOP]))
    joined: Ints = runs[np.append(True, apart)]
    joined[:, STOP] = runs[np.append(apart, True), STOP]
    return joined


def _capped(runs: Ints) -> Ints:
    """Keep enough runs to list `MAX_RANGES`. A run at the start of a length is not counted, as it may join another."""
    return runs[: np.searchsorted(np.cumsum(runs[:, START] > 0), MAX_RANGES + 2)]


@dataclass(frozen=True)
class Ranges:
    listed: list[tuple[int, int, int]]
    """The first ranges: the length of the first row, start and stop."""
    count: int
    rest: tuple[int, int] | None
    """One span over all the ranges that are not listed."""


def ranges_of(summary: BadRuns) -> Ranges:
    groups, runs = summary.groups, summary.runs.copy()
    if not len(runs):
        return Ranges([], 0, None)
    firsts = np.cumsum(groups[:, ROWS]) - groups[:, ROWS]
    runs[:, START:] += firsts[np.searchsorted(groups[:, LENGTH], runs[:, LENGTH]), None]
    runs = _joined(runs)
    count = int(groups[:, RUNS].sum() - (_closes_bad(groups)[:-1] & (groups[1:, OPENS_BAD] > 0)).sum())
    last_stop = int((firsts + groups[:, BAD_STOP])[groups[:, BAD] > 0][-1])
    rest = (int(runs[MAX_RANGES, START]), last_stop) if count > MAX_RANGES else None
    return Ranges([(length, start, stop) for length, start, stop in runs[:MAX_RANGES].tolist()], count, rest)


def fills(ranges: Ranges, max_fills: int | None) -> list[tuple[int, int]]:
    """Return spans that cover every range. The narrowest gaps close first, so the fewest good rows are redone."""
    spans = [(start, stop) for _, start, stop in ranges.listed] + ([ranges.rest] if ranges.rest else [])
    if max_fills is None or len(spans) <= max_fills:
        return spans
    widest = sorted(range(1, len(spans)), key=lambda n: spans[n - 1][1] - spans[n][0])[: max_fills - 1]
    opens = [0, *sorted(widest)]
    return [
        (spans[first][0], spans[after - 1][1]) for first, after in zip(opens, [*opens[1:], len(spans)], strict=True)
    ]


def bin_edges(rows: int) -> Ints:
    bins = min(BINS, rows)
    whole, rest = divmod(rows, max(bins, 1))  # rows times bins could overflow
    return np.arange(bins + 1) * whole + np.arange(bins + 1) * rest // max(bins, 1)


def damage_by_rank(summary: BadRuns, ranges: Ranges) -> list[float]:
    """Return the share of bad rows in each bin of ranks.

    If not all ranges are listed, bad rows are spread evenly over the rows of their length.
    """
    if ranges.rest or not ranges.listed:
        at, bad = np.cumsum(summary.groups[:, ROWS]), summary.groups[:, BAD]
    else:
        at = np.array(ranges.listed)[:, START:].ravel()
        bad = np.diff(at, prepend=0) * (np.arange(len(at)) % 2)
    edges = bin_edges(int(summary.groups[:, ROWS].sum()))
    return list(np.diff(np.interp(edges, np.append(0, at), np.append(0, np.cumsum(bad)))) / np.diff(edges))
