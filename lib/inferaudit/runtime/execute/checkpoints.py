"""The work directory: naming each task by what determines its result, and finding those that earlier runs kept."""

from __future__ import annotations

import hashlib
import re
import secrets
import struct
import time
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.execute.code_version import code_version
from inferaudit.runtime.execute.exchange import NAME_BYTES, NO_NAME, ExchangeFile, Stored
from inferaudit.runtime.execute.tasks import Task

Catalogue = dict[bytes, tuple[Stored, int]]
"""By a task's name: the exchange file that holds its result, and its place there."""
FILE_NAME = re.compile(r"([0-9a-f]{16})-[0-9a-f]{32}(?:-(inferaudit(?:\.[a-z_]{1,40})+))?")


def digest_of(value: Any) -> bytes:
    """Hash a value as JSON. A file counts with its size and version, and what JSON cannot hold as its text."""
    return hashlib.sha256(to_json(value, bytes_mode="base64", fallback=_text_of)).digest()[:NAME_BYTES]


def _text_of(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}" if callable(value) else str(value)


def name_of(task: Task[Any]) -> bytes:
    return digest_of((_text_of(task.function), task.args, [partition.name for partition in task.inputs or ()]))


def new_file_name(code: str) -> str:
    """Names sort by their time, so that a later result hides an earlier one."""
    return f"{code_version(code)}-{time.time_ns():016x}{secrets.token_hex(8)}" + (f"-{code}" if code else "")


def is_current(name: str) -> bool:
    """Whether the code that wrote a file is as it is now."""
    return (parts := FILE_NAME.fullmatch(name)) is not None and parts[1] == code_version(parts[2] or "")


def kept_files(folder: str) -> list[Stored]:
    """List the checkpoints that may be reused, oldest first."""
    files = sorted(storage.list_files(folder, recursive=False), key=lambda file: file.name)
    return [Stored(file.uri, file.size) for file in files if is_current(file.name)]


def names_in(file: Stored) -> list[bytes]:
    try:
        return ExchangeFile(file).names()
    except (struct.error, InputError):  # cut short, or removed since the listing
        return []


def superseded(files: Sequence[Stored], names: Sequence[list[bytes]], written: Catalogue) -> list[Stored]:
    """The files whose every result has been computed and kept again."""
    named = ({*file_names} - {NO_NAME} for file_names in names)
    return [file for file, file_names in zip(files, named, strict=True) if file_names and file_names <= written.keys()]


def catalogue_of(files: Sequence[Stored], names: Sequence[list[bytes]]) -> Catalogue:
    return {
        name: (file, place)
        for file, file_names in zip(files, names, strict=True)
        for place, name in enumerate(file_names)
    }
