"""Finding the rows of a file that are runs, given the columns that a run must have."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from inferaudit.errors import DamagedFile
from inferaudit.results.detect import may_be_table, why_unreadable
from inferaudit.results.tables import table_files
from inferaudit.results.tables.sheets import HEAD_BYTES, open_sheet, tables_of
from inferaudit.results.tables.summary_rows import without_summaries
from inferaudit.results.tables.table_files import ABSENT, lookup
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import Document, parse_documents, read_text
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import cell_numbers, csv_table
from inferaudit.runtime.text.csv_table import Row, folded

NOT_A_TABLE = "not a CSV, JSON or JSONL table"
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_PLAIN_SUFFIXES = ("", ".txt", ".dat", ".tab")


class RunRows(NamedTuple):
    rows: list[Row]
    decimal_marks: set[str]


def rows_with(file: File, sources: Sequence[str], figures: Sequence[str], max_bytes: int) -> RunRows | str:
    """Return the file's runs if it has all the sources, or the reason to skip it. `figures` are the measured ones."""
    if (name := file.name.lower()).endswith((".parquet", ".md")):
        return _other_rows(file, sources, max_bytes)
    start = storage.head(file, HEAD_BYTES)
    if may_be_table(file) and (reason := why_unreadable(start, is_whole=len(start) < HEAD_BYTES)):
        raise DamagedFile(file.path, reason, 1)
    head = start.decode("utf-8", errors="replace")
    if table_files.is_json(head) or name.endswith(_JSON_SUFFIXES):
        records = _json_rows(file, head, sources, max_bytes)
        return records if isinstance(records, str) else RunRows(records, _decimal_marks(records, figures, None))
    if not may_be_table(file) and os.path.splitext(name)[1] not in _PLAIN_SUFFIXES:
        return NOT_A_TABLE  # a script that writes the header, or notes that quote the table
    header, lacking = csv_table.find_header(head, sources)
    if header is None or lacking:
        return _lacks(lacking) if header or may_be_table(file) else NOT_A_TABLE
    columns = {}
    for source in sources:
        if (column := table_files.key_of(dict.fromkeys(header.names), source)) is None:
            raise DamagedFile(file.path, f"several columns could be {source!r}: spell one exactly", header.line)
        columns[source] = column
    text = read_text(file, max_bytes)
    read = list(csv_table.csv_rows(file.path, text, header, lambda name: folded(name) in map(folded, sources)))
    if not (rows := [row for row, _ in read]):
        raise DamagedFile(file.path, "the table has a header, but no rows", header.line)
    marks, measured = _decimal_marks(rows, figures, header.delimiter), {columns[source] for source in figures}
    runs = without_summaries(rows, measured, set(columns.values()) - measured, marks)
    cut_lines = {row.line for row, is_whole in read if not is_whole}
    for row in runs:
        if row.line in cut_lines:
            raise csv_table.cut_row(file.path, row)
    return RunRows(runs, marks)


def _other_rows(file: File, sources: Sequence[str], max_bytes: int) -> RunRows | str:
    """The rows of a Parquet file, or of those tables of a Markdown page that have the sources."""
    if (sheet := open_sheet(file)) is None or not sheet.names:
        return NOT_A_TABLE
    if lacking := [source for source in sources if not table_files.key_of(dict.fromkeys(sheet.names), source)]:
        return _lacks(lacking)
    tables = (rows for rows in tables_of(sheet, max_bytes) if rows)
    rows = [row for table in tables if all(lookup(table[0].values, s) is not ABSENT for s in sources) for row in table]
    return RunRows(rows, _decimal_marks(rows, sources, None) or {"."}) if rows else _lacks(sources)


def _decimal_marks(rows: Sequence[Row], figures: Sequence[str], delimiter: str | None) -> set[str]:
    measured = (lookup(row.values, source) for row in rows for source in figures)
    return cell_numbers.table_marks(measured, (cell for row in rows for cell in row.values.values()), delimiter)


def _lacks(sources: Sequence[str]) -> str:
    return f"it lacks {', '.join(dict.fromkeys(sources))}, which --column names"


def _json_rows(file: File, head: str, sources: Sequence[str], max_bytes: int) -> list[Row] | str:
    documents: list[Document] = []
    with suppress(DamagedFile):  # the head may end within a document
        documents.extend(parse_documents(file.path, head))
    if len(documents) > 100 and (lacking := _best_rows(documents, sources)[1]) and not _mentions(head, lacking):
        return _lacks(lacking)  # a log of requests or steps, which may be far too large to read
    in_head, documents = documents, []
    try:
        documents.extend(parse_documents(file.path, read_text(file, max_bytes)))
    except DamagedFile as damage:
        documents = documents or in_head
        lacking = _best_rows(documents, sources)[1]
        # With no whole record to judge by, a JSON file may be a result that was cut before its figures.
        may_be_result = not documents and file.name.lower().endswith(_JSON_SUFFIXES)
        if may_be_result or not lacking or _mentions(head, lacking):
            raise
        return _lacks(lacking) if documents else f"{NOT_A_TABLE} ({damage.reason})"
    rows, lacking = _best_rows(documents, sources)
    return _lacks(lacking) if lacking else rows


def _mentions(text: str, sources: Sequence[str]) -> bool:
    return len(table_files.mentioned(text, sources)) == len(sources)


def _best_rows(documents: Sequence[Document], sources: Sequence[str]) -> tuple[list[Row], list[str]]:
    """Read each document in the layout that has the most sources. Also return what the fullest row lacks."""
    rows, lacking = [], list(sources)
    for document in documents:
        chosen, chosen_lacks = [Row({}, document.line)], list(sources)
        for number, layout in enumerate(table_files.json_layouts(document)):
            lacks = min(
                ([source for source in sources if lookup(row.values, source) is ABSENT] for row in layout),
                key=len,
                default=list(sources),
            )
            if not number or len(lacks) < len(chosen_lacks):
                chosen, chosen_lacks = layout, lacks
            if not lacks:
                break
        rows += chosen
        lacking = min(lacking, chosen_lacks, key=len)
    return rows, lacking
