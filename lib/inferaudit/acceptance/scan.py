"""The first stage: a shard of a dump, checked row by row and cut down to what the second needs."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.runtime.storage import File

MAX_K = 62  # a row's hits are the bits of one integer
# Rows are checked and paired a stretch of positions at a time, so that one huge dump is many tasks.
STRETCH_BITS = 21
_IDS = pa.list_(pa.int64())
SCHEMA = pa.schema({"pos": pa.int64(), "drafts": _IDS, "targets": _IDS, "hits": pa.list_(pa.bool_())})
# Half a shard: the queries are cheap, and smaller columns fault in fewer pages.
_FRAME_BYTES = 14 * 2**20
_LISTS = ("drafts", "targets", "hits")


@dataclass
class Scanned:
    tally: Tally
    last_pos: int = -1


def chain_length(files: list[File]) -> int:
    """K is that of the first row. Every other row is held to it."""
    causes = []
    for file in files:
        decoded = records.decode_head(storage.head(file, 2**16), SCHEMA)
        causes += [f"{file.path}:{bad.line}: {bad.reason}." for bad in decoded.bad[:1]]
        for row in decoded.table.to_pylist():
            if k := len(row["drafts"] or ()):
                if k > MAX_K:
                    raise InputError(f"{file.path}:{row['line']}: K is {k}, over the limit of {MAX_K}")
                return k
    cause = causes[0] if causes else f"{files[0].path}:1: not a dump."
    raise InputError(f'{cause} Looked for lines with "pos", "drafts", "targets" and "hits".')


def scan_dump(shard: Shard, k: int, with_ids: bool) -> Keyed[Scanned]:
    """`with_ids` keeps every token id, which only the gate needs."""
    scanned, tables = Scanned(Tally(shard.file.path)), defaultdict(list)
    for frame in records.frames(shard, SCHEMA, scanned.tally, frame_bytes=_FRAME_BYTES):
        if (rows := _sound_rows(frame, k, with_ids, scanned.tally)).height:
            pos = rows["pos"].to_numpy()
            scanned.last_pos = max(scanned.last_pos, int(pos.max()))
            for stretch, part in _by_stretch(rows, pos >> STRETCH_BITS):
                tables[stretch].append(part)
    return Keyed(scanned, {stretch: _narrowed(pl.concat(parts)) for stretch, parts in tables.items()})


def _by_stretch(rows: pl.DataFrame, stretches: NDArray[np.int64]) -> list[tuple[int, pl.DataFrame]]:
    if (np.diff(stretches) < 0).any():
        order = np.argsort(stretches, kind="stable")
        rows, stretches = rows[order], stretches[order]
    edges = [*np.flatnonzero(np.diff(stretches, prepend=-1)).tolist(), len(rows)]
    return [(int(stretches[start]), rows[start:stop]) for start, stop in pairwise(edges)]


def _narrowed(rows: pl.DataFrame) -> pa.Table:
    """It waits on disk for the second stage, and this more than halves it."""
    return pl.DataFrame([column.shrink_dtype() if column.dtype == pl.Int64 else column for column in rows]).to_arrow()


def _sound_rows(frame: pl.DataFrame, k: int, with_ids: bool, tally: Tally) -> pl.DataFrame:
    sizes = [pl.col(name).list.len() for name in _LISTS]
    shape = [
        records.required(SCHEMA.names),
        Rule("negative_position", pl.col("pos") < 0, "pos is negative"),
        Rule(
            "k_varies",
            pl.any_horizontal(size != k for size in sizes),
            pl.format(f"K is {k}, but this row has {{}} drafts, {{}} targets and {{}} hits", *sizes),
        ),
    ]
    frame = records.accept(frame, shape, tally)
    flat = [frame[name].explode() for name in _LISTS]
    if any(column.has_nulls() for column in flat):
        holed = pl.any_horizontal(pl.col(*_LISTS).list.contains(None))
        frame = records.accept(frame, [Rule("wrong_type", holed, "a list holds null")], tally)
        flat = [frame[name].explode() for name in _LISTS]
    drafts, targets, hits = (column.to_numpy().reshape(-1, k) for column in flat)
    bits, matches = 1 << np.arange(k), drafts == targets
    stated = hits @ bits
    ids = {"drafts": drafts, "targets": targets} if with_ids else {}
    rows = frame.select("pos", "line").with_columns(
        pl.Series(name, values)
        for name, values in {"hits": stated, "draft": drafts[:, 0], "target": targets[:, 0], **ids}.items()
    )
    if (hits != matches).any():
        disagree = Rule("hits_disagree", pl.col("hits") != pl.col("actual"), "hits disagrees with drafts and targets")
        rows = records.accept(rows.with_columns(pl.Series("actual", matches @ bits)), [disagree], tally).drop("actual")
    return rows
