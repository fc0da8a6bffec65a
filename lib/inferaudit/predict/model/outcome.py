"""One replay of a setting, and the figures that a client would report of it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from inferaudit.predict.model.measured import Setting
from inferaudit.predict.model.scheduler import ClientLoad, Costs, Limit, Server, replay
from inferaudit.results.metric import percentile_rank

Floats = NDArray[np.float64]
_SMALLEST = 1e-6


class CacheTooSmall(Exception):
    """One request alone needs more than the KV cache holds."""


class ReplayOutcome:
    def __init__(
        self, load: ClientLoad, setting: Setting, block_size: int, async_scheduling: bool, costs: Costs
    ) -> None:
        prompts, self.answers = np.array(load.prompt_tokens), np.array(load.answer_tokens)
        blocks = None if setting.kv_tokens is None else setting.kv_tokens // block_size - 1  # vLLM keeps one back
        if blocks is not None and (longest := int((prompts + self.answers).max())) > blocks * block_size:
            raise CacheTooSmall(f"a request of {longest:,} tokens does not fit in a cache of {setting.kv_tokens:,}")
        server = Server(min(setting.mns, setting.mbbt), setting.mbbt, blocks, block_size, async_scheduling)
        sent, first, last, steps, self.preemptions = replay(load, server, costs)
        sent_s, first_s, last_s = np.array(sent), np.array(first), np.array(last)
        self.duration_s = float(last_s.max() - sent_s[0] * (setting.rate == math.inf))
        self.first_token_s, self.prompt_tokens = first_s, float(prompts.mean())
        self.hit_rate = sum(load.cached_tokens) / float(prompts.sum())
        self.request_ms = {
            "ttft": 1000 * (first_s - sent_s),
            "e2e": 1000 * (last_s - sent_s),
            "tpot": 1000 * (last_s - first_s) / np.maximum(self.answers - 1, 1),
        }
        *numbers, self._limits = zip(*steps, strict=True)
        self._counts, self._seconds, self._decodes, _, self._context = np.array(numbers)

    def figures(self, names: Iterable[str]) -> Floats:
        """Return the logarithm of each figure."""
        ordered: dict[str, tuple[Floats, Floats]] = {}
        values = []
        for name in names:
            if name == "output_throughput":
                values.append(self.answers.sum() / self.duration_s)
                continue
            latency, statistic, rank = _parts(name)
            if latency not in ordered:
                ordered[latency] = self._distribution(latency)
            ms, weights = ordered[latency]
            if not (total := weights.sum()):
                values.append(0.0)
            elif rank is None:
                mean = ms @ weights / total
                values.append(mean if statistic == "mean" else math.sqrt((ms - mean) ** 2 @ weights / total))
            elif latency == "itl":
                values.append(ms[min(np.searchsorted(np.cumsum(weights), rank / 100 * total), len(ms) - 1)])
            else:
                below, part = divmod(rank / 100 * (len(ms) - 1), 1)
                values.append(ms[int(below)] * (1 - part) + ms[int(below) + (part > 0)] * part)
        return np.log(np.maximum(values, _SMALLEST))

    def _distribution(self, latency: str) -> tuple[Floats, Floats]:
        if latency == "itl":
            order = self._seconds.argsort()
            return 1000 * self._seconds[order], (self._counts * self._decodes)[order]
        ms = self.request_ms[latency][self.answers > 1] if latency == "tpot" else self.request_ms[latency]
        return np.sort(ms), np.ones(len(ms))

    def batch(self) -> float:
        """Return the number of decoding requests that a typical token was generated among."""
        tokens = self._counts * self._decodes
        return float(tokens @ self._decodes / tokens.sum()) if tokens.any() else 1.0

    def peak_context(self) -> float:
        return float((self._context + self._counts * self._decodes).max())

    def queued_shares(self) -> dict[Limit, float]:
        """Return the share of the busy time in which each limit kept requests waiting."""
        seconds, limits = self._counts * self._seconds, np.array(self._limits, object)
        names: tuple[Limit, ...] = ("mns", "mbbt", "kv")
        return {name: float(seconds[limits == name].sum() / seconds.sum()) for name in names}


@lru_cache(maxsize=256)
def _parts(name: str) -> tuple[str, str, float | None]:
    latency, statistic, _ = name.split("_")
    return latency, statistic, percentile_rank(name)
