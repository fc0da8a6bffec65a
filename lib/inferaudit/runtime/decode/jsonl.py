"""The one JSONL decoder: bytes and a schema in, Arrow out."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import json as arrow_json
from pydantic_core import SchemaValidator, ValidationError, core_schema

from inferaudit.models import explain, whole_number
from inferaudit.runtime.decode import loose
from inferaudit.runtime.decode.loose import ANY
from inferaudit.runtime.decode.shards import MAX_LINE_BYTES, too_long
from inferaudit.runtime.decode.uniform import decode_uniform
from inferaudit.runtime.decode.whole_numbers import with_floats

# A block that fails is tried again in pieces of this many lines, so one bad line does not slow the rest.
_PIECE_LINES = 256
MAX_BAD_LINES = 20_000
_CR_ALONE = "lines end in CR alone: save the file with LF or CRLF"
Offsets = NDArray[np.int64]
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_BEFORE_VALUE, _AFTER_VALUE = (np.isin(np.arange(256), list(chars)) for chars in (b":,[ \t\r", b",}] \t\r"))
_ONLY_NULL_OUTSIDE_STRINGS = r'\A(?:[^"n]|null[,}\] \t\r]|"(?:[^"\\]|\\.)*")*\z'

# glibc hands large buffers back to the kernel until it has seen a larger one freed, and faulting the pages in again
# for every block costs a third of the decoding time. This allocation is never touched, so it takes no memory.
np.empty(30 * 2**20, np.uint8)


@dataclass(frozen=True, slots=True)
class BadLine:
    line: int
    code: str
    reason: str

    def without_newline(self) -> BadLine:
        """What this is as the last line of a file, with no newline after it: broken JSON there is a cut line."""
        if self.code != "malformed_line" or self.reason == _CR_ALONE:
            return self
        return BadLine(self.line, "cut_line", "the file ends in the middle of a line")


@dataclass(frozen=True)
class Decoded:
    table: pa.Table
    """The schema's columns and `line`. A key that is absent is null; keys outside the schema are dropped."""
    bad: list[BadLine]
    lines: int
    """Blank ones too."""


def decode(
    block: bytes, schema: pa.Schema, first_line: int = 1, max_line: int = MAX_LINE_BYTES, max_nesting: int | None = None
) -> Decoded:
    """Every line that is not blank becomes a row or a bad line. No type is coerced, but `8.0` is a whole number.

    Decoding stops soon after `MAX_BAD_LINES` bad lines, since the file will be refused.
    """
    table = None if ANY in schema.types else decode_uniform(block, schema, max_line)
    # In a uniform block, one line stands for all.
    if table is not None and not _too_deep(block, np.array([0]), np.array([block.find(b"\n")]), max_nesting):
        return Decoded(_numbered(table, np.arange(first_line, first_line + len(table))), [], len(table))
    data = np.frombuffer(block, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    if block and not block.endswith(b"\n"):
        ends = np.append(ends, len(block))
    starts = np.append(0, ends + 1)[:-1]
    numbers = np.arange(first_line, first_line + len(ends))

    if block.isspace() and len(block) <= max_line:
        return Decoded(_numbered(schema.empty_table(), []), [], len(ends))
    if deep := _too_deep(block, starts, ends, max_nesting):
        reason = f"nested deeper than the limit of {max_nesting} (--max-nesting)"
        rejected = [BadLine(first_line + index, "too_deep", reason) for index in deep]
        lines = block.split(b"\n")
        for index in deep:
            lines[index] = b" "
        rest = decode(b"\n".join(lines), schema, first_line, max_line)
        return Decoded(rest.table, sorted(rest.bad + rejected, key=lambda bad: bad.line), len(ends))
    if (table := _in_bulk(block, starts, ends, numbers, schema, max_line)) is not None:
        return Decoded(table, [], len(ends))
    tables, bad = [], []
    for at in range(0, len(ends), _PIECE_LINES):
        piece = starts[at : at + _PIECE_LINES], ends[at : at + _PIECE_LINES], numbers[at : at + _PIECE_LINES]
        if (table := _in_bulk(block, *piece, schema, max_line)) is None:
            table, rejected = _line_by_line(block, *piece, schema, max_line)
            bad += rejected
        tables.append(table)
        if len(bad) > MAX_BAD_LINES:
            break
    return Decoded(pa.concat_tables(tables), bad, len(ends))


def _too_deep(block: bytes, starts: Offsets, ends: Offsets, limit: int | None) -> list[int]:
    """The indexes of the lines that nest beyond the limit. Only suspects are looked at with their strings left out."""
    if limit is None or not len(ends):
        return []
    at, depth = _depths(block[: ends[-1]])
    before = np.append(0, depth)[np.searchsorted(at, starts)]
    if not len(at) or depth.max() - before.min() <= limit:
        return []
    line = np.searchsorted(ends, at)
    suspects = np.unique(line[depth - before[line] > limit]).tolist()
    return [n for n in suspects if _depths(_STRING.sub(b"", block[starts[n] : ends[n]]))[1].max(initial=0) > limit]


def _depths(text: bytes) -> tuple[Offsets, NDArray[np.int32]]:
    """Where the brackets are, and the depth after each."""
    folded = np.frombuffer(text, np.uint8) | 32  # [ and ] become { and }
    at = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    return at, np.cumsum(ord("|") - folded[at].view(np.int8), dtype=np.int32)


def _in_bulk(
    block: bytes, starts: Offsets, ends: Offsets, numbers: Offsets, schema: pa.Schema, max_line: int
) -> pa.Table | None:
    """None when any line needs a closer look."""
    data = np.frombuffer(block, np.uint8)
    last = ends - 1 - (data[ends - 1] == ord("\r"))
    filled = last >= starts
    # pyarrow ignores line breaks. If each line opens and closes an object, then no record spans two lines,
    # and as many rows as lines means one record on each.
    braced = (data[starts[filled]] == ord("{")) & (data[last[filled]] == ord("}"))
    if not braced.all() or (ends - starts > max_line).any():
        return None
    if not filled.any():
        return _numbered(schema.empty_table(), [])
    piece = pa.py_buffer(block)[int(starts[0]) : int(ends[-1])]
    table = _with_any(piece, schema) if ANY in schema.types else _with_arrow(piece, schema)
    return _numbered(table, numbers[filled]) if table is not None and table.num_rows == len(braced) else None


def _with_any(piece: pa.Buffer, schema: pa.Schema) -> pa.Table | None:
    likely = loose.likely_schema(piece, schema)
    table = None if likely is None else _with_arrow(piece, likely)
    return loose.with_polars(piece, schema) if table is None else table.cast(schema)


def _with_arrow(piece: pa.Buffer, schema: pa.Schema) -> pa.Table | None:
    table = _parsed(piece, schema)
    if table is not None or (floats := with_floats(schema)) == schema:
        return table
    if (table := _parsed(piece, floats)) is not None and (exact := with_floats(schema, table)) != floats:
        table = _parsed(piece, exact)
    try:
        return None if table is None else table.cast(schema)
    except pa.ArrowInvalid:  # a fraction, or out of range
        return None


def _parsed(piece: pa.Buffer, schema: pa.Schema) -> pa.Table | None:
    try:
        table = arrow_json.read_json(
            pa.BufferReader(piece),
            arrow_json.ReadOptions(use_threads=False, block_size=piece.size + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return None
    return table if _nulls_are_spelt_right(piece) else None


def _nulls_are_spelt_right(piece: pa.Buffer) -> bool:
    """Under a key outside the schema, pyarrow takes any bare word that starts with "n" for null."""
    data = np.frombuffer(piece, np.uint8)
    at = 1 + np.flatnonzero((data[1:] == ord("n")) & (data[:-1] <= ord("[")))  # most follow a small letter
    at = at[_BEFORE_VALUE[data[at - 1]]]
    words = data.take(at[:, None] + np.arange(5), mode="clip")
    if (words[:, :4] == np.frombuffer(b"null", np.uint8)).all() and _AFTER_VALUE[words[:, 4]].all():
        return True
    text = pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, piece.size])), piece])
    return bool(pc.match_substring_regex(text, _ONLY_NULL_OUTSIDE_STRINGS)[0].as_py())


