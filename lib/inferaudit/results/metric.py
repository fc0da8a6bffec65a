"""The names of measured figures. One parser reads them in `--slo`, `--max-regression`, `--column` and results."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

RATES = ("request_throughput", "output_throughput", "goodput")
LATENCIES = ("ttft", "tpot", "itl", "e2e")

_QUANTITIES = {
    **{name: name for name in (*RATES, *LATENCIES)},
    "request_goodput": "goodput",
    "time_to_first_token": "ttft",
    "time_per_output_token": "tpot",
    "inter_token_latency": "itl",
    **dict.fromkeys(("e2el", "e2e_latency", "end_to_end_latency", "request_latency"), "e2e"),
}
_STATISTICS = {"median": "p50", "avg": "mean", "average": "mean"} | {s: s for s in ("mean", "std", "min", "max")}
_PERCENTILE = re.compile(r"p(\d{1,3}(\.\d{1,20})?)")
_SEPARATOR = re.compile(r"[\s_:-]+|\.(?!\d)")


@dataclass(frozen=True)
class Metric:
    quantity: str
    """One of RATES or LATENCIES."""
    statistic: str | None = None
    """Of a latency: mean, std, min, max, or a percentile such as p99.9. None stands for each request's own."""
    unit: str | None = None
    """`ms` or `s`, if the text said."""

    @property
    def is_latency(self) -> bool:
        return self.quantity in LATENCIES

    @property
    def rank(self) -> float | None:
        """99.9 for p99.9, and None for a figure that is not a percentile."""
        return float(self.statistic[1:]) if self.statistic and self.statistic.startswith("p") else None

    @property
    def name(self) -> str:
        """As reports spell it: `output_throughput`, `ttft_p99_ms` or `ttft_ms`."""
        return "_".join(filter(None, (self.quantity, self.statistic, "ms" * self.is_latency)))


@lru_cache(maxsize=4096)
def parse_metric(text: str) -> Metric | None:
    """Read a name such as `ttft_p99`, `P99 TTFT ms` or `request_latency.median_s`. None if it names no figure."""
    words = _SEPARATOR.split(text.strip().lower())
    unit = words.pop() if len(words) > 1 and words[-1] in ("ms", "s") else None
    for statistic, rest in ((None, words), (words[-1], words[:-1]), (words[0], words[1:])):
        if (quantity := _QUANTITIES.get("_".join(rest))) is None:
            continue
        if quantity in RATES:
            return None if statistic or unit else Metric(quantity)
        if statistic is None or (statistic := _statistic(statistic)):
            return Metric(quantity, statistic, unit)
    return None


def _statistic(word: str) -> str | None:
    if (match := _PERCENTILE.fullmatch(word)) and float(match[1]) <= 100:
        return f"p{float(match[1]):g}"
    return _STATISTICS.get(word)


def percentile_rank(figure: str) -> float | None:
    return metric.rank if (metric := parse_metric(figure)) else None


def figure_name(figure: str) -> str:
    """Return "ttft p99" for `ttft_p99_ms`."""
    return figure.removesuffix("_ms").replace("_", " ")


def unit_of(figure: str) -> str:
    return "tok/s" if figure == "output_throughput" else "req/s" if figure in RATES else "ms"
