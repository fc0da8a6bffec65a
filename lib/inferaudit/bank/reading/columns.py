"""List columns in Parquet and Arrow files: their shape, and their rows as blocks."""

from __future__ import annotations

import io
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.bank.planning.sample_files import TOKEN_IDS, names_states
from inferaudit.bank.planning.unread import hides_vectors
from inferaudit.bank.reading import arrow_ipc
from inferaudit.bank.reading.headers import FileContents, Wanted, choose
from inferaudit.bank.reading.pieces import ITEM_BYTES, Block, ListColumn, RowSpan, StoredArray
from inferaudit.errors import RunFailed
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.storage import File

_TYPES = {"halffloat": "float16", "float": "float32", "double": "float64"}
_BATCH_BYTES = 2**20
SAMPLE_ROWS, _SAMPLE_VALUES = 64, 2**22
_VARIED_LENGTHS = 4


class _Undecodable(Exception):
    pass


@contextmanager
def _decoding(file: File) -> Iterator[None]:
    """Tell damaged content from a failing disk. pyarrow raises OSError for both, but only the disk's has an errno."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise RunFailed(f"{file.path}: {error.strerror}") from None
        raise _Undecodable(" ".join(str(error).split())[:120]) from None


class _Source(io.RawIOBase):
    """A local or remote file as pyarrow reads it. On reaching the first offset of `skip`, it goes on at the second."""

    def __init__(self, file: File, start: int = 0, skip: tuple[int, int] = (-1, -1)) -> None:
        self._file, self._at, self._skip = file, start, skip

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start = self._skip[1] if self._at == self._skip[0] else self._at
        stop = self._file.size if size < 0 else min(self._file.size, start + size)
        stored = storage.read_range(self._file.uri, start, stop)
        self._at = start + len(stored)
        return stored


def _open_parquet(file: File) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(
        pa.PythonFile(_Source(file), mode="r") if file.is_remote else pa.OSFile(file.uri),
        buffer_size=2**23 if file.is_remote else 2**20,  # so that a large row group is not held whole
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _open_arrow(file: File, stream_start: int | None, skip: tuple[int, int] = (-1, -1), only: int | None = None) -> Any:
    options = pa.ipc.IpcReadOptions(included_fields=None if only is None else [only], use_threads=False)
    source = pa.PythonFile(_Source(file, stream_start or 0, skip), mode="r")
    return (pa.ipc.open_file if stream_start is None else pa.ipc.open_stream)(source, options=options)


def list_levels(kind: pa.DataType) -> tuple[list[int | None], str]:
    """Return the length of each level of lists, where the type fixes it, and the type of the values."""
    lengths: list[int | None] = []
    while True:
        kind = getattr(kind, "storage_type", kind)
        if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            return lengths, _TYPES.get(str(kind), str(kind))
        lengths.append(getattr(kind, "list_size", None))
        kind = kind.value_type


def read_table(file: File, wanted: Wanted, is_parquet: bool) -> FileContents:
    contents = FileContents(file, is_table=True)
    try:
        with _decoding(file):
            _describe(contents, wanted, is_parquet)
    except _Undecodable as error:
        part = "Parquet footer" if is_parquet else "Arrow schema"
        return contents.damaged(f"the {part} is missing, cut or damaged ({error})")
    return contents


def _describe(contents: FileContents, wanted: Wanted, is_parquet: bool) -> None:
    file, value_counts = contents.file, Counter[str]()
    if is_parquet:
        reader = _open_parquet(file)
        groups = [reader.metadata.row_group(index) for index in range(reader.num_row_groups)]
        schema, rows, offsets, start = reader.schema_arrow, [group.num_rows for group in groups], list[int](), None
        for leaf in range(reader.metadata.num_columns):
            if (described := reader.schema.column(leaf)).max_repetition_level:
                value_counts[described.path] = sum(group.column(leaf).num_values for group in groups)
    else:
        start, rows, offsets, fault = arrow_ipc.index(file)
        schema = _open_arrow(file, start).schema
        if fault:
            contents.findings.error("cut_file", fault, file.path)
    total = sum(rows)
    lists = {field.name: nesting for field in schema if (nesting := list_levels(field.type))[0]}
    contents.shapes = shapes_of(schema, total)
    tokens = next(((name, schema.get_field_index(name)) for name in TOKEN_IDS if name in lists), None)
    dtypes = choose(contents, {name: (held, True) for name, (_, held) in lists.items()}, wanted, "list column")
    if contents.refusal:
        contents.may_hold_vectors |= wanted.tensor is None and hides_vectors(schema)
    for name, dtype in dtypes.items():
        if schema.names.count(name) > 1:
            contents.refused(f"several columns are named {name!r}. Rename all but one.")
            return
        levels = lists[name][0]
        token_ids = tokens if len(levels) > 1 and names_states(name) else None
        column = ListColumn(
            name, schema.get_field_index(name), (0, *accumulate(rows)), tuple(offsets), start, token_ids
        )
        values = next((count for path, count in value_counts.items() if f"{path}.".startswith(f"{name}.")), 0)
        first_rows = _arrays(file, column, 0, total, SAMPLE_ROWS)
        shape, vectors = row_shape(levels, first_rows, values / total if values and total else None)
        contents.add(name, 0, (total, *shape), dtype)
        if piece := contents.pieces.get(name):
            contents.pieces[name] = replace(piece, column=column, vectors=vectors)


def shapes_of(schema: pa.Schema, rows: int) -> dict[str, tuple[int, ...]]:
    return {
        field.name: (rows, 0) if list_levels(field.type)[0] or field.type.num_fields else (rows,) for field in schema
    }


def row_shape(
    levels: list[int | None], arrays: Iterator[tuple[int, pa.Array]], mean_width: float | None = None
) -> tuple[tuple[int, ...], int]:
    """Return a row's shape and 0. If rows vary in length, return a vector's shape and the usual vectors in a row."""
    if len(fixed := tuple(length for length in levels if length is not None)) == len(levels):
        return fixed, 0
    if not all(seen := _lengths_seen(arrays, mean_width)) or not seen:
        return (), 0
    shape = tuple(counts.most_common(1)[0][0] for counts in seen)
    if None in levels[:-1]:
        return shape[-1:], math.prod(shape[:-1])
    # Damage leaves most vectors at one width. Lists with no usual length hold a number or more for each token.
    if len(seen) == 1 and len(seen[0]) >= _VARIED_LENGTHS and 2 * seen[0][shape[0]] <= seen[0].total():
        return (1,), max(seen[0])
    return shape, 0


def _lengths_seen(arrays: Iterator[tuple[int, pa.Array]], mean_width: float | None) -> list[Counter[int]]:
    """Count the lengths at each level of lists in the first rows, leaving out empty lists."""
    seen: list[Counter[int]] = []
    sampled = 0
    for _, array in arrays:
        sampled += len(array)
        seen = seen or [Counter() for _ in list_levels(array.type)[0]]
        for counts in seen:
            lengths, array = _unnest(array)
            counts.update(lengths[lengths > 0].tolist())
        sampled += len(array)
        if all(seen):
            width = math.prod(counts.most_common(1)[0][0] for counts in seen)
            # Parquet states how many values there are. If that agrees, the first rows are typical.
            agrees = abs(width - mean_width) < 0.5 if mean_width else seen[0].total() >= 16 * SAMPLE_ROWS
            if agrees or sampled > _SAMPLE_VALUES:
                break
    return seen


def whole_column(file: File, name: str, is_parquet: bool) -> pa.ChunkedArray:
    if is_parquet:
        return _open_parquet(file).read([name], use_threads=False).column(name)
    start = arrow_ipc.index(file)[0]
    return _open_arrow(file, start, only=_open_arrow(file, start).schema.get_field_index(name)).read_all().column(name)


def _arrays(file: File, column: ListColumn, start: int, stop: int, rows: int) -> Iterator[tuple[int, pa.Array]]:
    """Yield a range of a column in arrays of at most `rows`, each with its first row. Skip what cannot be decoded."""
    parquet = None
    for group in range(bisect_right(column.starts, start) - 1, len(column.starts) - 1):
        row, end = column.starts[group], min(stop, column.starts[group + 1])
        if row >= stop:
            return
        with suppress(_Undecodable), _decoding(file):
            if column.offsets:
                batches = [_record_batch(file, column, group)]
            else:
                parquet = parquet or _open_parquet(file)
                batches = parquet.iter_batches(rows, [group], [column.name], use_threads=False)
            for batch in batches:
                array = batch.column(column.name)
                for at in range(max(row, start), min(end, row + len(array)), rows):
                    cancel.check()
                    yield at, array.slice(at - row, min(rows, end - at))
                if (row := row + len(array)) >= end:
                    break


def _record_batch(file: File, column: ListColumn, group: int) -> pa.RecordBatch:
    if column.stream_start is None:
        batch = _open_arrow(file, None, only=column.index).get_batch(group)
    else:
        skip = column.offsets[0], column.offsets[group]
        batch = next(iter(_open_arrow(file, column.stream_start, skip, column.index)), None)
    if batch is None:
        raise _Undecodable
    batch.validate(full=True)
    return batch


def _values(array: pa.Array, dtype: str, extra: int = 0) -> NDArray[Any]:
    """View the second buffer of an array: the offsets of lists, or the values themselves."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array) + extra)[array.offset :]