def _line_by_line(
    block: bytes, starts: Offsets, ends: Offsets, numbers: Offsets, schema: pa.Schema, max_line: int
) -> tuple[pa.Table, list[BadLine]]:
    """Names the bad lines, and accepts the NaN and Infinity that Python writes."""
    validator = _validator(schema)
    rows, kept, bad = [], [], []
    for start, end, number in zip(starts.tolist(), ends.tolist(), numbers.tolist(), strict=True):
        if end - start > max_line:
            bad.append(BadLine(number, "line_too_long", too_long(max_line)))
            continue
        try:
            if text := block[start:end].decode("utf-8-sig").strip():
                rows.append(validator.validate_python(json.loads(text), strict=True))
                kept.append(number)
        except ValidationError as error:
            bad.append(BadLine(number, "wrong_type", explain(error)))
        except (ValueError, RecursionError) as error:
            broken = BadLine(number, "malformed_line", _CR_ALONE if b"}\r{" in block[start:end] else _malformed(error))
            bad.append(broken.without_newline() if end == len(block) else broken)
    return _numbered(pa.Table.from_pylist(rows, schema), kept), bad


def _malformed(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg} (column {error.colno})"
    if isinstance(error, UnicodeDecodeError):
        return "not UTF-8 text"
    return "not usable JSON: nested too deeply, or a number too long"


def _numbered(table: pa.Table, numbers: Offsets | list[int]) -> pa.Table:
    return table.append_column("line", pa.array(numbers, pa.int64()))


@cache
def _validator(schema: pa.Schema) -> SchemaValidator:
    return SchemaValidator(_rule(pa.struct(schema)))


def _rule(kind: pa.DataType) -> Any:
    """What pyarrow's reader accepts for a type, as a pydantic rule."""
    if pa.types.is_struct(kind):
        return core_schema.typed_dict_schema(
            {f.name: core_schema.typed_dict_field(core_schema.nullable_schema(_rule(f.type))) for f in kind},
            total=False,
        )
    if pa.types.is_list(kind):
        return core_schema.list_schema(core_schema.nullable_schema(_rule(kind.value_type)))
    if kind == ANY:
        return core_schema.no_info_before_validator_function(loose.as_text, core_schema.str_schema(min_length=0))
    if pa.types.is_integer(kind):
        bounds = np.iinfo(str(kind))
        in_bounds = core_schema.int_schema(ge=int(bounds.min), le=int(bounds.max))
        return core_schema.no_info_before_validator_function(whole_number, in_bounds)
    if pa.types.is_floating(kind):
        return core_schema.float_schema()
    # The length constraint makes pydantic refuse a lone surrogate, which Arrow cannot hold.
    return core_schema.bool_schema() if pa.types.is_boolean(kind) else core_schema.str_schema(min_length=0)
