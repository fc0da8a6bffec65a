"""Zarr 2 and 3, through the zarr library. Its reads go through our storage."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from inferaudit.bank.formats.access import library
from inferaudit.bank.formats.arrays import Array, Read, describe
from inferaudit.bank.formats.chunks import Bands, bands_of
from inferaudit.bank.reading.headers import FileContents, Wanted
from inferaudit.kinds.bank_suffixes import ZARR_METADATA
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File

NAME = "a Zarr store"
_CHUNK = re.compile(r"(?:(.*?)/)??(?:c[./])?(\d+(?:[./]\d+)*)")


def _open(file: File, name: str, version: int) -> Any:
    zarr, root = library("zarr", file.path), os.path.dirname(file.uri)

    class StorageAdapter(zarr.storage.MemoryStore):  # type: ignore[name-defined,misc]
        async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
            stored = await asyncio.to_thread(_get, f"{root}/{key}", byte_range)
            return None if stored is None else zarr.core.buffer.default_buffer_prototype().buffer.from_bytes(stored)

    return zarr.open_array(StorageAdapter(read_only=True), path=name, mode="r", zarr_format=version)


def _get(uri: str, wanted: Any) -> bytes | None:
    """Read a byte range as zarr asks for it: all, from a start to an end, from an offset, or a suffix."""
    if not (file := storage.stat(uri)):
        return None
    start = getattr(wanted, "start", getattr(wanted, "offset", file.size - getattr(wanted, "suffix", file.size)))
    return storage.read_range(uri, max(0, start), min(file.size, getattr(wanted, "end", file.size)))


@dataclass(frozen=True, slots=True)
class _Chunked:
    name: str
    zarr_format: int
    bands: Bands
    version: str
    """Of all the store's files, so that a resumed run reuses no result from before a repair."""

    @property
    def unit_bytes(self) -> int:
        return self.bands.size

    @contextmanager
    def open(self, file: File) -> Iterator[Read]:
        yield self.bands.reader(_open(file, self.name, self.zarr_format))


def read_header(file: File, wanted: Wanted) -> FileContents:
    """`file` is the metadata at the top of the store."""
    root = os.path.dirname(file.uri)
    files = {member.uri[len(root) + 1 :]: member for member in storage.list_files(root)}
    version = hashlib.sha256(repr(list(files.values())).encode()).hexdigest()
    described = {
        os.path.dirname(key): metadata
        for key, member in files.items()
        if member.name in ZARR_METADATA
        and "shape" in (metadata := json.loads(storage.read_range(member.uri, 0, member.size)))
    }
    contents, arrays, unread, stored = FileContents(file), {}, {}, defaultdict(list)
    for key in files:
        if chunk := _CHUNK.fullmatch(key):
            name = os.path.dirname(key)
            while name and name not in described:
                name = os.path.dirname(name)
            if name in described:
                stored[name].append(tuple(map(int, re.findall(r"\d+", key[len(name) :]))))
            else:
                unread[chunk[1] or ""] = "chunks that have lost their metadata"
    for name, metadata in described.items():
        codecs = json.dumps([metadata.get(key) for key in ("filters", "compressor", "codecs")])
        if "pickle" in codecs.lower():  # decoding would run code
            unread[name] = "pickled chunks"
        elif re.match(r"b?float|complex|u?int|[<>|][fciu]", str(metadata.get("data_type") or metadata["dtype"])):
            array = _open(file, name, metadata["zarr_format"])
            if array.shape and array.dtype.kind != "c":
                places = (place for place in stored[name] if len(place) == array.ndim)
                bands = bands_of(array, array.shards or array.chunks, places, array.fill_value)
                chunked = _Chunked(name, metadata["zarr_format"], bands, version)
                arrays[name] = Array(array.shape, array.dtype.name, chunked, array.dtype.str.startswith(">"))
            elif array.shape:
                unread[name] = array.dtype.name
        else:
            contents.shapes[name] = tuple(metadata["shape"])
    return describe(contents, arrays, unread, wanted)


def read_ids(file: File, name: str) -> Any:
    return _open(file, name, 3 if file.uri.endswith(".json") else 2)[:]
