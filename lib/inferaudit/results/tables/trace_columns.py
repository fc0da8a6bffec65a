"""Column maps for request traces in people's own formats."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from inferaudit.errors import InputError
from inferaudit.results.formats.traces import SEPARATORS, UNIT_NS, TraceColumns, first_lines
from inferaudit.results.tables.column_words import named, words_of
from inferaudit.results.tables.columns import is_measured_name
from inferaudit.results.tables.table_files import is_json, key_of
from inferaudit.runtime.decode import arrays
from inferaudit.runtime.text import csv_table
from inferaudit.runtime.text.csv_table import Header

_CLOCK = "time? timestamp? ts? at? unix? epoch? utc? offset? requests? s? ms? us? ns?"
# In `column_words`, arrival is spelt `offered`.
_TIMES = ("offered", "arrived", "timestamp", "time", "ts", "datetime", "start", "created", "sent", "received")
_PATTERNS = {
    "time": tuple(f"{word} {_CLOCK}" for word in _TIMES),
    "input_tokens": ("input tokens count? usage?", "input length tokens?", "context tokens count?", "isl"),
    "output_tokens": (
        *(f"{word} tokens count? usage?" for word in ("output", "decode", "response")),
        *(f"{word} length tokens?" for word in ("output", "decode", "response")),
        "osl",
    ),
    "session": ("session id?", "conversation id", "conv id"),
    "block_ids": ("hash ids block? prefix?", "block ids prefix?", "block hashes prefix?", "prefix hashes"),
}
# These are clear as the NAME of a flag. A column of such a name may hold something else, such as text.
_SHORT_NAMES = {"input": "input_tokens", "output": "output_tokens", "blocks": "block_ids", "conversation": "session"}
_LENGTHS = {"input_tokens", "output_tokens"}
_SAMPLED_RECORDS = 100


def trace_columns_from(columns: Mapping[str, str] | None) -> TraceColumns | None:
    """Return None unless the map is of a trace: it names a time or block ids, and no figure but the lengths."""
    if not columns or not all(isinstance(text, str) and text.strip() for pair in columns.items() for text in pair):
        return None
    roles = {name: _role_of(name) for name in columns}
    others, given_roles = [name for name, role in roles.items() if not role], set(roles.values())
    if (
        not given_roles & {"time", "block_ids"}
        or any(map(is_measured_name, others))
        or (others and not given_roles & _LENGTHS)
    ):
        return None
    if others:
        raise InputError(f"--column {others[0]} is not a column of a trace, which has {', '.join(_PATTERNS)}")
    sources: dict[str, str] = {}
    for name, source in columns.items():
        if (first := sources.setdefault(str(roles[name]), source.strip())) != source.strip():
            raise InputError(f"--column gives {roles[name]} twice, from {first!r} and from {source!r}")
    unit = next((unit_in(name) for name in columns if roles[name] == "time"), None)
    return TraceColumns(**sources, unit=unit)


def _role_of(name: str) -> str | None:
    by_words = (role for role, patterns in _PATTERNS.items() if named([name], *patterns))
    return _SHORT_NAMES.get(name.strip().lower()) or next(by_words, None)


def unit_in(name: str) -> str | None:
    units = words_of(name) & UNIT_NS.keys()
    return next(iter(units)) if len(units) == 1 else None


def sure_columns(names: Iterable[str]) -> dict[str, str]:
    """Return the source of each column of a trace for which just one name fits."""
    names = list(names)
    return {role: matching[0] for role, patterns in _PATTERNS.items() if len(matching := named(names, *patterns)) == 1}


def find_names(head: bytes, columns: TraceColumns) -> tuple[Header | None, list[str]]:
    """Return the header that names the most of the sources and its names, or else the dotted keys of JSON records."""
    if is_json(head[:100].decode(errors="replace")):
        return None, _record_keys(head)
    headers = csv_table.possible_headers(first_lines(head), SEPARATORS)
    header = max(headers, key=lambda row: (-len(lacking(columns, row.names)), len(row.names)), default=None)
    return header, header.names if header else []


def lacking(columns: TraceColumns, names: Iterable[str]) -> list[str]:
    keys = dict.fromkeys(names)
    return [source for source in columns.sources.values() if key_of(keys, source) is None]


def _record_keys(head: bytes) -> list[str]:
    keys: list[str] = []
    for line in arrays.as_lines(head).split(b"\n", _SAMPLED_RECORDS)[:_SAMPLED_RECORDS]:
        with suppress(ValueError):
            keys += _dotted_keys(from_json(line, allow_partial=True))
    return list(dict.fromkeys(keys))


def _dotted_keys(record: Any) -> list[str]:
    items = record.items() if isinstance(record, dict) else ()
    return [name for key, value in items for name in [f"{key}.{inner}" for inner in _dotted_keys(value)] or [key]]
