"""Artifact ids: the SHA-256 of a file, or for a large one of its pieces' digests, so that all workers can share it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import islice

from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File

PIECE_BYTES = 64 * 2**20  # part of the store's format: another size gives other ids


def artifact_ids(runner: Runner, files: Sequence[File]) -> list[str]:
    plans = [
        [(at, min(file.size, at + PIECE_BYTES)) for at in range(0, max(1, file.size), PIECE_BYTES)] for file in files
    ]
    tasks = [
        Task(file.path, _digest, (file, start, stop), stop - start)
        for file, plan in zip(files, plans, strict=True)
        for start, stop in plan
    ]
    digests = iter(runner.map("Hashing", tasks))
    by_file = (list(islice(digests, len(plan))) for plan in plans)
    return [
        pieces[0] if len(pieces) == 1 else hashlib.sha256("".join(pieces).encode()).hexdigest() for pieces in by_file
    ]


def _digest(file: File, start: int, stop: int) -> str:
    digest = hashlib.sha256()
    for block in storage.stored_blocks(file, start, stop):
        digest.update(block)
    storage.require_unchanged(file)
    return digest.hexdigest()
