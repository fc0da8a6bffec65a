"""The executor for one machine: threads, since decoding and polars release the GIL. CPU-bound stages get processes."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from inferaudit.runtime import cancel, scope
from inferaudit.runtime.execute.execution import local_cores
from inferaudit.runtime.execute.worker import Batch, TaskResults, run_batch, store

_MANY_FILES = 32


@dataclass
class ThreadExecutor:
    workers: int
    pool: ThreadPoolExecutor
    spill: str
    shards_per_batch: int = 1
    _one_at_a_time: threading.Lock = field(default_factory=threading.Lock)

    def run(self, batches: Sequence[Batch]) -> Iterator[tuple[int, list[TaskResults]]]:
        if (workers := min(self.workers, _cpu_bound_batches(batches))) > 1:
            from inferaudit.runtime.execute import processes  # most jobs never need it

            if processes.can_start():
                return processes.run_in_processes(partial(_run_and_spill, self.spill), batches, workers)
        return self._run_on_threads(batches)

    def _run_on_threads(self, batches: Sequence[Batch]) -> Iterator[tuple[int, list[TaskResults]]]:
        waiting = enumerate(batches)
        running: dict[Future[list[TaskResults]], int] = {}
        while True:
            for index, batch in islice(waiting, 2 * self.workers - len(running)):
                running[self.pool.submit(self._run_batch, batch)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    def _run_batch(self, batch: Batch) -> list[TaskResults]:
        # Work on many small files is mostly Python. Two such batches at once take longer, since they fight for the GIL.
        mostly_python = all(task.files >= _MANY_FILES for task in batch.tasks)
        with self._one_at_a_time if mostly_python else nullcontext():
            return _run_and_spill(self.spill, batch)


def _cpu_bound_batches(batches: Sequence[Batch]) -> int:
    """Count those whose results no earlier run has kept."""
    computed = (batch for batch in batches if not (batch.kept and all(batch.kept)))
    return sum(all(task.cpu_bound for task in batch.tasks) for batch in computed)


def _run_and_spill(spill: str, batch: Batch) -> list[TaskResults]:
    finished = []
    for results, pieces in run_batch(batch):
        if pieces:  # to disk, so that memory holds one key's values at a time
            results.location = store(f"{spill}/{uuid.uuid4().hex}", pieces)
            pieces.clear()
        finished.append(results)
    return finished


@contextmanager
def thread_executor(workers: int | None) -> Iterator[ThreadExecutor]:
    workers, stop = workers or local_cores(), threading.Event()
    with scope.temporary_folder() as spill:
        pool = ThreadPoolExecutor(workers, initializer=cancel.watch, initargs=(stop,))
        try:
            yield ThreadExecutor(workers, pool, spill)
        finally:
            with scope.signals_deferred():  # a thread that ran on would write to the folder after its removal
                stop.set()
                pool.shutdown(cancel_futures=True)
