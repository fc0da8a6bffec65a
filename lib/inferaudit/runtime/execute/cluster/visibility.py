"""Whether workers see the files that the driver sees. Asked before a run, so that it fails early and says why."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File, s3

_SAMPLE = 16
_REMEDY = "Use s3://, or a file system that every node mounts at the same path."


def _files(value: Any) -> Iterator[File]:
    if isinstance(value, File):
        yield value
    elif isinstance(value, tuple | list):
        for item in value[:_SAMPLE]:
            yield from _files(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _files([getattr(value, field.name) for field in dataclasses.fields(value)])


def sample(tasks: Sequence[Task[Any]]) -> list[File]:
    """Pick a few inputs from all over the plan, since each may be on another mount."""
    spread = [*tasks[:: max(1, len(tasks) // _SAMPLE)], *tasks[-1:]]
    return list(dict.fromkeys(file for task in spread for file in _files(task.args)))[: 4 * _SAMPLE]


@contextmanager
def marker_in(work_dir: str | None) -> Iterator[str | None]:
    """Write a file in a local work directory. A node that cannot find it does not share that directory."""
    if work_dir is None or s3.is_uri(work_dir):
        yield None
        return
    storage.write(marker := f"{work_dir}/.{uuid.uuid4().hex}.probe", [])
    try:
        yield marker
    finally:
        storage.delete(marker)


def problem(files: Sequence[File], marker: str | None) -> str | None:
    """On a worker, say which file it cannot see or read, and the remedy. None if it sees them all."""
    try:
        for file in files:
            if storage.stat(file.uri) is None:
                return f"cannot see {file.uri}. {_REMEDY}"
            if not storage.unchanged(file):
                return f"sees another file at {file.uri}, and a copy will not do. {_REMEDY}"
            storage.read_range(file.uri, 0, min(1, file.size))
        if marker and storage.find(marker) is None:
            return f"does not share --work-dir {marker.rpartition('/')[0]}. {_REMEDY}"
    except InputError as error:
        return f"cannot read {error}"
    return None
