"""The runs in JSON of any shape: an object, lists of objects at any depth, or objects under the names of configs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from inferaudit.results.parameters import MAX_KEYS
from inferaudit.results.tables.column_words import is_figure, is_rate, latency_of, named, words_of
from inferaudit.results.tables.guess import CONCURRENCY, OFFERED_RATE

Cells = dict[str, Any]
_MAX_DEPTH = 6
_SUMMING_UP = {"max", "min", "mean", "p50", "std", "total", "system", "warmup"}
_NUMBERED_KEY = re.compile(r"([a-z_]*?)[-_= ]?(\d+(?:\.\d+)?)", re.IGNORECASE)


def flat(values: Mapping[str, Any], prefix: str = "") -> Cells:
    """Give nested values dotted keys, and leave lists out."""
    cells: Cells = {}
    for key, value in values.items():
        if isinstance(value, dict):
            if prefix.count(".") < _MAX_DEPTH and len(value) <= MAX_KEYS:
                cells |= flat(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            cells[prefix + key] = value
    return cells


def rows_in(value: Any, depth: int = 0) -> list[Cells]:
    """Each row also has what the objects around it state, except their figures."""
    if depth > _MAX_DEPTH or not isinstance(value, dict | list):
        return []
    if isinstance(value, list):
        return [row for item in value for row in rows_in(item, depth + 1)]
    parts = dict(_parts(value, depth))
    outer = flat({key: item for key, item in value.items() if key not in parts})
    if depth and len(outer) > MAX_KEYS:
        outer = {}
    inner = max(_alike(parts), key=lambda rows: (_has_rate(rows[0]), len(rows)), default=[])
    # An object with figures of its own sums up its requests or its seconds, unless its parts are a sweep.
    is_sweep = len({row.get(name) for row in inner for name in named(row, *CONCURRENCY, *OFFERED_RATE)[:1]}) > 1
    if not inner or (_has_rate(outer) and not (is_sweep and _has_rate(inner[0]))):
        return [outer]
    if any(map(is_figure, outer)) and not _has_rate(inner[0]):
        return [outer]
    around = {key: cell for key, cell in outer.items() if not is_figure(key)}
    return [around | row for row in inner]


def _has_rate(row: Cells) -> bool:
    return any(is_figure(key) and is_rate(words_of(key)) for key in row)


def _is_measured(row: Cells) -> bool:
    return any(is_figure(key) or latency_of(words_of(key)) for key in row)


def _parts(value: Mapping[str, Any], depth: int) -> Iterator[tuple[str, list[Cells]]]:
    """The keys that hold rows: a list of them, an object with several, or one of several objects of one shape."""
    below = {key: rows_in(item, depth + 1) for key, item in value.items() if isinstance(item, dict | list)}
    below = {key: rows for key, rows in below.items() if any(map(_is_measured, rows)) and not _names_figure(key)}
    below = {key: rows for key, rows in below.items() if len(rows) > 1 or type(value[key]) is list or not _sums_up(key)}
    shapes = Counter(map(_shape, below.values()))
    for key, rows in below.items():
        if shapes[_shape(rows)] > 1:
            yield key, [_label(key, depth) | row for row in rows]
        elif isinstance(value[key], list) or len(rows) > 1:
            yield key, [_with_parent(key, row, depth + 1) for row in rows]


def _sums_up(key: str) -> bool:
    return words_of(key) <= _SUMMING_UP


def _names_figure(key: str) -> bool:
    return bool(latency_of(words_of(key))) or words_of(key) == {"throughput"}


def _shape(rows: list[Cells]) -> frozenset[str]:
    """The rows' throughputs, or else their latencies: one config may save a figure more than another."""
    figures = {key for row in rows for key in row if is_figure(key) or latency_of(words_of(key))}
    return frozenset({key for key in figures if is_rate(words_of(key))} or figures)


def _alike(parts: Mapping[str, list[Cells]]) -> list[list[Cells]]:
    by_shape: dict[frozenset[str], list[Cells]] = {}
    for rows in parts.values():
        by_shape.setdefault(_shape(rows), []).extend(rows)
    return list(by_shape.values())


def _label_name(depth: int) -> str:
    return f"name{depth or ''}"


def _label(key: str, depth: int) -> Cells:
    """`concurrency_8` states a load. Any other key is a name."""
    match = _NUMBERED_KEY.fullmatch(key)
    if match and named([match[1]], *CONCURRENCY, *OFFERED_RATE, "rps"):
        return {match[1]: match[2]}
    return {_label_name(depth): key}


def _with_parent(key: str, row: Cells, depth: int) -> Cells:
    """Under `concurrency`, the keys `1` and `8` are loads."""
    is_load = named([load := key.removeprefix("by_")], *CONCURRENCY, *OFFERED_RATE)
    return {load if is_load and name == _label_name(depth) else name: cell for name, cell in row.items()}
