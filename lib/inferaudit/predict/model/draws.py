"""Seeded draws of a benchmark's arrivals and lengths. What a run saved is used as it is, and the rest is drawn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferaudit.predict.model.measured import KnownRequests, MeasuredRun, Setting
from inferaudit.predict.model.scheduler import ClientLoad

_SAME_WORKLOAD = 1.3
_PROMPT_CAP = 3.0


class Spread(NamedTuple):
    """How lengths vary around their mean. They follow a gamma distribution, flattened below its p99."""

    answers: float
    prompts: float
    """Both are coefficients of variation. 0 is a fixed length."""
    cap: float = 3.0
    """Of answers up to their p99, in standard deviations above the mean."""
    tail: float = 1.0
    """Stretches the answers beyond their p99. No saved statistic shows these, but they set when a run ends."""


def same_workload(run: MeasuredRun, other: MeasuredRun) -> bool:
    pairs = (run.prompt_tokens, other.prompt_tokens), (run.answer_tokens, other.answer_tokens)
    return all(max(pair) <= _SAME_WORKLOAD * min(pair) for pair in pairs)


def first_spread(run: MeasuredRun, runs: Sequence[MeasuredRun]) -> Spread:
    """Guess from the least loaded run of this workload, in which an answer's time follows its length best."""
    if run.requests:
        return Spread(
            *(
                float(np.std(lengths) / np.mean(lengths))
                for lengths in (run.requests.answer_tokens, run.requests.prompt_tokens)
            )
        )
    alike = [other for other in runs if same_workload(run, other)]
    figures = min(alike, key=lambda other: other.figures.get("tpot_p50_ms", math.inf)).figures
    if all(other.answer_tokens % 1 == 0 for other in alike):
        return Spread(0, 0 if all(other.prompt_tokens % 1 == 0 for other in alike) else 0.15)

    def decoding(statistic: str) -> float:
        return figures.get(f"e2e_{statistic}_ms", 0) - figures.get(f"ttft_{statistic}_ms", math.inf)

    if decoding("std") > 0 and decoding("mean") > 0:
        spread = math.sqrt(figures["e2e_std_ms"] ** 2 - figures["ttft_std_ms"] ** 2) / decoding("mean")
    elif decoding("p99") > 0 and decoding("p50") > 0:
        spread = math.log(decoding("p99") / decoding("p50")) / 2
    elif figures.get("e2e_mean_ms", 0) > 0 and figures.get("e2e_p50_ms", 0) > 0:
        # That is the skew of a gamma distribution. Evenly drawn lengths have none, and still a spread of about a half.
        spread = math.sqrt(max(3 * (1 - figures["e2e_p50_ms"] / figures["e2e_mean_ms"]), 0.25))
    else:
        spread = 1.0  # as in chat datasets
    spread = min(max(spread, 0.03), 2.0)
    return Spread(spread, 0 if all(other.prompt_tokens % 1 == 0 for other in alike) else spread)


def sampling_error(figure: str, spread: Spread, requests: int) -> float:
    """Return how far a figure's logarithm moves between two samples of a dataset. Draws all have the same lengths."""
    if figure.startswith("e2e"):
        return (1 if "mean" in figure else 1.6) * spread.answers / math.sqrt(requests)
    lengths = spread.prompts if figure.startswith("ttft") else spread.answers if figure == "output_throughput" else 0
    return 0.7 * lengths / math.sqrt(requests)


def draw(
    run: MeasuredRun,
    spread: Spread,
    setting: Setting,
    seed: int,
    trace: KnownRequests | None = None,
    shuffled: bool = False,
) -> ClientLoad:
    """Draw the workload of `run` at `setting`. A seed gives the same order of requests at every rate and limit."""
    count, known = setting.requests, trace or run.requests
    cached: list[int] = []
    if known is None:
        prompts = _lengths(setting.input_len or run.prompt_tokens, spread.prompts, _PROMPT_CAP, 0, count, 2 * seed)
        answers = _lengths(
            setting.output_len or run.answer_tokens, spread.answers, spread.cap, spread.tail, count, 2 * seed + 1
        )
    else:
        have, random = len(known.prompt_tokens), np.random.default_rng(seed)
        rounds = [random.permutation(have) if shuffled or done else np.arange(have) for done in range(0, count, have)]
        order = np.concatenate(rounds)[:count]
        prompts = _scaled(known.prompt_tokens, setting.input_len)[order].tolist()
        answers = _scaled(known.answer_tokens, setting.output_len)[order].tolist()
        if known.cached_tokens:
            cached = np.array(known.cached_tokens[setting.kv_tokens])[order].tolist()
    if setting.rate == math.inf:
        return ClientLoad([0.0] * count, prompts, answers, setting.concurrency, cached)
    # Under a cap on concurrency, or with none asked for, the saved times are not those of the arrivals.
    timed = trace or (run.setting.rate < math.inf and not run.setting.concurrency)
    if known and known.sent_s and timed and not shuffled and count <= len(known.sent_s) and known.sent_s[count - 1] > 0:
        measured_rate = (len(known.sent_s) - 1) / known.sent_s[-1] if trace else run.setting.rate
        due = np.array(known.sent_s[:count]) * measured_rate
    else:
        due = _arrivals(count, run.burstiness, seed)
    return ClientLoad((due / setting.rate).tolist(), prompts, answers, setting.concurrency, cached)


def _scaled(lengths: Sequence[int], mean: int | None) -> NDArray[np.int64]:
    positive: NDArray[np.int64] = np.maximum(lengths, 1)
    return np.rint(positive * mean / positive.mean()).clip(1).astype(np.int64) if mean else positive


@lru_cache(maxsize=256)
def _arrivals(count: int, burstiness: float, seed: int) -> NDArray[np.float64]:
    """Return arrival times at one request a second, drawn and scaled as `vllm bench serve` does."""
    gaps = np.ones(count) if burstiness == math.inf else np.random.RandomState(seed).gamma(burstiness, size=count)
    due: NDArray[np.float64] = np.cumsum(gaps) * count / gaps.sum()
    return due


@lru_cache(maxsize=256)
def _lengths(mean: float, spread: float, cap: float, tail: float, count: int, seed: int) -> list[int]:
    ranks = np.random.default_rng([seed, 1]).random(count).argsort().argsort()
    lengths: list[int] = _sorted_lengths(mean, spread, cap, tail, count)[ranks].tolist()
    return lengths


@lru_cache(maxsize=64)
def _sorted_lengths(mean: float, spread: float, cap: float, tail: float, count: int) -> NDArray[np.int64]:
    """Return evenly spaced quantiles, so that draws differ in their order and not in their total."""
    from scipy.special import gammaincinv

    lengths = np.ones(count)
    if spread:
        quantiles = gammaincinv(spread**-2, np.append((np.arange(count) + 0.5) / count, 0.99)) * spread**2
        lengths = np.minimum(quantiles[:-1], min(1 + cap * spread, quantiles[-1]))
        lengths += tail * np.maximum(quantiles[:-1] - quantiles[-1], 0)
    shortest = 2 if mean >= 1.5 else 1
    rounded: NDArray[np.int64] = np.rint(lengths * mean / lengths.mean()).clip(shortest).astype(np.int64)
    return rounded
