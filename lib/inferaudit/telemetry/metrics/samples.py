"""Turn one engine's series into what its periodic log lines would have given."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from inferaudit.findings import Findings
from inferaudit.telemetry import rollups as r
from inferaudit.telemetry.logs.read import EngineLog
from inferaudit.telemetry.logs.startup import setup_of
from inferaudit.telemetry.metrics.counters import COUNTERS, are_of_several_servers
from inferaudit.telemetry.metrics.engines import EngineSeries
from inferaudit.telemetry.metrics.names import METRICS, Measure
from inferaudit.telemetry.metrics.series import TimeSeries
from inferaudit.telemetry.rollups import Array, EngineSetup, Rollups

# Counters are compared over at least the interval of a periodic line, and at most a slow scrape interval.
_MIN_LOOKBACK_S, _MAX_LOOKBACK_S = 10, 60
# After its last request, SGLang's gauges keep their values for this long.
_SGLANG_STALE_S = 30
_LATEST_TIME = 2**37
_CACHE_ARGUMENTS = {"gpu_memory_utilization": "gpu_memory_utilization", "cache_dtype": "kv_cache_dtype"}


@dataclass
class EngineSamples:
    log: EngineLog
    idle: bool
    """Whether no sample shows a request."""
    percentiles: bool
    """Whether the input has only percentiles. The longest queue is then paired with the least load."""

    def allows(self, verdict: str) -> bool:
        """Percentiles can prove that a limit was reached while requests waited, but not that none was."""
        return not self.idle and (not self.percentiles or verdict in ("none", "mns", "kv"))


def samples_of(path: str, engine: EngineSeries, mns: int | None, mbbt: int | None) -> EngineSamples | None:
    """Return None if no sample has both a queue length and a count of running requests."""
    if are_of_several_servers(engine):  # the difference between two servers' counters means nothing
        engine = replace(engine, series={key: series for key, series in engine.series.items() if key not in COUNTERS})
    rows = _rows(_Grid(engine), _SGLANG_STALE_S if engine.engine == "sglang" else 0)
    if percentiles := engine.series["waiting"][0].percentiles:
        rows = rows.with_columns(pl.col("waiting", "deferred").reverse())
    if (rows := rows.drop_nulls(["waiting", "running"])).is_empty():
        return None
    setup = _setup(engine, mns, mbbt)
    rollups = _rollups(rows, setup.mns)
    log = EngineLog(path, engine.worker, engine.rank, rollups, [(0, setup, rollups)])
    return EngineSamples(log, not (rollups.waiting.any() or rollups.running.any()), percentiles)


def without_impossible(series: TimeSeries, path: str, findings: Findings) -> TimeSeries:
    """Report the first sample that no server can have given, and leave out all such samples."""
    largest = 1.001 if series.name in METRICS and METRICS[series.name][1] == "kv" else math.inf
    wrong_time = (series.times < 0) | (series.times >= _LATEST_TIME)
    if not (wrong := (series.values < 0) | (series.values >= largest) | wrong_time).any():
        return series
    at = int(wrong.argmax())
    problem = "has a time that is not Unix time" if wrong_time[at] else f"cannot be {series.values[at]:g}"
    line = int(np.broadcast_to(series.lines, wrong.shape)[at])
    findings.error("impossible_sample", f"{series.name} {problem}", path, line or None)
    return replace(series, times=np.where(wrong_time, 0, series.times), values=np.where(wrong, math.nan, series.values))


class _Grid:
    """The times at which an engine's queue was sampled. Its other metrics are read at those times."""

    def __init__(self, engine: EngineSeries) -> None:
        self._series = engine.series
        queues = engine.series["waiting"]
        self.timed = not any(np.isnan(series.times).any() for series in queues)
        self.places = np.unique(np.concatenate([self._places(series)[~np.isnan(series.values)] for series in queues]))
        self.spacing = float(np.median(np.diff(self.places))) if len(self.places) > 1 else 1.0

    def _places(self, series: TimeSeries) -> Array:
        return series.times if self.timed else np.arange(len(series.times), dtype=float)

    def _read(self, series: TimeSeries, values: Array) -> Array:
        """Take the nearest sample within half an interval, since separate exports rarely share their times."""
        known = ~np.isnan(series.values)
        places, values = self._places(series)[known], values[known]
        if np.array_equal(places, self.places):
            return values
        if not len(places):
            return np.full(len(self.places), math.nan)
        order = places.argsort(kind="stable")
        places, values = places[order], values[order]
        nearest = ((places[1:] + places[:-1]) / 2).searchsorted(self.places)
        return np.where(np.abs(places[nearest] - self.places) <= self.spacing / 2, values[nearest], math.nan)

    def values(self, measure: Measure, **labels: str) -> Array:
        """Return the largest value among the measure's series whose labels start as given, or NaN."""
        largest = np.full(len(self.places), math.nan)
        for series in self._series.get(measure, ()):
            if all(series.labels.get(key, "").startswith(start) for key, start in labels.items()):
                np.fmax(largest, self._read(series, series.values), out=largest)
        return largest

    def total(self, measure: Measure, label: str, start: str) -> Array:
        """Sum a counter over those values of a label that start as given."""
        parts = {series.labels.get(label, "") for series in self._series.get(measure, ())}
        counts = [self.values(measure, **{label: part}) for part in sorted(parts) if part.startswith(start)]
        return np.sum(counts, axis=0) if counts else np.full(len(self.places), math.nan)

    def lines(self) -> Array:
        lines = np.zeros(len(self.places))
        for series in self._series.get("running", ()):
            np.fmax(lines, self._read(series, np.broadcast_to(series.lines, series.values.shape)), out=lines)
        return lines.astype(np.int64)

    def earlier(self, generated: Array, further: float = 0) -> Array:
        """For each sample, the one to compare its counters with, or -1. `further` adds seconds to the distance.

        A query's step can be shorter than the scrape interval. Counters then repeat, which must not look like a stall.
        """
        if not self.timed:
            return np.arange(len(self.places)) - 1
        gaps = np.diff(self.places[1:][np.diff(generated) > 0])
        refresh = float(np.quantile(gaps, 0.75)) if len(gaps) else 0
        lookback = max(_MIN_LOOKBACK_S, min(refresh, _MAX_LOOKBACK_S) if refresh > 1.5 * self.spacing else 0)
        jitter = min(self.spacing / 2, 0.5)
        return np.asarray(self.places.searchsorted(self.places - lookback - further + jitter, "right") - 1)


