"""Task results on disk: kept for later runs under `--work-dir`, or spilled for this run's second stage.

A kept file is a header (CRC-32 of the rest, length of the index), a pickled index, and Arrow IPC tables.
"""

from __future__ import annotations

import dataclasses
import hashlib
import io
import pickle
import struct
import zlib
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel
from pydantic_core import to_json

import inferaudit
from inferaudit.runtime import storage
from inferaudit.runtime.tasks import Outcome, Task

_HEADER = struct.Struct("<IQ")


@dataclass(frozen=True, slots=True)
class SavedTable:
    uri: str
    start: int
    size: int

    def load(self) -> pa.Table:
        return pa.ipc.open_stream(storage.read_range(self.uri, self.start, self.start + self.size)).read_all()


@cache
def algorithm_version() -> str:
    """A digest of our source: unlike a number that someone must raise, it cannot be forgotten."""
    sources = sorted(Path(inferaudit.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def name_of(task: Task[Any]) -> str:
    """Everything that determines a result. Files among the arguments carry their size and version."""
    function = f"{task.function.__module__}.{task.function.__qualname__}"
    identity = algorithm_version(), function, task.args, [held.name for held in task.inputs or ()]
    return hashlib.sha256(to_json(identity, bytes_mode="base64")).hexdigest()[:40]


def save(uri: str, value: Any, tables: dict[Any, pa.Table]) -> Outcome:
    bodies = [_serialise(table) for table in tables.values()]
    sizes = {key: body.size for key, body in zip(tables, bodies, strict=True)}
    index = pickle.dumps((value, sizes))
    checksum = zlib.crc32(index)
    for body in bodies:
        checksum = zlib.crc32(body, checksum)
    storage.write(uri, [_HEADER.pack(checksum, len(index)), index, *bodies])
    return _outcome(uri, _HEADER.size + len(index), value, sizes, reused=False)


def spill(uri: str, tables: dict[Any, pa.Table]) -> Outcome:
    """The tables alone: no later run will look for them."""
    bodies = {key: _serialise(table) for key, table in tables.items()}
    storage.write(uri, bodies.values())
    return _outcome(uri, 0, None, {key: body.size for key, body in bodies.items()}, reused=False)


def load(uri: str) -> Outcome | None:
    """None when the checkpoint is gone or damaged, so that the task runs again."""
    file = storage.find(uri)
    if file is None or file.size <= _HEADER.size:
        return None
    content = memoryview(storage.read_range(uri, 0, file.size))
    checksum, length = _HEADER.unpack_from(content)
    rest = content[_HEADER.size :]
    if checksum != zlib.crc32(rest) or length > len(rest):
        return None
    index = io.BytesIO(rest[:length])
    try:
        value, sizes = _DataOnly(index).load()
    except (pickle.UnpicklingError, EOFError):
        return None
    if length + sum(sizes.values()) != len(rest):
        return None
    return _outcome(uri, _HEADER.size + length, value, sizes, reused=True)


def _outcome(uri: str, start: int, value: Any, sizes: dict[Any, int], reused: bool) -> Outcome:
    outcome = Outcome(value, {}, reused)
    for key, size in sizes.items():
        outcome.parts[key] = SavedTable(uri, start, size)
        start += size
    return outcome


def _serialise(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


class _DataOnly(pickle.Unpickler):
    """A work directory may be shared, so a checkpoint may name our own data classes and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "Counter"):
            return super().find_class(module, name)
        if module.startswith("inferaudit.") and "__" not in module:
            found = getattr(import_module(module), name, None)
            if isinstance(found, type) and (dataclasses.is_dataclass(found) or issubclass(found, BaseModel)):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} does not belong in a checkpoint")
