"""The rows that stand for a bank in the search for repeats.

Winnowing keeps the row with the least fingerprint in every window of 16, which is about one row in 8. The choice
depends only on the window's content, so a run of 32 and its copy share two samples wherever they lie. Windows that
overhang the end of a file count too, so a file is sampled with no knowledge of its neighbours or of the bank's size.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.bank.checks.ranges import Ints, length_order
from inferaudit.bank.duplicates.fingerprints import Hashes, mixed
from inferaudit.stats.arithmetic import ceil_div

WINDOW, MIN_COPIES = 16, 1000
# A row with scattered copies may never be the least of a window, so one row in 32 is also drawn by its number.
_DRAWN_BELOW, _MIN_DRAWN, _GOLDEN_RATIO = 2**32 // 32, 12, np.uint32(0x9E37_79B9)
# Fewer rows with one fingerprint cannot be paired wrongly.
_CROWD, _SPOT_CHECKS = 3, 8
_ROWS_PER_KEY, _MAX_KEYS = 2**22, 256
_NEVER_LEAST = 2**32 - 1
Mask = NDArray[np.bool_]
NONE = np.zeros((0, 2), np.uint64)


def samples(prints: Hashes, good: Mask, spans: list[range], lengths: NDArray[np.int32] | None) -> Hashes:
    """Sample consecutive rows. `spans` has their numbers in each of their files.

    A sample is a mixed fingerprint, and twice its place in `prints`, plus 1 if it was drawn.
    """
    prints = mixed(prints)
    keys = prints.astype(np.uint32)
    keys[~good] = _NEVER_LEAST
    kept = _winnowed(keys, np.array([len(span) for span in spans]))
    repeating = prints[1:] == prints[:-1]
    kept[_CROWD:] &= ~(repeating[2:] & repeating[1:-1] & repeating[:-2])  # sample only the start of a constant run
    kept[np.cumsum([len(span) for span in spans]) - 1] = True
    if lengths is not None:
        order = length_order(lengths, np.array([lengths.min(), lengths.max()]))
        ascending = lengths[order]
        counts = np.diff(np.flatnonzero(ascending[1:] != ascending[:-1]) + 1, prepend=0, append=len(lengths))
        kept[order[np.flatnonzero(_winnowed(keys[order], counts))]] = True
    numbers = np.concatenate([np.arange(len(span), dtype=np.uint32) + np.uint32(span.start % 2**32) for span in spans])
    drawn = keys + numbers * _GOLDEN_RATIO < _DRAWN_BELOW
    places = np.flatnonzero((kept | drawn) & good)
    return np.column_stack([prints[places], (2 * places + drawn[places]).view(np.uint64)])


def _winnowed(keys: NDArray[np.uint32], sizes: Ints) -> Mask:
    """Which keys are the least of some window. They come in groups of these sizes, and no window joins two groups."""
    margin = WINDOW - 1
    real = np.repeat(np.arange(2 * len(sizes) + 1) % 2 == 1, np.insert(sizes, np.arange(len(sizes) + 1), margin))
    values = np.full(len(real), _NEVER_LEAST, np.uint32)
    values[real] = keys
    # The least of each window, then the greatest of those among the windows that hold each key.
    for extreme in (np.minimum, np.maximum):
        for reach in (1, 2, 4, 8):
            values = extreme(values[:-reach], values[reach:])
    return np.asarray(values[real[margin:-margin]] == keys)


def moved(sampled: Hashes, first: int) -> Hashes:
    """Renumber samples in place, so that their rows count from `first`."""
    sampled[:, 1] += np.uint64(2 * first)
    return sampled


def tables_by_key(tables: list[pa.Table], firsts: list[int], bank_rows: int) -> dict[int, pa.Table]:
    """Number the samples of some tasks as the bank does, and divide them by fingerprint. `firsts` is by table."""
    sampled = np.concatenate([moved(_pairs([table]), first) for table, first in zip(tables, firsts, strict=True)])
    if not len(sampled):
        return {}
    count = min(_MAX_KEYS, ceil_div(bank_rows, _ROWS_PER_KEY))
    if count == 1:
        return {0: table_of(sampled)}
    keys = ((sampled[:, 0] >> 32) % count).astype(np.uint8)
    parts = np.split(sampled[np.argsort(keys, kind="stable")], np.cumsum(np.bincount(keys)))
    return {key: table_of(part) for key, part in enumerate(parts) if len(part)}


def table_of(pairs: Hashes) -> pa.Table:
    # From the buffer, because pyarrow's conversions from and to NumPy import pandas where it is installed.
    column = pa.Array.from_buffers(pa.binary(16), len(pairs), [None, pa.py_buffer(pairs)])
    return pa.Table.from_arrays([column], ["sample"])


def _pairs(tables: list[pa.Table]) -> Hashes:
    chunks = (chunk for table in tables for chunk in table.column(0).chunks if len(chunk))
    parts = (np.frombuffer(chunk.buffers()[1], np.uint64, 2 * len(chunk)).reshape(-1, 2) for chunk in chunks)
    return np.concatenate([NONE, *parts])


@dataclass
class Duplicates:
    pairs: bytes
    """The fingerprint and the row of each sample whose fingerprint occurs more than once."""
    frequent: list[int]
    """Examples of rows that may have `MIN_COPIES` copies."""
    spot_checks: list[list[int]]
    """For some fingerprints that several samples share, a few of their rows."""


def find_duplicates(tables: list[pa.Table]) -> Duplicates:
    sampled = _pairs(tables)
    ascending = np.sort(sampled[:, 0])
    if not (ascending[1:] == ascending[:-1]).any():
        return Duplicates(b"", [], [])
    sampled = sampled[np.argsort(sampled[:, 0], kind="stable")]
    _, firsts, counts = np.unique(ascending, return_index=True, return_counts=True)
    drawn = np.add.reduceat(sampled[:, 1] & 1, firsts)
    sampled[:, 1] >>= 1

    def examples(which: Ints | Mask) -> Hashes:
        """Pick four rows for each fingerprint, since unequal rows may share one."""
        return np.asarray(sampled[firsts[which, None] + counts[which, None] * np.arange(1, 8, 2) // 8, 1])

    crowds = np.flatnonzero(counts >= _CROWD)
    checked = crowds[np.argsort(-counts[crowds], kind="stable")]
    checked = np.union1d(checked[:_SPOT_CHECKS], checked[:: len(checked) // _SPOT_CHECKS + 1])
    return Duplicates(
        sampled[np.repeat(counts > 1, counts)].tobytes(),
        examples((drawn >= _MIN_DRAWN) | (counts >= MIN_COPIES)).ravel().tolist(),
        examples(checked).tolist(),
    )
