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

from inferaudit.runtime.decode import scalars
from inferaudit.runtime.decode.scalars import INTEGER, NUMBER, STRING, Declined, Place

# Below this many lines, or above this many values a line, the fixed cost per column outweighs the gain.
_MIN_LINES, _MAX_SLOTS = 64, 200
_KEY_OR_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*"\s*:|("(?:[^"\\]|\\.)*"|[-\w.+]+)')


@dataclass(frozen=True)
class _Template:
    line: bytes
    spans: list[tuple[int, int]]
    """Where its values are."""
    tree: dict[str, Any]
    """The parsed line, with each value replaced by the number of its slot."""


def decode_uniform(block: bytes, schema: pa.Schema, max_line: int) -> pa.Table | None:
    """Decode the block, or return None if it needs a general decoder."""
    first = block[: block.find(b"\n") + 1]
    last = block[block.rfind(b"\n", 0, -1) + 1 :]
    if not block.endswith(b"\n") or not 0 < _MIN_LINES * len(first) <= len(block):
        return None
    if first.count(b",") != last.count(b",") or first.count(b",") > 2 * _MAX_SLOTS:
        return None
    try:
        template = _template(first)
        slots = _Slots(block, template, max_line)
        columns = [slots.build(template.tree.get(field.name), field.type) for field in schema]
        slots.check_unused()
    except (Declined, ValueError, RecursionError):  # Arrow's refusals are ValueErrors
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
        raise Declined  # the counts differ when a key is repeated
    return _Template(line, spans, tree)


def _locate(block: bytes, template: _Template, max_line: int) -> list[Place]:
    """Find each slot's values, and check that all the text between them matches the template."""
    data = np.frombuffer(block, np.uint8)
    own = [at for at, byte in enumerate(template.line) if byte in b",\n"]
    is_anchor = data == ord("\n")
    lines = np.count_nonzero(is_anchor)
    is_anchor |= data == ord(",")
    anchors = np.flatnonzero(is_anchor)
    if len(anchors) != lines * len(own):
        raise Declined
    # Each value stops a fixed distance before a comma or newline, and the next starts a fixed distance after that.
    starts, ends = np.array(template.spans).T
    after = np.searchsorted(own, ends)
    by_anchor = anchors.reshape(lines, -1).T
    by_slot = by_anchor if np.array_equal(after, range(len(own))) else by_anchor[after]
    stops = np.subtract(by_slot, (np.array(own)[after] - ends)[:, None], order="C")
    glue = np.append(starts[1:], len(template.line)) - ends
    line_starts = np.append(0, stops[-1] + glue[-1])
    lengths = np.empty(stops.shape, np.int64)
    lengths[0] = stops[0] - line_starts[:-1] - starts[0]
    np.subtract(stops[1:], stops[:-1], out=lengths[1:])
    lengths[1:] -= glue[:-1, None]
    if lengths.min() < 1 or line_starts[-1] != len(block) or np.diff(line_starts).max() - 1 > max_line:
        raise Declined
    if not scalars.all_alike(scalars.windows(block, line_starts[:-1], starts[0])):
        raise Declined
    return [scalars.place(block, *slot) for slot in zip(stops, lengths, glue.tolist(), strict=True)]


class _Slots:
    """The values of a block, by slot. Each is checked against JSON's grammar, whether or not the schema wants it."""

    def __init__(self, block: bytes, template: _Template, max_line: int) -> None:
        self.places = _locate(block, template, max_line)
        self.lines = len(self.places[0].stops)
        self.unused = set(range(len(template.spans)))
        self.starts_with_digit = [template.line[start : start + 1].isdigit() for start, _ in template.spans]

    def build(self, node: Any, kind: pa.DataType) -> pa.Array:
        if node is None:
            return pa.nulls(self.lines, kind)
        if isinstance(node, dict) and pa.types.is_struct(kind):
            children = [self.build(node.get(field.name), field.type) for field in kind]
            return pa.StructArray.from_arrays(children, fields=list(kind))
        if isinstance(node, list) and node and pa.types.is_list(kind):
            items = _interleaved([self.build(item, kind.value_type) for item in node])
            return pa.ListArray.from_arrays(np.arange(0, len(items) + 1, len(node), dtype=np.int32), items)
        if not isinstance(node, int):
            raise Declined
        self.unused.discard(node)
        place = self.places[node]
        if pa.types.is_integer(kind):
            plain = scalars.naturals(place)
            return (scalars.texts(place, INTEGER) if plain is None else pa.array(plain)).cast(kind)
        if pa.types.is_floating(kind):
            return scalars.texts(place, NUMBER).cast(kind)
        if pa.types.is_boolean(kind):
            truths = scalars.booleans(place)
            return scalars.texts(place, "true|false").cast(kind) if truths is None else _packed(truths)
        if pa.types.is_string(kind):
            return pc.binary_slice(scalars.texts(place, STRING), 1, -1).cast(kind)
        scalars.texts(place, "null")
        return pa.nulls(self.lines, kind)

    def check_unused(self) -> None:
        for slot in sorted(self.unused):
            quick = scalars.naturals if self.starts_with_digit[slot] else scalars.booleans
            if quick(self.places[slot]) is None:
                scalars.texts(self.places[slot], f"{NUMBER}|{STRING}|true|false")


def _packed(truths: Any) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(truths), [None, pa.py_buffer(np.packbits(truths, bitorder="little"))])


def _interleaved(columns: list[pa.Array]) -> pa.Array:
    if pa.types.is_primitive(kind := columns[0].type) and not any(column.null_count for column in columns):
        items = np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns]).ravel()
        return _packed(items) if pa.types.is_boolean(kind) else pa.array(items)
    items = pa.concat_arrays(columns)
    return items.take(np.arange(len(items)).reshape(len(columns), -1).T.ravel())
