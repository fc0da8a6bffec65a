"""What is wrong with each row of a block, told from its bits."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferaudit.bank.reading.pieces import ITEM_BYTES, Block, StoredArray

PAGE = 4096
ZERO, NONFINITE, TORN, OFF_NORM, ABSENT, PARTIAL, REPEATED, NULL, OTHER_WIDTH = (np.uint16(1 << n) for n in range(9))
REPEATED_ID, TOKEN_MISMATCH = np.uint16(1 << 14), np.uint16(1 << 15)
# Wide enough for a vector that was normalised, then rounded to bfloat16.
NORM_TOLERANCE = 0.01
_EXPONENT = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F80_0000, "float64": 0x7FF0 << 48}
# A page of padding may begin this many bytes before a row's last token ends, since values can be zero by chance.
_CHANCE_ZERO_BYTES = 64
Bytes = NDArray[np.uint8]
Faults = NDArray[np.uint16]


def bits_of(data: Bytes, piece: StoredArray) -> NDArray[Any]:
    """Whole rows of bytes as rows of unsigned integers, one for each value."""
    bits = data.view(f"u{ITEM_BYTES[piece.dtype]}").reshape(-1, piece.width)
    return bits.byteswap() if piece.big_endian == np.little_endian else bits


def _magnitude(piece: StoredArray) -> int:
    """Return a mask of all the bits of a value except a float's sign."""
    return (1 << 8 * ITEM_BYTES[piece.dtype] - (piece.dtype in _EXPONENT)) - 1


def row_faults(bits: NDArray[Any], piece: StoredArray, faults: Faults, unit_norm: bool) -> None:
    """Marks the zero, non-finite and off-norm rows."""
    if piece.dtype in _EXPONENT:
        _mark_floats(bits, piece, faults)
    else:
        faults[np.bitwise_or.reduce(bits, axis=1) == 0] = ZERO
    if unit_norm:
        faults[(faults == 0) & ~(abs(_norms(bits, piece) - 1) <= NORM_TOLERANCE)] = OFF_NORM


def _mark_floats(bits: NDArray[Any], piece: StoredArray, faults: Faults) -> None:
    size, native, magnitude, exponent = bits.itemsize, bits.dtype, _magnitude(piece), _EXPONENT[piece.dtype]
    # Where no value reaches 2, as in unit vectors, one exponent bit is never set. One OR then settles the row.
    peaks = np.bitwise_or.reduce(bits[:1], axis=1) & magnitude
    if peaks[0] < exponent:
        peaks = np.bitwise_or.reduce(bits, axis=1) & magnitude
    if (highest := peaks.max()) >= exponent:
        # Read as signed, the largest is the largest positive value; unsigned, the largest negative one.
        positive = bits.view(f"i{size}").max(axis=1).view(native) & magnitude
        peaks = np.maximum(positive, bits.max(axis=1) & magnitude)
        highest = peaks.max()
    if highest >= exponent:
        faults[peaks >= exponent] = NONFINITE
    if not peaks.all():
        faults[peaks == 0] = ZERO


def _norms(bits: NDArray[Any], piece: StoredArray) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        values = (
            (bits.astype(np.uint32) << 16).view(np.float32) if piece.dtype == "bfloat16" else bits.view(piece.dtype)
        )
        values = values.astype(np.float32, copy=False)  # a sum of squares overflows float16
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", values, values)))


def sample_faults(block: Block, piece: StoredArray, faults: Faults, unit_norm: bool, padded: bool) -> None:
    """Test each vector of rows that are samples. A sample in which some are zero is partly written."""
    assert block.data is not None
    data, edges = block.samples or (block.data, piece.vectors * np.arange(block.rows + 1))
    if not len(data):
        return
    vector = replace(piece, width=piece.vector_width)
    row_faults(
        bits_of(data, vector), vector, vector_faults := np.zeros(edges[-1], np.uint16), unit_norm and vector.width > 1
    )
    if not vector_faults.any():
        return
    rows = np.flatnonzero(np.diff(edges))
    starts, zero = edges[rows], vector_faults == ZERO
    if padded:  # only a zero before a written token is a hole
        # Tokens are taken to be the longer axis. In [layers, tokens, width], each layer has its own padding.
        by_layer = len(piece.shape) > 2 and piece.shape[-2] > piece.shape[0]
        run_starts = np.arange(0, len(vector_faults), piece.shape[-2]) if by_layer else starts
        holes = zero & np.append(~zero[1:], False)
        holes[run_starts[1:] - 1] = False
    else:
        holes = zero & (vector.width > 1)  # a single number may well be 0
    counted_faults = np.where(zero, holes * PARTIAL, vector_faults)
    faults[rows] = np.where(np.logical_and.reduceat(zero, starts), ZERO, np.bitwise_or.reduceat(counted_faults, starts))


def zero_tails(bits: NDArray[Any], piece: StoredArray, faults: Faults) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows that end in zeros but are not all zero, and how many zeros each ends in."""
    magnitude, width = _magnitude(piece), piece.width
    rows = np.flatnonzero(bits[:, -1] & magnitude == 0)
    if not len(rows):
        return rows, rows
    rows = rows[faults[rows] != ZERO]
    tails, open_rows, done = np.zeros(len(rows), np.int64), np.arange(len(rows)), 0
    while len(open_rows) and done < width:  # most tails are short, so look back in growing steps
        upto = min(width, 8 * done + 16)
        written = (bits[rows[open_rows], width - upto : width - done] & magnitude != 0)[:, ::-1]
        tails[open_rows] = done + written.argmax(axis=1)
        open_rows, done = open_rows[~written.any(axis=1)], upto
    return rows, tails


def token_width(piece: StoredArray) -> int:
    """The values of one token in [rows, tokens, ...]. A row with a single axis is one token."""
    if piece.vectors:
        return piece.vector_width
    return piece.width // piece.shape[0] if len(piece.shape) > 1 else piece.width


def mark_holes(bits: NDArray[Any], piece: StoredArray, faults: Faults) -> NDArray[np.int64]:
    """Mark the rows with a zero token before their last. Return how many bytes of each row cannot be padding."""
    width = token_width(piece)
    written = np.bitwise_or.reduce(bits.reshape(len(bits), -1, width), axis=2) & _magnitude(piece) != 0
    tokens = written.shape[1] - written[:, ::-1].argmax(axis=1)
    faults[(written.sum(axis=1) < tokens) & (faults != ZERO)] |= TORN
    return np.asarray(np.maximum(1, tokens * width * bits.itemsize - _CHANCE_ZERO_BYTES))


def mark_torn(block: Block, row_bytes: int, faults: Faults, used_bytes: NDArray[np.int64] | int) -> None:
    """Mark the rows whose first `used_bytes` overlap a page of zeros."""
    if (pages := block.pages) is None or len(pages) < PAGE:
        return
    words = pages[: len(pages) // PAGE * PAGE].view(np.uint64).reshape(-1, PAGE // 8)
    if words[:, 0].all():  # most blocks need no more than the first word of each page
        return
    suspects = np.flatnonzero(words[:, 0] == 0)
    empty = np.zeros(len(words) + 1, bool)
    empty[suspects] = ~words[suspects].any(axis=1)
    before = np.append(0, np.cumsum(empty))
    starts = block.lead + row_bytes * np.arange(len(faults))
    overlaps = before[(starts + used_bytes - 1) // PAGE + 1] > before[starts // PAGE]
    faults[overlaps & (faults != ZERO)] |= TORN
