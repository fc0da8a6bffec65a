"""A bank, whatever its layout: arrays of rows in files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from inferaudit.findings import Findings
from inferaudit.runtime.storage import File

Dtype = Literal["float16", "bfloat16", "float32", "float64", "int8", "uint8"]
ITEM_BYTES: dict[Dtype, int] = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "int8": 1, "uint8": 1}
MAX_ROW_BYTES = 32 * 2**20
# A row with several axes may be a whole sample.
MAX_SAMPLE_BYTES = 2**31


@dataclass(frozen=True, slots=True)
class ListColumn:
    """A list column of a Parquet or Arrow file."""

    name: str
    index: int
    starts: tuple[int, ...]
    """The first row of each row group or record batch, then the number of rows."""
    offsets: tuple[int, ...]
    """Where each record batch of an Arrow file starts. Empty for Parquet."""
    stream_start: int | None
    """Where an Arrow stream starts. None for a file that is read by its footer."""
    token_ids: tuple[str, int] | None = None
    """For hidden states: the name and the index of the column with their token ids."""


class RowDecoder(Protocol):
    """Reads ranges of rows in a format that must be decoded. It is sent to workers, so it holds nothing open."""

    def edges(self, piece: StoredArray, step: int) -> Sequence[int]:
        """The rows, about `step` apart or more, at which the piece may be cut into tasks."""

    def blocks(self, spans: Sequence[RowSpan]) -> Iterator[tuple[int, Block]]:
        """As `read_blocks`, for spans of one piece."""


@dataclass(frozen=True, slots=True)
class StoredArray:
    """A row-major array or a column in one file. The file may be shorter than `rows` needs."""

    file: File
    offset: int
    rows: int
    width: int
    """Values in a row, at least 1."""
    dtype: Dtype
    big_endian: bool = False
    shape: tuple[int, ...] = ()
    """The dimensions after the first. Their product is `width`."""
    column: ListColumn | None = None
    reader: RowDecoder | None = None
    vectors: int = 0
    """Above 0 if each row is a sample of any length: the vectors in a row. In a column that is their usual number,
    and `width` is that of one."""
    beside: tuple[str, ...] = ()
    """The file's columns or tensors that have one number or text for each row."""
    marked: tuple[tuple[int, int, int], ...] = ()
    """Ranges of rows with a repeated id or the wrong number of tokens: start, stop and the fault's bit."""

    def offset_of(self, row: int) -> int:
        return self.offset + row * self.row_bytes

    @property
    def row_bytes(self) -> int:
        return self.width * ITEM_BYTES[self.dtype]

    @property
    def usual_row_bytes(self) -> int:
        return max(1, self.vectors) * self.vector_width * ITEM_BYTES[self.dtype]

    @property
    def vector_width(self) -> int:
        return self.shape[-1] if self.vectors else self.width

    @property
    def present_rows(self) -> int:
        if self.column or self.reader:
            return self.rows
        return min(self.rows, max(0, self.file.size - self.offset) // self.row_bytes)


@dataclass(frozen=True, slots=True)
class RowSpan:
    """A range of a piece's rows."""

    piece: StoredArray
    start: int
    stop: int

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self.piece.usual_row_bytes


@dataclass(frozen=True, slots=True)
class Block:
    """Rows that are read and tested together."""

    row: int
    """The first, counted in its piece."""
    rows: int
    data: NDArray[np.uint8] | None
    """The bytes of the rows. None for a hole in a sparse file, whose rows are all zero."""
    pages: NDArray[np.uint8] | None = None
    """The whole pages of the file that hold `data`. None where the torn-page test does not apply."""
    lead: int = 0
    """Where `data` starts in `pages`."""
    null: NDArray[np.bool_] | None = None
    """Which rows are null or hold a null. In `data` they are zeros."""
    other_width: NDArray[np.bool_] | None = None
    """Which rows do not have the piece's shape. In `data` they are zeros."""
    samples: tuple[NDArray[np.uint8], NDArray[np.int64]] | None = None
    """For lists of any length: the bytes of all vectors, and the vector at which each row starts, then their number.
    In `data` each row is then a checksum of its vectors."""
    token_mismatch: NDArray[np.bool_] | None = None
    """Which rows do not have a vector for each of their token ids."""


@dataclass
class Bank:
    name: str
    pieces: list[StoredArray] = field(default_factory=list)
    """In the order of their global row numbers."""
    findings: Findings = field(default_factory=Findings)
    """What is wrong with the layout. Any error keeps the bank from being complete."""
    missing_rows: int = 0
    """How many rows it has fewer than the user expects."""
    missing_at_end: bool = False
    """Whether nothing suggests that those were lost from its middle."""
    id_column: str | None = None
    """The column or file whose ids were checked."""

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)
