"""The two containers of an Inspect log: one JSON document, or a zip archive with a JSON file for each sample."""

from __future__ import annotations

import json
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import ijson
import pyarrow as pa

from inferaudit.errors import DamagedFile, InputError, RunFailed
from inferaudit.kinds.evaluation_logs import INSPECT_ARCHIVE
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import MAX_DOCUMENT_BYTES
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.seekable import opened

_ZIP_ZSTANDARD = 93
_NAME_AND_EXTRA_LENGTHS = struct.Struct("<26xHH")
_DAMAGE = (ValueError, RecursionError, EOFError, RuntimeError, OSError, BadZipFile, zlib.error, struct.error)
_NOT_A_NUMBER = re.compile(rb"(NaN|-?Infinity)(?=\s*[,}\]])")


def header(file: File) -> Any:
    """The keys `eval` and `results`. A run that did not end has no results."""
    with _decoding(file):
        if not _is_archive(file):
            return {key: next(_items(file, key), None) for key in ("eval", "results")}
        with opened(file) as stream, ZipFile(stream) as archive:
            for name in ("header.json", "_journal/start.json"):
                if name in archive.namelist():
                    return _member(stream, archive, archive.getinfo(name))
        raise DamagedFile(file.path, "the archive has no header.json, so it is no log of Inspect")


def samples(file: File) -> Iterator[Any]:
    with _decoding(file):
        if not _is_archive(file):
            yield from _items(file, "samples.item")
            return
        with opened(file) as stream, ZipFile(stream) as archive:
            for name in dict.fromkeys(archive.namelist()):  # of a sample written twice, the last counts
                if name.startswith("samples/") and name.endswith(".json"):
                    yield _member(stream, archive, archive.getinfo(name))


def _is_archive(file: File) -> bool:
    return file.name.lower().endswith(INSPECT_ARCHIVE)


@contextmanager
def _decoding(file: File) -> Iterator[None]:
    try:
        yield
    except (InputError, RunFailed):
        raise
    except (*_DAMAGE, ijson.JSONError):  # their messages may quote an answer
        raise DamagedFile(file.path, "the log is cut short or damaged: copy it again") from None


def _items(file: File, prefix: str) -> Iterator[Any]:
    yield from ijson.items(ijson.from_iter(_strict_json(storage.content_blocks(file))), prefix, use_float=True)


def _strict_json(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Replace NaN and Infinity, which Inspect writes and JSON lacks, by null."""
    rest = b""
    for block in blocks:
        whole, comma, rest = (rest + block).rpartition(b",")
        if comma:
            yield _NOT_A_NUMBER.sub(b"null", whole + comma)
    yield _NOT_A_NUMBER.sub(b"null", rest)


def _member(stream: IO[bytes], archive: ZipFile, member: ZipInfo) -> Any:
    if member.file_size > MAX_DOCUMENT_BYTES:
        raise BadZipFile
    if member.compress_type != _ZIP_ZSTANDARD:
        return json.loads(archive.read(member))
    # zipfile reads Zstandard only from Python 3.14 on.
    stream.seek(member.header_offset)
    stream.read(sum(_NAME_AND_EXTRA_LENGTHS.unpack(stream.read(_NAME_AND_EXTRA_LENGTHS.size))))
    content = pa.decompress(stream.read(member.compress_size), member.file_size, "zstd", asbytes=True)
    if zlib.crc32(content) != member.CRC:
        raise BadZipFile
    return json.loads(content)