def _growth(counter: Array, earlier: Array) -> Array:
    """Return a counter's growth since each `earlier` sample. NaN if there is none, or the server restarted."""
    growth = counter - counter[earlier]
    return np.where((earlier >= 0) & (growth >= 0), growth, math.nan)


def _rows(grid: _Grid, stale_s: float) -> pl.DataFrame:
    """`stale_s` is how long an idle engine may still show running requests."""
    prompt = np.fmax(grid.values("prompt_tokens"), grid.total("tokens_by_mode", "mode", "prefill"))
    generated = np.fmax(grid.values("generation_tokens"), grid.total("tokens_by_mode", "mode", "decode"))
    earlier, preemptions, kv = grid.earlier(generated), grid.values("preemptions"), grid.values("kv")
    swapped, grammar, prealloc = (np.nan_to_num(grid.values(m)) for m in ("swapped", "grammar_queue", "prealloc_queue"))

    preempted = _growth(preemptions, np.maximum(earlier, 0)) > 0
    # The first sample has only the count since the server started, so use it only if the cache is still full.
    preempted[:1] = (preemptions[:1] > 0) & (kv[:1] >= r.KV_FULL)
    short_of_memory = ((grid.values("retracted") > 0) | (prealloc > 0)) & (kv >= r.KV_ROOMY)
    no_prefill = _growth(prompt, earlier) == 0
    no_tokens = no_prefill & (_growth(generated, earlier) == 0)
    if stale_s:
        idle_for_longer = _growth(prompt + generated, grid.earlier(generated, stale_s)) == 0
        no_tokens &= (grid.values("waiting") > 0) | idle_for_longer
    columns = {
        "line": grid.lines(),
        "time": grid.places if grid.timed else np.full(len(grid.places), math.nan),
        "running": grid.values("running"),
        "waiting": grid.values("waiting") + swapped + grammar + prealloc,
        "deferred": np.nan_to_num(grid.values("waiting_by_reason", reason="deferred")) + grammar,
        "kv": kv,
        "kv_failed": preempted | (swapped > 0) | short_of_memory,
        # Scrapes without times may be too close together for a prefill to fall between them.
        "no_prefill": no_prefill if grid.timed else no_tokens,
        "no_tokens": no_tokens,
    }
    return pl.DataFrame(columns, nan_to_null=True).with_columns(pl.col("running", "waiting", "deferred").round())


def _rollups(rows: pl.DataFrame, mns: int | None) -> Rollups:
    running, limit = pl.col("running"), pl.lit(mns, pl.Int64)
    tests = {
        r.AT_MNS: running >= limit,
        r.NEAR_MNS: r.is_near_mns(running, limit),
        r.ABOVE_LIMIT: running > limit,
        r.KV_FAILED: pl.col("kv_failed"),
        r.NO_PREFILL: pl.col("no_prefill"),
        r.NO_TOKENS: pl.col("no_tokens"),
    }
    tested = rows.lazy().with_row_index("sample")
    tested = tested.with_columns(r.pack(tests), kind=pl.lit(r.SAMPLE, pl.Int8), weight=pl.lit(1, pl.Int64))
    return Rollups.of(r.reduce(tested, ["sample"]).sort("sample").to_arrow())


def _setup(engine: EngineSeries, mns: int | None, mbbt: int | None) -> EngineSetup:
    setup = setup_of(None, engine.rank, engine.engine == "sglang", mns, mbbt)
    setup.model = engine.shown("model_name")
    for config in engine.series.get("cache_config", [])[-1:]:
        stated = {key: _setting(value) for key, value in config.labels.items()}
        setup.arguments = {name: stated[key] for key, name in _CACHE_ARGUMENTS.items() if stated.get(key)}
        if (extensible := config.labels.get("enable_extensible_kv_cache")) in ("True", "False"):
            setup.arguments["enable_extensible_kv_cache"] = extensible == "True"
        blocks, size, tokens = map(stated.get, ("num_gpu_blocks", "block_size", "kv_cache_size_tokens"))
        if isinstance(tokens, int):
            setup.kv_tokens = tokens
        elif isinstance(blocks, int) and isinstance(size, int):
            setup.kv_tokens = blocks * size
    for series in engine.series.get("kv_tokens", [])[-1:]:
        setup.kv_tokens = int(series.values[np.isfinite(series.values)].max(initial=0)) or None
    return setup


def _setting(text: str) -> Any:
    """Read a label as a number or a plain lower-case word, or else as None."""
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    return text if re.fullmatch(r"[a-z][a-z0-9_]{0,20}", text) else None
