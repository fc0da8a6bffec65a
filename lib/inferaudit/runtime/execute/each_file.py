"""A stage that asks one small question of each file, such as what its header says."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode.shards import OPENING_BYTES
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File, overlap, s3

R = TypeVar("R")
T = TypeVar("T")
_FILES_PER_TASK = 256


def map_each(
    runner: Runner,
    stage: str,
    function: Callable[..., R],
    items: Sequence[T],
    path_of: Callable[[T], str],
    *args: Any,
    reusable: bool = False,
) -> Iterator[R]:
    """Call the module-level `function(item, *args)` on each item, many to a task. `path_of` says what it reads."""
    tasks = []
    for at in range(0, len(items), _FILES_PER_TASK):
        own = tuple(items[at : at + _FILES_PER_TASK])
        call = function, own, args, any(s3.is_uri(path_of(item)) for item in own)
        tasks.append(Task(path_of(own[0]), _call, call, OPENING_BYTES, reusable=reusable, files=len(own)))
    with runner.stream(stage, tasks) as results:
        yield from chain.from_iterable(results)


def map_files(
    runner: Runner, stage: str, function: Callable[..., R], files: Sequence[File], *args: Any, reusable: bool = False
) -> Iterator[R]:
    return map_each(runner, stage, function, files, lambda file: file.path, *args, reusable=reusable)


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


def _call(function: Callable[..., R], items: tuple[Any, ...], args: tuple[Any, ...], is_remote: bool) -> list[R]:
    return list(overlap.each(lambda item: function(item, *args), items, is_remote))
