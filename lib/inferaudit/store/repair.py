"""Finding a store's damaged files, and repairing its commits."""

from __future__ import annotations

from contextlib import suppress

import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.store.read import Listed, Snapshot, read_commit
from inferaudit.store.tables import TABLES
from inferaudit.store.write import SPARE_COMMIT


def damaged_files(runner: Runner, store: Snapshot) -> set[str]:
    """Return the damaged data files, under the names that the commits list."""
    files = [listed for table in TABLES for listed in store.files(table)]
    tasks = [Task(listed.uri, Listed.is_sound, (listed,), reusable=False) for listed in files]
    checked = zip(files, runner.map("Checking the store", tasks), strict=True)
    return {listed.uri.removeprefix(f"{store.root}/") for listed, is_sound in checked if not is_sound}


def restore_commit(root: str, commit_id: str) -> bool:
    """Replace a damaged commit with its spare copy, if that is intact."""
    try:
        read_commit(spare := f"{root}/data/{commit_id}/{SPARE_COMMIT}")
    except DamagedFile:
        return False
    _copy(spare, f"{root}/commits/{commit_id}.parquet")
    return True


def inputs_of(root: str, commit_id: str) -> set[tuple[str, str | None, str]]:
    """Recover the artifact, name and path of a damaged commit's runs from its data files."""
    inputs = set()
    for file in storage.list_files(f"{root}/data/{commit_id}"):
        if file.name.startswith("runs-"):
            with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
                data = storage.read_range(file.uri, 0, file.size)
                inputs |= set(pl.read_parquet(data).select("artifact_id", "name", "path").rows())
    return inputs


def set_aside(root: str, commit_id: str) -> None:
    _copy(commit := f"{root}/commits/{commit_id}.parquet", f"{root}/commits/{commit_id}.damaged")
    storage.delete(commit)


def _copy(source: str, destination: str) -> None:
    if file := storage.find(source):
        storage.write(destination, storage.stored_blocks(file, 0, file.size))
