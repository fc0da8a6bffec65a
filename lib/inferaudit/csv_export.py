"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import polars as pl

from inferaudit.runtime import storage

# Spreadsheets skip leading blanks, and some read the full-width signs too.
_FORMULA = r"^([\t\r\n]|[\s\p{C}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"


def write_csv(path: str, frame: pl.DataFrame) -> None:
    """Text that could run as a formula, in a cell or a header, gets a leading apostrophe. Null is an empty cell."""
    header = pl.DataFrame([frame.columns], orient="row")
    storage.write(path, [csv_lines(header), csv_lines(frame)])


def csv_lines(rows: pl.DataFrame) -> bytes:
    text = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
    # Text is always quoted, so that a semicolon in it does not start a new cell.
    safe = rows.with_columns(text.str.replace(_FORMULA, "'${1}"))
    return safe.write_csv(include_header=False, quote_style="non_numeric").encode()
