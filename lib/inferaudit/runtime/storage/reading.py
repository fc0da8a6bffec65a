"""Reading files by ranges, whole or decompressed. Each read of an object checks its version."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

import pyarrow as pa

from inferaudit.errors import DamagedFile, InputError
from inferaudit.runtime import cancel
from inferaudit.runtime.storage import expansion, objects, overlap, recoding
from inferaudit.runtime.storage.files import (
    File,
    absolute,
    changed,
    is_as_planned,
    local_error,
    local_errors,
    local_version,
    unchanged,
)

T = TypeVar("T")
BLOCK_BYTES = 4 * 2**20
_LARGEST_READ = 2**30
Range = tuple[File, int, int]
"""A file, the first byte wanted, and the byte after the last."""


def require_unchanged(file: File) -> None:
    """Call this after reading a file. An object needs no request, because each read has checked it."""
    if not file.is_remote and not unchanged(file):
        raise changed(file)


def _read_local(uri: str, start: int, stop: int) -> tuple[bytes, os.stat_result]:
    """Read a range, and return it with the file's state after the read."""
    try:
        descriptor = os.open(uri, os.O_RDONLY)
        try:
            parts = []
            while start < stop and (part := os.pread(descriptor, min(stop - start, _LARGEST_READ), start)):
                parts.append(part)
                start += len(part)
            return b"".join(parts), os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise local_error(uri, error) from None


def read_range(uri: str, start: int, stop: int) -> bytes:
    """Read a range without checking the file's version. For an input, use `read`."""
    if objects.is_uri(uri):
        return objects.store(uri).get(absolute(uri), start, stop)[0] if start < stop else b""
    return _read_local(uri if uri.startswith("/") else absolute(uri), start, stop)[0]


def read(file: File, start: int, stop: int) -> bytes:
    """Read a range of the stored bytes, up to the planned size. Call `require_unchanged` after the last read."""
    stop = min(stop, file.size)
    if not file.is_remote or start >= stop:
        return read_range(file.uri, start, stop)
    stored, state = objects.store(file.uri).get(file.uri, start, stop)
    if state is None or not is_as_planned(file, *state):
        raise changed(file)
    return stored


def _each(fetch: Callable[[Range], T], ranges: Iterable[Range]) -> Iterator[T]:
    for remote, run in groupby(ranges, lambda wanted: wanted[0].is_remote):
        if remote:
            yield from overlap.in_order(fetch, run, lambda wanted: wanted[2] - wanted[1])
        else:
            for wanted in run:
                cancel.check()
                yield fetch(wanted)


def read_ranges(requests: Iterable[Range], *, checked: bool = True) -> Iterator[bytes]:
    """The stored bytes of each range, in order, with several requests in flight on S3.

    `requests` is consumed ahead of the results. Call `require_unchanged` after the last read of a file.
    A caller that reports changes itself passes `checked=False`, and asks `unchanged` instead.
    """
    if not checked:
        return _each(lambda wanted: read_range(wanted[0].uri, wanted[1], min(wanted[2], wanted[0].size)), requests)
    return _each(lambda wanted: read(*wanted), requests)


def _read_whole(wanted: Range) -> tuple[File, bytes | InputError]:
    file = wanted[0]
    try:
        if file.is_remote:
            stored = read(*wanted)
        else:
            stored, info = _read_local(file.uri, 0, file.size)
            if not is_as_planned(file, info.st_size, local_version(info)):
                raise changed(file)
    except InputError as error:
        return file, error
    return file, stored


def read_many_stored(files: Iterable[File]) -> Iterator[bytes | InputError]:
    """Like `read_many`, but gives the bytes as they are stored."""
    return (stored for _, stored in _each(_read_whole, ((file, 0, file.size) for file in files)))


def read_many(files: Iterable[File]) -> Iterator[bytes | InputError]:
    """The whole content of each small file, as UTF-8 and in order, with several requests in flight on S3.

    A file that cannot be opened, is damaged or expands too far gives its error in its place. One that has changed
    raises RunFailed, so there is no need for `require_unchanged`.
    """
    for file, content in _each(_read_whole, ((file, 0, file.size) for file in files)):
        if file.codec and isinstance(content, bytes):
            try:
                content = b"".join(expansion.bounded(file, _decompressed(file, pa.BufferReader(content))))
            except DamagedFile as error:
                content = error
        yield recoding.recoded(content) if isinstance(content, bytes) else content


def stored_blocks(file: File, start: int, stop: int) -> Iterator[bytes]:
    """Yield a range of the stored bytes in blocks. On S3 it reads ahead."""
    return read_ranges((file, at, min(stop, at + BLOCK_BYTES)) for at in range(start, stop, BLOCK_BYTES))


def _decompressed(file: File, stored: pa.NativeFile, block_bytes: int = 2**18) -> Iterator[bytes]:
    with local_errors(file.path), pa.CompressedInputStream(stored, file.codec) as source:
        try:
            while block := source.read(block_bytes):
                cancel.check()
                yield block
        except OSError as error:
            if error.errno:
                raise
            raise DamagedFile(file.path, f"the {file.codec} data is cut or corrupt ({error})") from None


def content_blocks(file: File) -> Iterator[bytes]:
    """The whole content, decompressed and as UTF-8."""
    return recoding.recoded_blocks(binary_blocks(file))


def binary_blocks(file: File) -> Iterator[bytes]:
    """The whole content of a file that is not text, decompressed."""
    if not file.codec:
        return stored_blocks(file, 0, file.size)
    return _decompressed(file, _as_stream(stored_blocks(file, 0, file.size)), BLOCK_BYTES)


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block = blocks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if not (part := self._block.read(size)):
            self._block = io.BytesIO(next(self._blocks, b""))
            part = self._block.read(size)
        return part


def _as_stream(blocks: Iterator[bytes]) -> pa.NativeFile:
    return pa.PythonFile(_BlockReader(blocks), mode="r")


def head(file: File, size: int) -> bytes:
    """The first `size` bytes of the content as UTF-8, for telling formats apart."""
    step = max(size, 2**16) if file.codec else size  # no reading ahead: the first range is nearly always enough
    blocks: Iterator[bytes] = (read(file, at, at + step) for at in range(0, file.size, step))
    if file.codec:
        blocks = _decompressed(file, _as_stream(blocks), size)
    start = b""
    for block in recoding.recoded_blocks(blocks):
        if len(start := start + block) >= size:
            break
    return start[:size]


def sha256(file: File) -> str:
    digest = hashlib.sha256()
    for block in stored_blocks(file, 0, file.size):
        digest.update(block)
    require_unchanged(file)
    return digest.hexdigest()
