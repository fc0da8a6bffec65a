"""Reading: only what a commit lists, and one commit for each artifact and name."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from inferaudit.errors import DamagedFile, InputError
from inferaudit.runtime import destinations, storage
from inferaudit.store.tables import COMMIT, FORMAT_VERSION, TABLES

_DATA_FILE = re.compile(r"data/[\w-]+/[\w-]+\.parquet")


@dataclass(frozen=True, slots=True)
class Listed:
    """A data file, and the artifacts whose rows in it are current. It never changes."""

    uri: str
    artifacts: tuple[str, ...]

    def read(self, columns: Sequence[str]) -> pl.DataFrame:
        rows = _parquet(self.uri, list(dict.fromkeys(["artifact_id", *columns])))
        return rows.filter(pl.col("artifact_id").is_in(self.artifacts)).select(columns)


@dataclass(frozen=True)
class Snapshot:
    root: str
    current: pl.DataFrame
    """The rows of the commits that count."""

    def files(self, table: str) -> list[Listed]:
        listed = self.current.filter(table_name=table).group_by("file").agg("artifact_id").sort("file")
        for file in listed["file"]:
            if not _DATA_FILE.fullmatch(file):
                raise InputError(f"{self.root}: a commit lists a file outside data/")
        return [Listed(f"{self.root}/{file}", tuple(artifacts)) for file, artifacts in listed.rows()]

    def table(self, table: str) -> pl.DataFrame:
        schema = TABLES[table]
        return pl.concat([schema.to_frame(), *(listed.read(schema.names()) for listed in self.files(table))])


def snapshot(store: str | os.PathLike[str], must_exist: bool = True) -> Snapshot:
    if storage.stat(path := os.fspath(store)):
        raise InputError(f"--store {path} is a file. Name a folder.")
    root = storage.absolute(path).rstrip("/")
    for folder in ("commits", "data"):
        destinations.protect_folder(f"{root}/{folder}", f"the files of the store {path}")
    names = sorted(name for name in storage.list_names(f"{root}/commits") if re.fullmatch(r"[\w-]+\.parquet", name))
    if must_exist and not names:
        raise InputError(f"{path} holds no commits. Fill it with `inferaudit ingest PATH --store {path}`.")
    commits = pl.concat([COMMIT.to_frame(), *(_commit(f"{root}/commits/{name}") for name in names)])
    newest = pl.col("commit_id").sort_by("parser_version", "commit_id").last().over("artifact_id", "name")
    return Snapshot(root, commits.filter(pl.col("commit_id") == newest))


def read_store(store: str | os.PathLike[str], table: str = "runs") -> pl.DataFrame:
    """The current rows of `runs`, `requests`, `measurements` or `findings`."""
    if table not in TABLES:
        raise InputError(f"the store's tables are {', '.join(TABLES)}, not {table!r}")
    return snapshot(store).table(table)


def _commit(uri: str) -> pl.DataFrame:
    rows = _parquet(uri, None)
    if "format_version" in rows.columns and (rows["format_version"] > FORMAT_VERSION).any():
        raise InputError(f"{uri} was written in a newer format than {FORMAT_VERSION}. Upgrade inferaudit.")
    if not set(COMMIT) <= set(rows.columns):
        raise DamagedFile(uri, "not a commit of an inferaudit store")
    return rows.select(COMMIT.names())


def _parquet(uri: str, columns: list[str] | None) -> pl.DataFrame:
    if (file := storage.find(uri)) is None:
        raise DamagedFile(uri, "the store lists this file, but it is gone")
    try:
        return pl.read_parquet(storage.read_range(uri, 0, file.size), columns=columns)
    except pl.exceptions.PolarsError:
        raise DamagedFile(uri, "this file of the store is damaged") from None
