"""The second stage: one stretch of positions, in every arm of a group of documents.

Rows have `document`, which counts within the group, and `place`, which orders them by document and then by position.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.acceptance.documents import Role
from inferaudit.findings import Findings
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, Tally

Ints = NDArray[np.int64]
# Rows are checked and paired a stretch of positions at a time, so that one huge dump is many tasks.
STRETCH_BITS = 21
# Columns of a pair's sums, after the row count.
WINS, LOSSES, RUN_DELTA, AGREEING = range(1, 5)
# A probability of 1 in fixed point. Sums of integers are exact, so the order of the rows cannot change a figure.
ONE = 2**24
MAX_BLOCKS = 64
_MIN_ROWS_TO_CALL_STUCK = 16
_NO_STEP = 2**62


@dataclass(frozen=True, slots=True)
class Settings:
    k: int
    edges: tuple[int, ...]
    share_blocks: bool = False
    """Whether a group's documents share `MAX_BLOCKS` in each bucket, by size. Otherwise each gets that many."""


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
class Stretch:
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
    tables: list[pa.Table], paths: dict[Role, list[str]], settings: Settings, gate_until: Sequence[int]
) -> Stretch:
    """Check, pair and sum the rows. `paths` and `gate_until` are by document; a table's metadata names its role."""
    stretch, rows = Stretch(), {}
    for role in paths:
        if own := [table for table in tables if table.schema.metadata[b"role"] == role.encode()]:
            rows[role] = _without_repeats(_widened(own), role, paths[role], stretch)
            starts = np.flatnonzero(np.diff(rows[role]["document"].to_numpy(), prepend=-1))
            stretch.spacing[role] = _spacing(rows[role], starts).tobytes()
            _warn_if_stuck(rows[role], starts, paths[role], stretch.findings)
    if (dump := rows.get("dump")) is not None:
        hits = dump["hits"].to_numpy()
        leading = _leading(hits)
        columns = [hits >> slot & 1 for slot in range(settings.k)] + [leading > slot for slot in range(settings.k)]
        stretch.blocks = _block_sums(dump, columns, settings)
        stretch.has_verified = "accepted" in dump and dump["accepted"].count() > 0
        if _is_verified(dump):
            stretch.verified_blocks = _block_sums(dump, _survival(dump, settings.k), settings)
        else:
            first = (dump.filter(pl.col("accepted").is_null()) if "accepted" in dump else dump).row(0, named=True)
            stretch.unverified = paths["dump"][first["document"]], first["line"]
        if "baseline" in rows:
            stretch.pairs, stretch.verified_pairs = _pairs(dump, rows["baseline"], settings)
    if max(gate_until, default=-1) >= 0:
        _gate(rows, paths, np.array(gate_until), stretch)
    return stretch


def _widened(tables: list[pa.Table]) -> pl.DataFrame:
    parts = (pl.DataFrame(table) for table in tables)
    rows = pl.concat(
        (pl.DataFrame([own.cast(pl.Int64) if own.dtype.is_integer() else own for own in part]) for part in parts),
        how="diagonal",
    ).rechunk()
    place = rows["document"].to_numpy() << STRETCH_BITS | rows["pos"].to_numpy() & (2**STRETCH_BITS - 1)
    return rows.with_columns(pl.Series("place", place))


def _flag(rows: pl.DataFrame, rule: Rule, paths: list[str], findings: Findings) -> pl.Series:
    tallies = [Tally(path, findings=findings) for path in paths]
    return records.flag(rows.rename({"document": "source"}), [rule], tallies)


def _without_repeats(rows: pl.DataFrame, role: Role, paths: list[str], stretch: Stretch) -> pl.DataFrame:
    """Sort the rows by place, and reject those whose position came before."""
    if (np.diff(rows["place"].to_numpy()) > 0).all():
        return rows
    rows = rows.sort("place", "line")
    rule = Rule("repeated_position", pl.col("place").diff() == 0, pl.format("pos {} is on an earlier line too", "pos"))
    repeated = _flag(rows, rule, paths, stretch.findings)
    for document, count in rows["document"].filter(repeated).value_counts().rows():
        stretch.repeats[role, paths[document]] = count
    return rows.filter(~repeated)


def stride_of(steps: Ints | int, skipped: Ints | int) -> Ints:
    """Divide each step among the points that were skipped on purpose. A step that does not divide stays a gap."""
    strides, rest = np.divmod(steps, skipped + 1)
    return np.where(rest, steps, strides)


def _spacing(rows: pl.DataFrame, starts: Ints) -> Ints:
    """Return a `Spacing` row for each document. `starts` are the documents' first rows."""
    documents, positions, lines = (rows[name].to_numpy() for name in ("document", "pos", "line"))
    stops = np.append(starts[1:], len(rows))
    steps = np.diff(positions, prepend=0)
    skipped = np.zeros(len(starts), np.int64)
    if "skipped" in rows:
        every_skipped = rows["skipped"].fill_null(0).to_numpy()
        steps, skipped = stride_of(steps, every_skipped), every_skipped[starts]
    steps[starts] = _NO_STEP
    least = np.minimum.reduceat(steps, starts)
    is_least = steps == np.repeat(least, stops - starts)
    columns = [documents[starts], positions[starts], lines[starts], skipped, positions[stops - 1], least]
    for chosen in (is_least, ~is_least):
        chosen[starts] = False
        at = np.append(np.flatnonzero(chosen), len(rows))
        first = np.searchsorted(at, starts)
        columns += [np.searchsorted(at, stops) - first, lines.take(at[first], mode="clip")]
    return np.column_stack(columns)


