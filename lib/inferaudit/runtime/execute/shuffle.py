"""Record where a stage left its tables. Memory grows with keys plus exchange files, not keys times files."""

from __future__ import annotations

import hashlib
from array import array
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from inferaudit.runtime.execute.exchange import Location, Partition, Segment
from inferaudit.runtime.execute.regroup import KEY_RANGES, segments_after
from inferaudit.runtime.execute.worker import TaskResults

# Regrouping copies every table once, so it pays only if a file would otherwise be fetched for more keys than this.
_KEYS_TO_A_FILE = 4
_PART_BYTES, _PART_FILES = 32 * 2**20, 64


@dataclass
class Shuffle:
    """A mapping from each key that some task gave to its `Partition`, in the order in which they first came."""

    names: list[bytes] = field(default_factory=list)
    """The checkpoint names of the stage's tasks. Empty without a work directory."""
    lines_before: array[int] | None = None
    segments: list[Segment] = field(default_factory=list)
    """As the tasks wrote them. Empty once they are regrouped."""
    _keys: dict[Hashable, list[int]] = field(default_factory=dict)
    _regrouped: dict[Hashable, list[Segment]] = field(default_factory=dict)
    """By key. The keys of one range share a list."""
    _spans: dict[tuple[range, int], tuple[str, tuple[Segment, ...], array[int] | None]] = field(default_factory=dict)

    def add(self, results: TaskResults, first_task: int) -> None:
        if results.keys and results.location:
            count = len(results.values)
            self.segments.append(Segment(results.location, results.first_in_file, first_task, count, results.size))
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
        tasks, segments = range(first, last + 1), self._regrouped.get(key, self.segments)
        if (span := (tasks, id(segments))) not in self._spans:  # keys that every task has share one
            self._spans[span] = (
                self._name(tasks),
                tuple(segments[_place_of(first, segments) : _place_of(last, segments) + 1]),
                None if self.lines_before is None else self.lines_before[first : last + 1],
            )
        name, spanned, lines_before = self._spans[span]
        return Partition(f"{name}/{key!r}", key, size, tasks, spanned, lines_before)

    def in_parts(self, key: Hashable, tasks: range) -> Iterator[Partition]:
        """Divide what these tasks gave under a key into runs of tasks, each few enough for one task to take."""
        segments, run = self._regrouped.get(key, self.segments), list[Segment]()
        segments = segments[max(0, _place_of(tasks.start, segments)) : _place_of(tasks.stop - 1, segments) + 1]
        for segment in segments if tasks else ():
            run.append(segment)
            size = sum(member.size for member in run)
            if size >= _PART_BYTES or len(run) == _PART_FILES or segment is segments[-1]:
                covered = range(
                    max(tasks.start, run[0].first_task), min(tasks.stop, segment.first_task + segment.count)
                )
                yield Partition(f"{self._name(covered)}/{key!r}", key, size, covered, tuple(run))
                run = []

    def _name(self, tasks: range) -> str:
        return hashlib.sha256(b"".join(self.names[tasks.start : tasks.stop])).hexdigest()

    def widely_shared(self) -> bool:
        """Whether keys span many files, and files hold many such keys, so that regrouping would save fetches."""
        spans = (
            _place_of(last, self.segments) - _place_of(first, self.segments) for first, last, _ in self._keys.values()
        )
        return sum(span for span in spans if span >= KEY_RANGES) > _KEYS_TO_A_FILE * len(self.segments)

    def key_ranges(self) -> dict[Hashable, int]:
        return {key: number * KEY_RANGES // len(self) for number, key in enumerate(self._keys)}

    def regroup(self, rewritten: Sequence[tuple[Sequence[Segment], Sequence[Location]]]) -> None:
        """Replace each run of segments by the parts that it was rewritten as."""
        by_range = [
            [segment for run, parts in rewritten for segment in segments_after(run, parts, key_range)]
            for key_range in range(KEY_RANGES)
        ]
        self._regrouped = {key: by_range[key_range] for key, key_range in self.key_ranges().items()}
        self.segments, self._spans = [], {}


def _place_of(task: int, segments: Sequence[Segment]) -> int:
    return bisect_right(segments, task, key=lambda segment: segment.first_task) - 1
