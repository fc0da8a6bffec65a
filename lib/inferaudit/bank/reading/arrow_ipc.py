"""Where the record batches of an Arrow file or stream are, found without reading their data.

A stream has no index, and a file's index has no row counts. So this reads the header of each record batch.
"""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import NamedTuple

from inferaudit.runtime import cancel, storage
from inferaudit.runtime.storage import File

_FILE_MAGIC = b"ARROW1"
_CONTINUATION = b"\xff" * 4
_READ_AHEAD, _MAX_HEADER_BYTES = 2**12, 2**24
# Field numbers from Message.fbs and File.fbs in the Arrow format, and the header type of a record batch.
_HEADER_TYPE, _HEADER, _BODY_LENGTH, _BATCH_ROWS, _FOOTER_BATCHES = 1, 2, 3, 0, 3
_RECORD_BATCH = 3
_FOOTER_ENTRY = struct.Struct("<QI12x")


class Index(NamedTuple):
    stream_start: int | None
    """None for a file with a footer. One without it is read as a stream."""
    rows: list[int]
    offsets: list[int]
    """One of each for every record batch."""
    fault: str | None


def index(file: File) -> Index:
    head = storage.read_range(file.uri, 0, min(file.size, 128))
    is_file = head.startswith(_FILE_MAGIC)
    if is_file and (tail := storage.read_range(file.uri, max(0, file.size - 10), file.size))[4:] == _FILE_MAGIC:
        with suppress(struct.error):
            return _from_footer(file, int.from_bytes(tail[:4], "little"))
    at = len(head) - len(head[len(_FILE_MAGIC) :].lstrip(b"\0")) if is_file else 0  # the magic is padded
    batches = Index(at, [], [], None)
    while at + 8 <= file.size:
        cancel.check()
        stored = storage.read_range(file.uri, at, min(file.size, at + _READ_AHEAD))
        length = 8 + int.from_bytes(stored[4:8], "little")
        if not stored.startswith(_CONTINUATION) or length > _MAX_HEADER_BYTES:
            break
        if length == 8:
            more = f"{file.size - at - 8:,} bytes follow the stream's end marker" if at + 8 < file.size else None
            return batches._replace(fault="the Arrow footer is cut or damaged" if is_file else more)
        if length > len(stored):
            stored = storage.read_range(file.uri, at, min(file.size, at + length))
        try:
            rows, body = _parse(stored[8:length])
        except struct.error:
            break
        if rows is not None:
            batches.rows.append(rows)
            batches.offsets.append(at)
        at += length + body
    where = f"is damaged at byte {at:,}" if at + 8 <= file.size else "has no end marker"
    return batches._replace(fault=f"the Arrow data {where}: it was cut or never closed, and later rows may be lost")


def _from_footer(file: File, length: int) -> Index:
    footer = storage.read_range(file.uri, max(0, file.size - 10 - min(length, _MAX_HEADER_BYTES)), file.size - 10)
    vector = _follow(footer, _field(footer, _read(footer, "I", 0), _FOOTER_BATCHES))
    entries = [
        _FOOTER_ENTRY.unpack_from(footer, vector + 4 + _FOOTER_ENTRY.size * number)
        for number in range(_read(footer, "I", vector) if vector else 0)
    ]
    stored = storage.read_ranges(((file, at, at + min(size, _MAX_HEADER_BYTES)) for at, size in entries), checked=False)
    rows = [_parse(header[8:])[0] for header in stored]
    fault = "the header of a record batch is damaged, and its rows are lost" if None in rows else None
    return Index(None, [count or 0 for count in rows], [at for at, _ in entries], fault)


def _parse(header: bytes) -> tuple[int | None, int]:
    """Return a message's rows, if it is a record batch, and the length of its body."""
    message, rows = _read(header, "I", 0), None
    if _read(header, "B", _field(header, message, _HEADER_TYPE)) == _RECORD_BATCH:
        batch = _follow(header, _field(header, message, _HEADER))
        rows = _read(header, "I", _field(header, batch, _BATCH_ROWS))  # the low half: fewer than 2^31 rows
    return rows, _read(header, "Q", _field(header, message, _BODY_LENGTH))


def _read(buffer: bytes, code: str, at: int | None) -> int:
    return 0 if at is None else int(struct.unpack_from("<" + code, buffer, at)[0])


def _follow(buffer: bytes, pointer: int | None) -> int:
    return (pointer or 0) + _read(buffer, "I", pointer)


def _field(buffer: bytes, table: int, number: int) -> int | None:
    """Return where a field of a FlatBuffers table is, or None if it is left out."""
    vtable, slot = table - _read(buffer, "i", table), 4 + 2 * number
    offset = _read(buffer, "H", vtable + slot) if slot < _read(buffer, "H", vtable) else 0
    return table + offset if offset else None
