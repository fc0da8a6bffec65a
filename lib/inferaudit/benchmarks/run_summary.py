"""A run's summary, with its latency statistics under the same names whichever tool saved them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from inferaudit.benchmarks.figures import Latencies
from inferaudit.benchmarks.run import Run

_SPELLINGS = {
    "ttft": "ttft time_to_first_token",
    "tpot": "tpot time_per_output_token",
    "itl": "itl inter_token_latency",
    "e2e": "e2e e2el e2e_latency end_to_end_latency request_latency",
}
_LATENCIES = {spelling: latency for latency, spellings in _SPELLINGS.items() for spelling in spellings.split()}
# GuideLLM's ITL is the others' TPOT, and its TPOT includes the prefill.
_OF_GUIDELLM = _LATENCIES | {"inter_token_latency": "tpot", "time_per_output_token": None}
_STAT = r"(?P<stat>mean|median|std|min|max|p\d+(?:\.\d+)?)"
_NAMES = (re.compile(rf"(?P<metric>\w+)\.{_STAT}_ms"), re.compile(rf"{_STAT}_(?P<metric>\w+)_ms"))
_IN_RUN = {(latency, f"p{n}"): f"{latency}_p{n}_ms" for latency in ("ttft", "tpot", "e2e") for n in (50, 95, 99)}


@lru_cache(maxsize=4096)
def latency_statistic(measurement: str) -> tuple[str, str] | None:
    """Return the latency and the statistic that a measurement's name stands for, such as ("ttft", "p50")."""
    producer, _, name = measurement.partition(".")
    latencies = _OF_GUIDELLM if producer == "guidellm" else _LATENCIES
    for pattern in _NAMES:
        if (match := pattern.fullmatch(name)) and (latency := latencies.get(match["metric"])):
            return latency, "p50" if match["stat"] == "median" else match["stat"]
    return None


@dataclass(frozen=True)
class RunSummary:
    run: Run
    measurements: Mapping[str, float]
    latencies: Latencies

    @classmethod
    def of(cls, run: Run, measurements: Mapping[str, float]) -> RunSummary:
        saved = {key: value for name, value in measurements.items() if (key := latency_statistic(name))}
        in_run = {key: value for key, name in _IN_RUN.items() if (value := getattr(run, name)) is not None}
        return cls(run, measurements, saved | in_run)

    def typical_ms(self, latency: str) -> float | None:
        """The mean, or else the median."""
        return self.latencies.get((latency, "mean"), self.latencies.get((latency, "p50")))

    def setting(self, *names: str) -> float | None:
        """The first of these settings that is a positive number."""
        values = (self.run.parameters.get(name) for name in names)
        return next((v for v in values if isinstance(v, int | float) and not isinstance(v, bool) and v > 0), None)

    def tokens_per_request(self) -> float | None:
        run = self.run
        return run.output_tokens / run.completed if run.completed and run.output_tokens is not None else None
