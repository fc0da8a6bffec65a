"""What runs on a worker, the same under both executors."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Protocol

import pyarrow as pa

from inferaudit.errors import InputError
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.execute import checkpoints, exchange
from inferaudit.runtime.execute.exchange import FILE_BYTES, NO_NAME, ExchangeFile, Location, Pieces, Stored
from inferaudit.runtime.execute.tasks import Keyed, Task
from inferaudit.runtime.storage import overlap

_SMALL_BYTES = overlap.MAX_BYTES // 4


@dataclass(frozen=True)
class Batch:
    """Consecutive tasks of a stage, which one worker runs in turn."""

    tasks: Sequence[Task[Any]]
    folder: str | None = None
    """Where to keep their results."""
    names: Sequence[bytes] = ()
    kept: Sequence[tuple[Stored, int] | None] = ()
    """Where an earlier run kept each."""


@dataclass
class TaskResults:
    """The results of consecutive tasks of a batch, whose tables share an exchange file."""

    values: list[Any] = field(default_factory=list)
    keys: dict[Hashable, list[int]] = field(default_factory=dict)
    """For each key: the first and the last of these tasks that have it, and its bytes."""
    location: Location | None = None
    first_in_file: int = 0
    reused: bool = False
    size: int = 0
    """The bytes of all their tables."""
    requests: int = 0
    """Requests sent to object stores. Only a worker in another process counts them here."""
    names: Sequence[bytes] = ()
    """The tasks' checkpoint names, if this run has just saved them in the work directory."""

    def add(self, value: Any, sizes: dict[Hashable, int]) -> None:
        for key, size in sizes.items():
            extent = self.keys.setdefault(key, [len(self.values), 0, 0])
            extent[1:] = len(self.values), extent[2] + size
        self.values.append(value)
        self.size += sum(sizes.values())


class Executor(Protocol):
    shards_per_batch: int
    """The most that is worth sending to a worker at once."""

    @property
    def workers(self) -> int: ...

    def run(self, batches: Sequence[Batch]) -> Iterator[tuple[int, list[TaskResults]]]:
        """Yield each batch's index and results as it finishes. Raises an error if a batch cannot finish."""


def run_batch(batch: Batch) -> Iterator[tuple[TaskResults, Pieces | None]]:
    """Run the tasks. Yield their results in order, with the exchange file if the executor must still store it."""
    kept, code = _Kept(), batch.tasks[0].code
    results, names, tables = TaskResults(), list[bytes](), list[dict[Hashable, pa.Buffer]]()
    places = [place if place and kept.is_sound(place[0]) else None for place in batch.kept] or [None] * len(batch.tasks)
    with closing(_compute(batch, [number for number, checkpoint in enumerate(places) if not checkpoint])) as computed:
        for checkpoint in places:
            cancel.check()
            if results.values and not _continues(results, checkpoint):
                yield _finished(results, batch.folder, code, names, tables)
                results, names, tables = TaskResults(), [], []
            if checkpoint:
                if not results.values:
                    results = TaskResults(location=checkpoint[0], first_in_file=checkpoint[1], reused=True)
                results.add(*kept.result(*checkpoint))
                continue
            name, value, bodies = next(computed)
            results.add(value, {key: body.size for key, body in bodies.items()})
            names.append(name)
            tables.append(bodies)
    if results.values:
        yield _finished(results, batch.folder, code, names, tables)


def _compute(batch: Batch, numbers: list[int]) -> Generator[tuple[bytes, Any, dict[Hashable, pa.Buffer]], None, None]:
    """Yield, for these tasks in turn: the name under which to keep the result, its value and its tables."""
    opened = dict[Location, ExchangeFile]()

    def compute(number: int) -> tuple[bytes, Any, dict[Hashable, pa.Buffer]]:
        value, bodies = _run(task := batch.tasks[number], opened)
        keep = batch.folder and task.reusable and all(map(storage.unchanged, task.reads))
        return batch.names[number] if keep else NO_NAME, value, bodies

    def mostly_waits(number: int) -> bool:
        """Whether the task reads one small object, as it does when results are kept by file."""
        task = batch.tasks[number]
        return bool(batch.folder) and task.size <= _SMALL_BYTES and any(file.is_remote for file in task.reads)

    for waits, group in groupby(numbers, mostly_waits):
        run = list(group)
        yield from overlap.in_order(compute, run, lambda n: batch.tasks[n].size) if waits else map(compute, run)


def _run(task: Task[Any], opened: dict[Location, ExchangeFile]) -> tuple[Any, dict[Hashable, pa.Buffer]]:
    inputs = (
        () if task.inputs is None else ([table for partition in task.inputs for table in partition.tables(opened)],)
    )
    result = task.function(*inputs, *task.args)
    if not isinstance(result, Keyed):
        return result, {}
    return result.summary, {key: exchange.serialise(result.tables.pop(key)) for key in list(result.tables)}


def _continues(results: TaskResults, checkpoint: tuple[Stored, int] | None) -> bool:
    """Whether the next task's result belongs in the same exchange file as `results`."""
    if checkpoint:
        return results.reused and checkpoint == (results.location, results.first_in_file + len(results.values))
    return not results.reused and results.size < FILE_BYTES


def _finished(
    results: TaskResults, folder: str | None, code: str, names: list[bytes], tables: list[dict[Hashable, pa.Buffer]]
) -> tuple[TaskResults, Pieces | None]:
    if folder and any(name != NO_NAME for name in names):
        values = [None if name == NO_NAME else value for name, value in zip(names, results.values, strict=True)]
        results.location = store(f"{folder}/{checkpoints.new_file_name(code)}", exchange.encode(names, values, tables))
        results.names = names
    elif results.keys and not results.reused:
        return results, exchange.encode(names, None, tables)
    return results, None


def store(uri: str, pieces: Pieces) -> Stored:
    storage.write(uri, pieces)
    return Stored(uri, sum(map(len, pieces)))


class _Kept:
    """The checkpoints that a batch reuses. Each is read and checked once."""

    def __init__(self) -> None:
        self._files: dict[Stored, list[tuple[Any, dict[Hashable, int]]] | None] = {}

    def is_sound(self, stored: Stored) -> bool:
        if stored not in self._files:
            self._files[stored], file = None, ExchangeFile(stored)
            with suppress(InputError):  # removed since the listing
                if (values := file.checked_values(stored.size)) is None:
                    storage.delete(stored.uri)  # or it would hide the results that replace it
                    return False
                results: list[tuple[Any, dict[Hashable, int]]] = [(value, {}) for value in values]
                for key, entries in file.index.items():
                    for place, _, size in entries:
                        results[place][1][key] = size
                self._files[stored] = results
        return self._files[stored] is not None

    def result(self, stored: Stored, place: int) -> tuple[Any, dict[Hashable, int]]:
        results = self._files[stored]
        assert results is not None
        return results[place]
