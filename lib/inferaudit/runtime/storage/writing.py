"""Writing files that appear whole, and deleting them."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from inferaudit.errors import InputError
from inferaudit.runtime.storage import s3
from inferaudit.runtime.storage.files import (
    absolute,
    is_stream,
    local_errors,
)


def write(path: str, chunks: Iterable[bytes | pa.Buffer]) -> None:
    """Write a file that appears whole or not at all, making its folder if need be."""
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
            with open(partial, "wb") as sink:
                sink.writelines(chunks)
            os.replace(partial, inner)
        finally:
            with suppress(OSError):
                os.unlink(partial)


def delete(path: str) -> None:
    """Delete a file or a folder that this run wrote, if it is there."""
    if s3.is_uri(path):
        s3.delete(absolute(path))
        return
    inner = absolute(path)
    with local_errors(path), suppress(FileNotFoundError):
        shutil.rmtree(inner) if os.path.isdir(inner) else os.unlink(inner)
