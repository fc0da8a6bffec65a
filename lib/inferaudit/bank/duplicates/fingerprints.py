"""Numbers that stand for rows: a hash of the whole row, and a cheaper fingerprint of a few of its bytes."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from inferaudit.bank.checks.faults import Bytes

Hashes = NDArray[np.uint64]


def mixed(values: Hashes) -> Hashes:
    """Spread each value over all 64 bits, one to one (the finaliser of SplitMix64). Zero stays zero."""
    values = (values ^ values >> 30) * np.uint64(0xBF58_476D_1CE4_E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D0_49BB_1331_11EB)
    return np.asarray(values ^ values >> 31, np.uint64)


@lru_cache(8)
def _weights(count: int) -> Hashes:
    return mixed(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def row_hashes(rows: Bytes) -> Hashes:
    """Hash each row of a 2-D array of bytes. A row of zeros gives 0."""
    words = rows.view(f"u{np.gcd(rows.shape[1], 4)}")
    return np.asarray(np.einsum("ij,j->i", words, _weights(words.shape[1])))


def fingerprints(rows: Bytes) -> Hashes:
    """Equal rows get equal fingerprints. Unequal rows may too, so only `row_hashes` can confirm a copy."""
    count, size = rows.shape
    if size <= 64:
        return row_hashes(rows)
    places = 3 + size // 8192
    step = (size - 8) // (places - 1) // 8 * 8
    words = np.ndarray((count, places), np.uint64, rows.data, 0, (size, step)).copy()
    result = row_hashes(words.view(np.uint8))
    if not words.all():  # zeros tell sparse rows apart poorly
        sparse = 2 * np.count_nonzero(words, axis=1) <= places
        result[sparse] = row_hashes(rows[sparse])
    return result
