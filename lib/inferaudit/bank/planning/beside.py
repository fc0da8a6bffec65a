"""What lies beside the vectors: the rows and the columns of a file of ids or metadata."""

from __future__ import annotations

from dataclasses import dataclass

from inferaudit.bank import formats
from inferaudit.bank.reading.headers import Wanted
from inferaudit.kinds.bank_suffixes import ARROW, PARQUET
from inferaudit.runtime.storage import File

TEXT = (".txt", ".jsonl", ".json", ".csv", ".tsv")
SUFFIXES = (".npy", *PARQUET, *ARROW, *TEXT)
WHOLE_FILE = ""
"""The name of the one column in a plain list."""


@dataclass(frozen=True, slots=True)
class SideFile:
    file: File
    shape: tuple[int, ...] | None
    """Its rows come first. None if it cannot be read as rows."""
    columns: tuple[str, ...] = ()
    """Those that could hold ids: one number or text to a row."""


def describe(file: File) -> SideFile:
    if formats.suffix(file) in TEXT:
        from inferaudit.bank.checks.id_tables import describe_text

        return describe_text(file)
    shapes = formats.read_header(file, Wanted()).shapes
    columns = tuple(name for name, shape in shapes.items() if len(shape) == 1)
    return SideFile(file, next(iter(shapes.values()), None) or None, columns)
