"""The first stage: a frame of dumps, checked row by row and cut down to what the second needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.acceptance.documents import Role
from inferaudit.acceptance.stretch import ONE, STRETCH_BITS, Ints
from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import JsonLines, Rule, Tally
from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.runtime.storage import File

MAX_K = 64  # a row's hits are the bits of one integer
_IDS = pa.list_(pa.int64())
_REQUIRED = {"pos": pa.int64(), "drafts": _IDS, "targets": _IDS, "hits": pa.list_(pa.bool_())}
_OPTIONAL = {"accepted": pa.int64(), "accept_probs": pa.list_(pa.float64()), "skipped": pa.int64()}
SCHEMA = pa.schema(_REQUIRED | _OPTIONAL)
# Half a shard: the queries are cheap, and smaller columns fault in fewer pages.
READER = JsonLines(SCHEMA, frame_bytes=14 * 2**20)
_LISTS = ("drafts", "targets", "hits")


@dataclass(frozen=True, slots=True)
class Member:
    """Where a dump belongs."""

    group: str
    document: int
    """Within the group."""
    is_gated: bool
    """Whether the group has a gate dump to compare this arm with, which needs every token id."""


@dataclass
class LastPosition:
    pos: int

    def merge(self, later: LastPosition) -> None:
        self.pos = max(self.pos, later.pos)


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


def scan_dumps(frame: pl.DataFrame, sources: Sources, k: int, role: Role) -> Partial:
    """Tables are by group and stretch. Gated dumps also have a `LastPosition`, by path."""
    members: Sequence[Member] = sources.contexts
    with_ids, partial = any(member.is_gated for member in members), Partial()
    rows = _sound_rows(frame, k, with_ids, sources.tallies)
    for source, pos in rows.group_by("source").agg(pl.max("pos")).rows() if with_ids else ():
        partial.summaries[sources.tallies[source].path] = LastPosition(pos)
    source = rows["source"].to_numpy()
    documents = np.array([member.document for member in members], np.int32)[source]
    groups = np.cumsum([0, *(a.group != b.group for a, b in pairwise(members))])[source]
    stretches = rows["pos"].to_numpy() >> STRETCH_BITS
    for part in _split(rows.with_columns(pl.Series("document", documents)), groups << (63 - STRETCH_BITS) | stretches):
        member = members[part["source"][0]]
        kept = part.drop("source", *(() if member.is_gated else ("drafts", "targets")), strict=False)
        partial.tables[member.group, part["pos"][0] >> STRETCH_BITS] = _narrowed(kept, role)
    return partial


def _split(rows: pl.DataFrame, keys: Ints) -> Iterator[pl.DataFrame]:
    if (np.diff(keys) < 0).any():
        order = np.argsort(keys, kind="stable")
        rows, keys = rows[order], keys[order]
    edges = [*np.flatnonzero(np.diff(keys, prepend=-1)).tolist(), len(rows)]
    return (rows[start:stop] for start, stop in pairwise(edges))


def _narrowed(rows: pl.DataFrame, role: Role) -> pa.Table:
    """The table waits on disk for the second stage, and narrow integers more than halve it."""
    narrow = pl.DataFrame([column.shrink_dtype() if column.dtype.is_integer() else column for column in rows])
    return narrow.to_arrow().replace_schema_metadata({"role": role})


def _sound_rows(frame: pl.DataFrame, k: int, with_ids: bool, tallies: Sequence[Tally]) -> pl.DataFrame:
    sizes = [pl.col(name).list.len() for name in _LISTS]
    shape = [
        records.required(_REQUIRED),
        Rule("negative_position", pl.col("pos") < 0, "pos is negative"),
        Rule(
            "k_varies",
            pl.any_horizontal(size != k for size in sizes),
            pl.format(f"K is {k}, but this row has {{}} drafts, {{}} targets and {{}} hits", *sizes),
        ),
    ]
    frame = frame.drop(name for name in _OPTIONAL if not frame[name].count())
    frame = records.accept(frame, [*shape, *_optional_rules(frame.columns, k)], tallies)
    flat = [frame[name].explode() for name in _LISTS]
    if any(column.has_nulls() for column in flat):
        holed = pl.any_horizontal(pl.col(*_LISTS).list.contains(None))
        frame = records.accept(frame, [Rule("wrong_type", holed, "a list holds null")], tallies)
        flat = [frame[name].explode() for name in _LISTS]
    drafts, targets, hits = (column.to_numpy().reshape(-1, k) for column in flat)
    bits, matches = 1 << np.arange(k), drafts == targets
    stated = hits @ bits
    ids = {"drafts": drafts, "targets": targets} if with_ids else {}
    rows = frame.select("source", "pos", "line", *_optional_columns(frame, k)).with_columns(
        pl.Series(name, values)
        for name, values in {"hits": stated, "draft": drafts[:, 0], "target": targets[:, 0], **ids}.items()
    )
    if (hits != matches).any():
        disagree = Rule("hits_disagree", pl.col("hits") != pl.col("actual"), "hits disagrees with drafts and targets")
        rows = records.accept(rows.with_columns(pl.Series("actual", matches @ bits)), [disagree], tallies).drop(
            "actual"
        )
    return rows


def _optional_rules(columns: list[str], k: int) -> Iterator[Rule]:
    if "accepted" in columns:
        message = pl.format(f"accepted is {{}}, but must be from 0 to K, which is {k}", "accepted")
        yield Rule("bad_accepted", ~pl.col("accepted").is_between(0, k), message)
    if "accept_probs" in columns:
        probs = pl.col("accept_probs").list
        message = pl.format(f"K is {k}, but this row has {{}} accept_probs", probs.len())
        yield Rule("k_varies", probs.len() != k, message)
        outside = probs.eval(~pl.element().is_between(0, 1).fill_null(False)).list.any()
        yield Rule("bad_accept_probs", outside, "accept_probs must hold numbers from 0 to 1")
    if "skipped" in columns:
        outside = (pl.col("skipped") < 0) | (pl.col("skipped") > pl.col("pos"))
        yield Rule("bad_skipped", outside, pl.format("skipped is {}, but must be from 0 to pos", "skipped"))


def _optional_columns(frame: pl.DataFrame, k: int) -> Iterator[pl.Series]:
    """`accepted` is the expected number of accepted drafts, and `survival0`... its terms. Both count in 1 / `ONE`."""
    accepted = frame["accepted"] * ONE if "accepted" in frame else None
    if "accept_probs" in frame:
        product, survival = pl.Series([float(ONE)]), []
        for slot in range(k):
            product = frame["accept_probs"].list.get(slot, null_on_oob=True) * product
            survival.append(product.round().cast(pl.Int64).alias(f"survival{slot}"))
        yield from survival
        expected = sum(survival[1:], survival[0])
        accepted = expected if accepted is None else expected.fill_null(accepted)
    if accepted is not None:
        yield accepted.alias("accepted")
    if "skipped" in frame:
        yield frame["skipped"]
