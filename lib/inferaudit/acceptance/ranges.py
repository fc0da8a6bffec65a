"""The second stage: one range of positions, in every arm of a group of documents.

Rows have `document`, which counts within the group, and `key`, which orders them by document and then by position.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl
import polars.selectors as cs
import pyarrow as pa

from inferaudit.acceptance import queries
from inferaudit.acceptance.documents import Role
from inferaudit.acceptance.queries import QuerySettings
from inferaudit.findings import Findings
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, Tally

# Rows are checked and paired a range of positions at a time, so that one huge dump is many tasks.
RANGE_BITS = 21


class Spacing(NamedTuple):
    """How far apart one document's positions are. A line is the first on which that distance ends."""

    document: int
    first: int
    first_line: int
    first_skipped: int
    last: int
    least_step: int
    least_steps: int
    least_step_line: int
    longer_steps: int
    longer_step_line: int


@dataclass
class RangeSummary:
    """Its `bytes` are rows of int64, which a checkpoint can hold."""

    findings: Findings = field(default_factory=Findings)
    spacing: dict[Role, bytes] = field(default_factory=dict)
    repeats: Counter[tuple[Role, str]] = field(default_factory=Counter)
    """Rejected rows, by role and path."""
    blocks: bytes = b""
    pairs: bytes = b""
    verified_blocks: bytes = b""
    verified_pairs: bytes = b""
    """All four hold the document, the bucket, the row count, then sums. The last two need every row verified."""
    has_verified: bool = False
    unverified: tuple[str, int] | None = None
    """The path and line of the dump's first row that was not verified."""
    gate: Counter[str] = field(default_factory=Counter)


def summarise(
    tables: list[pa.Table], paths: dict[Role, list[str]], settings: QuerySettings, gate_until: Sequence[int]
) -> RangeSummary:
    """Check, pair and sum the rows. `paths` and `gate_until` are by document; a table's metadata names its role."""
    summary, rows = RangeSummary(), {}
    for role in paths:
        if arm := [table for table in tables if table.schema.metadata[b"role"] == role.encode()]:
            rows[role] = _without_repeats(_widened(arm), role, paths[role], summary).set_sorted("document")
            summary.spacing[role] = _packed(queries.spacing(rows[role].lazy()))
            for document, line, token, share in _collect(queries.stuck_documents(rows[role].lazy())).rows():
                message = f"{share:.0%} of chains start with token {token}: the drafter may have NaN weights"
                summary.findings.warn("stuck_drafter", message, paths[role][document], line)
    if "dump" in rows:
        _sum_dump(rows["dump"], paths["dump"], settings, summary)
        if "baseline" in rows:
            _sum_pairs(rows["dump"], rows["baseline"], settings, summary)
    if max(gate_until, default=-1) >= 0:
        _gate(rows, paths, gate_until, summary)
    return summary


def _collect(query: pl.LazyFrame) -> pl.DataFrame:
    return query.collect(engine="in-memory")


def _packed(query: pl.LazyFrame) -> bytes:
    return _collect(query.cast(pl.Int64)).to_numpy().tobytes()


def _widened(tables: list[pa.Table]) -> pl.DataFrame:
    rows = pl.concat((pl.DataFrame(table) for table in tables), how="diagonal_relaxed")
    wide = rows.lazy().with_columns(cs.by_name("document", "pos", "skipped", require_all=False).cast(pl.Int64))
    key = pl.col("document") * 2**RANGE_BITS + (pl.col("pos") & 2**RANGE_BITS - 1)
    return _collect(wide.with_columns(key=key)).rechunk()


def _flag(rows: pl.DataFrame, rule: Rule, paths: list[str], findings: Findings) -> pl.Series:
    tallies = [Tally(path, findings=findings) for path in paths]
    return records.flag(rows.rename({"document": "source"}), [rule], tallies)


def _without_repeats(rows: pl.DataFrame, role: Role, paths: list[str], summary: RangeSummary) -> pl.DataFrame:
    """Sort the rows by key, and reject those whose position came before."""
    if (rows["key"].diff() > 0).all():
        return rows
    rows = rows.sort("key", "line")
    rule = Rule("repeated_position", pl.col("key").diff() == 0, pl.format("pos {} is on an earlier line too", "pos"))
    repeated = _flag(rows, rule, paths, summary.findings)
    for document, count in rows["document"].filter(repeated).value_counts().rows():
        summary.repeats[role, paths[document]] = count
    return rows.filter(~repeated)


def _is_verified(rows: pl.DataFrame, column: str = "accepted") -> bool:
    return column in rows and not rows[column].has_nulls()


def _sum_dump(dump: pl.DataFrame, paths: list[str], settings: QuerySettings, summary: RangeSummary) -> None:
    blocks = _collect(queries.in_blocks(dump.lazy(), settings)).lazy()
    summary.blocks = _packed(queries.block_sums(blocks, queries.teacher_forced(settings.k)))
    summary.has_verified = "accepted" in dump and dump["accepted"].count() > 0
    if _is_verified(dump):
        summary.verified_blocks = _packed(queries.block_sums(blocks, queries.verified(settings.k, dump.columns)))
    else:
        first = (dump.filter(pl.col("accepted").is_null()) if "accepted" in dump else dump).row(0, named=True)
        summary.unverified = paths[first["document"]], first["line"]


def _sum_pairs(dump: pl.DataFrame, baseline: pl.DataFrame, settings: QuerySettings, summary: RangeSummary) -> None:
    pairs = _collect(queries.in_blocks(queries.paired(dump.lazy(), baseline.lazy()), settings))
    summary.pairs = _packed(queries.block_sums(pairs.lazy(), queries.teacher_forced_differences()))
    if _is_verified(pairs) and _is_verified(pairs, "accepted_baseline"):
        differences = queries.verified_differences(settings.k, pairs.columns)
        summary.verified_pairs = _packed(queries.block_sums(pairs.lazy(), differences))


def _gate(
    rows: dict[Role, pl.DataFrame], paths: dict[Role, list[str]], until: Sequence[int], summary: RangeSummary
) -> None:
    """Compare the dump with the gate dump, over the positions that both reach."""
    reached = pl.col("pos") <= pl.lit(pl.Series(until)).gather(pl.col("document"))
    prefix = {role: arm.filter(reached) for role, arm in rows.items() if role != "baseline"}
    for role, arm in prefix.items():
        other = prefix.get("gate" if role == "dump" else "dump")
        alone = pl.col("key").is_in([] if other is None else other["key"].implode()).not_()
        rule = Rule("gate_position", alone, pl.format("the other chunk size has no row at pos {}", "pos"))
        summary.gate["positions_diff"] += int(_flag(arm, rule, paths[role], summary.findings).sum())
    if len(prefix) == 2:
        paired = prefix["gate"].join(prefix["dump"], "key", maintain_order="left")
        moved = pl.col("targets") != pl.col("targets_right")
        rule = Rule("gate_target", moved, pl.format("the targets at pos {} depend on the chunk size", "pos"))
        summary.gate["targets_diff"] += int(_flag(paired, rule, paths["gate"], summary.findings).sum())
        differs = pl.col("drafts").explode() != pl.col("drafts_right").explode()
        summary.gate["slots_diff"] += paired.select(differs.sum()).item()
        summary.gate["rows"] += paired.height
