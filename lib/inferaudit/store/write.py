"""Writing: tables go under data/<commit>/, and one file in commits/ then makes them all visible at once."""

from __future__ import annotations

import io
import json
import os
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from typing import NamedTuple

import polars as pl
import pyarrow.parquet as pq

from inferaudit.errors import RunFailed
from inferaudit.runtime import storage
from inferaudit.store import checksums
from inferaudit.store.copies import Content
from inferaudit.store.tables import COMMIT, FORMAT_VERSION, PREFIX_COLUMN, TABLES

SPARE_COMMIT = "commit.spare"


class CommitRow(NamedTuple):
    """A row of a commit. Without a table, it withdraws what earlier commits hold of the artifact."""

    artifact_id: str
    name: str | None
    path: str
    table_name: str | None = None
    file: str | None = None


@dataclass(frozen=True, slots=True)
class Draft:
    """A commit that nobody can see yet."""

    root: str
    commit_id: str

    def write(self, table: str, part: str, rows: pl.DataFrame) -> str:
        """Write a table and return its file. Missing columns are null. A retried task must pass the same `part`."""
        schema = {**TABLES[table], **(PREFIX_COLUMN if "prefix_hashes" in rows else {})}
        given = rows.with_columns(commit_id=pl.lit(self.commit_id))
        whole = given.select(
            (pl.col(name) if name in given.columns else pl.lit(None)).cast(kind).alias(name)
            for name, kind in schema.items()
        )
        data = _parquet(whole)
        file = f"data/{self.commit_id}/{checksums.file_name(f'{table}-{part}', data)}"
        storage.write(f"{self.root}/{file}", [data])
        return file

    def without(self, file: str, column: str, values: list[str]) -> str:
        """Rewrite one of this draft's files without some rows. The caller deletes the old file if the name changed."""
        table, _, part = os.path.basename(file).partition("-sha256-")[0].partition("-")
        if (stored := storage.find(f"{self.root}/{file}")) is None:
            raise RunFailed(f"{self.root}/{file} vanished during the ingest. Run it again.")
        rows = pl.read_parquet(storage.read_range(stored.uri, 0, stored.size))
        kept = rows.filter(~pl.col(column).is_in(values))
        return file if kept.height == rows.height else self.write(table, part, kept)

    def delete(self, files: Iterable[str]) -> None:
        for file in files:
            storage.delete(f"{self.root}/{file}")


@dataclass(frozen=True, slots=True)
class NoDraft(Draft):
    """Takes the place of a draft where files are only checked."""

    root: str = ""
    commit_id: str = ""

    def write(self, table: str, part: str, rows: pl.DataFrame) -> str:
        return part

    def without(self, file: str, column: str, values: list[str]) -> str:
        return file

    def delete(self, files: Iterable[str]) -> None:
        return


def begin(root: str) -> Draft:
    # The time leads, so that the greatest id is the latest commit.
    return Draft(storage.absolute(root).rstrip("/"), str(uuid.UUID(bytes=time.time_ns().to_bytes(8) + os.urandom(8))))


def commit(
    draft: Draft, parser_version: int, entries: Sequence[CommitRow], contents: Mapping[str, Mapping[str, Content]]
) -> None:
    """Make a draft visible. `contents` has each artifact, with the content ids of each of its runs."""
    rows = pl.DataFrame(entries, dict.fromkeys(CommitRow._fields, pl.String), orient="row").with_columns(
        commit_id=pl.lit(draft.commit_id),
        created_utc=pl.lit(datetime.now(UTC).isoformat(timespec="seconds")),
        format_version=FORMAT_VERSION,
        parser_version=parser_version,
    )
    metadata = {checksums.CONTENTS_KEY: json.dumps(contents, default=attrgetter("ids", "covers"))}
    table, buffer = rows.select(COMMIT.names()).cast(COMMIT).to_arrow(), io.BytesIO()
    with pq.ParquetWriter(buffer, table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata | checksums.BLANK_METADATA)
    data = checksums.add_checksum(buffer.getvalue())
    storage.write(f"{draft.root}/data/{draft.commit_id}/{SPARE_COMMIT}", [data])
    storage.write(f"{draft.root}/commits/{draft.commit_id}.parquet", [data])


def discard(draft: Draft) -> None:
    draft.delete([f"data/{draft.commit_id}"])


def _parquet(rows: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    rows.write_parquet(buffer, compression="snappy")
    return buffer.getvalue()
