"""Records saved as Parquet, read as their JSONL would be. A row's number stands for its line, and null for no key."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

import polars as pl
import pyarrow as pa

from inferaudit.errors import DamagedFile
from inferaudit.models import EXACT_BELOW
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.decode.jsonl import MAX_BAD_LINES, decode
from inferaudit.runtime.decode.records import JsonLines, Tally
from inferaudit.runtime.decode.shards import Shard, is_parquet
from inferaudit.runtime.storage import File, seekable

UNREADABLE_PARQUET = "it cannot be read as Parquet: it is cut or damaged"
_FRAME_ROWS, _HEAD_ROWS = 2**17, 16
# How much of a column is fetched at once, so that a large row group is not held whole.
_BUFFER_BYTES, _HEAD_BUFFER_BYTES = 2**22, 2**16


@dataclass(frozen=True)
class JsonLinesOrParquet:
    """For `scan`: `JsonLines`, where any file may be Parquet. A row group belongs to the shard in which it starts."""

    schema: pa.Schema

    def frames(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
        for are_parquet, run in groupby(range(len(shards)), lambda source: is_parquet(shards[source].file)):
            sources = list(run)
            if are_parquet:
                yield from _gathered(
                    frame.with_columns(source=pl.lit(source, pl.Int32))
                    for source in sources
                    for frame in _shard_frames(shards[source], self.schema, tallies[source])
                )
            else:
                span = slice(sources[0], sources[-1] + 1)
                for frame in JsonLines(self.schema).frames(shards[span], tallies[span]):
                    yield frame.with_columns(pl.col("source") + span.start) if span.start else frame


def _gathered(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small row groups and files, since each frame costs a job about as much as 20,000 rows do."""
    held, rows = [], 0
    for frame in frames:
        held.append(frame)
        if (rows := rows + frame.height) >= _FRAME_ROWS // 2:
            yield pl.concat(held, rechunk=True)
            held, rows = [], 0
    if held:
        yield pl.concat(held, rechunk=True)


def column_names(file: File) -> list[str]:
    """Raises DamagedFile."""
    with _as_damage(file):
        return list(_open(file, _HEAD_BUFFER_BYTES).schema_arrow.names)


def head_as_lines(file: File, columns: Iterable[str]) -> bytes:
    """Return the first rows as JSONL, with those of the columns that the file has. Raises DamagedFile."""
    with _as_damage(file):
        batches = _open(file, _HEAD_BUFFER_BYTES).iter_batches(_HEAD_ROWS, columns=list(columns), use_threads=False)
        return b"" if (first := next(batches, None)) is None else _as_lines(first)


def _open(file: File, buffer_bytes: int) -> Any:
    from pyarrow import parquet

    if file.codec:
        raise DamagedFile(file.path, "a Parquet file must be decompressed first")
    return parquet.ParquetFile(
        seekable.opened(file), buffer_size=buffer_bytes, pre_buffer=False, page_checksum_verification=True
    )


@contextmanager
def _as_damage(file: File, reason: str = UNREADABLE_PARQUET) -> Iterator[None]:
    """The library's own message is left out, since it may quote the file."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError):
        raise DamagedFile(file.path, reason) from None


def _shard_frames(shard: Shard, schema: pa.Schema, tally: Tally) -> Iterator[pl.DataFrame]:
    file = shard.file
    try:
        with _as_damage(file):
            parquet = _open(file, _BUFFER_BYTES)
            columns = list(_stored_columns(parquet.schema_arrow, schema))
            groups = _row_groups_in(parquet.metadata, shard)
    except DamagedFile as damage:
        if not shard.start:
            tally.findings.error("unreadable_file", damage.reason, tally.path, 1)
    else:
        for number, rows in groups.items():
            last_line = tally.lines + rows
            if not tally.given_up:
                batches = parquet.iter_batches(_FRAME_ROWS, [number], columns, use_threads=False)
                yield from _group_frames(file, batches, last_line, schema, tally)
            tally.lines = last_line
    if not storage.unchanged(file):
        raise storage.changed(file)


def _row_groups_in(metadata: Any, shard: Shard) -> dict[int, int]:
    """Return how many rows each of the shard's row groups has. Each group is in one shard, whatever it claims."""
    groups, start = {}, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        start = min(max(start, group.column(0).data_page_offset if group.num_columns else 0), shard.file.size - 1)
        if shard.start <= start < shard.stop:
            groups[number] = group.num_rows
    return groups


