"""The arrivals and lengths of a trace that `ingest` put in a store."""

from __future__ import annotations

import os
from typing import Any

import polars as pl

from inferaudit.errors import InputError
from inferaudit.predict.measured import MAX_REQUESTS, Requests
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage.inputs import PathName
from inferaudit.store.read import Listed, Snapshot, snapshot

_LENGTHS = ("input_tokens", "output_tokens")
_TIME = pl.col("scheduled_ns")
_LISTED_TRACES = 8


def load_trace(runner: Runner, source: PathName, name: str | None, limit: int) -> Requests:
    """Return the first `limit` requests that have both lengths. `name` is a trace's run id, name or path."""
    if not 0 < limit <= MAX_REQUESTS:
        raise InputError(f"predict replays from 1 to {MAX_REQUESTS:,} requests of a trace, not {limit:,}.")
    if storage.find(path := os.fspath(source)):
        raise InputError(f"{path} is a file, and --trace takes a store that `inferaudit ingest` has filled.")
    store = snapshot(path)
    trace = _choose(store, path, name)
    files = [listed for listed in store.files("requests") if trace["artifact_id"] in listed.artifacts]
    tasks = [Task(listed.uri, _first_in_file, (listed, trace["run_id"], limit)) for listed in files]
    first = None
    with runner.stream("Reading the trace", tasks) as results:
        for rows in results:
            first = rows if first is None else _first(pl.concat([first, rows]), limit)
    if first is None or first.is_empty():
        raise InputError(f"{trace['path']}: no request of this trace has both an input and an output length.")
    is_timed = not first["scheduled_ns"].has_nulls()
    sent_s = tuple(first.select((_TIME - _TIME.min()) / 1e9).to_series()) if is_timed else None
    return Requests(tuple(first["input_tokens"]), tuple(first["output_tokens"]), sent_s)


def _choose(store: Snapshot, source: str, name: str | None) -> dict[str, Any]:
    traces = store.table("runs").filter(pl.col("trace").is_not_null()).sort("path", "run_id").to_dicts()
    if not traces:
        raise InputError(f"{source} holds no trace. Add one with `inferaudit ingest FILE --store {source}`.")
    chosen = [trace for trace in traces if name is None or name in _names_of(trace)]
    if len(chosen) == 1:
        return chosen[0]
    if chosen:
        problem = f"{source} holds {len(chosen):,} traces{f' called {name}' if name else ''}"
    else:
        problem = f"{source} holds no trace called {name}"
    listed = ", ".join(f"{trace['run_id']} ({trace['path']})" for trace in (chosen or traces)[:_LISTED_TRACES])
    raise InputError(f"{problem}. Name one by its run id, name or path: {listed}")


def _names_of(trace: dict[str, Any]) -> tuple[str | None, ...]:
    return trace["run_id"], trace["name"], trace["path"], os.path.basename(trace["path"] or "")


def _first_in_file(listed: Listed, run_id: str, limit: int) -> pl.DataFrame:
    rows = listed.read(["run_id", "source_request_id", "scheduled_ns", *_LENGTHS])
    whole = rows.filter(pl.all_horizontal(pl.col(_LENGTHS) > 0), run_id=run_id)
    return _first(whole.select(_TIME, *_LENGTHS, row=pl.col("source_request_id").cast(pl.Int64)), limit)


def _first(rows: pl.DataFrame, limit: int) -> pl.DataFrame:
    """A trace need not be in order of time."""
    return rows.sort(_TIME, "row", nulls_last=True).head(limit)
