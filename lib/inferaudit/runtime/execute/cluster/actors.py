"""Work that needs one costly object on each worker: Ray actors on a cluster, and this process otherwise."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime.execute.cluster import loopback
from inferaudit.runtime.execute.execution import Execution, local_cores
from inferaudit.runtime.execute.runner import Runner, start
from inferaudit.runtime.storage import cloud

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")
S = TypeVar("S")
MAX_RESTARTS = 3


class Pool(Protocol[R_co]):
    def map(self, function: Callable[[R_co, T], S], items: Sequence[T]) -> Iterator[tuple[int, S]]:
        """Yield each item's index and result as it finishes. An item runs again if its worker is lost."""


class _Actor(Generic[R]):
    def __init__(self, build: Callable[[], R], variables: dict[str, str | None]) -> None:
        loopback.apply(variables)
        # Built on first use: Ray reports an error in a constructor as a lost actor, and would retry it.
        self._object = cache(build)

    def started(self) -> None:
        """Returns once Ray has found room for this actor."""

    def call(self, function: Callable[[R, T], S], item: T) -> S:
        return function(self._object(), item)


class _InProcess(Generic[R]):
    def __init__(self, build: Callable[[], R]) -> None:
        self._actor = _Actor(build, {})

    def map(self, function: Callable[[R, T], S], items: Sequence[T]) -> Iterator[tuple[int, S]]:
        return enumerate(self._actor.call(function, item) for item in items)


class _OnRay:
    def __init__(self, actors: list[Any]) -> None:
        self._actors = actors

    def map(self, function: Callable[[Any, T], S], items: Sequence[T]) -> Iterator[tuple[int, S]]:
        import ray

        waiting, left = deque(enumerate(items)), len(items)
        # An actor gets work only once it runs: one that the cluster has no room for must not hold an item.
        running: dict[Any, tuple[Any, int | None]] = {actor.started.remote(): (actor, None) for actor in self._actors}
        while left:
            for done in ray.wait(list(running), timeout=1)[0]:
                actor, index = running.pop(done)
                result = _result(done, "its start" if index is None else str(items[index]))
                if waiting:
                    following, item = waiting.popleft()
                    running[actor.call.remote(function, item)] = actor, following
                if index is not None:
                    left -= 1
                    yield index, result


def _result(done: Any, label: str) -> Any:
    import ray
    from ray.exceptions import RayError, RayTaskError

    try:
        return ray.get(done)
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if isinstance(cause, InputError | RunFailed):
            raise cause from None
        if not isinstance(cause, RayError):
            raise
        reason = f"{MAX_RESTARTS} restarts did not help ({type(cause).__name__})"
        raise RunFailed(f"Ray lost a worker at {label}, and {reason}.") from None


def placement(nodes: Sequence[dict[str, float]], workers: int | None, most: int, gpu: bool) -> tuple[int, int]:
    """Choose how many actors to start, and their cores. The default is one for each GPU, or else for each node."""
    usable = [node for node in nodes if node.get("CPU") and (node.get("GPU") or not gpu)]
    if not usable:
        if workers is None:
            raise InputError(f"The cluster has no {'GPU' if gpu else 'core'}. If it autoscales, give --workers N.")
        print(f"Waiting for the cluster to add a {'GPU' if gpu else 'core'}.", file=sys.stderr)
        return min(workers, most), 1
    count = min(most, workers or sum(int(node["GPU"]) if gpu else 1 for node in usable))
    if gpu:
        return count, 1
    # Ray sizes the thread pools of an actor to the cores that it reserves.
    per_node = math.ceil(count / len(usable))
    return count, max(1, int(min(node["CPU"] for node in usable)) // per_node)


@contextmanager
def start_for_actors(execution: Execution, gpu: bool = False) -> Iterator[Runner]:
    """Start a runner for a job whose `workers` counts actors. Its tasks may use every core."""
    if gpu and execution.ray == "local":
        raise InputError("--ray local has no GPUs. Leave it out to use one GPU, or name a cluster to use several.")
    cores = max(execution.workers or 1, local_cores()) if execution.ray == "local" else None
    with start(replace(execution, workers=cores, work_dir=None)) as runner:
        runner.require_visible = None  # an item may carry its text, from a file that only the driver sees
        yield runner


@contextmanager
def actor_pool(
    runner: Runner, build: Callable[[], R], *, workers: int | None, most: int, gpu: bool = False
) -> Iterator[Pool[R]]:
    """At most `most` workers, each of which calls `build` once, when it first has work."""
    if (variables := runner.worker_variables) is None:
        yield _InProcess(build)
        return
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    count, cores = placement(nodes, workers, most, gpu)
    options = {"num_cpus": cores, "num_gpus": int(gpu), "max_restarts": MAX_RESTARTS, "max_task_retries": MAX_RESTARTS}
    remote: Any = ray.remote(_Actor)
    actors = [remote.options(**options).remote(build, variables | cloud.worker_variables()) for _ in range(count)]
    try:
        yield _OnRay(actors)
    finally:
        for actor in actors:
            ray.kill(actor)
