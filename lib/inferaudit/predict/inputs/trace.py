"""The requests of a trace that are replayed: their arrivals, lengths and prefix hits."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from inferaudit.errors import InputError
from inferaudit.predict.model.hits import PrefixReuse
from inferaudit.predict.model.measured import KnownRequests, MeasuredRun
from inferaudit.predict.report import TracePrefixes
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage.inputs import PathName
from inferaudit.traces.load import LoadedTrace, load_trace

_LENGTHS = ("input_tokens", "output_tokens")
_TIME = pl.col("scheduled_ns")


def first_requests(
    runner: Runner, source: PathName, name: str | None, columns: Mapping[str, str] | None, limit: int
) -> LoadedTrace:
    """Read the first `limit` requests that have both lengths. `name` picks one of a store's traces."""
    first = partial(_first, limit=limit)
    trace = load_trace(runner, os.fspath(source), name, columns or None, first, first)
    if trace.rows.is_empty():
        raise InputError(f"{trace.path}: no request of this trace has both an input and an output length.")
    return trace


def _first(rows: pl.DataFrame, limit: int) -> pl.DataFrame:
    """Keep the earliest requests that have both lengths. A trace need not be in order of time."""
    whole = rows.filter(pl.all_horizontal(pl.col(_LENGTHS) > 0))
    return whole.select("row", _TIME, *_LENGTHS, "prefix_hashes").sort(_TIME, "row", nulls_last=True).head(limit)


def with_hits(
    trace: LoadedTrace, run: MeasuredRun, sizes: Collection[int | None]
) -> tuple[KnownRequests, TracePrefixes]:
    """Return the requests with their hits on the server of `run`, at each of these values of `kv_tokens`."""
    rows, block_tokens = trace.rows, trace.figures.block_tokens
    is_timed = not rows["scheduled_ns"].has_nulls()
    sent_s = tuple(rows.select((_TIME - _TIME.min()) / 1e9).to_series()) if is_timed else None
    requests = KnownRequests(tuple(rows["input_tokens"]), tuple(rows["output_tokens"]), sent_s)
    if not run.caches_prefixes:
        return requests, TracePrefixes(source="caching_off")
    blocks = rows["prefix_hashes"].list.len().fill_null(0).cast(pl.Int64).to_numpy()
    if not block_tokens or not blocks.any():
        return requests, TracePrefixes(source="no_block_ids", requests_without_ids=len(rows))

    hashes = rows["prefix_hashes"].explode(empty_as_null=False, keep_nulls=False).to_numpy()
    reuse = PrefixReuse(hashes, blocks, rows["input_tokens"].to_numpy(), block_tokens)
    # A server that takes the trace has a cache of at least this size.
    least = max(map(sum, zip(requests.prompt_tokens, requests.answer_tokens, strict=True)))
    cached = {size: reuse.cached_tokens(size or least, run.block_size) for size in dict.fromkeys(sizes)}
    return replace(requests, cached_tokens=cached), TracePrefixes(
        source="block_ids",
        requests_without_ids=rows["prefix_hashes"].null_count(),
        endless_hit_rate=sum(reuse.cached_tokens(math.inf, run.block_size)) / sum(requests.prompt_tokens),
        assumed_kv_tokens=least if None in sizes else None,
    )
