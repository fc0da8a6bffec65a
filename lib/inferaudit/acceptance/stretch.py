"""The second stage: one stretch of one document's positions, in every arm."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.findings import Findings
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, Tally

Ints = NDArray[np.int64]
# Columns of a pair's sums, after the row count.
WINS, LOSSES, RUN_DELTA, AGREEING = range(1, 5)
_MIN_ROWS_TO_CALL_STUCK = 16


@dataclass(frozen=True, slots=True)
class Arm:
    role: str
    path: str
    line_offsets: tuple[int, ...]
    """One for each of its tables."""


@dataclass(frozen=True, slots=True)
class Settings:
    k: int
    edges: tuple[int, ...]
    blocks: int
    """How many to cut each bucket's rows into."""


@dataclass
class Spacing:
    first: int
    first_line: int
    last: int
    steps: dict[int, tuple[int, int]]
    """The smallest distance between neighbours, and 0 for all others: how often, and the first line."""


@dataclass
class Stretch:
    findings: Findings = field(default_factory=Findings)
    spacing: dict[str, Spacing] = field(default_factory=dict)
    repeats: Counter[str] = field(default_factory=Counter)
    blocks: bytes = b""
    pairs: bytes = b""
    """Rows of int64: the bucket, the row count, then sums."""
    gate: Counter[str] = field(default_factory=Counter)


def summarise(tables: list[pa.Table], arms: list[Arm], settings: Settings, gate_until: int | None) -> Stretch:
    stretch, rows, parts = Stretch(), {}, iter(tables)
    for arm in arms:
        own = pl.concat(_widened(next(parts), lines) for lines in arm.line_offsets)
        rows[arm.role] = _checked(own.rechunk(), arm, stretch)
    if (dump := rows.get("dump")) is not None:
        hits = dump["hits"].to_numpy()
        leading = _leading(hits)
        columns = [hits >> slot & 1 for slot in range(settings.k)] + [leading > slot for slot in range(settings.k)]
        stretch.blocks = _block_sums(dump["pos"].to_numpy(), columns, settings)
        if "baseline" in rows:
            stretch.pairs = _pairs(dump, rows["baseline"], settings)
    if gate_until is not None:
        _gate(rows, arms, gate_until, stretch)
    return stretch


def _widened(table: pa.Table, lines_before: int) -> pl.DataFrame:
    rows = pl.DataFrame(
        [column.cast(pl.Int64) if column.dtype.is_integer() else column for column in pl.DataFrame(table)]
    )
    return rows.with_columns(rows["line"] + lines_before)


def _checked(rows: pl.DataFrame, arm: Arm, stretch: Stretch) -> pl.DataFrame:
    """In order of position, each once."""
    pos = pl.col("pos")
    if (np.diff(rows["pos"].to_numpy()) <= 0).any():
        repeated = Rule("repeated_position", pos.diff() == 0, pl.format("pos {} is on an earlier line too", pos))
        tally = Tally(arm.path, findings=stretch.findings)
        rows = records.accept(rows.sort("pos", "line"), [repeated], tally)
        stretch.repeats[arm.role] = tally.rejected
    positions, lines = rows["pos"].to_numpy(), rows["line"].to_numpy()
    steps, distances = {}, np.diff(positions)
    if len(distances):
        least = distances == distances.min()
        for step, where in ((int(distances.min()), least), (0, ~least)):
            if where.any():
                steps[step] = int(where.sum()), int(lines[1 + where.argmax()])
    stretch.spacing[arm.role] = Spacing(int(positions[0]), int(lines[0]), int(positions[-1]), steps)

    drafts = rows["draft"].to_numpy()
    token = int(np.partition(drafts, len(drafts) // 2)[len(drafts) // 2])  # a majority is also the median
    drafted, wanted = np.mean(drafts == token), np.mean(rows["target"].to_numpy() == token)
    if len(drafts) >= _MIN_ROWS_TO_CALL_STUCK and drafted > 0.5 and drafted > 2 * wanted:
        message = f"{drafted:.0%} of chains start with token {token}: the drafter may have NaN weights"
        stretch.findings.warn("stuck_drafter", message, arm.path, int(lines[0]))
    return rows


def _leading(hits: Ints) -> Ints:
    return np.asarray(np.bitwise_count(hits & ~(hits + 1)), np.int64)


def _block_sums(positions: Ints, columns: list[NDArray[Any]], settings: Settings) -> bytes:
    buckets, starts = [], []
    for bucket, (start, stop) in enumerate(pairwise([*np.searchsorted(positions, settings.edges), len(positions)])):
        blocks = min(settings.blocks, stop - start)
        starts += [start + (stop - start) * block // blocks for block in range(blocks)]
        buckets += [bucket] * blocks
    if not starts:
        return b""
    sums = [np.add.reduceat(column, starts, dtype=np.int64) for column in columns]
    return np.column_stack([buckets, np.diff([*starts, len(positions)]), *sums]).tobytes()


def _pairs(dump: pl.DataFrame, baseline: pl.DataFrame, settings: Settings) -> bytes:
    paired = dump.join(baseline.select("pos", "hits", "target"), "pos", maintain_order="left")
    ours, theirs = paired["hits"].to_numpy(), paired["hits_right"].to_numpy()
    agreeing = (paired["target"] == paired["target_right"]).to_numpy()
    columns = [ours & ~theirs & 1, theirs & ~ours & 1, _leading(ours) - _leading(theirs), agreeing]
    return _block_sums(paired["pos"].to_numpy(), columns, settings)


def _gate(rows: dict[str, pl.DataFrame], arms: list[Arm], until: int, stretch: Stretch) -> None:
    """Over the prefix that both dumps cover."""
    paths = {arm.role: arm.path for arm in arms}
    prefix = {role: rows[role].filter(pl.col("pos") <= until) for role in ("dump", "gate") if role in rows}
    for role, own in prefix.items():
        other = prefix.get("gate" if role == "dump" else "dump")
        alone = pl.col("pos").is_in([] if other is None else other["pos"].implode()).not_()
        rule = Rule("gate_position", alone, pl.format("the other chunk size has no row at pos {}", "pos"))
        stretch.gate["positions_diff"] += int(
            records.flag(own, [rule], Tally(paths[role], findings=stretch.findings)).sum()
        )
    if len(prefix) == 2:
        paired = prefix["gate"].join(prefix["dump"], "pos", maintain_order="left")
        moved = pl.col("targets") != pl.col("targets_right")
        rule = Rule("gate_target", moved, pl.format("the targets at pos {} depend on the chunk size", "pos"))
        tally = Tally(paths["gate"], findings=stretch.findings)
        stretch.gate["targets_diff"] += int(records.flag(paired, [rule], tally).sum())
        stretch.gate["slots_diff"] += int((paired["drafts"].to_numpy() != paired["drafts_right"].to_numpy()).sum())
        stretch.gate["rows"] += paired.height
