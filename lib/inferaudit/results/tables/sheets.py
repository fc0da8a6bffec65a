"""Opening a table whose columns nobody has named: first its names, from a few bytes, and then its rows."""

from __future__ import annotations

import io
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import polars as pl
import polars.selectors as cs

from inferaudit.errors import DamagedFile
from inferaudit.results.tables.column_words import is_figure, latency_of, words_of
from inferaudit.results.tables.json_rows import rows_in
from inferaudit.results.tables.markdown import markdown_tables
from inferaudit.results.tables.table_files import is_json
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import parse_documents, read_text
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import cell_numbers, csv_table
from inferaudit.runtime.text.csv_table import Header, Row

HEAD_BYTES = 2**18
_MAX_WIDE_BYTES = 2**28
_MAX_FOOTER_BYTES = 2**24


@dataclass(frozen=True)
class Sheet:
    file: File
    layout: Literal["csv", "json", "jsonl", "parquet", "markdown"]
    names: list[str]
    """Of JSON, the keys near its start, at any depth. Of Markdown, the cells near its start."""
    header: Header | None = None

    @property
    def may_hold_figures(self) -> bool:
        return any(is_figure(name) or latency_of(words_of(name)) or _is_time(name) for name in self.names)


def _is_time(name: str) -> bool:
    return bool(words_of(name) & {"duration", "end"})


def open_sheet(file: File) -> Sheet | None:
    """None if the file is no table."""
    name = file.name.lower()
    if name.endswith(".parquet"):
        return Sheet(file, "parquet", _parquet_names(file))
    head = storage.head(file, HEAD_BYTES).decode("utf-8", errors="replace")
    if name.endswith(".md"):
        return Sheet(file, "markdown", [name for rows in markdown_tables(head) for name in rows[0].values])
    if is_json(head):
        keys = list(dict.fromkeys(re.findall(r'"([^"\n\\]{1,80})"\s*:', head)))
        return Sheet(file, "jsonl" if re.match(r"\s*\{.*\}\s*\n\s*\{", head) else "json", keys)
    if not name.endswith((".csv", ".tsv")) or "\0" in head:
        return None
    if "\n" not in head and file.size > HEAD_BYTES:  # the header of a very wide table
        head = read_text(file, _MAX_WIDE_BYTES)
    headers = (row for row in csv_table.possible_headers(head) if not any(map(cell_numbers.possible_marks, row.names)))
    header = max(headers, key=lambda header: len(list(filter(None, header.names))), default=None)
    return Sheet(file, "csv", list(filter(None, header.names)), header) if header and len(header.names) > 1 else None


def _parquet_names(file: File) -> list[str]:
    """Read only the footer: the file may be a bank of many gigabytes."""
    if file.size > 12 and not file.codec:
        length = int.from_bytes(storage.read(file, file.size - 8, file.size - 4), "little")
        if length < min(_MAX_FOOTER_BYTES, file.size - 8):
            footer = storage.read(file, file.size - 8 - length, file.size)
            with suppress(pl.exceptions.PolarsError):
                return list(pl.read_parquet_schema(io.BytesIO(b"PAR1" + footer)))
    return []


def tables_of(sheet: Sheet, max_bytes: int) -> list[list[Row]]:
    """Return the rows, with flat keys. Only Markdown has several tables. Raises DamagedFile."""
    path = sheet.file.path
    if sheet.layout == "parquet":
        frame = frame_of(sheet, max_bytes)
        return [[Row(values, number) for number, values in enumerate(frame.iter_rows(named=True), 1)]]
    text = read_text(sheet.file, max_bytes)
    if sheet.layout == "markdown":
        return list(markdown_tables(text))
    if sheet.header:
        read = list(csv_table.csv_rows(path, text, sheet.header, is_figure))
        if len(read) > 1 and not read[-1][1] and not text.endswith("\n"):
            raise csv_table.cut_row(path, read[-1][0])
        return [[row for row, _ in read]]
    documents = (
        item
        for whole in parse_documents(path, text)
        for item in (whole.items() if type(whole.value) is list else [whole])
    )
    return [[Row(cells, document.line) for document in documents for cells in rows_in(document.value)]]


def text_frame(rows: list[Row]) -> pl.DataFrame:
    names = dict.fromkeys((name for row in rows for name in row.values), pl.String)
    cells = {name: [None if (cell := row.values.get(name)) is None else str(cell) for row in rows] for name in names}
    return pl.DataFrame(cells, schema=names)


def frame_of(sheet: Sheet, max_bytes: int) -> pl.DataFrame:
    """Read a CSV, JSONL or Parquet file in one call, with flat names. Raises DamagedFile."""
    file = sheet.file
    if file.size > max_bytes:
        raise DamagedFile(file.path, f"the table is over the limit of {max_bytes:,} bytes")
    is_binary = sheet.layout == "parquet"
    content = storage.read(file, 0, file.size) if is_binary else read_text(file, max_bytes).encode()
    try:
        if is_binary:
            frame = pl.read_parquet(io.BytesIO(content))
        elif header := sheet.header:
            frame = pl.read_csv(content, separator=header.delimiter, skip_lines=header.line - 1, infer_schema=False)
            first = pl.first()  # scripts that append to a file often repeat the header
            frame = frame.filter(first.ne_missing(frame.columns[0]), ~pl.all_horizontal(pl.all().is_null()))
        else:
            frame = pl.read_ndjson(io.BytesIO(content), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        if is_binary:
            raise DamagedFile(file.path, "not valid Parquet") from None
        return text_frame(tables_of(sheet, max_bytes)[0])  # slow, but it takes mixed types and names a damaged line
    while structs := [name for name, kind in frame.schema.items() if kind == pl.Struct]:
        fields = (pl.col(name).name.prefix_fields(f"{name}.") for name in structs)
        frame = frame.with_columns(fields).unnest(structs)
    frame = frame.select(~cs.nested() & ~cs.binary() & ~cs.duration())
    return frame.rename({name: name.strip() for name in frame.columns if name.strip() not in frame.columns})
