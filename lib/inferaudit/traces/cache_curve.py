"""The hit rate of an LRU prefix cache against its size, from all of a trace's prefixes or from a sample of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from inferaudit.results.trace_figures import CacheFigures, CachePoint
from inferaudit.traces.lru import stack_distances

SAMPLE_BYTES = 32 * 2**20
"""A larger trace is sampled down to about the blocks that this much of it holds."""
_SIZES_IN_A_DECADE = (10, 15, 20, 30, 50, 70)
# A sample gives the hit rate only of a cache that holds this many of its blocks, and only with this standard error.
_FEWEST_SAMPLED_BLOCKS, _LARGEST_ERROR = 16, 0.004
_SUBSAMPLES = 32


@dataclass(frozen=True, slots=True)
class Prefixes:
    """The sampled blocks of a trace, in the order of arrival."""

    hashes: NDArray[np.uint64]
    blocks_per_request: NDArray[np.int64]
    share: float
    """The chance that a prefix is in the sample, with all its uses."""
    all_blocks: int
    block_tokens: int


def sampled_share(file_bytes: int) -> float:
    return min(1.0, SAMPLE_BYTES / max(file_bytes, 1))


def greatest_sampled_hash(share: float) -> int:
    return min(int(share * 2**64), 2**64 - 1)


def cache_figures(prefixes: Prefixes, kv_tokens: int | None) -> CacheFigures:
    distances = stack_distances(prefixes.hashes, prefixes.blocks_per_request)
    sizes = np.array(list(_round_sizes(prefixes.block_tokens, _tokens(np.count_nonzero(distances == 0), prefixes))))
    reused = distances > 0
    needed = _tokens(distances[reused], prefixes)
    smallest = _smallest_known_size(sizes, needed, reused, prefixes)
    needed.sort()

    def hit_rate(tokens: float) -> float:
        # A few blocks, such as a system prompt's, make many of the hits, and a sample has them only by chance.
        # So the misses are scaled up, not the hits.
        misses = len(distances) - int(np.searchsorted(needed, tokens, "right"))
        return max(0.0, 1 - misses / prefixes.share / prefixes.all_blocks)

    def size_for(share_of_hits: float) -> int | None:
        left_out = int((1 - share_of_hits) * reuse * prefixes.all_blocks * prefixes.share + 1e-6)
        tokens = needed[-1 - left_out] if reuse and left_out < len(needed) else -1
        return round(tokens) if tokens >= smallest else None

    reuse = hit_rate(np.inf)
    return CacheFigures(
        prefix_reuse=reuse,
        block_tokens=prefixes.block_tokens,
        sampled_share=prefixes.share,
        cache_curve=[CachePoint(tokens=size, hit_rate=hit_rate(size)) for size in sizes[sizes >= smallest].tolist()],
        tokens_for_50_percent=size_for(0.5),
        tokens_for_90_percent=size_for(0.9),
        kv_tokens_hit_rate=hit_rate(kv_tokens) if kv_tokens and kv_tokens >= smallest else None,
    )


def _tokens(sampled_blocks: NDArray[np.int64] | np.intp | int, prefixes: Prefixes) -> NDArray[np.float64]:
    """The size of a cache that holds one given block, and the others that a sample stands for."""
    return np.asarray((1 + (sampled_blocks - 1) / prefixes.share) * prefixes.block_tokens)


def _round_sizes(least: int, enough: NDArray[np.float64]) -> Iterator[int]:
    """From one block to the first size that holds every block."""
    for size in (digits * 10**power for power in count() for digits in _SIZES_IN_A_DECADE):
        if size >= least:
            yield size
            if size >= enough:
                return


def _smallest_known_size(
    sizes: NDArray[np.int64], needed: NDArray[np.float64], reused: NDArray[np.bool_], prefixes: Prefixes
) -> float:
    """The size from which the sample gives the hit rate within a point, going by the spread among its parts."""
    if prefixes.share == 1:
        return 0
    subsample = (prefixes.hashes % np.uint64(_SUBSAMPLES)).astype(np.int8)
    hits = np.zeros((_SUBSAMPLES, len(sizes) + 1))
    np.add.at(hits, (subsample[reused], np.searchsorted(sizes, needed)), 1)
    misses = np.bincount(subsample, minlength=_SUBSAMPLES)[:, None] - hits.cumsum(axis=1)[:, :-1]
    errors = np.sqrt(misses.var(axis=0, ddof=1) * _SUBSAMPLES * (1 - prefixes.share))
    is_vague = errors / prefixes.share / prefixes.all_blocks > _LARGEST_ERROR
    is_vague |= sizes < _tokens(_FEWEST_SAMPLED_BLOCKS, prefixes)
    return float(sizes[sizes > sizes[is_vague].max(initial=0)].min(initial=np.iinfo(np.int64).max))
