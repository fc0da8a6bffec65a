"""What a work directory holds, and clearing it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.execute import checkpoints
from inferaudit.runtime.execute.exchange import NO_NAME, Stored
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File

# Today's checkpoints, those of the first release, and what a killed run left half written.
_OURS = re.compile(checkpoints.FILE_NAME.pattern + r"|[0-9a-f]{40}|\.[0-9a-f]{32}\.partial")


@dataclass(frozen=True)
class WorkDirContents:
    current: list[File]
    stale: list[File]
    """Written by another version of inferaudit, or left half written, and so never reused."""
    shards: int
    """The results that `current` holds."""


def contents_of(folder: str) -> WorkDirContents:
    if not storage.is_folder(folder):
        raise InputError(f"{folder}: no such folder. Name one that was given as --work-dir.")
    files = storage.list_files(f"{folder.rstrip('/')}/shards", recursive=False)
    current, stale = list[File](), list[File]()
    for file in (file for file in files if _OURS.fullmatch(file.name)):
        (current if checkpoints.is_current(file.name) else stale).append(file)
    with start(None) as runner:
        tasks = [Task(file.path, checkpoints.names_in, (Stored(file.uri, file.size),)) for file in current]
        names = {name for file_names in runner.map("Reading checkpoints", tasks) for name in file_names}
    return WorkDirContents(current, stale, len(names - {NO_NAME}))


def remove(files: list[File]) -> None:
    with start(None) as runner:
        runner.map("Removing", [Task(file.path, storage.delete, (file.uri,)) for file in files])
