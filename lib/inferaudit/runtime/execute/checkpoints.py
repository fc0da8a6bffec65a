"""The work directory: naming each task by what determines its result, and finding those that earlier runs kept."""

from __future__ import annotations

import hashlib
import struct
import uuid
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic_core import to_json

import inferaudit
from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.execute.exchange import NAME_BYTES, ExchangeFile, Stored
from inferaudit.runtime.execute.tasks import Task

Catalogue = dict[bytes, tuple[Stored, int]]
"""By a task's name: the exchange file that holds its result, and its place there."""


@cache
def algorithm_version() -> str:
    """Return a digest of our source. Unlike a version number, nobody can forget to change it."""
    sources = sorted(Path(inferaudit.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def digest_of(value: Any) -> bytes:
    """Files among the values carry their size and version. What JSON cannot hold stands as its text."""
    return hashlib.sha256(to_json(value, bytes_mode="base64", fallback=_text_of)).digest()[:NAME_BYTES]


def _text_of(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}" if callable(value) else str(value)


def name_of(task: Task[Any]) -> bytes:
    return digest_of((_text_of(task.function), task.args, [partition.name for partition in task.inputs or ()]))


def new_file_name() -> str:
    return f"{algorithm_version()}-{uuid.uuid4().hex}"


def kept_files(folder: str) -> list[Stored]:
    """List the checkpoints that this version of the source wrote."""
    files = storage.list_files(folder, recursive=False)
    return [Stored(file.uri, file.size) for file in files if file.name.startswith(algorithm_version())]


def names_in(file: Stored) -> list[bytes]:
    try:
        return ExchangeFile(file).names()
    except (struct.error, InputError):  # cut short, or removed since the listing
        return []


def catalogue_of(files: Sequence[Stored], names: Sequence[list[bytes]]) -> Catalogue:
    return {name: (file, place) for file, own in zip(files, names, strict=True) for place, name in enumerate(own)}
