"""Worker processes on this machine, for stages that compute in Python and so would share one core on threads.

They come from loky: `fork` is unsafe once polars has threads, and `spawn` needs a guard in the user's script.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, as_completed
from contextlib import contextmanager
from multiprocessing import resource_tracker

import loky

from inferaudit.errors import RunFailed
from inferaudit.runtime import scope
from inferaudit.runtime.execute.cluster.loopback import environment
from inferaudit.runtime.execute.worker import Batch, TaskResults

_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OPENBLAS", "OMP", "MKL")} | {"VECLIB_MAXIMUM_THREADS": "1"}


def can_start() -> bool:
    """A worker of a `multiprocessing` pool may have no children, and some sandboxes have no semaphores."""
    try:
        with _starting_children():
            loky.backend.get_context().Lock()
    except (OSError, ImportError):
        return False
    return not multiprocessing.current_process().daemon


def run_in_processes(
    function: Callable[[Batch], list[TaskResults]], batches: Sequence[Batch], workers: int
) -> Iterator[tuple[int, list[TaskResults]]]:
    """Yield each batch's index and results as it finishes. The processes end with the stage."""
    count = min(workers, loky.cpu_count())  # which knows a container's share of the cores
    pool = loky.ProcessPoolExecutor(count, initializer=_end_with, initargs=(os.getpid(),), env=_ONE_THREAD)
    try:
        with _starting_children():
            running: dict[Future[list[TaskResults]], int] = {
                pool.submit(function, batch): index for index, batch in enumerate(batches)
            }
        for future in as_completed(running):
            yield running.pop(future), future.result()
    except BrokenExecutor:
        raise RunFailed("A worker process was lost, perhaps for lack of memory. Try fewer --workers.") from None
    finally:
        with scope.signals_deferred():
            pool.shutdown(kill_workers=True)


@contextmanager
def _starting_children() -> Iterator[None]:
    """Children import nothing from the current folder, and leave Ctrl-C to us: they inherit that it is blocked."""
    with scope.signals_deferred(), environment({"PYTHONSAFEPATH": "1"}):
        resource_tracker.ensure_running()  # first, because starting it unblocks the signal
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, so each watches for that."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
