"""Frames into a shuffle's tables, and back."""

from __future__ import annotations

from typing import Any

import polars as pl
import pyarrow as pa


def split(rows: pl.DataFrame, column: str) -> dict[Any, pa.Table]:
    """The rows of each value of a column, in their order and without that column."""
    # One conversion and a slice for each value, so that more buckets cost little more.
    table, start, tables = rows.sort(column, maintain_order=True).drop(column).to_arrow(), 0, {}
    for key, count in rows[column].rename("key").value_counts().sort("key").rows():
        tables[key] = table.slice(start, count)
        start += count
    return tables


def joined(tables: list[pa.Table]) -> pl.DataFrame:
    """Arrow joins many small tables far more cheaply than polars takes each in."""
    return pl.DataFrame(pa.concat_tables(tables).combine_chunks())
