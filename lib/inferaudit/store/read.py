"""Reading: only what a commit lists, one commit for each artifact and name, and each run once."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from inferaudit.errors import DamagedFile, InputError
from inferaudit.runtime import storage
from inferaudit.runtime.storage import destinations, objects, overlap
from inferaudit.store import checksums
from inferaudit.store.copies import Content, Identity, find_copies
from inferaudit.store.earlier_releases import with_later_columns
from inferaudit.store.tables import COMMIT, FORMAT_VERSION, TABLES

_DATA_FILE = re.compile(r"data/[\w-]+/[\w-]+\.parquet")
_HOW_TO_REPAIR = "To repair it, ingest its inputs again with the same flags."
Contents = dict[str, dict[str, Content]]  # by artifact, then by run


@dataclass(frozen=True, slots=True)
class Listed:
    """A data file, and the artifacts whose rows in it are current. It never changes."""

    uri: str
    artifacts: tuple[str, ...]

    def read(self, columns: Sequence[str]) -> pl.DataFrame:
        rows = _parquet(self.uri, self._checked(), list(dict.fromkeys(["artifact_id", *columns])))
        return rows.filter(pl.col("artifact_id").is_in(self.artifacts)).select(columns)

    def is_sound(self) -> bool:
        try:
            data = self._checked()
            if not checksums.in_name(self.uri):
                _parquet(self.uri, data, TABLES[os.path.basename(self.uri).partition("-")[0]].names())
        except DamagedFile:
            return False
        return True

    def _checked(self) -> bytes:
        data = _bytes(self.uri)
        if (expected := checksums.in_name(self.uri)) and hashlib.sha256(data).hexdigest() != expected:
            raise DamagedFile(self.uri, f"this file of the store is damaged: its checksum differs. {_HOW_TO_REPAIR}")
        return data


@dataclass(frozen=True)
class Commit:
    rows: pl.DataFrame
    contents: Contents | None


@dataclass(frozen=True)
class Snapshot:
    root: str
    current: pl.DataFrame
    """The rows of the commits that count."""
    contents: dict[str, Contents]
    """By commit, for those that have content ids."""

    def files(self, table: str) -> list[Listed]:
        listed = self.current.filter(table_name=table).group_by("file").agg("artifact_id").sort("file")
        for file in listed["file"]:
            if not _DATA_FILE.fullmatch(file or ""):
                raise InputError(f"{self.root}: a commit lists a file outside data/")
        return [Listed(f"{self.root}/{file}", tuple(artifacts)) for file, artifacts in listed.rows()]

    def parts(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield a table's current rows a file at a time, with the copies of runs."""
        return overlap.each(lambda listed: listed.read(columns), self.files(table), objects.is_uri(self.root))

    def sizes(self, uris: Sequence[str]) -> dict[str, int]:
        """Return the bytes of these data files. One that is gone has 0: reading it says so."""
        files = overlap.each(storage.stat, uris, objects.is_uri(self.root))
        return {uri: file.size if file else 0 for uri, file in zip(uris, files, strict=True)}

    def table(self, table: str) -> pl.DataFrame:
        rows = self._runs if table == "runs" else self._with_copies(table)
        copies = [copy.run_id for copy in self.copies]
        return rows.filter(~pl.col("run_id").is_in(copies).fill_null(False)) if copies else rows

    def content(self, row: Mapping[str, Any]) -> Content | None:
        """Return the content of a row of `runs`, or None if its commit has no content ids."""
        if (contents := self.contents.get(row["commit_id"])) is None:
            return None
        return contents.get(row["artifact_id"], {}).get(row["run_id"], Content(()))

    @cached_property
    def copies(self) -> dict[Identity, Identity]:
        """Each run that is stored twice under one name, with its original.

        An ingest leaves copies out, but cannot withdraw a file of which only some runs turn out to be copies. Others
        come from commits without content ids, or from two ingests at once.
        """
        rows = self._runs.sort("commit_id", pl.col("path").str.len_chars(), "path", maintain_order=True)
        copies: dict[Identity, Identity] = {}
        for of_name in rows.drop("context", "server").partition_by("name"):
            copies |= find_copies([Identity.of(row, self.content(row)) for row in of_name.iter_rows(named=True)])
        return copies

    @cached_property
    def _runs(self) -> pl.DataFrame:
        return self._with_copies("runs")

    def _with_copies(self, table: str) -> pl.DataFrame:
        schema = TABLES[table]
        return pl.concat([schema.to_frame(), *self.parts(table, schema.names())])