def _warn_if_stuck(rows: pl.DataFrame, starts: Ints, paths: list[str], findings: Findings) -> None:
    sizes = np.diff(starts, append=len(rows))
    # A token that most chains start with is also their median.
    medians = rows.group_by("document", maintain_order=True).agg(pl.col("draft").quantile(0.5, "higher"))
    tokens = medians["draft"].cast(pl.Int64, strict=False).fill_null(0).to_numpy()
    drafted, wanted = (
        np.add.reduceat(rows[name].to_numpy() == np.repeat(tokens, sizes), starts, dtype=np.int64) / sizes
        for name in ("draft", "target")
    )
    # A negative id is no token: a drafter such as prompt lookup often has nothing to propose.
    for n in np.flatnonzero(
        (tokens >= 0) & (sizes >= _MIN_ROWS_TO_CALL_STUCK) & (drafted > 0.5) & (drafted > 2 * wanted)
    ):
        message = f"{drafted[n]:.0%} of chains start with token {tokens[n]}: the drafter may have NaN weights"
        first = rows.row(int(starts[n]), named=True)
        findings.warn("stuck_drafter", message, paths[first["document"]], first["line"])


def _leading(hits: Ints) -> Ints:
    bits = hits.view(np.uint64)  # slot 63 is the sign bit
    return np.asarray(np.bitwise_count(bits & ~(bits + 1)), np.int64)


def _is_verified(rows: pl.DataFrame) -> bool:
    return "accepted" in rows and not rows["accepted"].has_nulls()


def _survival(rows: pl.DataFrame, k: int) -> Iterator[Ints]:
    """Yield for each slot the chance, in 1 / `ONE`, that verification accepts it and all before it."""
    for slot in range(k):
        counted = (rows["accepted"] > slot * ONE).cast(pl.Int64) * ONE
        yield (rows[name].fill_null(counted) if (name := f"survival{slot}") in rows else counted).to_numpy()


def _block_sums(rows: pl.DataFrame, columns: Iterable[NDArray[Any]], settings: Settings) -> bytes:
    """Cut the rows that each document has in each bucket into blocks, and sum the columns over each block."""
    if rows.is_empty():
        return b""
    stretch_start = rows["pos"][0] >> STRETCH_BITS << STRETCH_BITS
    edges = np.clip(np.array(settings.edges) - stretch_start, 0, 2**STRETCH_BITS)
    documents = np.arange(rows["document"][-1] + 1)
    firsts = np.searchsorted(rows["place"].to_numpy(), ((documents[:, None] << STRETCH_BITS) + edges).ravel())
    sizes = np.diff(firsts, append=len(rows))
    blocks = np.minimum(MAX_BLOCKS, sizes)
    if settings.share_blocks:
        in_bucket = np.tile(sizes.reshape(-1, len(edges)).sum(axis=0), len(documents))
        blocks = np.minimum(blocks, -(-MAX_BLOCKS * sizes // in_bucket.clip(1)))
    owner = np.repeat(np.arange(len(blocks)), blocks)
    block = np.arange(len(owner)) - (np.cumsum(blocks) - blocks)[owner]
    starts = firsts[owner] + sizes[owner] * block // blocks[owner]
    sums = [np.add.reduceat(column, starts, dtype=np.int64) for column in columns]
    return np.column_stack([*np.divmod(owner, len(edges)), np.diff(starts, append=len(rows)), *sums]).tobytes()


def _pairs(dump: pl.DataFrame, baseline: pl.DataFrame, settings: Settings) -> tuple[bytes, bytes]:
    """Return the teacher-forced and the verified sums over the positions that both arms have."""
    left, right = (own.select("place").with_row_index() for own in (dump, baseline))
    paired = left.join(right, "place", maintain_order="left")
    dump, baseline = dump[paired["index"]], baseline[paired["index_right"]]
    ours, theirs = dump["hits"].to_numpy(), baseline["hits"].to_numpy()
    agreeing = (dump["target"] == baseline["target"]).to_numpy()
    columns = [ours & ~theirs & 1, theirs & ~ours & 1, _leading(ours) - _leading(theirs), agreeing]
    verified = b""
    if _is_verified(dump) and _is_verified(baseline):
        deltas = map(np.subtract, _survival(dump, settings.k), _survival(baseline, settings.k))
        verified = _block_sums(dump, deltas, settings)
    return _block_sums(dump, columns, settings), verified


def _gate(rows: dict[Role, pl.DataFrame], paths: dict[Role, list[str]], until: Ints, stretch: Stretch) -> None:
    """Compare the dump with the gate dump, over the positions that both reach."""
    prefix = {
        role: own.filter(own["pos"].to_numpy() <= until[own["document"].to_numpy()])
        for role, own in rows.items()
        if role != "baseline"
    }
    for role, own in prefix.items():
        other = prefix.get("gate" if role == "dump" else "dump")
        alone = pl.col("place").is_in([] if other is None else other["place"].implode()).not_()
        rule = Rule("gate_position", alone, pl.format("the other chunk size has no row at pos {}", "pos"))
        stretch.gate["positions_diff"] += int(_flag(own, rule, paths[role], stretch.findings).sum())
    if len(prefix) == 2:
        paired = prefix["gate"].join(prefix["dump"], "place", maintain_order="left")
        moved = pl.col("targets") != pl.col("targets_right")
        rule = Rule("gate_target", moved, pl.format("the targets at pos {} depend on the chunk size", "pos"))
        stretch.gate["targets_diff"] += int(_flag(paired, rule, paths["gate"], stretch.findings).sum())
        stretch.gate["slots_diff"] += int((paired["drafts"].to_numpy() != paired["drafts_right"].to_numpy()).sum())
        stretch.gate["rows"] += paired.height
