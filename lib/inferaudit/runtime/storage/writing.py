"""Writing files that appear whole, and deleting them."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from inferaudit.errors import InputError
from inferaudit.runtime import scope
from inferaudit.runtime.storage import objects, s3
from inferaudit.runtime.storage.files import (
    absolute,
    is_stream,
    local_errors,
    local_stat,
)


def write(path: str, chunks: Iterable[bytes | pa.Buffer]) -> None:
    """Write a file that appears whole or not at all, making its folder if need be."""
    objects.require_writable(path)
    if s3.is_uri(path):
        s3.write(absolute(path), chunks)
        return
    if is_stream(path):
        with local_errors(path), open(absolute(path), "wb") as stream:
            stream.writelines(chunks)
        return
    with local_errors(path):
        inner = os.path.realpath(absolute(path))  # write through a link, not over it
        folder = os.path.dirname(inner)
        if os.path.exists(inner) and not os.path.isfile(inner):
            raise InputError(f"{path} is not a regular file. Name a file to write.")
        os.makedirs(folder, exist_ok=True)
        partial = f"{folder}/.{uuid.uuid4().hex}.partial"
        try:
            before = _replaced(inner)
            with open(partial, "wb", opener=lambda name, how: os.open(name, how, 0o600 if before else 0o666)) as sink:
                if before:
                    _copy_access(before, sink.fileno())
                sink.writelines(chunks)
            os.replace(partial, inner)
        finally:
            with suppress(OSError):
                os.unlink(partial)


def remove_unfinished(folder: str, before: float) -> None:
    """Remove the partial files that killed runs left in a local folder. One written since `before` may be in use."""
    for partial in Path(folder).expanduser().glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            if partial.stat().st_mtime < before:
                partial.unlink()


def _replaced(path: str) -> os.stat_result | None:
    run = scope.current()
    return local_stat(path) or (run.removed.get(path) if run else None)


def _copy_access(before: os.stat_result, descriptor: int) -> None:
    """Copy the replaced file's mode, owner and group, as far as this user may.

    If the group cannot be kept, the new group gets no more rights than everyone has.
    """
    for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    mode = before.st_mode & 0o777
    if os.fstat(descriptor).st_gid != before.st_gid:
        mode &= 0o707 | (mode & 0o007) << 3
    with suppress(OSError):  # some mounts have no modes
        os.fchmod(descriptor, mode)


def delete(path: str) -> None:
    """Delete a file or a folder that this run wrote, if it is there."""
    objects.require_writable(path)
    if s3.is_uri(path):
        s3.delete(absolute(path))
        return
    inner = absolute(path)
    with local_errors(path), suppress(FileNotFoundError):
        shutil.rmtree(inner) if os.path.isdir(inner) else os.unlink(inner)
