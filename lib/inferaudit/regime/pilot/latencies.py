"""Exact latency percentiles from a pilot's requests.jsonl files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.runtime.decode.records import JsonLines, Rule, accept
from inferaudit.runtime.decode.shards import OPENING_BYTES
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.scan import Partial, Sources, scan
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.runtime.storage import File
from inferaudit.stats.percentiles import Percentiles, percentiles
from inferaudit.telemetry.step_stream import rows_by_source

_SCHEMA = pa.schema({"ttft_ms": pa.float64(), "tpot_ms": pa.float64()})
_RULES = [
    Rule("invalid_latency", ~pl.col(name).is_between(0, 1e15), pl.format(f"{name} is {{}}", name))
    for name in _SCHEMA.names
]
# Files share a key of the shuffle up to about this size.
_GROUP_BYTES = 32 * 2**20


@dataclass(slots=True)
class Latencies:
    path: str
    lines: int
    read: int
    accepted: int
    ttft_ms: Percentiles | None = None
    tpot_ms: Percentiles | None = None


def read_latencies(runner: Runner, files: Sequence[File], findings: Findings) -> dict[str, Latencies]:
    """Return each file's percentiles, by its path."""
    places, size = {}, 0
    for number, file in enumerate(files):
        places[file.path] = size // _GROUP_BYTES, number
        size += file.size + OPENING_BYTES
    read = scan(runner, "Reading requests", files, JsonLines(_SCHEMA), _valid_latencies, contexts=places)
    latencies = {}
    for path, tally in read.tallies.items():
        findings.merge(tally.damage())
        latencies[path] = Latencies(path, tally.lines, tally.read, tally.accepted)
    tasks = [keyed_task(f"latencies, group {key}", _percentiles, [read.shuffle[key]]) for key in read.shuffle]
    with runner.stream("Ranking latencies", tasks) as results:
        for ranked in results:
            for number, ranks in ranked.items():
                of_file = latencies[files[number].path]
                of_file.ttft_ms, of_file.tpot_ms = ranks
    return latencies


def _valid_latencies(frame: pl.DataFrame, sources: Sources) -> Partial:
    """Split the valid rows by shuffle group. In the tables, `source` is the file's index among all files."""
    frame = accept(frame, _RULES, sources.tallies)
    groups, numbers = (
        pl.Series(c, dtype=pl.Int32).gather(frame["source"]) for c in zip(*sources.contexts, strict=True)
    )
    parts = frame.select(*_SCHEMA.names, group=groups, source=numbers).partition_by("group")
    return Partial(tables={part["group"][0]: part.drop("group").to_arrow() for part in parts if part.height})


def _percentiles(tables: list[pa.Table]) -> dict[int, tuple[Percentiles | None, ...]]:
    frame = pl.DataFrame(pa.concat_tables(tables))
    return {
        source: tuple(percentiles(frame[name][rows]) for name in _SCHEMA.names)
        for source, rows in rows_by_source(frame).items()
    }
