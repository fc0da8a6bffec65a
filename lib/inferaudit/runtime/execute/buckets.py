"""Split a frame into a shuffle's tables, and join them again."""

from __future__ import annotations

from typing import Any

import polars as pl
import pyarrow as pa

# A slice is stored with its column's whole dictionary, such as all the paths. Past this size it gets one of its own.
_LARGE_DICTIONARY = 256


def split(rows: pl.DataFrame, column: str) -> dict[Any, pa.Table]:
    """The rows of each value of a column, in their order and without that column."""
    # One conversion and a slice for each value, so that more buckets cost little more.
    table, start, tables = rows.sort(column, maintain_order=True).drop(column).to_arrow(), 0, {}
    large = [place for place, values in enumerate(table.columns) if _dictionary_size(values) > _LARGE_DICTIONARY]
    for key, count in rows[column].rename("key").value_counts().sort("key").rows():
        tables[key] = table.slice(start, count)
        for place in large:
            values = tables[key].column(place)
            encoded = values.cast(values.type.value_type).cast(values.type)
            tables[key] = tables[key].set_column(place, table.field(place), encoded)
        start += count
    return tables


def _dictionary_size(values: pa.ChunkedArray) -> int:
    return sum(len(chunk.dictionary) for chunk in values.chunks) if pa.types.is_dictionary(values.type) else 0


def joined(tables: list[pa.Table]) -> pl.DataFrame:
    """Arrow joins many small tables far more cheaply than polars takes each in."""
    return pl.DataFrame(pa.concat_tables(tables).combine_chunks())
