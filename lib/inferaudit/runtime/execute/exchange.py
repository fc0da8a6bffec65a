"""Exchange files: the results of a batch of tasks, kept away from the driver.

One holds tables for a second stage and, in a work directory, the tasks' results for later runs. It is a header, the
tasks' names, a pickled index of the tables, the pickled results, and the tables as Arrow IPC, key after key.
"""

from __future__ import annotations

import dataclasses
import io
import pickle
import struct
import zlib
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from inferaudit.runtime import storage

NAME_BYTES = 20
NO_NAME = bytes(NAME_BYTES)
"""The name of a task whose result is not kept for later runs."""
FILE_BYTES = 64 * 2**20
"""A batch starts a new file after this many bytes of tables, which bounds its memory."""
# The CRC-32 of all that follows it, the number of tasks, and the lengths of the index and of the results.
_HEADER = struct.Struct("<IIQQ")
_FIRST_READ_BYTES, _INDEXES_KEPT = 2**16, 64
Index = dict[Hashable, list[tuple[int, int, int]]]
"""By key: the task's place in the file, and its table's offset and size."""
Pieces = list[bytes | pa.Buffer]


class Location(Protocol):
    def read(self, start: int, stop: int) -> pa.Buffer:
        """Read a range. The result is shorter if the file ends first."""


@dataclass(frozen=True, slots=True)
class Stored:
    """An exchange file in a temporary folder or a work directory."""

    uri: str
    size: int

    def read(self, start: int, stop: int) -> pa.Buffer:
        return pa.py_buffer(storage.read_range(self.uri, start, min(stop, self.size)))


@dataclass(frozen=True, slots=True)
class Segment:
    """Consecutive tasks of a stage, whose results are consecutive in one file."""

    location: Location
    first_in_file: int
    first_task: int
    count: int
    size: int
    """The bytes of their tables."""


@dataclass(frozen=True, slots=True)
class Partition:
    """The tables of one key, from a range of a stage's tasks."""

    name: str
    """Identifies the tasks and the key. It is part of the checkpoint name of a task that reads it."""
    key: Hashable
    size: int
    tasks: range
    segments: tuple[Segment, ...]
    lines_before: array[int] | None = None
    """For each of `tasks`, the offset to add to the `line` column of its table."""

    def load(self) -> list[pa.Table]:
        return list(self.tables())

    def tables(self, opened: dict[Location, ExchangeFile] | None = None) -> Iterator[pa.Table]:
        """Yield the tables in the order of the plan. `opened` caches indexes for the next partition."""
        opened = {} if opened is None else opened
        for segment in self.segments:
            if len(opened) >= _INDEXES_KEPT and segment.location not in opened:
                opened.popitem()  # the newest, so that every pass over the files still finds the first ones
            file = opened.setdefault(segment.location, ExchangeFile(segment.location))
            shift = segment.first_task - segment.first_in_file
            first, stop = (
                max(self.tasks.start, segment.first_task),
                min(self.tasks.stop, segment.first_task + segment.count),
            )
            for place, body in file.bodies(self.key, range(first - shift, stop - shift)):
                table = pa.ipc.open_stream(body).read_all()
                offset = self.lines_before[place + shift - self.tasks.start] if self.lines_before else 0
                yield _with_absolute_lines(table, offset) if self.lines_before else table


def _with_absolute_lines(table: pa.Table, lines_before: int) -> pa.Table:
    if (column := table.schema.get_field_index("line")) < 0:
        return table
    return table.set_column(column, "line", pa.array(table["line"].to_numpy().astype(np.int64) + lines_before))


def serialise(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def encode(names: Sequence[bytes], values: Sequence[Any] | None, tables: Sequence[dict[Hashable, pa.Buffer]]) -> Pieces:
    """The file, in pieces. Without `values` it serves only this run, and has no checksum."""
    by_key = defaultdict(list)
    for place, task_tables in enumerate(tables):
        for key, body in task_tables.items():
            by_key[key].append((place, body))
    index: Index = {}
    bodies, offset = [], 0
    for key, entries in by_key.items():
        index[key] = []
        for place, body in entries:
            index[key].append((place, offset, body.size))
            bodies.append(body)
            offset += body.size
    listed, results = pickle.dumps(index), b"" if values is None else pickle.dumps(list(values))
    results += bytes(-(_HEADER.size + NAME_BYTES * len(names) + len(listed) + len(results)) % 8)  # Arrow aligns to 8
    pieces = [_HEADER.pack(0, len(names), len(listed), len(results))[4:], b"".join(names), listed, results, *bodies]
    checksum = 0
    for piece in pieces if values is not None else ():
        checksum = zlib.crc32(piece, checksum)
    return [checksum.to_bytes(4, "little"), *pieces]


class ExchangeFile:
    def __init__(self, location: Location) -> None:
        self.location = location

    @cached_property
    def _head(self) -> bytes:
        """The header, the names and the index."""
        head = self.location.read(0, _FIRST_READ_BYTES).to_pybytes()
        _, count, listed, _ = _HEADER.unpack_from(head)
        stop = _HEADER.size + NAME_BYTES * count + listed
        return bytes(head[:stop] if stop <= len(head) else head + self.location.read(len(head), stop).to_pybytes())

    def names(self) -> list[bytes]:
        stop = min(len(self._head), _HEADER.size + NAME_BYTES * _HEADER.unpack_from(self._head)[1])
        return [self._head[at : at + NAME_BYTES] for at in range(_HEADER.size, stop, NAME_BYTES)]

    @cached_property
    def index(self) -> Index:
        index: Index = _DataOnly(io.BytesIO(self._head[-_HEADER.unpack_from(self._head)[2] :])).load()
        return index

    def bodies(self, key: Hashable, places: range | None = None) -> list[tuple[int, pa.Buffer]]:
        """Return a key's tables as Arrow IPC. They lie together in the file, so one read gets them all."""
        if not (entries := [entry for entry in self.index.get(key, ()) if places is None or entry[0] in places]):
            return []
        base, start = len(self._head) + _HEADER.unpack_from(self._head)[3], entries[0][1]
        content = self.location.read(base + start, base + entries[-1][1] + entries[-1][2])
        return [(place, content.slice(at - start, size)) for place, at, size in entries]

    def checked_values(self, size: int) -> list[Any] | None:
        """The tasks' results, or None if the file is damaged."""
        content = memoryview(self.location.read(0, size))
        if len(content) < _HEADER.size or _HEADER.unpack_from(content)[0] != zlib.crc32(content[4:]):
            return None
        _, count, listed, results = _HEADER.unpack_from(content)
        start = _HEADER.size + NAME_BYTES * count + listed
        self._head = bytes(content[:start])
        try:
            values: list[Any] = _DataOnly(io.BytesIO(content[start : start + results])).load()
            return values if isinstance(self.index, dict) else None
        except (pickle.UnpicklingError, EOFError):
            return None


class _DataOnly(pickle.Unpickler):
    """A work directory may be shared, so a checkpoint may name our own data classes and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "Counter"):
            return super().find_class(module, name)
        if module.startswith("inferaudit.") and "__" not in module:
            named = getattr(import_module(module), name, None)
            if isinstance(named, type) and (dataclasses.is_dataclass(named) or issubclass(named, BaseModel)):
                return named
        raise pickle.UnpicklingError(f"{module}.{name} does not belong in a checkpoint")
