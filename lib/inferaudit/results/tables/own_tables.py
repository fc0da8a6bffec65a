"""Reading someone's own table with no `--column`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import polars as pl

from inferaudit.results.detect import UNKNOWN
from inferaudit.results.metric import RATES
from inferaudit.results.parsed import Parsed
from inferaudit.results.tables.column_words import is_figure, named
from inferaudit.results.tables.columns import ColumnMap, guessed_map, parse_rows
from inferaudit.results.tables.guess import guess_columns
from inferaudit.results.tables.hints import doubt
from inferaudit.results.tables.request_columns import request_sources
from inferaudit.results.tables.request_runs import request_runs
from inferaudit.results.tables.sheets import Sheet, frame_of, open_sheet, tables_of, text_frame
from inferaudit.results.tables.summary_rows import without_summaries
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import cell_numbers
from inferaudit.runtime.text.csv_table import Row
from inferaudit.runtime.text.dates import run_date

_TOTALS = {"completed", "output_tokens"}
_MIN_SAMPLES, _MAX_INTERVAL_S = 10, 15


def read_own_table(file: File, max_bytes: int) -> list[Parsed] | str:
    """Return the file's runs, or why it is skipped. Raises DamagedFile only if its columns are named like figures."""
    is_aiperfs = file.name.lower().startswith("profile_export")  # its other exports restate the runs that we read
    if is_aiperfs or (sheet := open_sheet(file)) is None or not sheet.may_hold_figures:
        return UNKNOWN
    may_be_requests = sheet.layout in ("csv", "jsonl", "parquet") and request_sources(sheet.names)
    if may_be_requests and (runs := _of_requests(frame_of(sheet, max_bytes))):
        return runs
    if not any(map(is_figure, sheet.names)) and sheet.layout in ("csv", "parquet", "markdown"):
        return UNKNOWN
    outcomes = [_of_rows(sheet, rows) for rows in tables_of(sheet, max_bytes) if rows]
    reason = next((outcome for outcome in outcomes if isinstance(outcome, str) and outcome != UNKNOWN), UNKNOWN)
    return [parsed for outcome in outcomes if not isinstance(outcome, str) for parsed in outcome] or reason


def _of_requests(frame: pl.DataFrame) -> list[Parsed] | str | None:
    sources = request_sources(frame.columns)
    return request_runs(frame, sources) if sources else None


def _of_rows(sheet: Sheet, rows: list[Row]) -> list[Parsed] | str:
    names = list(dict.fromkeys(name for row in rows for name in row.values))
    if sheet.layout in ("json", "jsonl") and request_sources(names) and (runs := _of_requests(text_frame(rows))):
        return runs
    if not (figures := list(filter(is_figure, names))):
        return UNKNOWN
    marks = cell_numbers.table_marks(
        (row.values.get(name) for row in rows for name in figures),
        (cell for row in rows for cell in row.values.values()),
        sheet.header.delimiter if sheet.header else None,
    ) or ({"."} if sheet.layout == "markdown" else set())
    guess = guess_columns(rows, marks, {})
    columns = guessed_map(guess, ColumnMap(()))
    if "duration_s" not in guess.columns and _is_series(rows, names):
        return "its rows are samples over time, not runs"
    has_rate = guess.columns.keys() & RATES or ("duration_s" in guess.columns and guess.columns.keys() & _TOTALS)
    if guess.rivals and not has_rate:
        return doubt(guess)
    if not has_rate and not any(column.kind == "latency" for column in columns.columns):
        return UNKNOWN
    measured = {column.source for column in columns.columns if column.is_measured}
    if sheet.layout in ("csv", "markdown"):
        rows = without_summaries(rows, measured, set(guess.columns.values()) - measured, marks)
    runs = parse_rows(sheet.file.path, [row for row in rows if measured & row.values.keys()], columns, marks)
    if guess.rivals and runs:
        runs[0].warnings["doubtful_column"] = doubt(guess)
    return runs or UNKNOWN


def _is_series(rows: Sequence[Row], names: Sequence[str]) -> bool:
    """Whether the rows follow each other within seconds, as a monitor's do."""
    clocks = ("timestamp unix? s? utc?", "time s?", "ts", "t s?", "step", "duration s? time?", "datetime")
    for name in named(names, *clocks) if len(rows) >= _MIN_SAMPLES else ():
        times = [time for row in rows if (time := _seconds(row.values.get(name))) is not None]
        steps = [later - earlier for earlier, later in pairwise(times)]
        if steps and sum(step > 0 for step in steps) > 0.9 * len(steps) and median(steps) <= _MAX_INTERVAL_S:
            return True
    return False


def _seconds(cell: object) -> float | None:
    if numbers := cell_numbers.readings(cell, {"."}):
        return max(numbers) / (1e3 if max(numbers) > 1e12 else 1)
    return date.timestamp() if (date := run_date(cell)) else None
