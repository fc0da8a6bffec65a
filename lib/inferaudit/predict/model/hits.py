"""How much of each prompt of a trace an LRU prefix cache still holds. It needs only numpy, to run beside vLLM."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from inferaudit.traces.lru import stack_distances


class PrefixReuse:
    """Prefix hits of requests that come one at a time. `hashes` has one for each block, request by request."""

    def __init__(
        self, hashes: NDArray[np.uint64], blocks: NDArray[np.int64], prompts: NDArray[np.int64], block_tokens: int
    ) -> None:
        distances = stack_distances(hashes, blocks)
        seen = distances > 0
        self._least_tokens = distances[seen].astype(np.int64) * block_tokens
        self._request = np.repeat(np.arange(len(blocks)), blocks)[seen]
        self._prompts, self._block_tokens = prompts, block_tokens

    def cached_tokens(self, kv_tokens: float, server_block: int) -> tuple[int, ...]:
        """The server reuses only whole blocks of its own size, and always computes a prompt's last token."""
        blocks = np.bincount(self._request[self._least_tokens <= kv_tokens], minlength=len(self._prompts))
        tokens = np.minimum(blocks * self._block_tokens, self._prompts - 1)
        return tuple((tokens // server_block * server_block).tolist())
