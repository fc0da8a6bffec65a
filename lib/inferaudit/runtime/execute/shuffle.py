"""Where a stage left its tables. It grows with the keys and with the exchange files, never with their product."""

from __future__ import annotations

import hashlib
from array import array
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from inferaudit.runtime.execute.exchange import Partition, Segment
from inferaudit.runtime.execute.worker import Results


@dataclass
class Shuffle:
    """A mapping from each key that some task gave to its `Partition`, in the order in which they first came."""

    names: list[bytes] = field(default_factory=list)
    """Of the stage's tasks. Empty without a work directory."""
    lines_before: array[int] | None = None
    _segments: list[Segment] = field(default_factory=list)
    _keys: dict[Hashable, list[int]] = field(default_factory=dict)
    _spans: dict[range, tuple[str, tuple[Segment, ...], array[int] | None]] = field(default_factory=dict)

    def add(self, results: Results, first_task: int) -> None:
        if results.keys and results.location:
            self._segments.append(Segment(results.location, results.first_in_file, first_task, len(results.values)))
        for key, (first, last, size) in results.keys.items():
            extent = self._keys.setdefault(key, [first_task + first, 0, 0])
            extent[1:] = first_task + last, extent[2] + size

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def __getitem__(self, key: Hashable) -> Partition:
        first, last, size = self._keys[key]
        return self.partition(key, range(first, last + 1), size)

    def partition(self, key: Hashable, tasks: range, size: int) -> Partition:
        if tasks not in self._spans:  # keys that every task has share one
            first, last = (bisect_right(self._segments, at, key=lambda s: s.first_task) for at in (tasks[0], tasks[-1]))
            self._spans[tasks] = (
                hashlib.sha256(b"".join(self.names[tasks.start : tasks.stop])).hexdigest(),
                tuple(self._segments[first - 1 : last]),
                None if self.lines_before is None else self.lines_before[tasks.start : tasks.stop],
            )
        name, segments, lines_before = self._spans[tasks]
        return Partition(f"{name}/{key!r}", key, size, tasks, segments, lines_before)
