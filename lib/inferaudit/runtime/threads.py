"""The executor for one machine: threads, since decoding and polars release the GIL."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from inferaudit.runtime import cancel, checkpoints, scope
from inferaudit.runtime.execution import local_cores
from inferaudit.runtime.tasks import Outcome
from inferaudit.runtime.worker import Call, execute


@dataclass
class ThreadExecutor:
    workers: int
    pool: ThreadPoolExecutor
    spill: str

    def run(self, batches: Sequence[Sequence[Call]]) -> Iterator[tuple[int, list[Outcome]]]:
        waiting = enumerate(batches)
        running: dict[Future[list[Outcome]], int] = {}
        while True:
            for index, batch in islice(waiting, 2 * self.workers - len(running)):
                running[self.pool.submit(self._run_batch, batch)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

    def _run_batch(self, batch: Sequence[Call]) -> list[Outcome]:
        outcomes = []
        for call in batch:
            outcome, tables = execute(call)
            if tables:  # to disk, so that memory holds one key's values at a time
                outcome.parts.update(checkpoints.spill(f"{self.spill}/{uuid.uuid4().hex}", tables).parts)
            outcomes.append(outcome)
        return outcomes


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
