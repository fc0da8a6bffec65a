"""JSON scalars at known places in a block, checked and converted a column at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from inferaudit.runtime.decode.rows import Offsets

Words = NDArray[np.uint64]
INTEGER = r"-?(0|[1-9][0-9]{0,30})"
NUMBER = INTEGER + r"(\.[0-9]+)?([eE][-+]?[0-9]+)?"
STRING = r'"[^"\\\x00-\x1f]*"'
_NULL, _ABSENT = pa.array([b"null", None])
_EACH_BYTE = 0x0101_0101_0101_0101
_MAX_DIGITS = 19
# By length: the bytes of a word that a value fills, and the least number that has no leading zero.
_FILLED = np.array([2**64 - 2 ** (64 - 8 * min(length, 8)) for length in range(_MAX_DIGITS + 1)], np.uint64)
_LEAST = np.array([0, 0, *(10**power for power in range(1, _MAX_DIGITS))], np.uint64)


class Declined(Exception):
    """The block needs a general decoder."""


def windows(block: bytes, starts: Offsets, size: int) -> NDArray[Any]:
    """Gather `size` bytes from each start."""
    return np.ndarray(len(block) - size + 1, f"V{size}", block, strides=(1,))[starts]


@dataclass(frozen=True, slots=True)
class Place:
    """One value on each line."""

    block: bytes
    stops: Offsets
    lengths: Offsets
    tails: Words
    """The eight bytes before each stop."""


def place(block: bytes, stops: Offsets, lengths: Offsets, glue: int) -> Place:
    """Raises Declined unless the same `glue` bytes follow every value. A gather costs the same at any width."""
    words = _words(block, stops - 8, 1 + -(-glue // 8))
    for column, left in enumerate(range(glue, 0, -8), 1):
        differing = np.bitwise_or.reduce(words[:, column] ^ words[0, column])
        if int(differing) & (2 ** (8 * min(left, 8)) - 1):
            raise Declined
    return Place(block, stops, lengths, words[:, 0])


def _words(block: bytes, starts: Offsets, count: int) -> Words:
    """Gather `count` words from each start, with zeros outside the block. Changes `starts`, which must rise."""
    size = 8 * count
    first, after = np.searchsorted(starts, (0, len(block) - size + 1)).tolist()
    outside = {row: int(starts[row]) for row in (*range(first), *range(after, len(starts)))}
    starts[:first] = starts[after:] = 0
    words: Words = windows(block, starts, size).view("<u8").reshape(-1, count)
    for row, at in outside.items():
        inside = bytes(min(size, max(0, -at))) + block[max(0, at) : max(0, at + size)]
        words[row] = np.frombuffer(inside.ljust(size, b"\0"), "<u8")
    return words


def naturals(values: Place) -> NDArray[np.int64] | None:
    """Convert plain whole numbers, eight digits at once. Return None if any value is something else or too large."""
    lengths, longest = values.lengths, int(values.lengths.max())
    if longest == 1:
        digits = (values.tails >> np.uint64(56)) ^ np.uint64(ord("0"))
        return digits.view(np.int64) if digits.max() <= 9 else None
    if longest > _MAX_DIGITS:
        return None
    total = None
    for done in range(0, longest, 8):
        words = _words(values.block, values.stops - (done + 8), 1)[:, 0] if done else values.tails
        words = words ^ np.uint64(ord("0") * _EACH_BYTE)
        words &= _FILLED.take(lengths - done if done else lengths, mode="clip")
        if np.bitwise_or.reduce(words | (words + np.uint64(0x76 * _EACH_BYTE))) & np.uint64(0x80 * _EACH_BYTE):
            return None  # some byte is above 9
        for width, mask in ((1, 0x00FF_00FF_00FF_00FF), (2, 0x0000_FFFF_0000_FFFF), (4, 0)):  # join neighbours
            words *= np.uint64(1 + (10**width << 8 * width))
            words >>= np.uint64(8 * width)
            if mask:
                words &= np.uint64(mask)
        total = words if total is None else total + words * np.uint64(10**done)
    assert total is not None
    if (total < _LEAST.take(lengths, mode="clip")).any() or (longest == _MAX_DIGITS and total.max() >= 2**63):
        return None
    return total.view(np.int64)


def booleans(values: Place) -> NDArray[np.bool_] | None:
    """Convert true and false. Return None if any value is something else."""
    if (lengths := values.lengths).max() > 5:
        return None
    words = values.tails & _FILLED.take(lengths, mode="clip")
    true, false = (words == int.from_bytes(word.rjust(8, b"\0"), "little") for word in (b"true", b"false"))
    return np.asarray(true) if (false | (true & (lengths == 4))).all() else None


def texts(values: Place, grammar: str) -> pa.Array:
    """The values as written, with null as null. Raises Declined unless each follows the grammar."""
    block, stops, lengths = values.block, values.stops, values.lengths
    if (size := int(lengths[0])) == lengths.min() == lengths.max():
        fixed = windows(block, stops - size, size)
        found = pa.Array.from_buffers(pa.binary(size), len(stops), [None, pa.py_buffer(fixed)]).cast(pa.binary())
        distinct = found[:1] if all_alike(fixed) else found  # often a constant, checked once
    else:
        offsets = np.column_stack([stops - lengths, stops]).astype(np.int32).ravel()
        spans = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(block)])
        distinct = found = pc.take(spans, np.arange(0, len(offsets), 2, dtype=np.int32), boundscheck=False)
    if not pc.all(pc.match_substring_regex(distinct.cast(pa.string()), rf"\A({grammar}|null)\z")).as_py():
        raise Declined
    absent = pc.equal(found, _NULL)
    return pc.if_else(absent, _ABSENT, found) if absent.true_count else found


def all_alike(items: NDArray[Any]) -> bool:
    data = items.view(np.uint8)
    return bool((data[items.itemsize :] == data[: -items.itemsize]).all())
