"""Schemas for a block whose whole numbers are written as pandas writes them: `8.0`."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from inferaudit.models import EXACT_BELOW


def with_floats(schema: pa.Schema, seen: pa.Table | None = None) -> pa.Schema:
    """Floats in place of integers, except where the values `seen` that way are too large for a float to hold."""
    return pa.schema({f.name: _widened(f.type, None if seen is None else seen[f.name]) for f in schema})


def _widened(kind: pa.DataType, seen: pa.ChunkedArray | None) -> pa.DataType:
    if pa.types.is_struct(kind):
        children = [None] * kind.num_fields if seen is None else seen.flatten()
        return pa.struct({f.name: _widened(f.type, child) for f, child in zip(kind, children, strict=True)})
    if pa.types.is_list(kind):
        return pa.list_(_widened(kind.value_type, None if seen is None else pc.list_flatten(seen)))
    if not pa.types.is_integer(kind):
        return kind
    return kind if seen is not None and (pc.max(pc.abs(seen)).as_py() or 0) >= EXACT_BELOW else pa.float64()
