"""The executor for a cluster: Ray Core tasks, a bounded number at a time."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import ray
from ray.exceptions import RayError, RayTaskError

from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import loopback
from inferaudit.runtime.tasks import Outcome
from inferaudit.runtime.worker import Call, execute

MAX_RETRIES = 3


@dataclass(frozen=True, slots=True)
class RayTable:
    """A table in the object store. Ray computes it again if its node is lost."""

    reference: Any
    size: int

    def load(self) -> pa.Table:
        return ray.get(self.reference)


class _Variables:
    """Sets a worker's variables on being unpickled, which is before the batch after it imports polars."""

    def __init__(self, variables: dict[str, str | None]) -> None:
        # Each task has one core, but polars would size its pool to the whole node.
        self.variables = {"POLARS_MAX_THREADS": "1", **variables}

    def __reduce__(self) -> tuple[Any, ...]:
        return loopback.apply, (self.variables,)


def _run_batch(work: tuple[Any, Sequence[Call]]) -> Iterator[Any]:
    """Yields the outcomes, then each keyed table as an object of its own, which the driver never fetches."""
    _, batch = work
    results = [execute(call) for call in batch]
    yield [(outcome, {key: table.nbytes for key, table in tables.items()}) for outcome, tables in results]
    yield from (table for _, tables in results for table in tables.values())  # Ray calls `send`: a generator has it


class RayExecutor:
    def __init__(self, workers: int | None, variables: dict[str, str | None]) -> None:
        self._limit, self._variables = workers, _Variables(variables)
        self._remote: Any = ray.remote(num_cpus=1, max_retries=MAX_RETRIES)(_run_batch)
        self._cores, self._counted_at = 0, -1.0

    @property
    def workers(self) -> int:
        if time.monotonic() > self._counted_at + 1:  # an autoscaled cluster changes size during a run
            self._cores, self._counted_at = int(ray.cluster_resources().get("CPU", 0)), time.monotonic()
        return self._limit or max(1, self._cores)

    def run(self, batches: Sequence[Sequence[Call]]) -> Iterator[tuple[int, list[Outcome]]]:
        waiting = enumerate(batches)
        running: dict[Any, tuple[int, Any]] = {}
        try:
            while True:
                in_flight = self._limit or 2 * self.workers  # a queued task per core hides the round trip
                for index, batch in islice(waiting, max(0, in_flight - len(running))):
                    objects = self._remote.remote((self._variables, batch))
                    running[objects.completed()] = index, objects
                if not running:
                    return
                for done in ray.wait(list(running), timeout=1)[0]:
                    index, objects = running.pop(done)
                    yield index, _collect(done, objects, batches[index])
        finally:
            for _, objects in running.values():
                ray.cancel(objects)


def _collect(done: Any, objects: Any, batch: Sequence[Call]) -> list[Outcome]:
    try:
        ray.get(done)
        results = ray.get(next(objects))
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if isinstance(cause, InputError | RunFailed):
            raise cause from None
        if not isinstance(cause, RayError):
            raise
        labels = ", ".join(call.task.label for call in batch[:10]) + (" and more" if len(batch) > 10 else "")
        raise RunFailed(
            f"Ray lost {labels}, and {MAX_RETRIES} retries did not help ({type(cause).__name__})."
        ) from None
    for outcome, sizes in results:
        outcome.parts.update({key: RayTable(next(objects), size) for key, size in sizes.items()})
    return [outcome for outcome, _ in results]
