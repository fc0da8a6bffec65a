"""Read a file of metrics as text, however it was saved, and the times that people write in it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from inferaudit.errors import DamagedFile
from inferaudit.runtime.storage import File, expansion

_LONGEST_LINE = 2**24
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ZONES = r"\b(?:UTC|GMT)\b"
_FORMATS = (
    *(f"{day} {clock}" for day in ("%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d") for clock in ("%H:%M:%S", "%I:%M:%S %p")),
    *(f"%a {day} %H:%M:%S{zone} %Y" for day in ("%b %d",) for zone in ("", " %z")),  # what `date` prints
    *(f"%a {day} %Y %H:%M:%S{zone}" for day in ("%d %b",) for zone in ("", " %z")),
)


def as_utf8(head: bytes) -> bytes:
    return head.decode("utf-16", "ignore").encode() if head.startswith(_UTF16) else head.removeprefix(codecs.BOM_UTF8)


def utf8_blocks(file: File) -> Iterator[bytes]:
    """Excel's form of Grafana's export, and PowerShell's `>`, write UTF-16."""
    blocks = expansion.bounded_blocks(file)
    first = next(blocks, b"")
    if first.startswith(_UTF16):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        yield decoder.decode(first).encode()
        yield from (decoder.decode(block).encode() for block in blocks)
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks


def line_blocks(file: File) -> Iterator[tuple[int, list[str]]]:
    """Yield the file's lines, many at a time, with the number of the first. The last is empty if the file is whole."""
    rest, number = b"", 1
    for block in utf8_blocks(file):
        text = rest + block
        if b"\n" not in text:
            text = text[:-1].replace(b"\r", b"\n") + text[-1:]
        whole, ending, rest = text.rpartition(b"\n")
        if len(rest) > _LONGEST_LINE:
            raise DamagedFile(file.path, f"a line is over the limit of {_LONGEST_LINE:,} bytes", number)
        if ending:
            yield number, (lines := whole.decode(errors="replace").split("\n"))
            number += len(lines)
    yield number, [rest.decode(errors="replace")]


def numbered_lines(file: File) -> Iterator[tuple[int, str]]:
    for first, lines in line_blocks(file):
        yield from enumerate(lines, first)


@lru_cache(maxsize=2**10)
def parse_time(text: str) -> float | None:
    """Return Unix seconds. A time without a zone is taken to be in this machine's."""
    if re.fullmatch(r"1[0-9]{9}(?:[0-9]{3}){0,3}(?:\.[0-9]+)?", text := text.strip()):
        return float(text) / 10.0 ** (len(text.partition(".")[0]) - 10)
    if not 14 <= len(text) <= 40:
        return None
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(re.sub(rf"\s*{_ZONES}$", "Z", text)).timestamp()
    plain = re.sub(r"\b(?![AP]M)[A-Z]{3,5}\b", "", re.sub(_ZONES, "+0000", text)).replace(",", " ")
    for layout in _FORMATS:
        with suppress(ValueError, OverflowError):
            return datetime.strptime(" ".join(plain.split()), layout).timestamp()
    return None
