"""Tell from the start of a file whether it can be read as a log."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode.shards import label_of, packed
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File

HEAD_BYTES = 2**16
CR_ENDINGS = "lines end in CR alone: save the file with LF or CRLF"
T = TypeVar("T")


def inspect_heads(runner: Runner, files: Sequence[File], inspect: Callable[[File, bytes], T]) -> list[T | Findings]:
    """Call `inspect(file, head)` for each file, on the workers. A damaged file gives a finding in its place."""
    tasks = []
    for pack in packed(files, runner.shard_size):
        if pack[0].start == 0:
            own = tuple(shard.file for shard in pack)
            tasks.append(Task(label_of(pack), _inspect, (own, inspect), sum(min(f.size, HEAD_BYTES) for f in own)))
    return [found for own in runner.map("Recognising files", tasks) for found in own]


def _inspect(files: Sequence[File], inspect: Callable[[File, bytes], T]) -> list[T | Findings]:
    plain = storage.read_ranges((file, 0, HEAD_BYTES) for file in files if not file.codec)
    return [_inspect_one(file, plain, inspect) for file in files]


def _inspect_one(file: File, plain: Iterator[bytes], inspect: Callable[[File, bytes], T]) -> T | Findings:
    try:
        return inspect(file, storage.head(file, HEAD_BYTES) if file.codec else next(plain))
    except DamagedFile as damage:
        findings = Findings()
        findings.error("unreadable_file", damage.reason, file.path, damage.line)
        return findings


def has_cr_endings(head: bytes) -> bool:
    return b"\n" not in head.rstrip() and head.count(b"\r") > 1


def is_binary(file: File, head: bytes) -> bool:
    """Recognise files such as model weights by lone NUL bytes. A damaged log has only long runs of them."""
    if not head.strip(b"\0"):
        return ".log" not in file.name.lower()
    return b"\0" in head and b"\0" in re.sub(rb"\x00{16,}", b"", head).rstrip(b"\0")