def _nulls(array: pa.Array) -> NDArray[np.bool_]:
    valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return np.asarray(valid[array.offset :][: len(array)] == 0)


def _unnest(array: pa.Array) -> tuple[NDArray[Any], pa.Array]:
    """Return the length of each list, 0 for a null one, and their elements."""
    array = getattr(array, "storage", array)
    if not len(array):
        return np.zeros(0, int), array.values.slice(0, 0)
    if isinstance(array, pa.FixedSizeListArray):
        offsets = np.arange(array.offset, array.offset + len(array) + 1) * array.type.list_size
    else:
        offsets = _values(array, "i8" if isinstance(array, pa.LargeListArray) else "i4", extra=1)
    if array.null_count:
        return np.where(_nulls(array), 0, np.diff(offsets)), array.flatten()
    return np.diff(offsets), array.values.slice(int(offsets[0]), int(offsets[-1] - offsets[0]))


def block_of(row: int, array: pa.Array, piece: StoredArray, token_counts: NDArray[Any] | None) -> Block:
    block = _sample_block(row, array, piece) if piece.vectors else _fixed_block(row, array, piece)
    if token_counts is None:
        return block
    return replace(block, token_mismatch=~(np.array(axis_lengths(array)[:-1]) == token_counts).any(axis=0))


