"""What the decoder's routes share: the lines that they are given, and the rows and bad lines that they return."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Offsets = NDArray[np.int64]
ANY = pa.string_view()
"""For a key whose type varies: a string as it is, any other value as JSON text. A schema that has it may not also
have `pa.string()` or integers."""
ID = pa.large_string()
"""For a key that may be a string or a whole number, as text. It goes with any type but `ANY`."""
CR_ALONE = "lines end in CR alone: save the file with LF or CRLF"


@dataclass(frozen=True, slots=True)
class Lines:
    """Consecutive lines of a block."""

    block: bytes
    starts: Offsets
    ends: Offsets
    """At each newline, or at the end of the block."""
    numbers: Offsets

    def __getitem__(self, chosen: slice) -> Lines:
        return Lines(self.block, self.starts[chosen], self.ends[chosen], self.numbers[chosen])


def lines_of(block: bytes, first_line: int = 1) -> Lines:
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    if block and not block.endswith(b"\n"):
        ends = np.append(ends, len(block))
    return Lines(block, np.append(0, ends + 1)[:-1], ends, np.arange(first_line, first_line + len(ends)))


@dataclass(frozen=True, slots=True)
class BadLine:
    line: int
    code: str
    reason: str

    def without_newline(self) -> BadLine:
        """Judge this again as a file's last line, with no newline after it: broken JSON there is a cut line."""
        if self.code != "malformed_line" or self.reason == CR_ALONE:
            return self
        return BadLine(self.line, "cut_line", "the file ends in the middle of a line")


def numbered(table: pa.Table, numbers: Offsets | list[int]) -> pa.Table:
    return table.append_column("line", pa.array(numbers, pa.int64()))
