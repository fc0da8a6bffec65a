"""Ids and lists of rows as polars tables, which a bank with no ids has no need to load."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.bank import formats
from inferaudit.bank.formats.access import Undecodable, decoding
from inferaudit.bank.planning.beside import TEXT, WHOLE_FILE, SideFile
from inferaudit.bank.reading.blocks import read_blocks
from inferaudit.bank.reading.headers import Wanted
from inferaudit.bank.reading.pieces import RowSpan
from inferaudit.kinds.bank_suffixes import ARROW, PARQUET
from inferaudit.runtime import storage
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.seekable import opened

ALL_IDS = "ids"
_KEYS = 32
_UNREADABLE = (
    Undecodable,
    KeyError,
    ValueError,
    EOFError,
    RecursionError,
    pa.ArrowException,
    pl.exceptions.PolarsError,
)


def describe_text(file: File) -> SideFile:
    try:
        table = _text_table(file)
    except _UNREADABLE:
        return SideFile(file, None)
    return SideFile(file, (table.height,), tuple(table.columns))


def read_ids(files: Sequence[File], column: str) -> Keyed[list[str]]:
    """Return the paths of the files whose ids cannot be read, and the other ids as one table."""
    frames, unread = [], []
    for file in files:
        if (ids := _read_ids(file, column)) is None:
            unread.append(file.path)
        else:
            frame = ids.to_frame("id").with_row_index("row").drop_nulls()
            frames.append(frame.with_columns(file=pl.lit(file.uri, pl.Categorical)))
    return Keyed(unread, {ALL_IDS: pl.concat(frames).to_arrow()} if frames else {})


def ids_by_key(tables: list[pa.Table]) -> Keyed[None]:
    """Partition ids by their hash.

    The result must not be kept for a later run, since polars versions hash differently.
    """
    keyed = pl.concat([pl.DataFrame(table) for table in tables]).with_columns(key=pl.col("id").hash() % _KEYS)
    parts = keyed.partition_by("key", as_dict=True, include_key=False)
    return Keyed(None, {key: part.to_arrow() for (key,), part in parts.items()})


def later_copies(tables: list[pa.Table], firsts: dict[str, int]) -> bytes:
    """Return the rows whose id an earlier row has, as int64. `firsts` has the number of each file's first row."""
    repeated = pl.concat([pl.DataFrame(table) for table in tables]).filter(pl.col("id").is_duplicated())
    if repeated.is_empty():
        return b""
    row = pl.col("file").cast(pl.String).replace_strict(firsts, return_dtype=pl.Int64) + pl.col("row")
    ordered = repeated.select("id", row=row).sort("row")
    return ordered.filter(~pl.col("id").is_first_distinct())["row"].to_numpy().tobytes()


def _read_ids(file: File, column: str) -> pl.Series | None:
    """Return a column as text, so that shards of different types compare. None if it cannot be read."""
    try:
        with decoding():
            ids = _column(file, column)
        return ids.bin.encode("hex") if ids.dtype == pl.Binary else ids.cast(pl.String)
    except _UNREADABLE:
        return None


def _column(file: File, name: str) -> pl.Series:
    suffix = formats.suffix(file)
    if suffix in TEXT:
        return _text_table(file)[name]
    if suffix in PARQUET + ARROW:
        from inferaudit.bank.reading.columns import whole_column

        return pl.Series(whole_column(file, name, suffix in PARQUET))
    if not isinstance(values := _array(file, name), np.ndarray):
        return pl.Series(values, strict=False)
    is_number = values.dtype.kind in "iuf"
    return pl.Series(values.astype(values.dtype.newbyteorder("=")) if is_number else values.tolist())


def _array(file: File, name: str) -> Any:
    if formats.is_container(file):
        return formats.read_ids(file, name)
    if formats.suffix(file) == ".npy":
        with opened(file) as stream:
            return np.load(stream, allow_pickle=False)
    piece, dtype = formats.read_header(file, Wanted()).integers[name]
    blocks = (block for _, block in read_blocks([RowSpan(piece, 0, piece.rows)]))
    stored = b"".join(
        bytes(block.rows * piece.row_bytes) if block.data is None else block.data.tobytes() for block in blocks
    )
    return np.frombuffer(stored, dtype, piece.rows)


def _text_table(file: File) -> pl.DataFrame:
    stored = bytes(storage.read_range(file.uri, 0, file.size)).removeprefix(b"\xef\xbb\xbf").strip()
    suffix = formats.suffix(file)
    if suffix == ".txt" or not stored:
        return _plain([line for line in stored.decode().splitlines() if line.strip()])
    if suffix in (".csv", ".tsv"):
        separator, quote = (",", '"') if suffix == ".csv" else ("\t", None)
        first = stored.partition(b"\n")[0].strip()
        if separator.encode() not in first and any(character in b"0123456789" for character in first):
            return _plain(stored.decode().split())  # one column, with no header
        return pl.read_csv(stored, separator=separator, quote_char=quote, infer_schema=False)
    rows = (
        json.loads(stored) if suffix == ".json" else [json.loads(line) for line in stored.splitlines() if line.strip()]
    )
    if not isinstance(rows, list):
        raise ValueError("not a list of rows")
    if not all(isinstance(row, dict) for row in rows) or not rows:
        return _plain([str(row) for row in rows])
    names = [name for name, value in rows[0].items() if isinstance(value, int | str)]
    columns = {name: [None if row.get(name) is None else str(row[name]) for row in rows] for name in names}
    return pl.DataFrame(columns) if columns else _plain([None] * len(rows))


def _plain(values: list[str] | list[None]) -> pl.DataFrame:
    return pl.DataFrame({WHOLE_FILE: pl.Series(values, dtype=pl.String)})
