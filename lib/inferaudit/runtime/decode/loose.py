"""Keys whose type varies from file to file, or from line to line."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa
from pydantic_core import to_json

ANY = pa.string_view()
"""A string as it is, any other value as JSON text. A schema that has it may not also have `pa.string()`."""
_SAMPLED_BYTES = 2**15
_FITS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def likely_schema(piece: pa.Buffer, schema: pa.Schema) -> pa.Schema | None:
    """The types that the first lines have, for a strict and faster reader to try. None if they vary already."""
    try:
        lines = piece[:_SAMPLED_BYTES].to_pybytes().split(b"\n")[:-1]
        return pa.schema(_likely(pa.struct(schema), [json.loads(line) for line in lines if line.strip()]))
    except (ValueError, RecursionError, KeyError):
        return None


def _likely(kind: pa.DataType, values: list[Any]) -> pa.DataType:
    if pa.types.is_struct(kind):
        objects = [value for value in values if isinstance(value, dict)]
        return pa.struct({field.name: _likely(field.type, [o.get(field.name) for o in objects]) for field in kind})
    if kind != ANY:
        return kind
    seen = {type(value) for value in values if value is not None} or {str}
    (only,) = {float} if seen == {int, float} else seen
    return _FITS[only]


def with_polars(piece: pa.Buffer, schema: pa.Schema) -> pa.Table | None:
    """Its reader gives any value as text, which pyarrow's cannot."""
    import polars as pl

    try:
        frame = pl.read_ndjson(piece.to_pybytes(), schema=pl.Schema(schema))
    except pl.exceptions.PolarsError:
        return None
    return frame.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())


def as_text(value: Any) -> str:
    if isinstance(value, str | float):
        return value if isinstance(value, str) else str(int(value) if value.is_integer() else value)
    return to_json(value, inf_nan_mode="null").decode()
