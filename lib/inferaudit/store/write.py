"""Writing: tables go under data/<commit>/, and one file in commits/ then makes them all visible at once."""

from __future__ import annotations

import io
import os
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from inferaudit.runtime import storage
from inferaudit.store.tables import COMMIT, FORMAT_VERSION, TABLES


@dataclass(frozen=True, slots=True)
class Draft:
    """A commit that nobody can see yet."""

    root: str
    commit_id: str

    def write(self, table: str, part: str, rows: pl.DataFrame) -> str:
        """Columns that `rows` lacks are null. A task that runs again writes the same `part` again. Returns the file."""
        given = rows.with_columns(commit_id=pl.lit(self.commit_id))
        whole = given.select(
            (pl.col(name) if name in given.columns else pl.lit(None)).cast(kind).alias(name)
            for name, kind in TABLES[table].items()
        )
        _put(f"{self.root}/{(file := f'data/{self.commit_id}/{table}-{part}.parquet')}", whole)
        return file


def begin(root: str) -> Draft:
    # The time leads, so that the greatest id is the latest commit.
    return Draft(storage.absolute(root).rstrip("/"), str(uuid.UUID(bytes=time.time_ns().to_bytes(8) + os.urandom(8))))


def commit(draft: Draft, name: str | None, parser_version: int, listed: Iterable[tuple[str, str, str, str]]) -> None:
    """`listed` is artifact id, input path, table and file."""
    rows = pl.DataFrame(list(listed), ["artifact_id", "path", "table_name", "file"], orient="row").with_columns(
        commit_id=pl.lit(draft.commit_id),
        created_utc=pl.lit(datetime.now(UTC).isoformat(timespec="seconds")),
        format_version=FORMAT_VERSION,
        parser_version=parser_version,
        name=pl.lit(name),
    )
    _put(f"{draft.root}/commits/{draft.commit_id}.parquet", rows.select(COMMIT.names()).cast(COMMIT))


def discard(draft: Draft) -> None:
    storage.delete(f"{draft.root}/data/{draft.commit_id}")


def _put(path: str, rows: pl.DataFrame) -> None:
    buffer = io.BytesIO()
    rows.write_parquet(buffer, compression="snappy")
    storage.write(path, [buffer.getvalue()])
