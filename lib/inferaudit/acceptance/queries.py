"""The queries that sum the rows of dumps. docs/reference/acceptance.md defines the terms.

They take rows in order of `document` and `pos`. Bit j of a row's `hits` says whether slot j is a hit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

# A probability of 1 in fixed point. Sums of integers are exact, so the order of the rows cannot change a figure.
ONE = 2**24
MAX_BLOCKS = 64
_MIN_ROWS_TO_CALL_STUCK = 16
_DOCUMENT, _POS, _LINE = pl.col("document"), pl.col("pos"), pl.col("line")


@dataclass(frozen=True, slots=True)
class QuerySettings:
    k: int
    edges: tuple[int, ...]
    share_blocks: bool = False
    """Whether a group's documents share `MAX_BLOCKS` in each bucket, by size. Otherwise each gets that many."""


def _hit(slot: int, arm: str = "") -> pl.Expr:
    return pl.col(f"hits{arm}") & (1 << slot) != 0


def _leading_hits(arm: str = "") -> pl.Expr:
    return pl.col(f"hits{arm}").bitwise_trailing_ones().cast(pl.Int32)


def teacher_forced(k: int) -> list[pl.Expr]:
    """The terms of `slots`, then those of `survival`: L > j, where L is the number of leading hits."""
    return [*(_hit(slot) for slot in range(k)), *(_leading_hits() > slot for slot in range(k))]


def verified(k: int, columns: Sequence[str], arm: str = "") -> list[pl.Expr]:
    """The terms of `survival`, in 1 / `ONE`: the running product of `accept_probs`, or else `accepted` > j."""
    counted = [(pl.col(f"accepted{arm}") > slot * ONE).cast(pl.Int64) * ONE for slot in range(k)]
    if f"survival0{arm}" not in columns:
        return counted
    return [pl.coalesce(f"survival{slot}{arm}", counted[slot]) for slot in range(k)]


def paired(dump: pl.LazyFrame, baseline: pl.LazyFrame) -> pl.LazyFrame:
    """The positions that both arms have. The names of the baseline's columns end in `_baseline`."""
    renamed = baseline.select(pl.all().name.suffix("_baseline"))
    return dump.join(renamed, left_on="key", right_on="key_baseline", maintain_order="left")


def teacher_forced_differences() -> list[pl.Expr]:
    """Slot 0's wins and losses, the difference in leading hits, and whether the targets agree."""
    ours, theirs = _hit(0), _hit(0, "_baseline")
    agree = pl.col("target") == pl.col("target_baseline")
    return [ours & ~theirs, theirs & ~ours, _leading_hits() - _leading_hits("_baseline"), agree]


def verified_differences(k: int, columns: Sequence[str]) -> list[pl.Expr]:
    return [a - b for a, b in zip(verified(k, columns), verified(k, columns, "_baseline"), strict=True)]


def in_blocks(rows: pl.LazyFrame, settings: QuerySettings) -> pl.LazyFrame:
    """Add each row's `bucket`, and its `block`: a document's rows in a bucket are cut into blocks of even size."""
    bucket = pl.lit(pl.Series(settings.edges)).search_sorted(_POS, "right").cast(pl.Int64) - 1
    # `part` numbers the pairs of a document and a bucket, as one sorted key is much faster to group by than two.
    rows = rows.with_columns(bucket=bucket).with_columns(
        part=(_DOCUMENT * len(settings.edges) + pl.col("bucket")).set_sorted()
    )
    rows = rows.with_columns(
        size=pl.len().over("part").cast(pl.Int64), number=pl.int_range(1, pl.len() + 1).over("part")
    )
    size, blocks = pl.col("size"), pl.lit(MAX_BLOCKS, pl.Int64)
    if settings.share_blocks:
        blocks = (blocks * size - 1) // pl.len().over("bucket") + 1
    block = (pl.col("number") * pl.min_horizontal(blocks, size) - 1) // size
    return rows.with_columns(block=(pl.col("part") * MAX_BLOCKS + block).set_sorted())


def block_sums(rows: pl.LazyFrame, terms: Sequence[pl.Expr]) -> pl.LazyFrame:
    """For each block: its document, its bucket, its row count, and the sum of each term."""
    sums = (term.sum().alias(f"sum{number}") for number, term in enumerate(terms))
    return (
        rows.group_by("block", maintain_order=True).agg(pl.first("document", "bucket"), pl.len(), *sums).drop("block")
    )


def spacing(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The fields of `Spacing`, for each document."""
    distance: pl.Expr = pl.when(_DOCUMENT == _DOCUMENT.shift()).then(_POS.diff())
    skipped = pl.lit(0)
    if "skipped" in rows.collect_schema():
        # A distance is divided among the points that were skipped on purpose. One that does not divide stays a gap.
        skipped = pl.col("skipped").fill_null(0)
        distance = pl.when(distance % (skipped + 1) == 0).then(distance // (skipped + 1)).otherwise(distance)
    step = pl.col("step")
    return (
        rows.with_columns(step=distance, skipped=skipped)
        .with_columns(is_least=step == step.min().over("document"))
        .group_by("document", maintain_order=True)
        .agg(
            first=_POS.first(),
            first_line=_LINE.first(),
            first_skipped=pl.first("skipped"),
            last=_POS.last(),
            least_step=step.min(),
            least_steps=pl.sum("is_least"),
            least_step_line=_LINE.filter("is_least").first(),
            longer_steps=(~pl.col("is_least")).sum(),
            longer_step_line=_LINE.filter(~pl.col("is_least")).first(),
        )
        .fill_null(0)
    )


def stuck_documents(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The `document`, first `line`, `token` and `share` wherever over half the chains start with one token."""
    # A token that most chains start with is also their median.
    median = pl.col("draft").quantile(0.5, "higher").cast(pl.Int64, strict=False)
    token, share = pl.col("token"), pl.col("share")
    return (
        rows.with_columns(token=median.over("document"))
        .group_by("document", maintain_order=True)
        .agg(
            pl.first("line", "token"),
            pl.len(),
            share=(pl.col("draft") == token).sum() / pl.len(),
            target_share=(pl.col("target") == token).sum() / pl.len(),
        )
        .filter(pl.col("len") >= _MIN_ROWS_TO_CALL_STUCK, share > 0.5, share > 2 * pl.col("target_share"))
        # A negative id is no token: a drafter such as prompt lookup often has nothing to propose.
        .filter(token >= 0)
        .select("document", "line", "token", "share")
    )
