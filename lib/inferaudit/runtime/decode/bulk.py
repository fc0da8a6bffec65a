"""The decoder's fast route: many lines in one call of a library's reader. It declines if any line is unusual."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from inferaudit.models import EXACT_BELOW
from inferaudit.runtime.decode.rows import ANY, ID, Lines, numbered

_BEFORE_VALUE, _AFTER_VALUE = (np.isin(np.arange(256), list(chars)) for chars in (b":,[ \t\r", b",}] \t\r"))
_ONLY_NULL_OUTSIDE_STRINGS = r'\A(?:[^"n]|null[,}\] \t\r]|"(?:[^"\\]|\\.)*")*\z'


def decode_bulk(lines: Lines, schema: pa.Schema, max_line: int) -> pa.Table | None:
    """Decode the lines, or return None if any of them needs a closer look."""
    data, starts, ends = np.frombuffer(lines.block, np.uint8), lines.starts, lines.ends
    last = ends - 1 - (data[ends - 1] == ord("\r"))
    filled = last >= starts
    # pyarrow ignores line breaks. If each line opens and closes an object, then no record spans two lines,
    # and as many rows as lines means one record on each.
    braced = (data[starts[filled]] == ord("{")) & (data[last[filled]] == ord("}"))
    if not braced.all() or (ends - starts > max_line).any():
        return None
    if not filled.any():
        return numbered(schema.empty_table(), [])
    piece = pa.py_buffer(lines.block)[int(starts[0]) : int(ends[-1])]
    if ANY in schema.types:
        table = _with_polars(piece, schema)
    elif (table := _with_first_keys(piece, lines.block[starts[0] : ends[0]], schema)) is None:
        table = _with_arrow(piece, schema)
    if table is None and ID in schema.types:
        table = _with_arrow(piece, pa.schema({f.name: pa.int64() if f.type == ID else f.type for f in schema}))
        table = None if table is None else table.cast(schema)
    return numbered(table, lines.numbers[filled]) if table is not None and table.num_rows == len(braced) else None


def _with_polars(piece: pa.Buffer, schema: pa.Schema) -> pa.Table | None:
    """Read with polars, which can give a value of any type as text. pyarrow cannot."""
    import polars as pl

    try:
        frame = pl.read_ndjson(piece.to_pybytes(), schema=pl.Schema(schema))
    except pl.exceptions.PolarsError:
        return None
    return frame.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())


def _with_first_keys(piece: pa.Buffer, first_line: bytes, schema: pa.Schema) -> pa.Table | None:
    """Read only the keys of the first line, since an absent key takes time too. Any other key gives None."""
    known = pa.schema(field for field in schema if f'"{field.name}"'.encode() in first_line)
    if not known.names or _read(pa.py_buffer(first_line), known, "error") is None:  # quicker to find out on one line
        return None
    if (table := _read(piece, known, "error")) is None:
        return None
    columns = [table[f.name] if f.name in table.column_names else pa.nulls(len(table), f.type) for f in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def _with_arrow(piece: pa.Buffer, schema: pa.Schema) -> pa.Table | None:
    """pyarrow refuses `8.0`, as pandas writes it, for an integer. Such columns are read as floats and cast."""
    table = _parsed(piece, schema)
    if table is not None or (floats := _with_floats(schema)) == schema:
        return table
    if (table := _parsed(piece, floats)) is not None and (exact := _with_floats(schema, table)) != floats:
        table = _parsed(piece, exact)
    try:
        return None if table is None else table.cast(schema)
    except pa.ArrowInvalid:  # a fraction, or out of range
        return None


def _parsed(piece: pa.Buffer, schema: pa.Schema) -> pa.Table | None:
    table = _read(piece, schema, "ignore")
    return table if table is not None and _nulls_are_spelt_right(piece) else None


def _read(piece: pa.Buffer, schema: pa.Schema, other_keys: Literal["error", "ignore"]) -> pa.Table | None:
    try:
        return arrow_json.read_json(
            pa.BufferReader(piece),
            arrow_json.ReadOptions(use_threads=False, block_size=piece.size + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_keys),
        )
    except pa.ArrowInvalid:
        return None


def _nulls_are_spelt_right(piece: pa.Buffer) -> bool:
    """Under a key outside the schema, pyarrow takes any bare word that starts with "n" for null."""
    data = np.frombuffer(piece, np.uint8)
    at = 1 + np.flatnonzero((data[1:] == ord("n")) & (data[:-1] <= ord("[")))  # most follow a small letter
    at = at[_BEFORE_VALUE[data[at - 1]]]
    words = data.take(at[:, None] + np.arange(5), mode="clip")
    if (words[:, :4] == np.frombuffer(b"null", np.uint8)).all() and _AFTER_VALUE[words[:, 4]].all():
        return True
    text = pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, piece.size])), piece])
    import pyarrow.compute as pc  # it takes 60 ms to import, and many calls decode no JSONL

    return bool(pc.match_substring_regex(text, _ONLY_NULL_OUTSIDE_STRINGS)[0].as_py())


def _with_floats(schema: pa.Schema, seen: pa.Table | None = None) -> pa.Schema:
    """Floats in place of integers, except where the values `seen` that way are too large for a float to hold."""
    return pa.schema({f.name: _widened(f.type, None if seen is None else seen[f.name]) for f in schema})


def _widened(kind: pa.DataType, seen: pa.ChunkedArray | None) -> pa.DataType:
    import pyarrow.compute as pc

    if pa.types.is_struct(kind):
        children = [None] * kind.num_fields if seen is None else seen.flatten()
        return pa.struct({f.name: _widened(f.type, child) for f, child in zip(kind, children, strict=True)})
    if pa.types.is_list(kind):
        return pa.list_(_widened(kind.value_type, None if seen is None else pc.list_flatten(seen)))
    if not pa.types.is_integer(kind):
        return kind
    return kind if seen is not None and (pc.max(pc.abs(seen)).as_py() or 0) >= EXACT_BELOW else pa.float64()
