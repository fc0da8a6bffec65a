"""The rows of a JSON or JSONL file whose layout we do not know, and the look-up of a value in a row."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferaudit.results.tables.json_rows import rows_in
from inferaudit.runtime.decode.documents import Document
from inferaudit.runtime.text.csv_table import Row, folded

ABSENT: Any = object()
"""What `lookup` returns for a key that is not there. None is a key with a null value."""


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*([\[\]{\"]|$))", text))


def mentioned(text: str, sources: Sequence[str]) -> list[str]:
    """Return the sources that JSON text has a key for. The text need not be whole."""
    keys = {folded(key) for key in set(re.findall(r'"([^"\n]{1,200})"\s*:', text))}
    return [source for source in sources if folded(source) in keys or folded(source.partition(".")[0]) in keys]


def key_of(values: Mapping[str, Any], name: str) -> str | None:
    """The key as the file spells it. None if there is none, or if several differ from `name` only in spelling."""
    if name in values:
        return name
    similar = [key for key in values if folded(key) == folded(name)]
    return similar[0] if len(similar) == 1 else None


def lookup(value: Any, source: str) -> Any:
    """Follow a column name or a dotted key. A key that itself has a dot wins, and numbers index lists."""
    if value is None:  # a failed run often has null in place of a whole object of figures
        return None
    parts = source.split(".")
    for length in range(len(parts), 0, -1):
        first, rest = ".".join(parts[:length]), ".".join(parts[length:])
        if isinstance(value, Mapping) and (key := key_of(value, first)) is not None:
            child = value[key]
        elif isinstance(value, list) and re.fullmatch(r"[0-9]{1,9}", first) and int(first) < len(value):
            child = value[int(first)]
        else:
            continue
        if (leaf := lookup(child, rest) if rest else child) is not ABSENT:
            return leaf
    return ABSENT


def json_layouts(document: Document) -> Iterator[list[Row]]:
    """The ways to read a document as rows: an array's items, or an object and each array in it; then deeper rows."""
    value = document.value
    if isinstance(value, list):
        yield [Row(item.value if isinstance(item.value, dict) else {}, item.line) for item in document.items()]
    elif isinstance(value, dict):
        yield [Row(value, document.line)]
        for key, items in value.items():
            if isinstance(items, list) and any(isinstance(item, dict) for item in items):
                # An item inherits what its parent states, and `results.rps` reaches the same value as `rps`.
                yield [
                    Row(value | {key: item} | item if isinstance(item, dict) else {}, line)
                    for item, line in zip(items, _item_lines(document, key), strict=True)
                ]
    yield [Row(cells, document.line) for cells in rows_in(value)]


def without_item(values: Mapping[str, Any]) -> dict[str, Any]:
    """A row of a nested array has its item twice. Keep the item's own keys."""
    return {
        key: item
        for key, item in values.items()
        if not (isinstance(item, dict) and all(name in values and values[name] is cell for name, cell in item.items()))
    }


def _item_lines(document: Document, key: str) -> list[int]:
    items = document.value[key]
    for match in re.finditer(rf'"{re.escape(key)}"\s*:\s*(?=\[)', document.text):
        line = document.line + document.text.count("\n", 0, match.end())
        try:
            return [item.line for item in Document(document.path, document.text[match.end() :], items, line).items()]
        except ValueError:  # a shorter array of the same name, nested elsewhere
            continue
    return [document.line] * len(items)
