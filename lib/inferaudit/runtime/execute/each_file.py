"""A stage that asks one small question of each file, such as what its header says."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from inferaudit.runtime.decode.shards import OPENING_BYTES
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File, objects, overlap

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
        batch = tuple(items[at : at + _FILES_PER_TASK])
        call = function, batch, args, any(objects.is_uri(path_of(item)) for item in batch)
        tasks.append(Task(path_of(batch[0]), _call, call, OPENING_BYTES, reusable=reusable, files=len(batch)))
    with runner.stream(stage, tasks) as results:
        yield from chain.from_iterable(results)


def map_files(
    runner: Runner, stage: str, function: Callable[..., R], files: Sequence[File], *args: Any, reusable: bool = False
) -> Iterator[R]:
    return map_each(runner, stage, function, files, lambda file: file.path, *args, reusable=reusable)


def _call(function: Callable[..., R], items: tuple[Any, ...], args: tuple[Any, ...], is_remote: bool) -> list[R]:
    return list(overlap.each(lambda item: function(item, *args), items, is_remote))
