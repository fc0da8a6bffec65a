"""A run's identity: the same for a copy under any name, compression or formatting."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from inferaudit.results.parameters import screened
from inferaudit.results.parsed import Parsed
from inferaudit.store.copies import ROW_PREFIX, Content

TIMINGS = ("observed_started_ns", "ttft_ns", "latency_ns")
_ROUNDED_DIGITS = 5
_ODD = np.uint64(0x9E3779B97F4A7C15)


def content_id(parsed: Parsed, document: Any = None) -> str:
    """Hash a run's content. Call it before labels are added. `document` is the JSON that the run was read from."""
    stamps = [document.get(key) for key in ("date", "run_number")] if isinstance(document, Mapping) else None
    if parsed.requests is None:
        return _of_figures(parsed, None, stamps)
    return _of_figures(parsed, row_sum(parsed.requests.select(TIMINGS)), stamps)


def contents_of(runs: Sequence[tuple[Parsed, Any]]) -> list[Content]:
    """Identify the runs of one file. Each comes with the JSON that it was read from, if any."""
    contents, seen = [], Counter[str]()
    for parsed, document in runs:
        run_hash = content_id(parsed, document)
        if parsed.other_cells is None:
            contents.append(Content((run_hash,)))
            continue
        # Equal rows of one table are repeats, so a row's id says how many equal ones come before it.
        seen[run_hash := digest([run_hash, parsed.other_cells])] += 1
        row = f"{ROW_PREFIX}{digest([run_hash, seen[run_hash]])}"
        contents.append(Content((row,) if _is_precise(parsed) else (), covers=(row,)))
    return contents


def _is_precise(parsed: Parsed) -> bool:
    """Whether a figure has too many digits to be the same in two runs by chance."""
    run = parsed.run
    figures = [run.request_throughput, run.output_throughput, run.duration_s, *(m.value for m in parsed.measurements)]
    return any(figure and f"{figure:.{_ROUNDED_DIGITS}g}" != f"{figure:.12g}" and figure % 1 for figure in figures)


def export_id(parsed: Parsed, timings: int, has_start_times: bool) -> str:
    """`timings` is the `row_sum` of TIMINGS. Wall-clock times identify an export, with or without its summary."""
    return digest(timings) if has_start_times else _of_figures(parsed, timings, None)


def _of_figures(parsed: Parsed, timings: int | None, stamps: list[Any] | None) -> str:
    measured = {measurement.name: measurement.value for measurement in parsed.measurements}
    run = parsed.run.model_dump()
    if not parsed.run.traits.is_users_table:  # which keys the user allowed does not change the run
        run["parameters"] = screened(parsed.run.parameters)
    return digest([run, measured, timings, {}, stamps])  # stores hold these ids, so the layout must not change


def row_sum(rows: pl.DataFrame) -> int:
    """The sum of the hashes of rows of integers. Modulo 2**64, the sums of a table's parts add up to its own."""
    return int(row_hashes(rows).sum())


def row_hashes(rows: pl.DataFrame) -> NDArray[np.uint64]:
    hashes = np.ones(rows.height, np.uint64)
    for column in rows:  # polars' own hash changes between releases, and this one is stored
        hashes = (hashes + column.cast(pl.Int64).fill_null(-1).to_numpy().view(np.uint64)) * _ODD
        hashes ^= hashes >> np.uint64(29)
    return hashes


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
