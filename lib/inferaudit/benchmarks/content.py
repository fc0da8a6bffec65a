"""A run's identity: the same for a copy under any name, compression or formatting."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from inferaudit.benchmarks.parameters import screened
from inferaudit.benchmarks.run import Parsed

_TIMINGS = ("observed_started_ns", "ttft_ns", "latency_ns")
_ODD = np.uint64(0x9E3779B97F4A7C15)


def content_id(parsed: Parsed, document: Any = None) -> str:
    """Take it before labels are added. `document` is the JSON value that the run was read from."""
    stamps = [document.get(key) for key in ("date", "run_number")] if isinstance(document, Mapping) else None
    timings = None if parsed.requests is None else row_sum(parsed.requests.select(_TIMINGS))
    if parsed.run.format == "aiperf" and parsed.requests is not None and parsed.requests[_TIMINGS[0]].count():
        return digest(timings)  # wall-clock times identify an export, with or without its summary
    measured = {measurement.name: measurement.value for measurement in parsed.measurements}
    run = parsed.run.model_dump()
    if parsed.run.format != "table":  # which keys the user allowed does not change the run
        run["parameters"] = screened(parsed.run.parameters)
    return digest([run, measured, timings, parsed.unmapped, stamps])


def row_sum(rows: pl.DataFrame) -> int:
    """The sum of the hashes of rows of integers. Modulo 2**64, the sums of a table's parts add up to its own."""
    hashes = np.ones(rows.height, np.uint64)
    for column in rows:  # polars' own hash changes between releases, and this one is stored
        hashes = (hashes + column.cast(pl.Int64).fill_null(-1).to_numpy().view(np.uint64)) * _ODD
        hashes ^= hashes >> np.uint64(29)
    return int(hashes.sum())


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
