"""Runs a job's stages on the chosen executor, and returns results in the order of the plan."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from inferaudit.errors import RunFailed
from inferaudit.runtime import storage
from inferaudit.runtime.decode.shards import OPENING_BYTES
from inferaudit.runtime.execute import checkpoints
from inferaudit.runtime.execute.checkpoints import Catalogue
from inferaudit.runtime.execute.cluster import visibility
from inferaudit.runtime.execute.exchange import Stored
from inferaudit.runtime.execute.execution import Execution, inside_ray_job
from inferaudit.runtime.execute.progress import track
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import Keyed, S, Task
from inferaudit.runtime.execute.threads import thread_executor
from inferaudit.runtime.execute.worker import Batch, Executor, TaskResults
from inferaudit.runtime.storage import destinations


@dataclass
class Runner:
    execution: Execution
    executor: Executor
    checkpoint_folder: str | None = None
    catalogue: Catalogue = field(default_factory=dict)
    require_visible: Callable[[list[storage.File]], None] | None = None
    """Set only on a cluster: checks that workers see the inputs. The first stage that reads files calls it."""
    regroup: Callable[[Shuffle], None] | None = None
    """Set only on Ray: repartitions exchange files by key, after a stage whose keys are spread over many."""
    worker_variables: dict[str, str | None] | None = None
    """On Ray: the environment that a worker must set."""
    trust_unchanged: bool = False
    """Whether a local file with the same size, times and inode counts as unchanged."""
    written: Catalogue = field(default_factory=dict)
    """The checkpoints that this run saved for tasks that name their `reads`. A later stage may reuse them."""
    read_now: set[str] = field(default_factory=set)
    """The labels of those tasks, if this run computed them."""
    computed: int = 0
    reused: int = 0
    requests: int = 0
    """Requests that workers in other processes sent to object stores."""

    @property
    def shard_size(self) -> int:
        return self.execution.shard_size

    @property
    def keeps_results(self) -> bool:
        return self.checkpoint_folder is not None

    def map(self, stage: str, tasks: Sequence[Task[S]]) -> list[S]:
        return list(self._run(stage, tasks, Shuffle()))

    def shuffle(self, stage: str, tasks: Sequence[Task[Keyed[S]]]) -> tuple[list[S], Shuffle]:
        """Run a first stage. Return each task's summary, and the tables by key to pass to `keyed_task`."""
        return list(self._run(stage, tasks, shuffle := Shuffle())), shuffle

    @contextmanager
    def stream(self, stage: str, tasks: Sequence[Task[Any]], shuffle: Shuffle | None = None) -> Iterator[Iterator[Any]]:
        """Run a stage and yield results as they come, so that the driver can merge them without holding them all."""
        with closing(self._run(stage, tasks, Shuffle() if shuffle is None else shuffle)) as results:
            yield results

    def _run(self, stage: str, tasks: Sequence[Task[Any]], shuffle: Shuffle) -> Generator[Any, None, None]:
        if self.require_visible and (files := visibility.sample(tasks)):
            self.require_visible(files)
            self.require_visible = None
        if self.checkpoint_folder:
            shuffle.names = [checkpoints.name_of(task) for task in tasks]
        ranges = batch_ranges(tasks, self.shard_size, self.executor.workers, self.executor.shards_per_batch)
        batches = [self._batch(tasks[span], shuffle.names[span]) for span in ranges]
        finished: dict[int, list[TaskResults]] = {}
        due = done = 0
        reads = any(task.files for task in tasks)
        with track(stage, sum(task.size for task in tasks), self.execution.progress, reads) as advance:
            for index, results in self.executor.run(batches):
                if sum(len(part.values) for part in results) == len(batches[index].tasks):
                    finished[index] = results
                advance(sum(task.size for task in batches[index].tasks))
                while due in finished:
                    for part in finished.pop(due):
                        shuffle.add(part, done)
                        self._record(part, tasks[done : done + len(part.values)])
                        done += len(part.values)
                        self.requests += part.requests
                        yield from part.values
                    due += 1
        # Merge against the plan: a missing shard fails the run, and never makes it smaller.
        if lost := [task.label for n in range(due, len(batches)) if n not in finished for task in batches[n].tasks]:
            raise RunFailed(f"No result came back for {len(lost)} shards: {', '.join(lost[:10])}")
        if self.regroup and shuffle.widely_shared():
            self.regroup(shuffle)

    def _batch(self, tasks: Sequence[Task[Any]], names: list[bytes]) -> Batch:
        if not self.checkpoint_folder:
            return Batch(tasks)
        return Batch(tasks, self.checkpoint_folder, names, list(map(self._kept, tasks, names)))

    def _kept(self, task: Task[Any], name: bytes) -> tuple[Stored, int] | None:
        if not task.reusable:
            return None
        trusted = self.trust_unchanged or all(file.has_exact_version for file in task.reads)
        return self.written.get(name) or (self.catalogue.get(name) if trusted else None)

    def _record(self, results: TaskResults, tasks: Sequence[Task[Any]]) -> None:
        if results.reused:
            self.reused += sum(task.label not in self.read_now for task in tasks)
            return
        self.computed += len(tasks)
        self.read_now.update(task.label for task in tasks if task.reads)
        if tasks[0].reads and isinstance(results.location, Stored):
            self.written.update(checkpoints.catalogue_of([results.location], [list(results.names)]))


