"""Hidden states that repeat because samples open alike, with one system prompt or one first token.

A token's state depends only on the tokens before it. So samples that open alike have equal rows from their first on,
and then part ways. A copy that is a fault starts anywhere, or goes on to the end of a sample.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from math import gcd

from inferaudit.bank.duplicates.repeats import Copies, Repeat, RowReader

# Rows that start this many runs open samples, wherever they lie. Fewer need the start of a file as evidence.
_MANY, _SEVERAL = 8, 3
# Places that are all multiples of this or more are those of batches, not of samples.
_LEAST_BATCH = 8


def sample_starts(matches: list[Repeat], bank: RowReader) -> set[int]:
    """The rows at which the matches show a sample to start."""
    by_first_row: dict[int, set[int]] = defaultdict(set)
    for match in matches:
        by_first_row[match.first_hash] |= {match.start, match.original}
    files = bank.sizes()
    return {start for starts in by_first_row.values() if _open_samples(starts, files) for start in starts}


def _open_samples(starts: set[int], files: dict[int, int]) -> bool:
    """Tell whether these equal rows are the first rows of samples. `files` has each file's size by its first row."""
    sizes = [files[start] for start in starts if files.get(start, 0) > 1]
    if len(sizes) == len(starts):
        return len(starts) >= _SEVERAL or len(set(sizes)) > 1
    return len(starts) >= _MANY or (len(starts) >= _SEVERAL and bool(sizes) and not like_batches(starts))


def like_batches(starts: set[int]) -> bool:
    return gcd(*starts) >= _LEAST_BATCH


def without_openings(matches: list[Repeat], starts: set[int], bank: RowReader) -> list[Repeat]:
    """Cut each match that starts a sample down to the whole samples that it repeats, and drop it if there are none."""
    files = bank.sizes()
    flat, by_file = sorted(starts), sorted(starts | {first + rows for first, rows in files.items()})
    kept = []
    for match in matches:
        if match.start not in starts:
            kept.append(match)
            continue
        # Unless both start files, the end of a file may fall in the middle of a sample.
        both = (match.start, match.original)
        edges = by_file if all(start in files for start in both) else flat
        if rows := max(edges[bisect_right(edges, start + match.rows) - 1] - start for start in both):
            kept.append(replace(match, stop=match.start + rows))
    return kept


def in_openings(frequent: dict[int, Copies], around: dict[int, Repeat], starts: set[int], bank: RowReader) -> set[int]:
    """The hashes of the frequent rows that belong to an opening.

    `around` has, for each, the equal rows around its first and its last copy. These must reach back to an opening.
    """
    starts = starts | {first for first, rows in bank.sizes().items() if rows > 1}
    first_rows = {match.first_hash for match in around.values() if match.start in starts or match.original in starts}
    candidates = {
        value: frequent[value]
        for value, match in around.items()
        if match.first_hash in first_rows and 10 * frequent[value].adjacent < frequent[value].count
    }
    if not candidates:
        return set()
    spread = (
        max(copies.last for copies in candidates.values()) + 1 - min(copies.first for copies in candidates.values())
    )
    # With nothing else between them, they are a short batch that was written again and again.
    return set(candidates) if sum(copies.count for copies in candidates.values()) < spread else set()
