"""The executor for a cluster: Ray Core tasks, a bounded number at a time."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

import numpy as np
import pyarrow as pa
import ray
from numpy.typing import NDArray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import storage
from inferaudit.runtime.execute import regroup
from inferaudit.runtime.execute.cluster import loopback, visibility
from inferaudit.runtime.execute.exchange import ExchangeFile, Pieces
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.worker import Batch, TaskResults, run_batch
from inferaudit.runtime.storage import File, cloud, retries

MAX_RETRIES = 3
_MAX_ARGUMENTS, _TASK_WAIT_SECONDS = 8, 10
# Ray sends an object of up to 100 KiB to the driver, and leaves a larger one on its node. So smaller ones are padded.
_MIN_OBJECT_BYTES = 101 * 2**10
_is_worker = threading.Event()


class _Cores:
    """The cluster's CPUs, which come and go during a run. Without any, Ray would wait for ever."""

    def __init__(self) -> None:
        self._count, self._counted_at = 0, -math.inf
        self._none_since: float | None = None
        self._patience = retries.seconds_in("INFERAUDIT_RAY_WAIT_SECONDS", default=600)

    def count(self) -> int:
        if time.monotonic() > self._counted_at + 1:
            self._count, self._counted_at = int(ray.cluster_resources().get("CPU", 0)), time.monotonic()
        return self._count

    def require(self, unfinished: Iterable[str]) -> None:
        if self.count():
            self._none_since = None
        elif self._none_since is None:
            self._none_since = time.monotonic()
            print(f"The cluster has no CPU. Waiting up to {self._patience:g} s for a node.", file=sys.stderr)
        elif time.monotonic() > self._none_since + self._patience:
            raise RunFailed(
                f"The cluster had no CPU for {self._patience:g} s. Unfinished: {_named(unfinished)}. "
                "Add a worker node, or raise INFERAUDIT_RAY_WAIT_SECONDS."
            )


def _named(labels: Iterable[str]) -> str:
    names = list(labels)
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


class _InputUnavailable(Exception):
    """A task gave up its CPU, which Ray may need to compute the input again. The argument is the object's id."""


def _fetch(reference: Any, labels: Sequence[str]) -> Any:
    """Get an object on the driver. If its node was lost, wait while Ray computes it again."""
    cores = _Cores()
    while True:
        try:
            return ray.get(reference, timeout=1)
        except GetTimeoutError:
            cores.require(labels)


@contextmanager
def _losses(labels: Sequence[str]) -> Iterator[None]:
    """Raise our own errors as they were. Turn Ray's, which mean that its retries failed, into RunFailed."""
    try:
        yield
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if isinstance(cause, InputError | RunFailed | _InputUnavailable):
            raise cause from None
        if not isinstance(cause, RayError):
            raise
        raise RunFailed(f"Ray lost {_named(labels)}, and retries did not help ({type(cause).__name__}).") from None


@dataclass(frozen=True, slots=True)
class InObjectStore:
    """An exchange file as a Ray object. Ray computes it again if its node is lost."""

    reference: Any
    label: str

    def read(self, start: int, stop: int) -> pa.Buffer:
        """Returns a copy. A view would pin the whole object, and the tables of one key could then fill the store."""
        with _losses([self.label]):
            if not _is_worker.is_set():
                return pa.py_buffer(_fetch(self.reference, [self.label])[start:stop].tobytes())
            try:
                return pa.py_buffer(ray.get(self.reference, timeout=_TASK_WAIT_SECONDS)[start:stop].tobytes())
            except GetTimeoutError:
                raise _InputUnavailable(self.reference.hex()) from None


class _Variables:
    """Sets a worker's variables on being unpickled, which is before the batch after it imports polars."""

    def __init__(self, variables: dict[str, str | None]) -> None:
        # Each task has one core, but polars would size its pool to the whole node.
        self.variables = {"POLARS_MAX_THREADS": "1", **variables}

    def __reduce__(self) -> tuple[Any, ...]:
        return loopback.apply, (self.variables | cloud.worker_variables(),)


def _run_batch(work: tuple[Any, Batch], *_inputs: Any) -> Iterator[Any]:
    """Yields each `TaskResults`, then any exchange file as an object of its own, which the driver never fetches."""
    _is_worker.set()
    counted = retries.requests_sent()
    for results, pieces in run_batch(work[1]):
        results.requests = retries.requests_sent() - counted
        counted += results.requests
        yield results, pieces is not None
        if pieces:
            yield _as_object(pieces)


def _as_object(pieces: Pieces) -> NDArray[np.uint8]:
    """Ray maps an array into a task's memory, uncopied."""
    padding = bytes(max(0, _MIN_OBJECT_BYTES - sum(map(len, pieces))))
    return np.concatenate([np.frombuffer(piece, np.uint8) for piece in (*pieces, padding)])


@dataclass(frozen=True)
class _Mapped:
    """An exchange file that Ray passed to a task as an argument."""

    content: pa.Buffer

    def read(self, start: int, stop: int) -> pa.Buffer:
        return self.content[start:stop]


def _rewrite(work: tuple[Any, dict[Hashable, int]], parts: int, firsts: list[int], *contents: Any) -> list[Any]:
    """Returns each part, and then a small object which tells the driver that they are ready."""
    files = [ExchangeFile(_Mapped(pa.py_buffer(content))) for content in contents]
    return [*map(_as_object, regroup.rewrite(list(zip(firsts, files, strict=True)), work[1], parts)), None]


