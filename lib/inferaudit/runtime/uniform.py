"""The decoder's fastest path, for blocks in which every line has the same keys in the same order.

Programs write such lines: fixed text ("glue") around scalar values. The first line is parsed in full. Any other line
with the same glue, and a valid JSON scalar in each slot, is then valid JSON of the same structure. Both conditions
are checked for every line, a column at a time, so nothing is taken on trust. Anything else is declined.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Below this many lines, or above this many values a line, the fixed cost per column outweighs the gain.
_MIN_LINES, _MAX_SLOTS = 64, 200
_KEY_OR_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*"\s*:|("(?:[^"\\]|\\.)*"|[-\w.+]+)')
_INTEGER = r"-?(0|[1-9][0-9]{0,30})"
_NUMBER = _INTEGER + r"(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_STRING = r'"[^"\\\x00-\x1f]*"'
_NULL, _ABSENT = pa.array([b"null", None])


class _Declined(Exception):
    pass


@dataclass(frozen=True)
class _Template:
    line: bytes
    spans: list[tuple[int, int]]
    """Where its values are."""
    tree: dict[str, Any]
    """The parsed line, with each value replaced by the number of its slot."""


def decode_uniform(block: bytes, ends: NDArray[np.int64], schema: pa.Schema) -> pa.Table | None:
    """`ends` are the offsets of the block's newlines. None when the block needs a general decoder."""
    if len(ends) < _MIN_LINES or not block.endswith(b"\n"):
        return None
    try:
        template = _template(block[: ends[0] + 1])
        slots = _Slots(template, _tokens(block, ends, template), len(ends))
        columns = [slots.build(template.tree.get(field.name), field.type) for field in schema]
        slots.check_unused()
    except (_Declined, ValueError, RecursionError):  # Arrow's refusals are ValueErrors
        return None
    return pa.Table.from_arrays(columns, schema=schema)


def _template(line: bytes) -> _Template:
    def numbered(node: Any, slots: Iterator[int]) -> Any:
        if isinstance(node, dict):
            return {key: numbered(value, slots) for key, value in node.items()}
        return [numbered(item, slots) for item in node] if isinstance(node, list) else next(slots)

    slots = count()
    tree = numbered(json.loads(line.decode()), slots)
    spans = [match.span() for match in _KEY_OR_VALUE.finditer(line) if match[1]]
    if not isinstance(tree, dict) or not 0 < len(spans) <= _MAX_SLOTS or next(slots) != len(spans):
        raise _Declined  # the counts differ when a key is repeated
    return _Template(line, spans, tree)


def _tokens(block: bytes, ends: NDArray[np.int64], template: _Template) -> pa.Array:
    """The block, without a copy, as glue, value, glue, ..., value, glue for each line in turn."""
    data = np.frombuffer(block, np.uint8)
    own = [at for at, byte in enumerate(template.line) if byte in b",\n"]
    is_anchor = data == ord(",")
    is_anchor[ends] = True
    anchors, lines = np.flatnonzero(is_anchor), len(ends)
    if len(anchors) != lines * len(own):
        raise _Declined
    # Each boundary lies a fixed distance from a comma or newline in the glue beside it.
    starts, stops = np.array(template.spans).T
    after = np.searchsorted(own, stops)
    boundary = np.append(np.column_stack([stops[:-1], starts[1:]]), [stops[-1], len(template.line)])
    anchor = np.repeat(after, 2)
    by_line = anchors.astype(np.int32).reshape(lines, -1)
    offsets = np.empty(1 + lines * (len(boundary) + 1), np.int32)
    grid = offsets[1:].reshape(lines, -1)
    grid[:, 1:] = by_line[:, anchor] + (boundary - np.array(own)[anchor]).astype(np.int32)
    offsets[0] = 0
    grid[:, 0] = offsets[: -1 : grid.shape[1]] + starts[0]
    if (offsets[1:] <= offsets[:-1]).any() or offsets[-1] != len(block):
        raise _Declined
    tokens = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(block)])

    glue = b"".join(template.line[a:b] for a, b in zip([0, *stops], [*starts, None], strict=True))
    positions = np.arange(len(tokens), dtype=np.int32).reshape(lines, -1)[:, ::2].ravel()
    found = _bytes(pc.take(tokens, positions, boundscheck=False))
    if len(found) != lines * len(glue) or not (found.reshape(lines, -1) == np.frombuffer(glue, np.uint8)).all():
        raise _Declined
    return tokens


def _bytes(texts: pa.Array) -> NDArray[np.uint8]:
    return np.frombuffer(texts.buffers()[2], np.uint8, _offsets(texts)[-1])


def _offsets(texts: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1)


class _Slots:
    """The values of a block, by slot. Each is checked against JSON's grammar, whether or not the schema wants it."""

    def __init__(self, template: _Template, tokens: pa.Array, lines: int) -> None:
        self.lines, self.unused = lines, set(range(len(template.spans)))
        by_slot = np.arange(len(tokens), dtype=np.int32).reshape(lines, -1)[:, 1::2].T.ravel()
        self.values = pc.take(tokens, by_slot, boundscheck=False)
        # Most slots hold only digits, and need no more than a look at their lengths and at leading zeros.
        data, offsets = _bytes(self.values), _offsets(self.values)
        lengths = np.diff(offsets).reshape(-1, lines)
        leading_zero = (data.take(offsets[:-1]).reshape(-1, lines) == ord("0")) & (lengths > 1)
        digits = np.maximum.reduceat(data - ord("0"), offsets[:-1:lines]) <= 9
        longest = lengths.max(axis=1)
        self.plain_integers = digits & (longest <= 30) & ~leading_zero.any(axis=1)
        self.one_length = longest == lengths.min(axis=1)

    def texts(self, slot: int, grammar: str) -> pa.Array:
        self.unused.discard(slot)
        texts = self.values.slice(slot * self.lines, self.lines)
        if self.plain_integers[slot] and grammar.startswith(_INTEGER):
            return texts
        distinct = pc.unique(texts) if self.one_length[slot] else texts  # often a constant, checked once
        if not pc.all(pc.match_substring_regex(distinct.cast(pa.string()), rf"\A({grammar}|null)\z")).as_py():
            raise _Declined
        absent = pc.equal(texts, _NULL)
        return pc.if_else(absent, _ABSENT, texts) if absent.true_count else texts

    def build(self, node: Any, kind: pa.DataType) -> pa.Array:
        if node is None:
            return pa.nulls(self.lines, kind)
        if isinstance(node, dict) and pa.types.is_struct(kind):
            children = [self.build(node.get(field.name), field.type) for field in kind]
            return pa.StructArray.from_arrays(children, fields=list(kind))
        if isinstance(node, list) and node and pa.types.is_list(kind):
            items = pa.concat_arrays([self.build(item, kind.value_type) for item in node])
            by_row = items.take(np.arange(len(items)).reshape(len(node), -1).T.ravel())
            return pa.ListArray.from_arrays(np.arange(0, len(items) + 1, len(node), dtype=np.int32), by_row)
        if not isinstance(node, int):
            raise _Declined
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return self.texts(node, _INTEGER if pa.types.is_integer(kind) else _NUMBER).cast(kind)
        if pa.types.is_boolean(kind):
            return self.texts(node, "true|false").cast(kind)
        if pa.types.is_string(kind):
            return pc.binary_slice(self.texts(node, _STRING), 1, -1).cast(kind)
        self.texts(node, "null")
        return pa.nulls(self.lines, kind)

    def check_unused(self) -> None:
        for slot in sorted(self.unused):
            self.texts(slot, f"{_NUMBER}|{_STRING}|true|false")
