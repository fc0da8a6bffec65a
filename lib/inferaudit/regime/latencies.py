"""Exact latency percentiles from a pilot's requests.jsonl files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import polars as pl
import pyarrow as pa

from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, Tally
from inferaudit.runtime.decode.shards import Shard, cut
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task
from inferaudit.runtime.storage import File
from inferaudit.stats import Percentiles, percentiles

_SCHEMA = pa.schema({"ttft_ms": pa.float64(), "tpot_ms": pa.float64()})


@dataclass(frozen=True)
class Latencies:
    tally: Tally
    ttft_ms: Percentiles | None
    tpot_ms: Percentiles | None


def read_shard(shard: Shard) -> Keyed[Tally]:
    tally = Tally(shard.file.path)
    rules = [
        Rule("invalid_latency", ~pl.col(name).is_between(0, 1e15), pl.format(f"{name} is {{}}", name))
        for name in _SCHEMA.names
    ]
    kept = [records.accept(frame, rules, tally).drop("line") for frame in records.frames(shard, _SCHEMA, tally)]
    return Keyed(tally, {"values": pl.concat(kept).to_arrow() if kept else _SCHEMA.empty_table()})


def summarise_file(tables: list[pa.Table]) -> list[Percentiles | None]:
    return [percentiles(column) for column in pl.DataFrame(pa.concat_tables(tables))]


def read_latencies(runner: Runner, files: Sequence[File]) -> dict[File, Latencies]:
    shards = [cut(file, runner.shard_size) for file in files]
    tasks = [Task(shard.label, read_shard, (shard,), shard.size) for own in shards for shard in own]
    results = iter(runner.map_keyed("Reading requests", tasks))
    by_file = {file: list(islice(results, len(own))) for file, own in zip(files, shards, strict=True)}
    second = [keyed_task(f.path, summarise_file, [h.inputs["values"] for h in held]) for f, held in by_file.items()]
    return {
        file: Latencies(records.total(file.path, (shard.summary for shard in held)), *ranks)
        for (file, held), ranks in zip(by_file.items(), runner.map("Ranking latencies", second), strict=True)
    }
