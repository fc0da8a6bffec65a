"""Write the rows, a bucket at a time."""

from __future__ import annotations

import io
from collections.abc import Iterator

import polars as pl

from inferaudit import signatures
from inferaudit.csv_export import csv_lines
from inferaudit.runtime import storage
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.storage import destinations
from inferaudit.trials.records.columns import COLUMNS


def claim_folder(folder: str, csv: bool) -> None:
    destinations.claim_folder("--out", folder)
    for name in ("trials.parquet", "trials.csv") if csv else ("trials.parquet",):
        destinations.claim_derived_file("--out", f"{folder}/{name}", signatures.TRIALS[name])


def write_rows(folder: str, parts: list[Partition], csv: bool) -> None:
    storage.write(f"{folder}/trials.parquet", _parquet(parts))
    if csv:
        storage.write(f"{folder}/trials.csv", _csv(parts))


def _parquet(parts: list[Partition]) -> Iterator[bytes]:
    from pyarrow import parquet

    sink, writer = io.BytesIO(), None
    for part in parts:
        table = part.load()[0]
        writer = writer or parquet.ParquetWriter(sink, table.schema)
        writer.write_table(table)
        yield sink.getvalue()
        sink.truncate(sink.seek(0))  # the writer keeps its own count of the offset
    if writer:
        writer.close()
    yield sink.getvalue()


def _csv(parts: list[Partition]) -> Iterator[bytes]:
    yield csv_lines(pl.DataFrame([COLUMNS], orient="row"))
    yield from (csv_lines(pl.DataFrame(part.load()[0])) for part in parts)
