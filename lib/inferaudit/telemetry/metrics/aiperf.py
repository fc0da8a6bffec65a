"""The server metrics that AIPerf saves beside a run, in its four formats."""

from __future__ import annotations

import json
import math
from array import array
from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_document
from inferaudit.runtime.storage import File, expansion
from inferaudit.runtime.text.csv_table import split_line
from inferaudit.telemetry.metrics.names import METRICS, SPECULATION
from inferaudit.telemetry.metrics.series import TimeSeries
from inferaudit.telemetry.metrics.text import numbered_lines

_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
_PERCENTILES = {"min": 0, **{f"p{n}": n for n in (1, 5, 10, 25, 50, 75, 90, 95, 99)}}
_NOT_LABELS = {"metric_name", "metric_type", "unit", "description", "timestamp_ns", "value", "sum", "count"}
_NOT_LABELS |= {"bucket_le", "bucket_count", "endpoint", "type", "metric", "avg", "max", "std", *_PERCENTILES}
_NOT_LABELS |= {"total", "rate", "rate_avg", "rate_min", "rate_max", "rate_std"}


def read_jsonl(file: File, findings: Findings) -> list[TimeSeries]:
    rows: dict[tuple[str, tuple[tuple[str, str], ...]], array[float]] = defaultdict(lambda: array("d"))
    for number, line in numbered_lines(file):
        try:
            if not line.strip() or (scrape := json.loads(line)).get("benchmark_phase") == "warmup":
                continue
            for name in scrape["metrics"].keys() & METRICS.keys():
                for sample in scrape["metrics"][name]:
                    labels = _labels(sample.get("labels"), scrape["endpoint_url"])
                    value = math.nan if sample.get("value") is None else float(sample["value"])
                    rows[name, tuple(sorted(labels.items()))].extend((scrape["timestamp_ns"] / 1e9, value, number))
        except _MALFORMED:
            findings.error("unreadable_sample", "this line is not one of AIPerf's scrapes", file.path, number)
    series = []
    for (name, pairs), samples in sorted(rows.items()):
        times, values, lines = np.frombuffer(samples).reshape(-1, 3).T
        series.append(TimeSeries(name, dict(pairs), times, values, file.path, lines))
    return series


def read_parquet(file: File, findings: Findings) -> list[TimeSeries]:
    try:
        rows = pl.scan_parquet(b"".join(expansion.bounded(file, storage.binary_blocks(file))))
        keys = [name for name in rows.collect_schema() if name not in _NOT_LABELS]
        by_series = rows.filter(pl.col("metric_name").is_in(list(METRICS))).group_by("metric_name", *keys)
        samples = pl.col("timestamp_ns").cast(pl.Int64) / 1e9, pl.col("value").cast(pl.Float64).fill_null(math.nan)
        table = by_series.agg(*samples).sort("metric_name", *keys).collect()
    except pl.exceptions.PolarsError:
        raise DamagedFile(file.path, "the Parquet file is damaged, or is not AIPerf's server metrics") from None
    series = []
    for name, *values, times, measured in table.iter_rows():
        labels = {key: str(value) for key, value in zip(keys, values, strict=True) if value is not None}
        series.append(TimeSeries(name, labels, np.array(times, float), np.array(measured, float), file.path))
    return series


def read_json(file: File, findings: Findings) -> list[TimeSeries]:
    """Use the means of time slices if the run has them, and else the percentiles of the whole run."""
    document, series = read_document(file), []
    name = ""
    try:
        metrics = {name: entries["series"] for name, entries in document.value["metrics"].items() if name in METRICS}
        sliced = any(entry.get("timeslices") for entries in metrics.values() for entry in entries)
        for name, entries in metrics.items():
            for entry in entries:
                labels, line = _labels(entry.get("labels"), entry["endpoint_url"]), document.line_of(["metrics", name])
                if sliced and (slices := entry.get("timeslices")):
                    times = np.array([piece["end_ns"] for piece in slices], float) / 1e9
                    values = np.array([piece["avg"] if "avg" in piece else piece["total"] for piece in slices], float)
                    if name in SPECULATION and "avg" not in slices[0]:  # so that the first slice counts too
                        times, values = np.append(slices[0]["start_ns"] / 1e9, times), np.append(0, values)
                    series.append(
                        TimeSeries(
                            name, labels, times, values if "avg" in slices[0] else values.cumsum(), file.path, line
                        )
                    )
                elif name in SPECULATION:
                    series += _whole_run(name, labels, entry.get("stats") or {}, file.path, line)
                elif METRICS[name][1] == "cache_config":
                    series.append(TimeSeries(name, labels, np.full(1, math.nan), np.ones(1), file.path, line))
                elif not sliced and "min" in (entry.get("stats") or {}):
                    series.append(_from_percentiles(name, labels, entry["stats"], file.path, line))
    except _MALFORMED:
        raise DamagedFile(file.path, "not AIPerf's server metrics", document.line_of(["metrics", name])) from None
    return series


def read_csv(file: File, findings: Findings) -> list[TimeSeries]:
    """The file has a table for each type of metric. Only that of gauges has a column `min`."""
    header: list[str] = []
    series = []
    for number, line in numbered_lines(file):
        try:
            cells = split_line(line.strip(), ",")
            if "metric" in (lowered := [cell.lower() for cell in cells]):
                header = lowered
            elif not (SPECULATION.isdisjoint(cells) and ("min" not in header or METRICS.keys().isdisjoint(cells))):
                row = dict(zip(header, cells, strict=True))
                labels = _labels({k: v for k, v in row.items() if v and k not in _NOT_LABELS}, row["endpoint"])
                if row["metric"] in SPECULATION:
                    series += _whole_run(row["metric"], labels, row, file.path, number)
                else:
                    series.append(_from_percentiles(row["metric"], labels, row, file.path, number))
        except _MALFORMED:
            findings.error("unreadable_sample", "this row is not a gauge and its statistics", file.path, number)
    return series


def _labels(labels: dict[str, Any] | None, endpoint: str) -> dict[str, str]:
    return {key: str(value) for key, value in (labels or {}).items()} | {"endpoint_url": str(endpoint)}


def _whole_run(name: str, labels: dict[str, str], stats: dict[str, Any], path: str, line: int) -> list[TimeSeries]:
    """Return a counter's growth over the run, or a gauge's mean, as one sample."""
    if (value := stats.get("total", stats.get("avg"))) in (None, ""):
        return []
    return [TimeSeries(name, labels, np.full(1, math.nan), np.full(1, float(value)), path, line)]


def _from_percentiles(name: str, labels: dict[str, str], stats: dict[str, Any], path: str, line: int) -> TimeSeries:
    """Return a value for each hundredth of the run, in rising order: the least that the percentiles allow."""
    values = np.empty(100)
    for key, start in _PERCENTILES.items():
        if key == "min" or stats.get(key) not in (None, ""):
            values[start:] = float(stats[key])
    values[-1] = float(stats["max"])
    return TimeSeries(name, labels, np.full(100, math.nan), values, path, line, percentiles=True)
