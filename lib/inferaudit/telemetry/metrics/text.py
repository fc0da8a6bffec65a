"""Read a file of metrics as lines of text, and parse the times that people write in it."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from inferaudit.errors import DamagedFile
from inferaudit.runtime.decode import shards
from inferaudit.runtime.storage import File

_ZONES = r"\b(?:UTC|GMT)\b"
_FORMATS = (
    *(f"{day} {clock}" for day in ("%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d") for clock in ("%H:%M:%S", "%I:%M:%S %p")),
    *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y"),  # what `date` prints
    *("%a %d %b %Y %H:%M:%S", "%a %d %b %Y %H:%M:%S %z"),
)


def line_blocks(file: File) -> Iterator[tuple[int, list[str]]]:
    """Yield the file's lines, many at a time, with the number of the first."""
    number = 1
    for block in shards.line_blocks(shards.Shard(file, 0, file.size)):
        if len(block.partition(b"\n")[0]) > shards.MAX_LINE_BYTES:
            raise DamagedFile(file.path, shards.too_long(shards.MAX_LINE_BYTES), number)
        text = io.TextIOWrapper(io.BytesIO(block), "utf-8-sig", "replace").read()
        yield number, (lines := text.removesuffix("\n").split("\n"))
        number += len(lines)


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
