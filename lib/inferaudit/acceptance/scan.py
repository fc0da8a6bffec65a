"""The first stage: a frame of dumps, checked row by row and cut down to what the second needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import mul

import polars as pl
import pyarrow as pa

from inferaudit.acceptance.documents import Role
from inferaudit.acceptance.queries import ONE
from inferaudit.acceptance.ranges import RANGE_BITS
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
class DumpPlace:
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
    """Tables are by group and range of positions. Gated dumps also have a `LastPosition`, by path."""
    members: Sequence[DumpPlace] = sources.contexts
    with_ids, partial = any(member.is_gated for member in members), Partial()
    rows = _sound_rows(frame, k, with_ids, sources.tallies)
    for source, pos in rows.group_by("source").agg(pl.max("pos")).rows() if with_ids else ():
        partial.summaries[sources.tallies[source].path] = LastPosition(pos)
    documents = pl.Series([member.document for member in members], dtype=pl.Int32)
    groups = pl.Series([member.group for member in members]).rle_id().cast(pl.Int64)
    source, pos = pl.col("source"), pl.col("pos")
    keyed = rows.lazy().with_columns(
        document=pl.lit(documents).gather(source),
        table=pl.lit(groups).gather(source) * 2 ** (63 - RANGE_BITS) + pos // 2**RANGE_BITS,
    )
    for part in _split(keyed.collect(engine="in-memory"), "table"):
        member = members[part["source"][0]]
        kept = part.drop("source", "table", *(() if member.is_gated else ("drafts", "targets")), strict=False)
        partial.tables[member.group, part["pos"][0] >> RANGE_BITS] = _narrowed(kept, role)
    return partial


def _split(rows: pl.DataFrame, key: str) -> Iterator[pl.DataFrame]:
    """Unlike `partition_by`, this copies nothing if the rows are in order."""
    if not rows[key].is_sorted():
        rows = rows.sort(key, maintain_order=True)
    edges = [0, *rows[key].rle().struct.field("len").cum_sum()]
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
    if any(frame[name].explode().has_nulls() for name in _LISTS):
        holed = pl.any_horizontal(pl.col(*_LISTS).list.contains(None))
        frame = records.accept(frame, [Rule("wrong_type", holed, "a list holds null")], tallies)
    # From here on every list has K values, so that they can be compared end to end.
    drafts, targets, hits = (pl.col(name).explode(empty_as_null=False) for name in _LISTS)
    wrong = hits != (drafts == targets)
    if frame.lazy().select(wrong.any()).collect(engine="in-memory").item():
        disagree = Rule("hits_disagree", wrong.reshape((-1, k)).arr.any(), "hits disagrees with drafts and targets")
        frame = records.accept(frame, [disagree], tallies)
    bits = (hits.gather_every(k, slot).cast(pl.UInt64) * pl.lit(1 << slot, pl.UInt64) for slot in range(k))
    kept = frame.lazy().select(
        "source",
        "pos",
        "line",
        *_optional_columns(frame.columns, k),
        *(pl.col(name).list.to_array(k) for name in ("drafts", "targets") if with_ids),
        hits=pl.sum_horizontal(bits),
        draft=drafts.gather_every(k),
        target=targets.gather_every(k),
    )
    return kept.collect(engine="in-memory")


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


def _optional_columns(columns: list[str], k: int) -> Iterator[pl.Expr]:
    """`accepted` is the expected number of accepted drafts, and `survival0`... its terms. Both count in 1 / `ONE`."""
    accepted = [pl.col("accepted") * ONE] if "accepted" in columns else []
    if "accept_probs" in columns:
        chances = (pl.col("accept_probs").list.get(slot, null_on_oob=True) for slot in range(k))
        survival = [(product * ONE).round().cast(pl.Int64) for product in accumulate(chances, mul)]
        yield from (term.alias(f"survival{slot}") for slot, term in enumerate(survival))
        accepted.insert(0, pl.sum_horizontal(survival, ignore_nulls=False))
    if accepted:
        yield pl.coalesce(accepted).alias("accepted")
    if "skipped" in columns:
        yield pl.col("skipped")
