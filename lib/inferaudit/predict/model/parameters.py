"""The model's free parameters, their priors, and how closely each measured figure should be matched."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from inferaudit.predict.model.draws import Spread, draw
from inferaudit.predict.model.measured import KnownRequests, MeasuredRun, Setting
from inferaudit.predict.model.outcome import Floats, ReplayOutcome
from inferaudit.predict.model.scheduler import Costs

# Log-normal priors: the median, whether it scales with the base cost, and the factor of one standard deviation.
_COSTS = {
    "base": (1.0, True, 2.0),
    "token": (1 / 150, True, 3.0),
    "knee": (100.0, False, 2.0),
    "sequence": (1 / 500, True, 4.0),
    "context": (8e-6, True, 4.0),
    "attention": (2e-7, True, 3.0),
    "mixed": (0.001, False, 4.0),
    "mixed_context": (1.6e-5, True, 3.0),
    "latency": (0.005, False, 3.0),
    "front_end": (0.001, False, 3.0),
    "stream_lag": (0.00005, False, 8.0),
    "experts": (2.0, True, 2.0),
    "experts_half": (32.0, False, 2.0),
}
# These multiply the first guess at each field of `Spread`.
_SPREAD_FACTORS = (1.25, 1.6, 1.4, 2.0)
WIDTHS = np.log([*(factor for _, _, factor in _COSTS.values()), *_SPREAD_FACTORS])
_JITTER, _MOST_CACHED = 0.01, 0.98
_USUAL_KV_TOKENS, _USUAL_BASE_S = 300_000, 0.015
NAMES = (*_COSTS, *Spread._fields)
STREAM_LAG = np.array([name == "stream_lag" for name in NAMES], float)

# The misfit, as a log ratio, that counts as one unit: for the mean or median, and for any other statistic.
_TOLERANCES = {"tpot": (0.02, 0.08), "itl": (0.03, 0.10), "e2e": (0.03, 0.05), "ttft": (0.06, 0.10)}
_FIGURE_TOLERANCES = {"itl_mean_ms": 0.02, "ttft_p99_ms": 0.15, "itl_p99_ms": 0.15, "tpot_p99_ms": 0.15}
_FITTED = ("mean", "std", "p10", "p25", "p50", "p75", "p90", "p95", "p99")


def tolerance(figure: str) -> float | None:
    """Return None for a figure that the fit leaves out."""
    if figure == "output_throughput":
        return 0.01
    latency, statistic, _ = figure.split("_")
    if latency not in _TOLERANCES or statistic not in _FITTED or (statistic == "std" and latency in ("tpot", "itl")):
        return None
    if figure in _FIGURE_TOLERANCES:
        return _FIGURE_TOLERANCES[figure]
    return _TOLERANCES[latency][statistic not in ("mean", "p50")] * (2 if statistic == "std" else 1)


@dataclass(frozen=True)
class Parameters:
    scale_s: float
    """The median of the base cost's prior."""
    scores: tuple[float, ...] = (0.0,) * len(WIDTHS)
    """Each parameter's distance from its prior's median, in standard deviations."""
    async_scheduling: bool = True
    kv_tokens: int | None = None
    has_experts: bool = False
    cached_share: float = 0.0
    """Of each prompt, where a run does not state its own. It takes no prefill and no blocks."""
    cap_tokens: int | None = None
    """A cache size that explains a batch that stopped growing. It is often far from the true size, so never show it."""

    def moved(self, by: Floats) -> Parameters:
        return replace(self, scores=tuple((np.array(self.scores) + by).tolist()))

    def costs(self) -> Costs:
        factors = np.exp(WIDTHS * self.scores).tolist()
        # Quantisation and more GPUs shorten the reading of weights more than they shorten the work on each token.
        load_scale = math.sqrt(self.scale_s * _USUAL_BASE_S)
        medians = (
            median * (self.scale_s if name in ("base", "experts") else load_scale if scaled else 1)
            for name, (median, scaled, _) in _COSTS.items()
        )
        costs = Costs(*(median * factor for median, factor in zip(medians, factors, strict=False)))
        costs = costs._replace(experts=costs.experts * self.has_experts)
        if self.kv_tokens is None:
            return costs
        # A step reads all the weights, and the cache has the rest of the memory: commonly two or three times as much.
        cache = min(max(_USUAL_KV_TOKENS / self.kv_tokens, 1 / 4), 4)
        return costs._replace(context=costs.context * cache, mixed_context=costs.mixed_context * cache)

    def replay(
        self,
        run: MeasuredRun,
        spread: Spread,
        setting: Setting,
        seed: int,
        trace: KnownRequests | None = None,
        shuffled: bool = False,
    ) -> ReplayOutcome:
        """Replay the workload of `run` at `setting`."""
        factors = np.exp(WIDTHS * self.scores)[len(_COSTS) :]
        spread = Spread(*np.minimum(factors * spread, (3, 3, 20, 5)).tolist())
        costs = self.costs()
        # With all requests known, this alone makes draws differ, as tiny delays do on a real server.
        costs = costs._replace(base=costs.base * (1 + _JITTER * (seed % 3 - 1) * (1 + seed % 5) / 5))
        load = draw(run, spread, setting, seed, trace, shuffled)
        share = min(self.cached_share if run.cached_share is None else run.cached_share, _MOST_CACHED)
        if share and not trace:  # a trace has hits of its own
            # Each decoding request still reads its cached tokens.
            cached = share * sum(load.prompt_tokens) / len(load.prompt_tokens)
            costs = costs._replace(sequence=costs.sequence + costs.context * cached)
            load = load._replace(prompt_tokens=[max(1, round(n * (1 - share))) for n in load.prompt_tokens])
        if setting.kv_tokens is None and self.cap_tokens:
            longest = max(load.prompt_tokens) + max(load.answer_tokens) + 2 * run.block_size
            setting = replace(setting, kv_tokens=max(self.cap_tokens, longest))
        return ReplayOutcome(load, setting, run.block_size, self.async_scheduling, costs)