def _fixed_block(row: int, array: pa.Array, piece: StoredArray) -> Block:
    rows, item = len(array), f"u{ITEM_BYTES[piece.dtype]}"
    null, other_width = np.zeros(rows, bool), np.zeros(rows, bool)
    edges = np.arange(rows + 1)  # where each row starts in `array`, as that is unnested
    for size in (*(piece.shape or [1]), None):
        if array.null_count:
            null[np.searchsorted(edges, np.flatnonzero(_nulls(array)), "right") - 1] = True
        if size is not None:
            lengths, array = _unnest(array)
            other_width[np.searchsorted(edges, np.flatnonzero(lengths != size), "right") - 1] = True
            edges = np.append(0, np.cumsum(lengths))[edges]
    if not (bad := null | other_width).any():
        return Block(row, rows, _values(array, item).view(np.uint8))
    data = np.zeros((rows, piece.width), item)
    if not bad.all():
        data[~bad] = _values(array, item)[np.repeat(~bad, np.diff(edges))].reshape(-1, piece.width)
    return Block(row, rows, data.reshape(-1).view(np.uint8), null=null, other_width=other_width & ~null)


def _sample_block(row: int, array: pa.Array, piece: StoredArray) -> Block:
    """Make a block of rows that hold any number of vectors, but not none."""
    rows, item, depth = len(array), f"u{ITEM_BYTES[piece.dtype]}", len(list_levels(array.type)[0])
    null, other_width = np.zeros(rows, bool), np.zeros(rows, bool)
    edges = np.arange(rows + 1)
    for level in range(depth + 1):
        if array.null_count:
            null[np.searchsorted(edges, np.flatnonzero(_nulls(array)), "right") - 1] = True
        if level < depth:
            lengths, array = _unnest(array)
            wrong = lengths != piece.width if 0 < level == depth - 1 else lengths == 0
            other_width[np.searchsorted(edges, np.flatnonzero(wrong), "right") - 1] = True
            edges = np.append(0, np.cumsum(lengths))[edges]
    good, sizes = ~(null | other_width), np.diff(edges)
    values = _values(array, item) if good.all() else _values(array, item)[np.repeat(good, sizes)]
    edges = np.append(0, np.cumsum(sizes * good)) // piece.width
    sums = np.zeros((rows, piece.width), item)
    sums[good] = np.add.reduceat(values.reshape(-1, piece.width), edges[:-1][good], dtype=item)
    data, samples = sums.reshape(-1).view(np.uint8), (values.view(np.uint8), edges)
    return Block(row, rows, data, null=null, other_width=other_width & ~null, samples=samples)


def _token_counts(span: RowSpan, column: ListColumn, name: str, index: int) -> NDArray[Any]:
    """Count the token ids of each row. That is -1 where they cannot be decoded."""
    counts, ids = np.full(span.stop - span.start, -1), replace(column, name=name, index=index)
    for row, array in _arrays(span.piece.file, ids, span.start, span.stop, 16 * SAMPLE_ROWS):
        counts[row - span.start :][: len(array)] = axis_lengths(array)[-1]
    return counts


def axis_lengths(array: pa.Array) -> list[NDArray[Any]]:
    """For each level of lists, the length of each row's first list there."""
    by_level, firsts = [], np.arange(len(array))
    for _ in list_levels(array.type)[0]:
        lengths, array = _unnest(array)
        by_level.append(np.append(lengths, 0)[firsts])
        firsts = np.append(0, np.cumsum(lengths))[firsts]
    return by_level


def column_blocks(span: RowSpan, column: ListColumn) -> Iterator[Block]:
    piece, rows = span.piece, max(1, _BATCH_BYTES // span.piece.usual_row_bytes)
    tokens = _token_counts(span, column, *column.token_ids) if column.token_ids else None
    for row, array in _arrays(piece.file, column, span.start, span.stop, rows):
        yield block_of(row, array, piece, None if tokens is None else tokens[row - span.start :][: len(array)])