def batch_ranges(tasks: Sequence[Task[Any]], shard_size: int, workers: int, shards_per_batch: int) -> list[slice]:
    """Large batches spare the driver, and they shrink towards the end so that all workers finish together."""
    if all(task.cpu_bound for task in tasks):  # their size says nothing of their time
        return [slice(number, number + 1) for number in range(len(tasks))]
    costs = [task.size + task.files * OPENING_BYTES for task in tasks]
    left, largest = sum(costs), shards_per_batch * (shard_size + OPENING_BYTES)
    smallest = min(shard_size, left // (4 * workers))
    starts, room = [], 0
    for number, cost in enumerate(costs):
        if cost > room:
            starts.append(number)
            room = max(smallest, min(largest, left // (2 * workers)))
        room, left = room - cost, left - cost
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(tasks)], strict=False)]


def claim_work_dir(execution: Execution | None) -> None:
    destinations.claim_folder("--work-dir", execution.work_dir if execution else None, owned=("shards",))


@contextmanager
def start(execution: Execution | None, trust_unchanged: bool = False) -> Iterator[Runner]:
    execution = execution or Execution()
    claim_work_dir(execution)
    root = None if execution.work_dir is None else storage.absolute(os.fspath(execution.work_dir)).rstrip("/")
    kept = checkpoints.kept_files(f"{root}/shards") if root else []
    with ExitStack() as stack:
        if execution.ray or inside_ray_job():
            from inferaudit.runtime.execute.cluster.ray_session import ray_session

            variables = stack.enter_context(ray_session(execution.ray, execution.workers))
            from inferaudit.runtime.execute.cluster.ray_executor import RayExecutor  # Ray must come after its settings

            on_ray = RayExecutor(execution.workers, variables)
            runner = Runner(execution, on_ray, regroup=on_ray.regroup, worker_variables=variables)
            if execution.ray != "local":
                runner.require_visible = partial(on_ray.require_visible, work_dir=root)
        else:
            runner = Runner(execution, stack.enter_context(thread_executor(execution.workers)))
        if root:
            names = runner.map("Finding checkpoints", [Task(f.uri, checkpoints.names_in, (f,)) for f in kept])
            runner.catalogue = checkpoints.catalogue_of(kept, names)
            runner.checkpoint_folder, runner.computed = f"{root}/shards", 0
        runner.trust_unchanged = trust_unchanged
        yield runner
        if root and (old := checkpoints.superseded(kept, names, runner.written)):
            runner.map("Removing old checkpoints", [Task(f.uri, storage.delete, (f.uri,), reusable=False) for f in old])
    if root and execution.progress:
        total = runner.reused + runner.computed
        print(f"Reused {runner.reused:,} of {total:,} shards from {execution.work_dir}.", file=sys.stderr)
