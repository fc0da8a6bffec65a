"""A run's latency statistics under one set of names, such as `itl_p99_ms`, `ttft_mean_ms` or `e2e_p99.9_ms`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from inferaudit.results.metric import Metric, parse_metric
from inferaudit.results.parsed import LATENCY_COLUMNS, Parsed, Summary
from inferaudit.results.slo import Slo

REQUEST_COLUMNS = ("phase", "success", *LATENCY_COLUMNS.values())
"""What `from_requests` reads."""
# GuideLLM's inter-token latency is what the others call TPOT. Its time per output token includes the first token.
_OF_GUIDELLM = {"itl": "tpot", "tpot": None}
_IN_RUN = [name for name in Summary.model_fields if name.endswith("_ms")]
_MOMENTS = [f"{metric}_{stat}_ms" for metric in LATENCY_COLUMNS for stat in ("mean", "std")]


@lru_cache(maxsize=4096)
def statistic_name(measurement: str) -> str | None:
    """Translate a measurement's name, such as `sglang.median_itl_ms`. None if it is no latency statistic."""
    producer, _, name = measurement.partition(".")
    if not (metric := parse_metric(name)) or not metric.statistic or metric.unit != "ms":
        return None
    quantity = _OF_GUIDELLM.get(metric.quantity, metric.quantity) if producer == "guidellm" else metric.quantity
    return Metric(quantity, metric.statistic).name if quantity else None


def saved(run: Summary, measurements: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Collect the statistics among a run's measurements. Its own percentiles come first: they were checked."""
    if run.completed == 0:
        return {}
    # A latency of 0 ms comes from requests without tokens, and is unknown.
    statistics = {name: ms for key, ms in measurements if (name := statistic_name(key)) and (ms or "_std_" in name)}
    return statistics | {name: ms for name in _IN_RUN if (ms := getattr(run, name)) is not None}


def lacking(latencies: Mapping[str, float], slo: Slo | None) -> list[str]:
    """Name the means, standard deviations and SLO statistics that were not saved, and that requests can give."""
    wanted = dict.fromkeys([*_MOMENTS, *(slo.statistics if slo else ())])
    return [name for name in wanted if name not in latencies and name.partition("_")[0] in LATENCY_COLUMNS]


def from_requests(requests: pl.DataFrame, names: Sequence[str], completed: int | None) -> dict[str, float]:
    """Compute statistics of the measured successes, unless they are only a sample of the `completed` requests."""
    successes = requests.select(REQUEST_COLUMNS).filter("success", pl.col("phase").ne_missing("warmup"))
    if successes.height < (completed or 0):
        return {}
    statistics = {}
    for name in names:
        metric, stat, _ = name.split("_")
        if (ms := successes[LATENCY_COLUMNS[metric]].drop_nulls().to_numpy().clip(0) / 1e6).size:
            # The standard deviation divides by n, as the clients' own does.
            statistics[name] = float(np.percentile(ms, float(stat[1:])) if stat[0] == "p" else getattr(np, stat)(ms))
    return statistics


def latencies_of(parsed: Parsed, slo: Slo | None) -> dict[str, float]:
    run = parsed.run
    statistics = saved(run, ((measurement.name, measurement.value) for measurement in parsed.measurements))
    if parsed.requests is not None and (names := lacking(statistics, slo)):
        return statistics | from_requests(parsed.requests, names, run.completed)
    return statistics
