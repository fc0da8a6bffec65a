"""One trace, from a file or a store, for a job that takes its requests through something."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Finding
from inferaudit.results.trace_figures import TraceFigures
from inferaudit.runs.loading.inputs import find_inputs
from inferaudit.runs.options import Options
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import destinations
from inferaudit.runtime.storage.inputs import PathName
from inferaudit.store.read import Listed, Snapshot, snapshot
from inferaudit.store.tables import PREFIX_COLUMN, TABLES
from inferaudit.traces.read import read_traces
from inferaudit.traces.scan import Trace, lengths_of_successes

Query = Callable[[pl.DataFrame], pl.DataFrame]
_COLUMNS = ("scheduled_ns", "input_tokens", "output_tokens", "prefix_hashes")
_LISTED_TRACES = 8


@dataclass(frozen=True)
class LoadedTrace:
    path: str
    figures: TraceFigures
    rows: pl.DataFrame


def load_trace(
    runner: Runner,
    path: PathName,
    name: str | None,
    columns: Mapping[str, str] | None,
    summarise: Query,
    combine: Query,
) -> LoadedTrace:
    """Apply `summarise` to each frame of a trace's requests, and `combine` to concatenations of the results.

    A frame has `row`, `scheduled_ns`, `input_tokens`, `output_tokens` and `prefix_hashes`. A failed request has no
    lengths. `name` chooses among a store's traces, and `columns` reads a file in a format of one's own.
    """
    queries, source = _Queries(summarise, combine), os.fspath(path)
    if storage.find(source):
        if name is not None:
            raise InputError(f"{source} is one trace: --trace-name is for a store that has several.")
        return _from_file(runner, source, columns, queries)
    if columns:
        raise InputError(f"{source} is no file: --trace-column is for a trace file in a format of your own.")
    return _from_store(runner, source, name, queries)


@dataclass(frozen=True)
class _Queries:
    summarise: Query
    combine: Query

    def __call__(self, requests: pl.DataFrame, traces: Sequence[Trace] = ()) -> _Summarised:
        schema = {**TABLES["requests"], **PREFIX_COLUMN}
        absent = {name: pl.lit(None, schema[name]) for name in ("success", *_COLUMNS) if name not in requests}
        frame = lengths_of_successes(requests.with_columns(**absent))
        rows = self.summarise(frame.select(*_COLUMNS, row=pl.col("source_request_id").cast(pl.Int64)))
        return _Summarised(self.combine(rows), self.combine)


@dataclass
class _Summarised:
    rows: pl.DataFrame
    combine: Query

    def then(self, later: _Summarised) -> _Summarised:
        return _Summarised(self.combine(pl.concat([self.rows, later.rows])), self.combine)


def _from_file(runner: Runner, path: str, columns: Mapping[str, str] | None, queries: _Queries) -> LoadedTrace:
    options = Options().reading(columns, None, None, None, None)
    inputs = find_inputs(runner, path, options)
    if inputs.damaged:
        raise next(iter(inputs.damaged.values()))
    if not inputs.traces:
        raise InputError(f"{path} is not a request trace in a known format. For one of your own, give --trace-column.")
    [reading] = read_traces(runner, inputs.traces, options, queries)
    if reading.figures is None:
        cause: Finding = reading.findings.listed()[0]
        raise DamagedFile(path, cause.message, cause.line)
    return LoadedTrace(path, reading.figures, reading.kept.rows)


def _from_store(runner: Runner, path: str, name: str | None, queries: _Queries) -> LoadedTrace:
    if not storage.list_folders(path) and not storage.list_names(path):
        raise InputError(f"--trace {path}: no such file or store.")
    store = snapshot(path)
    trace = _choose(store, path, name)
    destinations.protect([trace["path"]])
    files = [listed for listed in store.files("requests") if trace["artifact_id"] in listed.artifacts]
    tasks = [
        Task(listed.uri, _summarise_stored, (listed, trace["run_id"], queries), reusable=False) for listed in files
    ]
    with runner.stream("Reading the trace", tasks) as results:
        whole = next(parts := iter(results))
        for part in parts:
            whole = whole.then(part)
    return LoadedTrace(trace["path"], TraceFigures.model_validate_json(trace["trace"]), whole.rows)


def _summarise_stored(listed: Listed, run_id: str, queries: _Queries) -> _Summarised:
    return queries(listed.read(["run_id", "source_request_id", "success", *_COLUMNS]).filter(run_id=run_id))


def _choose(store: Snapshot, source: str, name: str | None) -> dict[str, Any]:
    traces = store.table("runs").filter(pl.col("trace").is_not_null()).sort("path", "run_id").to_dicts()
    if not traces:
        raise InputError(f"{source} holds no trace. Add one with 'inferaudit ingest FILE --store {source}'.")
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