def _commit_names(root: str) -> list[str]:
    return sorted(name for name in storage.list_names(f"{root}/commits") if re.fullmatch(r"[\w-]+\.parquet", name))


def is_store(path: str | os.PathLike[str]) -> bool:
    return not storage.stat(os.fspath(path)) and bool(_commit_names(storage.absolute(os.fspath(path)).rstrip("/")))


def snapshot(store: str | os.PathLike[str], damaged: list[str] | None = None) -> Snapshot:
    """Read the commits. With `damaged`, unreadable commits' ids are appended to it, and the store may be empty."""
    if storage.stat(path := os.fspath(store)):
        raise InputError(f"--store {path} is a file. Name a folder.")
    root = storage.absolute(path).rstrip("/")
    for folder in ("commits", "data"):
        destinations.protect_folder(f"{root}/{folder}", f"the files of the store {path}")
    names = _commit_names(root)
    if damaged is None and not names:
        raise InputError(f"{path} holds no commits. Fill it with 'inferaudit ingest PATH --store {path}'.")
    commits = []
    uris = [f"{root}/commits/{name}" for name in names]
    for name, commit in zip(names, overlap.each(_commit_or_damage, uris, objects.is_uri(root)), strict=True):
        if isinstance(commit, Commit):
            commits.append(commit)
        elif damaged is None:
            raise commit
        else:
            damaged.append(name.removesuffix(".parquet"))
    rows = pl.concat([COMMIT.to_frame(), *(commit.rows for commit in commits)])
    newest = pl.col("commit_id").sort_by("parser_version", "commit_id").last().over("artifact_id", "name")
    contents = {commit.rows["commit_id"][0]: commit.contents for commit in commits if commit.contents is not None}
    return Snapshot(root, rows.filter(pl.col("commit_id") == newest, pl.col("table_name").is_not_null()), contents)


def read_store(store: str | os.PathLike[str], table: str = "runs") -> pl.DataFrame:
    """The current rows of `runs`, `requests`, `measurements` or `findings`. Raises InputError if a file is damaged."""
    if table not in TABLES:
        raise InputError(f"the store's tables are {', '.join(TABLES)}, not {table!r}")
    return snapshot(store).table(table)


def _commit_or_damage(uri: str) -> Commit | DamagedFile:
    try:
        return read_commit(uri)
    except DamagedFile as damage:
        return damage


def read_commit(uri: str) -> Commit:
    data = _bytes(uri)
    if (has_checksum := checksums.has_checksum(data)) and not checksums.matches_checksum(data):
        raise DamagedFile(uri, f"this commit of the store is damaged: its checksum differs. {_HOW_TO_REPAIR}")
    rows = _parquet(uri, data, None)
    if rows.schema.get("format_version", pl.Null()).is_integer() and (rows["format_version"] > FORMAT_VERSION).any():
        raise InputError(f"{uri} was written in a newer format than {FORMAT_VERSION}. Upgrade inferaudit.")
    if not set(COMMIT) <= set(rows.columns) or rows.select(COMMIT.names()).schema != COMMIT:
        raise DamagedFile(uri, "not a commit of an inferaudit store")
    if not has_checksum:
        return Commit(rows.select(COMMIT.names()), None)
    contents = json.loads(pl.read_parquet_metadata(io.BytesIO(data))[checksums.CONTENTS_KEY])
    for runs in contents.values():  # in place, so that the two forms are never both held whole
        for run, (ids, covers) in runs.items():
            runs[run] = Content(tuple(ids), tuple(covers))
    return Commit(rows.select(COMMIT.names()), contents)


def _bytes(uri: str) -> bytes:
    if (file := storage.find(uri)) is None:
        raise DamagedFile(uri, f"the store lists this file, but it is gone. {_HOW_TO_REPAIR}")
    return storage.read_range(uri, 0, file.size)


def _parquet(uri: str, data: bytes, columns: list[str] | None) -> pl.DataFrame:
    try:
        rows = pl.scan_parquet(data)
        return (rows if columns is None else with_later_columns(rows).select(columns)).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise DamagedFile(uri, f"this file of the store is damaged. {_HOW_TO_REPAIR}") from None
