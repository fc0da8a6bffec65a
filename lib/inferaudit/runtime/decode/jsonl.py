"""The one JSONL decoder: bytes and a schema in, Arrow out.

It has two routes, which give one answer: `by_line` takes what `bulk` declines.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.runtime.decode.bulk import decode_bulk
from inferaudit.runtime.decode.by_line import decode_by_line
from inferaudit.runtime.decode.rows import BadLine, Offsets, lines_of, numbered
from inferaudit.runtime.decode.shards import MAX_LINE_BYTES

# A block that fails is tried again in pieces of this many lines, so one bad line does not slow the rest.
_PIECE_LINES = 256
MAX_BAD_LINES = 20_000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')


@dataclass(frozen=True)
class Decoded:
    table: pa.Table
    """The schema's columns and `line`. A key that is absent is null; keys outside the schema are dropped."""
    bad: list[BadLine]
    lines: int
    """How many lines the block has, blank ones included."""


def decode(
    block: bytes, schema: pa.Schema, first_line: int = 1, max_line: int = MAX_LINE_BYTES, max_nesting: int | None = None
) -> Decoded:
    """Every line that is not blank becomes a row or a bad line. No type is coerced, but `8.0` is a whole number.

    Decoding stops soon after `MAX_BAD_LINES` bad lines, since the file will be refused.
    """
    lines = lines_of(block, first_line)
    count = len(lines.numbers)
    if not count or (block.isspace() and len(block) <= max_line):
        return Decoded(numbered(schema.empty_table(), []), [], count)
    if deep := _too_deep(block, lines.starts, lines.ends, max_nesting):
        reason = f"nested deeper than the limit of {max_nesting} (--max-nesting)"
        rejected = [BadLine(first_line + index, "too_deep", reason) for index in deep]
        texts = block.split(b"\n")
        for index in deep:
            texts[index] = b" "
        rest = decode(b"\n".join(texts), schema, first_line, max_line)
        return Decoded(rest.table, sorted(rest.bad + rejected, key=lambda bad: bad.line), count)
    if (table := decode_bulk(lines, schema, max_line)) is not None:
        return Decoded(table, [], count)
    tables, bad = [], []
    for at in range(0, count, _PIECE_LINES):
        piece = lines[at : at + _PIECE_LINES]
        if (table := decode_bulk(piece, schema, max_line)) is None:
            table, rejected = decode_by_line(piece, schema, max_line)
            bad += rejected
        tables.append(table)
        if len(bad) > MAX_BAD_LINES:
            break
    return Decoded(pa.concat_tables(tables), bad, count)


def _too_deep(block: bytes, starts: Offsets, ends: Offsets, limit: int | None) -> list[int]:
    """Return the indexes of the lines that nest beyond the limit.

    The first count includes brackets within strings. Only lines that fail it are counted again without them.
    """
    if limit is None or not len(ends):
        return []
    at, depth = _depths(block)
    before = np.append(0, depth)[np.searchsorted(at, starts)]
    if not len(at) or depth.max() - before.min() <= limit:
        return []
    line = np.searchsorted(ends, at)
    suspects = np.unique(line[depth - before[line] > limit]).tolist()
    return [n for n in suspects if _depths(_STRING.sub(b"", block[starts[n] : ends[n]]))[1].max(initial=0) > limit]


def _depths(text: bytes) -> tuple[Offsets, NDArray[np.int32]]:
    """Return the position of each bracket, and the nesting depth after it."""
    folded = np.frombuffer(text, np.uint8) | 32  # [ and ] become { and }
    at = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    return at, np.cumsum(ord("|") - folded[at].view(np.int8), dtype=np.int32)
