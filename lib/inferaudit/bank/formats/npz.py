"""NumPy's .npz: a zip archive of .npy files."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from inferaudit.bank.formats.access import Undecodable, decoding
from inferaudit.bank.formats.arrays import Array, Read, describe
from inferaudit.bank.reading.headers import FileContents, Wanted
from inferaudit.runtime import cancel
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.seekable import opened

NAME = "an .npz archive"
ZIP_MAGIC = b"PK\x03\x04"
_EMPTY_ARCHIVE_BYTES = 22
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def member_offset(stream: IO[bytes], member: ZipInfo) -> int:
    """Where a member's data starts in its archive."""
    stream.seek(member.header_offset)
    magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    if magic != ZIP_MAGIC:
        raise Undecodable("a member's header is damaged")
    return int(member.header_offset + _LOCAL_HEADER.size + name_bytes + extra_bytes)


@dataclass(frozen=True, slots=True)
class _Compressed:
    member: str
    header_bytes: int
    unit_bytes: int

    @contextmanager
    def open(self, file: File) -> Iterator[Read]:
        with ZipFile(opened(file)) as archive, archive.open(self.member) as stream:

            def read(start: int, stop: int) -> bytes:
                stream.seek(self.header_bytes + start)
                return stream.read(stop - start)

            yield read


def read_header(file: File, wanted: Wanted) -> FileContents:
    arrays, unread = {}, {}
    with opened(file) as stream, ZipFile(stream) as archive:
        if not archive.infolist() and file.size > _EMPTY_ARCHIVE_BYTES:
            raise Undecodable("its list of arrays is lost")
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as inner:
                parse = npy.read_array_header_1_0 if npy.read_magic(inner) == (1, 0) else npy.read_array_header_2_0
                shape, fortran_order, dtype = parse(inner)
                start = inner.tell()
            size = math.prod(shape) * dtype.itemsize
            if dtype.hasobject or dtype.names:
                unread[name] = "pickled objects" if dtype.hasobject else "structured records"
            elif fortran_order and dtype.kind == "f" and np.count_nonzero(np.array(shape) > 1) > 1:
                unread[name] = "in Fortran order"
            elif min(shape, default=0) < 0 or start + size != member.file_size:
                raise Undecodable(f"the size of {name!r} is not what its shape needs")
            else:
                is_plain = member.compress_type == ZIP_STORED
                place = member_offset(stream, member) + start if is_plain else _Compressed(member.filename, start, size)
                arrays[name] = Array(shape, dtype.name, place, dtype.str.startswith(">"))
    return describe(FileContents(file), arrays, unread, wanted)


def check_sums(contents: FileContents) -> None:
    """Report wrong checksums, because NumPy refuses such an array whatever its values."""
    with ZipFile(opened(contents.file)) as archive:
        for member in archive.infolist():
            try:
                with decoding(), archive.open(member) as stream:
                    while stream.read(2**22):
                        cancel.check()
            except Undecodable as error:
                message = f"{member.filename} is damaged, and NumPy will not load it ({error}). Write the file again."
                contents.findings.error("wrong_checksum", message, contents.file.path)


def read_ids(file: File, name: str) -> Any:
    with opened(file) as stream, np.load(stream, allow_pickle=False) as archive:
        return archive[name]
