"""A stage that asks one small question of each file, such as what its header says."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from inferaudit.runtime import cancel
from inferaudit.runtime.decode.shards import OPENING_BYTES
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File, overlap, s3

R = TypeVar("R")
_FILES_PER_TASK = 256


def map_files(runner: Runner, stage: str, function: Callable[[File], R], files: Sequence[File]) -> list[R]:
    """Call a module-level function on each file, many to a task. The results are never reused by a later run."""
    packs = (tuple(files[at : at + _FILES_PER_TASK]) for at in range(0, len(files), _FILES_PER_TASK))
    tasks = [Task(pack[0].path, _call, (function, pack), OPENING_BYTES * len(pack), reusable=False) for pack in packs]
    return [result for results in runner.map(stage, tasks) for result in results]


def _call(function: Callable[[File], R], files: tuple[File, ...]) -> list[R]:
    if any(s3.is_uri(file.uri) for file in files):
        return list(overlap.in_order(function, files, lambda _: OPENING_BYTES))
    cancel.check()
    return list(map(function, files))