def _inputs(batch: Batch) -> list[Any]:
    """The objects to pass as arguments, which Ray fetches before it gives the task a CPU.

    It would pin all of them at once, so a task that needs many fetches them one by one instead.
    """
    spans = {id(partition.segments): partition.segments for task in batch.tasks for partition in task.inputs or ()}
    files = {segment.location for span in spans.values() for segment in span[: _MAX_ARGUMENTS + 1]}
    return [file.reference for file in files if isinstance(file, InObjectStore)] if len(files) <= _MAX_ARGUMENTS else []


def _input_named(batch: Batch, object_id: str) -> Any:
    files = (
        segment.location for task in batch.tasks for partition in task.inputs or () for segment in partition.segments
    )
    return next(f.reference for f in files if isinstance(f, InObjectStore) and f.reference.hex() == object_id)


def _probe(work: tuple[Any, Sequence[File], str | None]) -> str | None:
    return visibility.problem(*work[1:])


class RayExecutor:
    # A Ray task costs the driver a few milliseconds, whatever it holds.
    # With more shards, a lost node would lose more work.
    shards_per_batch = 128

    def __init__(self, workers: int | None, variables: dict[str, str | None]) -> None:
        self._limit, self._variables = workers, _Variables(variables)
        self._near_inputs: Any = ray.remote(num_cpus=1, max_retries=MAX_RETRIES)(_run_batch)
        # On a busy cluster, Ray's default placement costs the driver about seven times as much for each task.
        self._anywhere = self._near_inputs.options(scheduling_strategy="SPREAD")
        self._cores = _Cores()

    @property
    def workers(self) -> int:
        return self._limit or max(1, self._cores.count())

    @property
    def _in_flight(self) -> int:
        return self._limit or 2 * self.workers  # a queued task per core hides the round trip

    def require_visible(self, files: Sequence[File], work_dir: str | None) -> None:
        remote: Any = ray.remote(_probe)
        # These take no CPU, so that a busy node answers too.
        places: dict[str, dict[str, Any]] = {
            f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})": {
                "num_cpus": 0,
                "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            }
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        places = places or {"that came first": {"num_cpus": 1}}  # asking for a CPU wakes an autoscaler
        with visibility.marker_in(work_dir) as marker:
            work = self._variables, files, marker
            probes = {node: remote.options(**options).remote(work) for node, options in places.items()}
            for node, probe in probes.items():
                try:
                    problem = _fetch(probe, [file.path for file in files])
                except RayTaskError:
                    with _losses([f"the check of node {node}"]):
                        raise
                except RayError:  # a node that is gone will get no work
                    continue
                if problem:
                    for file in files:
                        if not storage.unchanged(file):  # then the node is not to blame
                            raise storage.changed(file)
                    raise InputError(f"The worker node {node} {problem}")

    def regroup(self, shuffle: Shuffle) -> None:
        remote: Any = ray.remote(num_cpus=1, max_retries=MAX_RETRIES)(_rewrite)
        work = ray.put((self._variables, shuffle.key_ranges()))
        running, rewritten = deque[tuple[Any, str]](), []

        def wait_until(at_most: int) -> None:
            while len(running) > at_most:
                ready, label = running.popleft()
                with _losses([label]):
                    _fetch(ready, [label])

        for run in regroup.runs_of(shuffle.segments, lambda location: isinstance(location, InObjectStore)):
            parts = []
            if count := regroup.part_count(run):
                wait_until(self._in_flight - 1)
                files = [cast(InObjectStore, segment.location) for segment in run]
                firsts = [segment.first_task - run[0].first_task for segment in run]
                task = remote.options(num_returns=count + 1)
                *objects, ready = task.remote(work, count, firsts, *(file.reference for file in files))
                parts = [InObjectStore(part, files[0].label) for part in objects]
                running.append((ready, files[0].label))
            rewritten.append((run, parts))
        wait_until(0)
        shuffle.regroup(rewritten)

    def run(self, batches: Sequence[Batch]) -> Iterator[tuple[int, list[TaskResults]]]:
        waiting = enumerate(batches)
        running: dict[Any, tuple[int, Any]] = {}
        arguments: dict[int, list[Any]] = {}

        def submit(index: int) -> None:
            remote = self._near_inputs if arguments[index] else self._anywhere
            objects = remote.remote((self._variables, batches[index]), *arguments[index])
            running[objects.completed()] = index, objects

        try:
            while True:
                for index, batch in islice(waiting, max(0, self._in_flight - len(running))):
                    arguments[index] = _inputs(batch)
                    submit(index)
                if not running:
                    return
                self._cores.require(task.label for index, _ in running.values() for task in batches[index].tasks)
                for done in ray.wait(list(running), timeout=1)[0]:
                    index, objects = running.pop(done)
                    try:
                        results = _collect(done, objects, batches[index])
                    except _InputUnavailable as missing:  # as an argument, it is awaited without holding a CPU
                        arguments[index].append(_input_named(batches[index], missing.args[0]))
                        submit(index)
                    else:
                        yield index, results
        finally:
            for _, objects in running.values():
                ray.cancel(objects)


def _collect(done: Any, objects: Any, batch: Batch) -> list[TaskResults]:
    labels, finished, count = [task.label for task in batch.tasks], [], 0
    with _losses(labels):
        ray.get(done)
        while count < len(labels):
            results, has_file = _fetch(next(objects), labels)
            if has_file:
                results.location = InObjectStore(next(objects), labels[count])
            finished.append(results)
            count += len(results.values)
    return finished
