"""Mooncake traces with their AIPerf and Dynamo dialects, Bailian traces, and the cells of a trace in one's own JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from inferaudit.results.formats.traces import TIME_KEYS
from inferaudit.results.sources import Limits
from inferaudit.runtime.decode.records import JsonLines, Rule, Tally, accept
from inferaudit.runtime.decode.rows import ANY, ID
from inferaudit.runtime.decode.shards import Shard
from inferaudit.traces.layout import Layout
from inferaudit.traces.values import in_range, nanoseconds, not_negative

UNIT_NS = {"mooncake": 10**6, "bailian": 10**9}
_COUNTS = ("input_length", "output_length", "input_tokens", "output_tokens")
# Only whether there is one matters, so none of its keys is read.
_OBJECT = pa.struct({"_": pa.bool_()})
_PROMPTS = {"text_input": pa.string(), "messages": pa.list_(_OBJECT), "payload": _OBJECT}
_SCHEMA = pa.schema(
    dict.fromkeys(_COUNTS, pa.int64())
    | dict.fromkeys(TIME_KEYS, pa.float64())
    | {"hash_ids": pa.list_(pa.uint64()), "session_id": ID}
    | _PROMPTS
)
# Decoded ids take several times the room of other records, so less is decoded at a time.
_FRAME_BYTES = 15 * 2**20


def requests(shards: Sequence[Shard], kind: str, tallies: Sequence[Tally], limits: Limits) -> Iterator[pl.DataFrame]:
    """The sound lines, as `source`, `line`, `row`, `input_tokens`, `output_tokens`, `scheduled_ns`, `session` and
    `hash_ids`.
    """
    time = pl.coalesce("timestamp", "created_time")
    rules = [
        Rule(
            "missing_field",
            pl.all_horizontal(pl.col("input_length", "input_tokens", *_PROMPTS).is_null()),
            "missing input_length, and no text_input, messages or payload stands in for it",
        ),
        not_negative({name: pl.col(name) for name in (*_COUNTS, *TIME_KEYS)}),
        in_range("timestamp", time, UNIT_NS[kind]),
        in_range("delay", pl.coalesce("delay", "delay_ms"), UNIT_NS["mooncake"]),
    ]
    holed = Rule("wrong_type", pl.col("hash_ids").list.contains(None), "hash_ids holds a null")
    reader = JsonLines(_SCHEMA, limits.max_line_bytes, limits.max_nesting, _FRAME_BYTES, with_row=True)
    for frame in reader.frames(shards, tallies):
        has_holes = any(chunk.values.null_count for chunk in (ids.to_arrow() for ids in frame["hash_ids"].get_chunks()))
        yield accept(frame, [*rules, holed] if has_holes else rules, tallies).select(
            "source",
            "line",
            "row",
            "hash_ids",
            session=pl.col("session_id").replace("", None),
            input_tokens=pl.coalesce("input_length", "input_tokens"),
            output_tokens=pl.coalesce("output_length", "output_tokens"),
            scheduled_ns=nanoseconds(time, UNIT_NS[kind]),
        )


def rows(shards: Sequence[Shard], layout: Layout, tallies: Sequence[Tally], limits: Limits) -> Iterator[pl.DataFrame]:
    """The records, as `source`, `line`, `row` and the text of each column of the layout."""
    keys = {key for source in layout.names for key in (source, source.partition(".")[0])}
    schema = pa.schema(dict.fromkeys(sorted(keys), ANY))
    reader = JsonLines(schema, limits.max_line_bytes, limits.max_nesting, _FRAME_BYTES, with_row=True)
    cells = {role: _cell(source) for role, source in layout.columns.sources.items()}
    for frame in reader.frames(shards, tallies):
        yield frame.select("source", "line", "row", **cells)


def _cell(source: str) -> pl.Expr:
    """A key that itself has a dot wins over a nested one."""
    outer, *inner = source.split(".")
    path = "$" + "".join(f"[{json.dumps(key)}]" for key in inner)
    cell = pl.coalesce(pl.col(source), pl.col(outer).str.json_path_match(path)) if inner else pl.col(source)
    return cell.str.strip_chars().fill_null("")
