"""An LRU prefix cache of every size at once, by Mattson's stack distances."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def stack_distances(hashes: NDArray[np.uint64], blocks_per_request: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each block, the fewest blocks that a cache needs for it to hit, or 0 if it was never seen before.

    `hashes` come from `prefixes.chain`. As in vLLM, a request looks up all its blocks and then frees them from the
    last to the first, so a block is never evicted before those that follow it.
    """
    ends = np.cumsum(blocks_per_request)
    starts = ends - blocks_per_request
    earlier_use = _earlier_use(hashes)
    reused = np.flatnonzero(earlier_use >= 0)
    earlier_use = earlier_use[reused]
    earlier_request = np.searchsorted(ends, earlier_use, "right")
    freed_at = starts[earlier_request] + ends[earlier_request] - 1 - earlier_use
    # Of the uses since the block was freed, leave out each that was repeated, so that a block counts once.
    # This holds within the request too: its earlier blocks are all reused, and were freed later than this one.
    distances = np.zeros(len(hashes), np.int64)
    distances[reused] = reused - freed_at - _greater_before(freed_at)
    return distances


def _earlier_use(hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
    """The index of the last equal hash before each, or -1."""
    order = np.argsort(hashes, kind="stable")
    repeats = np.flatnonzero(np.diff(hashes[order]) == 0)
    earlier = np.full(len(hashes), -1)
    earlier[order[repeats + 1]] = order[repeats]
    return earlier


def _greater_before(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each of some distinct values, count the greater ones that come before it.

    This is a radix sort from the highest bit. Among values that agree in the higher bits, one with a 0 is smaller
    than each with a 1.
    """
    order, counts = np.arange(len(values)), np.zeros(len(values), np.int64)
    for bit in reversed(range(int(values.max(initial=0)).bit_length())):
        is_one = (values >> bit) & 1 == 1
        ones_before = np.cumsum(is_one) - is_one
        starts_group = np.diff(values >> (bit + 1), prepend=-1) != 0
        counts += (ones_before - np.maximum.accumulate(ones_before * starts_group)) * ~is_one
        zeros_first = np.argsort(is_one, kind="stable")
        values, order, counts = values[zeros_first], order[zeros_first], counts[zeros_first]
    in_order = np.empty_like(counts)
    in_order[order] = counts
    return in_order
