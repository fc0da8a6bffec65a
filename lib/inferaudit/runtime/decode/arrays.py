"""A JSON array in place of JSON lines. Its items are put one to a line, which the decoder then reads as usual."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from inferaudit.errors import DamagedFile
from inferaudit.runtime import storage
from inferaudit.runtime.decode.shards import BLOCK_LINES, LineTooLong
from inferaudit.runtime.storage import File, expansion

_OPENING = re.compile(rb"\s*\[(?=\s*[{\]])")
_HEAD_BYTES = 2**12
_IS_MARK = np.isin(np.arange(256), list(b'"{}[],'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"{[")], _DEPTH_CHANGE[list(b"}]")] = 1, -1


@dataclass(frozen=True, slots=True)
class Items:
    block: bytes
    """One item to a line."""
    lines: NDArray[np.int64]
    """The line of the file on which each starts."""
    first: int = 1
    """The first item's position in the array, from 1."""


def opens_array(content: bytes) -> bool:
    return bool(_OPENING.match(content, 0, _HEAD_BYTES))


@lru_cache(maxsize=64)  # every shard of a file asks
def holds_array(file: File) -> bool:
    try:
        return opens_array(storage.head(file, _HEAD_BYTES))
    except DamagedFile:  # whoever reads the file reports it
        return False


def items(file: File, max_item: int) -> Iterator[Items]:
    """Yield the items of a file's array. Raises DamagedFile at damage or a limit, after the items before it."""
    for batch in _split(file.path, expansion.bounded_blocks(file), max_item):
        expansion.require_few_lines(file, batch.first + len(batch.lines))
        yield batch


def all_items(content: bytes, max_item: int) -> Items | None:
    """The items of a small file's array. None if it is damaged or passes a limit."""
    try:
        batch = list(_split("", [content], max_item))
    except DamagedFile:
        return None
    return batch[0] if len(batch) == 1 else None


def first_items(head: bytes) -> Items | None:
    """The items that end within the start of a file. None if it is not an array."""
    if not _OPENING.match(head):
        return None
    with suppress(DamagedFile):
        return next(_split("", [head], len(head)))
    return Items(b"", np.array([], np.int64))


def as_lines(head: bytes) -> bytes:
    """The start of a file as JSON lines, for telling formats apart."""
    return batch.block if (batch := first_items(head)) and batch.block.strip() else head


def _split(path: str, blocks: Iterable[bytes], max_item: int) -> Iterator[Items]:
    rest, line, place, opened, closed = b"", 1, 1, False, False
    for block in blocks:
        text = rest + block
        if not opened and (opening := _OPENING.match(text)):
            text, line, opened = text[opening.end() :], line + opening[0].count(b"\n"), True
        start = 0
        if not closed:
            ends, closed = _item_ends(text)
            newlines = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
            # A line break is white space between values, and stays an error inside a string, as a tab does.
            flat = text.replace(b"\n", b"\t")
            for at in range(0, len(ends), BLOCK_LINES):
                block_ends = ends[at : at + BLOCK_LINES]
                stops = block_ends.tolist()
                starts = [start, *(block_ends[:-1] + 1).tolist()]
                texts = [flat[first:stop].lstrip() for first, stop in zip(starts, stops, strict=True)]
                lines = line + np.searchsorted(newlines, block_ends - np.array(list(map(len, texts))))
                yield Items(b"\n".join(map(bytes.rstrip, texts)) + b"\n", lines, place)
                start, place = stops[-1] + 1, place + len(texts)
        rest = text[start:].lstrip()
        line += text.count(b"\n", 0, len(text) - len(rest))
        if closed and rest:
            raise DamagedFile(path, "more follows the end of the JSON array", line)
        if len(rest) > max_item:
            raise LineTooLong(path, f"an item of the array is over the limit of {max_item:,} bytes", line)
    if not closed:
        raise DamagedFile(path, "the file ends in the middle of its JSON array", line)


def _item_ends(text: bytes) -> tuple[NDArray[np.int64], bool]:
    """Find the comma or bracket after each item, and say whether the array closed. `text` starts with an item."""
    data = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    at = np.flatnonzero(_IS_MARK[data])
    at = at[~np.logical_xor.accumulate(data[at] == ord('"'))]  # outside strings
    marks = data[at]
    depth = np.cumsum(_DEPTH_CHANGE[marks], dtype=np.int32)
    commas = at[(marks == ord(",")) & (depth == 0)]
    if len(closing := at[(marks == ord("]")) & (depth < 0)][:1]):
        return np.append(commas[commas < closing[0]], closing), True
    return commas, False
