"""Giving memory back between the stages of a job."""

import gc

import pyarrow as pa

# A full garbage collection walks all of the caller's objects, and frees little after fewer files.
_MANY_FILES = 5_000


def release_unused() -> None:
    """Return what the scan freed to the system. It would otherwise add to the peak of a large report."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def release_after(files: int) -> None:
    """Call this once the objects that were kept for each file are deleted."""
    if files >= _MANY_FILES:
        gc.collect()  # also empties Python's free lists, whose few objects keep whole arenas in use
        release_unused()
