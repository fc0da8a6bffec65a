"""Runs a job's stages on the chosen executor, and returns results in the order of the plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from inferaudit.errors import RunFailed
from inferaudit.runtime import checkpoints, destinations, storage, visibility
from inferaudit.runtime.execution import Execution, inside_ray_job
from inferaudit.runtime.progress import track
from inferaudit.runtime.shards import OPENING_BYTES
from inferaudit.runtime.tasks import Held, Input, Keyed, Outcome, S, Task
from inferaudit.runtime.threads import thread_executor
from inferaudit.runtime.worker import Call, Executor


@dataclass
class Runner:
    execution: Execution
    executor: Executor
    checkpoint_folder: str | None = None
    saved: set[str] = field(default_factory=set)
    require_visible: Callable[[list[storage.File]], None] | None = None
    """Where workers may be on other machines. Called once, by the first stage that reads files."""
    computed: int = 0
    reused: int = 0

    @property
    def shard_size(self) -> int:
        return self.execution.shard_size

    def map(self, stage: str, tasks: Sequence[Task[S]]) -> list[S]:
        return [outcome.value for _, outcome in self._run(stage, tasks)]

    @contextmanager
    def stream(self, stage: str, tasks: Sequence[Task[S]]) -> Iterator[Iterator[S]]:
        """As `map`, for a driver that merges results as they come instead of holding them all."""
        with closing(self._run(stage, tasks)) as results:
            yield (outcome.value for _, outcome in results)

    def map_keyed(self, stage: str, tasks: Sequence[Task[Keyed[S]]]) -> list[Held[S]]:
        """A first stage. Group the inputs by key and pass them to `keyed_task` for the second."""
        return [
            Held(outcome.value, {key: Input(f"{name}/{key!r}", part) for key, part in outcome.parts.items()})
            for name, outcome in self._run(stage, tasks)
        ]

    def _run(self, stage: str, tasks: Sequence[Task[Any]]) -> Generator[tuple[str, Outcome], None, None]:
        if self.require_visible and (files := visibility.sample(tasks)):
            self.require_visible(files)
            self.require_visible = None
        folder = self.checkpoint_folder
        names = [checkpoints.name_of(task) if folder else "" for task in tasks]
        calls = [
            Call(task, f"{folder}/{name}" if folder and task.reusable else None, name in self.saved)
            for task, name in zip(tasks, names, strict=True)
        ]
        batches = _batched(calls, self.shard_size, self.executor.workers)
        finished: dict[int, list[Outcome]] = {}
        due, named = 0, iter(names)
        with track(stage, sum(task.size for task in tasks), self.execution.progress) as advance:
            for index, outcomes in self.executor.run(batches):
                if len(outcomes) == len(batches[index]):
                    finished[index] = outcomes
                advance(sum(call.task.size for call in batches[index]))
                while due in finished:
                    for outcome in finished.pop(due):
                        self.reused += outcome.reused
                        self.computed += not outcome.reused
                        yield next(named), outcome
                    due += 1
        # Merge against the plan: a missing shard fails the run, and never makes it smaller.
        if lost := [call.task.label for n in range(due, len(batches)) if n not in finished for call in batches[n]]:
            raise RunFailed(f"No result came back for {len(lost)} shards: {', '.join(lost[:10])}")


def _batched(calls: Sequence[Call], shard_size: int, workers: int) -> list[list[Call]]:
    """Pack small tasks up to a shard's worth, but leave every worker something to do."""
    costs = [call.task.size + OPENING_BYTES for call in calls]
    capacity = min(shard_size, sum(costs) // (4 * workers))
    batches: list[list[Call]] = []
    room = 0
    for call, cost in zip(calls, costs, strict=True):
        if cost > room:
            batches.append([])
            room = capacity
        batches[-1].append(call)
        room -= cost
    return batches


def claim_work_dir(execution: Execution | None) -> None:
    destinations.claim_folder("--work-dir", execution.work_dir if execution else None, owned=("shards",))


@contextmanager
def start(execution: Execution | None) -> Iterator[Runner]:
    execution = execution or Execution()
    root, folder, saved, require_visible = None, None, set(), None
    if execution.work_dir is not None:
        claim_work_dir(execution)
        root = storage.absolute(os.fspath(execution.work_dir)).rstrip("/")
        folder = f"{root}/shards"
        saved = set(storage.list_names(folder))
    with ExitStack() as stack:
        executor: Executor
        if execution.ray or inside_ray_job():
            from inferaudit.runtime.ray_session import ray_session

            variables = stack.enter_context(ray_session(execution.ray, execution.workers))
            from inferaudit.runtime.ray_executor import RayExecutor  # Ray must not be imported before its settings

            executor = on_ray = RayExecutor(execution.workers, variables)
            if execution.ray != "local":
                require_visible = partial(on_ray.require_visible, work_dir=root)
        else:
            executor = stack.enter_context(thread_executor(execution.workers))
        yield Runner(execution, executor, folder, saved, require_visible)
