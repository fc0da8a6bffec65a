"""What is wrong with each row of a block, told from its bits."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferaudit.bank.pieces import ITEM_BYTES, Piece

PAGE = 4096
ZERO, NONFINITE, TORN, OFF_NORM, ABSENT = (np.uint8(1 << bit) for bit in range(5))
# Wide enough for a vector that was normalised, then rounded to bfloat16.
NORM_TOLERANCE = 0.01
_EXPONENT = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F80_0000, "float64": 0x7FF0 << 48}
Bytes = NDArray[np.uint8]


def row_faults(data: Bytes, piece: Piece, faults: Bytes, unit_norm: bool) -> None:
    """Marks the zero, non-finite and off-norm rows among whole rows of bytes."""
    size, exponent = ITEM_BYTES[piece.dtype], _EXPONENT[piece.dtype]
    native, magnitude = np.dtype(f"u{size}"), 2 ** (8 * size - 1) - 1
    bits = data.view(native).reshape(len(faults), -1)
    if piece.big_endian == np.little_endian:
        bits = bits.byteswap()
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
    if unit_norm:
        faults[(faults == 0) & ~(abs(_norms(bits, piece) - 1) <= NORM_TOLERANCE)] = OFF_NORM


def _norms(bits: NDArray[Any], piece: Piece) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        values = (
            (bits.astype(np.uint32) << 16).view(np.float32) if piece.dtype == "bfloat16" else bits.view(piece.dtype)
        )
        values = values.astype(np.float32, copy=False)  # a sum of squares overflows float16
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", values, values)))


def mark_torn(pages: Bytes, lead: int, row_bytes: int, faults: Bytes) -> None:
    """Mark the rows that overlap a page of zeros. `pages` starts `lead` bytes before the first row."""
    words = pages[: len(pages) // PAGE * PAGE].view(np.uint64).reshape(-1, PAGE // 8)
    if words[:, 0].all():  # one word a page clears most blocks
        return
    suspects = np.flatnonzero(words[:, 0] == 0)
    empty = np.zeros(len(words) + 1, bool)
    empty[suspects] = ~words[suspects].any(axis=1)
    before = np.append(0, np.cumsum(empty))
    starts = lead + row_bytes * np.arange(len(faults))
    overlaps = before[(starts + row_bytes - 1) // PAGE + 1] > before[starts // PAGE]
    faults[overlaps & (faults != ZERO)] |= TORN