def _stored_columns(stored: Iterable[pa.Field], wanted: Iterable[pa.Field]) -> Iterator[str]:
    """Yield the dotted names of the columns that are both stored and wanted."""
    types = {field.name: field.type for field in wanted}
    for field in stored:
        if field.name not in types:
            continue
        if pa.types.is_struct(field.type) and pa.types.is_struct(types[field.name]):
            yield from (f"{field.name}.{inner}" for inner in _stored_columns(field.type, types[field.name]))
        else:
            yield field.name


def _group_frames(
    file: File, batches: Iterable[pa.RecordBatch], last_line: int, schema: pa.Schema, tally: Tally
) -> Iterator[pl.DataFrame]:
    """Yield a row group's records. Damage loses the rest of the group, and no other."""
    reason = "the Parquet data is damaged from this row to the end of its row group"
    try:
        with _as_damage(file, reason):
            for batch in batches:
                cancel.check()
                yield _records(batch, schema, tally)
                if tally.rejected > MAX_BAD_LINES:
                    tally.give_up()
                    return
        if tally.lines != last_line:
            raise DamagedFile(file.path, reason)
    except DamagedFile as damage:
        tally.findings.error("unreadable_file", damage.reason, tally.path, tally.lines + 1)


def _records(batch: pa.RecordBatch, schema: pa.Schema, tally: Tally) -> pl.DataFrame:
    """Rows with other types than the schema's go through the JSONL decoder, which accepts them or says why not."""
    batch.validate(full=True)
    first, stop = tally.lines + 1, tally.lines + 1 + len(batch)
    try:
        columns = _as_fields(dict(zip(batch.schema.names, batch.columns, strict=True)), schema, len(batch))
    except (TypeError, pa.ArrowInvalid):
        decoded = decode(_as_lines(batch), schema, first)
        for bad in decoded.bad:
            tally.reject(bad)
        frame = pl.DataFrame(decoded.table)
    else:
        frame = pl.DataFrame(pa.Table.from_arrays(columns, schema=schema))
        frame = frame.with_columns(line=pl.int_range(first, stop, dtype=pl.Int64))
    tally.lines += len(batch)
    tally.read += frame.height
    return frame


def _as_fields(stored: dict[str, pa.Array], wanted: Iterable[pa.Field], rows: int) -> list[pa.Array]:
    return [
        _as_type(stored[field.name], field.type) if field.name in stored else pa.nulls(rows, field.type)
        for field in wanted
    ]


def _as_type(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Raises TypeError or ArrowInvalid, unless every value stays what it is."""
    types, stored = pa.types, values.type
    if stored == wanted:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), wanted)
    if types.is_dictionary(stored):
        return _as_type(values.dictionary_decode(), wanted)
    if types.is_struct(stored) and types.is_struct(wanted):
        inner = _as_fields(dict(zip(stored.names, values.flatten(), strict=True)), wanted, len(values))
        return pa.StructArray.from_arrays(inner, fields=list(wanted))
    if types.is_floating(stored) and types.is_integer(wanted) and (pl.Series(values).abs() >= EXACT_BELOW).any():
        raise TypeError("a float this large has lost digits")
    are_numbers = all(types.is_integer(kind) or types.is_floating(kind) for kind in (stored, wanted))
    if are_numbers or (stored in (pa.large_string(), pa.string_view()) and wanted == pa.string()):
        return values.cast(wanted)
    raise TypeError("the column has another type")


def _as_lines(batch: pa.RecordBatch) -> bytes:
    rows = ({key: value for key, value in row.items() if value is not None} for row in batch.to_pylist())
    return "".join(json.dumps(row, default=_as_text) + "\n" for row in rows).encode()


def _as_text(value: Any) -> str:
    """`pyarrow.json` reads text that looks like a date as a timestamp."""
    return value.isoformat().removesuffix("T00:00:00") if isinstance(value, datetime) else str(value)
