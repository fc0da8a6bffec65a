"""Named arrays in a file, and the rows of those that must be decoded."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from inferaudit.bank.formats.access import Undecodable, decoding
from inferaudit.bank.reading.headers import FileContents, Wanted, choose
from inferaudit.bank.reading.pieces import ITEM_BYTES, Block, RowSpan, StoredArray
from inferaudit.runtime import cancel
from inferaudit.runtime.storage import File
from inferaudit.stats.arithmetic import ceil_div
from inferaudit.text import listed

_BLOCK_BYTES = 4 * 2**20
_ADVICE = "Save features as dense arrays of float16, bfloat16, float32 or float64, or pick one with --tensor."
Read = Callable[[int, int], Any]
"""Returns a range of an array's bytes, as they would lie in row-major order."""


class Encoding(Protocol):
    """How an array that is not plain bytes in its file is read."""

    @property
    def unit_bytes(self) -> int:
        """How many of its bytes decode as one."""

    def open(self, file: File) -> AbstractContextManager[Read]: ...


@dataclass(frozen=True, slots=True)
class Array:
    shape: tuple[int, ...]
    dtype: str
    """As NumPy names it."""
    place: int | Encoding
    """The offset of its values, if they lie in the file as they are."""
    big_endian: bool = False


def describe(
    contents: FileContents, arrays: Mapping[str, Array], unread: Mapping[str, str], wanted: Wanted
) -> FileContents:
    """Add the arrays that hold features. `unread` says, by name, what else may hold some."""
    unread = {**unread, **{name: array.dtype for name, array in arrays.items() if _is_other_float(array.dtype)}}
    missed = [f"{name or 'it'} ({what})" for name, what in unread.items() if wanted.tensor in {None, name}]
    contents.shapes |= {name: array.shape for name, array in arrays.items()}
    # One number for each vector is a label or a score.
    labels = {array.shape[:1] for array in arrays.values() if len(array.shape) > 1 and "float" in array.dtype}
    held = {
        name: (array.dtype, len(array.shape) > 1)
        for name, array in arrays.items()
        if array.shape and (array.shape not in labels or name == wanted.tensor)
    }
    chosen = choose(contents, held, wanted, "array")
    reason = f"{listed(missed, 5)} cannot be read. {_ADVICE}"
    if missed and not chosen:
        return contents.refused(reason, no_floats=True, may_hold_vectors=True)
    if missed:
        contents.findings.error("unread_array", reason, contents.file.path)
    for name, dtype in chosen.items():
        array = arrays[name]
        contents.add(name, array.place if isinstance(array.place, int) else 0, array.shape, dtype, array.big_endian)
        if not isinstance(array.place, int) and name in contents.pieces:
            contents.pieces[name] = replace(contents.pieces[name], reader=_Decoder(array.place))
    return contents


def _is_other_float(dtype: str) -> bool:
    return dtype.startswith(("float", "complex")) and dtype not in ITEM_BYTES


@dataclass(frozen=True, slots=True)
class _Decoder:
    encoding: Encoding

    def _unit_rows(self, piece: StoredArray) -> int:
        return max(1, self.encoding.unit_bytes // piece.row_bytes)

    def edges(self, piece: StoredArray, step: int) -> Sequence[int]:
        step += -step % self._unit_rows(piece)
        return range(step, piece.rows + 1, step)

    def blocks(self, spans: Sequence[RowSpan]) -> Iterator[tuple[int, Block]]:
        with suppress(Undecodable), decoding(), self.encoding.open(spans[0].piece.file) as read:
            for index, span in enumerate(spans):
                unit = self._unit_rows(span.piece)
                most = max(1, _BLOCK_BYTES // span.piece.row_bytes)
                for start, stop in _cut(span.start, span.stop, most // unit * unit or most):
                    yield from ((index, block) for block in _blocks(read, span.piece, start, stop, unit))


def _cut(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """Cut a range at the multiples of `step`."""
    return pairwise([start, *range(start - start % step + step, stop, step), stop] if start < stop else [])


def _blocks(read: Read, piece: StoredArray, start: int, stop: int, unit: int) -> Iterator[Block]:
    """Read rows at once. If that fails, read each unit alone, and leave out those that fail."""
    cancel.check()
    try:
        with decoding():
            data = np.frombuffer(read(piece.offset_of(start), piece.offset_of(stop)), np.uint8)
    except Undecodable:
        parts = list(_cut(start, stop, unit))
        for part in parts if len(parts) > 1 else ():
            yield from _blocks(read, piece, *part, unit)
        return
    if len(data) == (stop - start) * piece.row_bytes:
        yield Block(start, stop - start, data)


def bytes_of(array: Any, start: int, stop: int) -> Any:
    """Read a range of the row-major bytes of anything that is sliced as NumPy's arrays are."""
    index: list[int] = []
    for axis in range(len(array.shape)):
        step_bytes = math.prod(array.shape[axis + 1 :]) * array.dtype.itemsize
        first, end = start // step_bytes, ceil_div(stop, step_bytes)
        start, stop = start - first * step_bytes, stop - first * step_bytes
        if end - first > 1 or axis == len(array.shape) - 1:
            break
        index.append(first)
    values = np.ascontiguousarray(array[(*index, slice(first, end))], array.dtype)
    return values.reshape(-1).view(np.uint8)[start:stop]
