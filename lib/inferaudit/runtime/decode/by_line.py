"""The decoder's slow route: Python's parser on each line. It defines the answer that the fast route must give."""

from __future__ import annotations

import json
import math
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import SchemaValidator, ValidationError, core_schema

from inferaudit.models import explain, reading_numbers, whole_number
from inferaudit.runtime.decode.rows import ANY, CR_ALONE, ID, BadLine, Lines, numbered
from inferaudit.runtime.decode.shards import too_long


def decode_by_line(lines: Lines, schema: pa.Schema, max_line: int) -> tuple[pa.Table, list[BadLine]]:
    """Names the bad lines, and accepts the NaN and Infinity that Python writes."""
    validate, block = partial(_validator(schema).validate_python, strict=True), lines.block
    rows, kept, bad = [], [], []
    for start, end, number in zip(lines.starts.tolist(), lines.ends.tolist(), lines.numbers.tolist(), strict=True):
        if end - start > max_line:
            bad.append(BadLine(number, "line_too_long", too_long(max_line)))
            continue
        try:
            if text := block[start:end].decode("utf-8-sig").strip():  # files joined by `cat` keep their marks
                rows.append(reading_numbers(json.loads(text), validate))
                kept.append(number)
        except ValidationError as error:
            bad.append(BadLine(number, "wrong_type", explain(error)))
        except (ValueError, RecursionError) as error:
            broken = BadLine(number, "malformed_line", CR_ALONE if b"}\r{" in block[start:end] else _malformed(error))
            bad.append(broken.without_newline() if end == len(block) else broken)
    return numbered(pa.Table.from_pylist(rows, schema), kept), bad


def _malformed(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg} (column {error.colno})"
    if isinstance(error, UnicodeDecodeError):
        return "not UTF-8 text"
    return "not usable JSON: nested too deeply, or a number too long"


@cache
def _validator(schema: pa.Schema) -> SchemaValidator:
    return SchemaValidator(_rule(pa.struct(schema)))


def _rule(kind: pa.DataType) -> Any:
    """Build a pydantic rule that accepts what pyarrow's reader accepts for this type."""
    if pa.types.is_struct(kind):
        return core_schema.typed_dict_schema(
            {f.name: core_schema.typed_dict_field(core_schema.nullable_schema(_rule(f.type))) for f in kind},
            total=False,
        )
    if pa.types.is_list(kind):
        return core_schema.list_schema(core_schema.nullable_schema(_rule(kind.value_type)))
    if kind in (ANY, ID):
        return core_schema.no_info_before_validator_function(_as_text, core_schema.str_schema(min_length=0))
    if pa.types.is_integer(kind):
        bounds = np.iinfo(str(kind))
        in_bounds = core_schema.int_schema(ge=int(bounds.min), le=int(bounds.max))
        return core_schema.no_info_before_validator_function(whole_number, in_bounds)
    if pa.types.is_floating(kind):
        return core_schema.float_schema()
    # The length constraint makes pydantic refuse a lone surrogate, which Arrow cannot hold.
    return core_schema.bool_schema() if pa.types.is_boolean(kind) else core_schema.str_schema(min_length=0)


def _as_text(value: Any) -> str:
    """Spell a value as polars' reader does."""
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-")
    return value if isinstance(value, str) else _as_json(value)


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    if isinstance(value, float):
        return _as_text(value) if math.isfinite(value) else "null"
    return json.dumps(value, ensure_ascii=False)
