"""Blocks as a prefix cache sees them: a block is the same as another only if its whole prefix is."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# The constants of the SplitMix64 generator. polars' own hash changes between releases, and these hashes are stored.
_STEP, _FIRST_FACTOR, _SECOND_FACTOR = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def chain(ids: NDArray[np.uint64], blocks_per_request: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Give each block a hash of the ids up to it in its request. `ids` holds those of all requests, end to end."""
    starts = np.cumsum(blocks_per_request) - blocks_per_request
    positions = np.arange(1, len(ids) + 1) - np.repeat(starts, blocks_per_request)
    sums = np.zeros(len(ids) + 1, np.uint64)
    np.cumsum(_scrambled(ids + positions.view(np.uint64) * _STEP), out=sums[1:])
    hashes: NDArray[np.uint64] = sums[1:] - np.repeat(sums[starts], blocks_per_request)
    return hashes


def _scrambled(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for shift, factor in ((30, _FIRST_FACTOR), (27, _SECOND_FACTOR)):
        values ^= values >> np.uint64(shift)
        values *= factor
    values ^= values >> np.uint64(31)
    return values
