"""Which Parquet files are in a Delta table, as the deltalake library reads its log."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from inferaudit.bank.formats.access import Undecodable, decoding, library
from inferaudit.errors import InputError
from inferaudit.kinds.bank_suffixes import DELTA_LOG
from inferaudit.runtime import scope, storage
from inferaudit.runtime.storage import File

_COMMIT = re.compile(r"\d{20}\.json")
_DATA_FILE = re.compile(rb'["/]([\w.-]+\.parquet)"')


@dataclass(frozen=True, slots=True)
class DeltaLog:
    sizes: dict[str, int]
    """Of the files of the newest version, oldest first, by their paths from the top of the table."""
    ever_named: set[str] | None
    """The base names of all the files that any commit names. None if the early commits were cleaned up."""


def read_log(table: str, log: Sequence[File]) -> DeltaLog:
    """Raises Undecodable if the log is damaged.

    The library is given a local copy of the log, so that it needs no S3 client of its own.
    """
    deltalake = library("deltalake", table)
    versions = sorted(int(file.name[:20]) for file in log if _COMMIT.fullmatch(file.name))
    if any(file.size == 0 for file in log if _COMMIT.fullmatch(file.name)):
        raise Undecodable("a commit is empty")
    names: set[str] = set()
    with scope.temporary_folder() as copy:
        stored = storage.read_ranges((file, 0, file.size) for file in log)
        for file, content in zip(log, stored, strict=True):
            path = Path(copy, DELTA_LOG, file.uri.rpartition(f"/{DELTA_LOG}/")[2])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            names.update(map(bytes.decode, _DATA_FILE.findall(content) if _COMMIT.fullmatch(file.name) else ()))
        with decoding():
            opened = deltalake.DeltaTable(copy)
            if versions and opened.version() < versions[-1]:
                raise Undecodable(f"commit {opened.version() + 1} is missing")
            features = opened.protocol().reader_features or ()
            added = pa.table(opened.get_add_actions(flatten=True)).to_pylist()
            marks_deleted = "deletionVectors" in features and _has_deletion_vectors(opened)
    if marks_deleted:
        raise InputError(
            f"{table}: this Delta table marks deleted rows in deletion vectors, which are not read. "
            "Run REORG TABLE ... APPLY (PURGE), or name its Parquet files to scan every row in them."
        )
    added.sort(key=lambda action: (action["modification_time"], action["path"]))
    sizes = {os.path.normpath(unquote(action["path"])): action["size_bytes"] for action in added}
    return DeltaLog(sizes, names if versions[:1] == [0] else None)


def _has_deletion_vectors(opened: Any) -> bool:
    try:
        with decoding():
            return bool(pa.table(opened.deletion_vectors()).num_rows)
    except Undecodable:  # the log names files of them, which are not in our copy
        return True
