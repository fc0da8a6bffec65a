"""Join small files into one block, so that they are decoded in one call, and trace each row back to its file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.runtime import storage
from inferaudit.runtime.decode import arrays
from inferaudit.runtime.decode.jsonl import Decoded
from inferaudit.runtime.decode.rows import BadLine
from inferaudit.runtime.decode.shards import BLOCK_LINES, SMALL_BYTES
from inferaudit.runtime.storage import File


@dataclass(slots=True)
class FilePart:
    """One file's share of a block."""

    source: int
    block: bytes
    """One record to a line, each with its newline."""
    block_lines: int
    lacked_newline: bool = False
    item_lines: NDArray[np.int64] | None = None
    """For a JSON array: the line of the file on which each item starts."""

    @property
    def file_lines(self) -> int:
        return self.block_lines if self.item_lines is None else int(self.item_lines[-1])


def groups(files: Mapping[int, File], max_line: int) -> Iterator[list[FilePart] | int]:
    """Yield, in order, lists of parts that fill about a block, and the source of each file that must be read alone."""
    parts: list[FilePart] = []
    size = lines = 0
    for source, content in zip(files, storage.read_many(list(files.values())), strict=True):
        part = _part(source, content, max_line) if isinstance(content, bytes) else None
        if part:
            parts.append(part)
            size, lines = size + len(part.block), lines + part.block_lines
        if parts and (not part or size >= storage.BLOCK_BYTES or lines >= BLOCK_LINES):
            yield parts
            parts, size, lines = [], 0, 0
        if not part:
            yield source
    if parts:
        yield parts


def _part(source: int, content: bytes, max_line: int) -> FilePart | None:
    """Return the file's share of a block, or None if it may exceed a limit or is a damaged array."""
    if len(content) > min(max_line, SMALL_BYTES) or (lines := content.count(b"\n")) > BLOCK_LINES:
        return None
    if arrays.opens_array(content):
        items = arrays.all_items(content, max_line)
        return FilePart(source, items.block, len(items.lines), item_lines=items.lines) if items else None
    if content and not content.endswith(b"\n"):
        return FilePart(source, content + b"\n", lines + 1, lacked_newline=True)
    return FilePart(source, content, lines)


def traced(parts: Sequence[FilePart], decoded: Decoded) -> tuple[pa.Table, list[int], list[tuple[int, BadLine]]]:
    """Return the rows with their file's `line`, `row` and `source`, each part's row count, and the bad lines."""
    counts = np.array([part.block_lines for part in parts])
    starts = np.cumsum(counts) - counts
    # For each line of the block: its part, its place there, and its line in the file.
    owners = np.repeat(np.arange(len(parts)), counts)
    rows = np.arange(1, len(owners) + 1) - starts[owners]
    lines = rows.copy()
    for part, start in zip(parts, starts.tolist(), strict=True):
        if part.item_lines is not None:
            lines[start : start + part.block_lines] = part.item_lines

    kept = decoded.table["line"].to_numpy() - 1
    sources = np.array([part.source for part in parts], np.int32)
    table = decoded.table.drop_columns("line")
    for name, column in (("line", lines[kept]), ("row", rows[kept]), ("source", sources[owners[kept]])):
        table = table.append_column(name, pa.array(column))
    bad_lines = []
    for bad in decoded.bad:
        part, moved = parts[owners[bad.line - 1]], replace(bad, line=int(lines[bad.line - 1]))
        is_last = part.lacked_newline and moved.line == part.block_lines
        bad_lines.append((part.source, moved.without_newline() if is_last else moved))
    return table, np.bincount(owners[kept], minlength=len(parts)).tolist(), bad_lines
