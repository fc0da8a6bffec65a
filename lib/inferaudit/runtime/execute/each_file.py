"""A stage that asks one small question of each file, such as what its header says."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.decode.shards import OPENING_BYTES
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File, overlap

R = TypeVar("R")
_FILES_PER_TASK = 256


def map_files(
    runner: Runner, stage: str, function: Callable[..., R], files: Sequence[File], *args: Any, reusable: bool = False
) -> Iterator[R]:
    """Call the module-level `function(file, *args)` on each file, many to a task."""
    packs = (tuple(files[at : at + _FILES_PER_TASK]) for at in range(0, len(files), _FILES_PER_TASK))
    tasks = [
        Task(own[0].path, _call, (function, own, args), OPENING_BYTES, reusable=reusable, files=len(own))
        for own in packs
    ]
    with runner.stream(stage, tasks) as results:
        yield from chain.from_iterable(results)


def map_heads(
    runner: Runner, stage: str, inspect: Callable[[File, bytes], R], files: Sequence[File], size: int = 2**16
) -> Iterator[R | Findings]:
    """Call `inspect(file, head)` with the first `size` bytes of each file. A damaged file gives a finding instead."""
    return map_files(runner, stage, _inspect_head, files, inspect, size, reusable=True)


def _inspect_head(file: File, inspect: Callable[[File, bytes], R], size: int) -> R | Findings:
    try:
        return inspect(file, storage.head(file, size))
    except DamagedFile as damage:
        (findings := Findings()).error("unreadable_file", damage.reason, file.path, damage.line)
        return findings


def _call(function: Callable[..., R], files: tuple[File, ...], args: tuple[Any, ...]) -> list[R]:
    if any(file.is_remote for file in files):
        return list(overlap.in_order(lambda file: function(file, *args), files, lambda _: OPENING_BYTES))
    results = []
    for file in files:
        cancel.check()
        results.append(function(file, *args))
    return results
