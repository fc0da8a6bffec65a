"""Regrouping small exchange files by key, for an executor that can only hand a task whole files.

Where most keys are in most files, every task of the second stage would fetch every file, and the driver would track
each of those fetches. So each run of small files is rewritten as a few parts, and a key is in one part of each run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import pyarrow as pa

from inferaudit.runtime.execute.exchange import FILE_BYTES, ExchangeFile, Location, Pieces, Segment, encode

KEY_RANGES = 16
"""The keys are divided into this many ranges. A part holds one range, or several that are neighbours."""
_FEWEST_FILES, _MOST_FILES = 4, 256


def runs_of(segments: Sequence[Segment], is_whole: Callable[[Location], bool]) -> list[list[Segment]]:
    """Divide the segments into runs that one task can rewrite. A file that can be read in ranges stays alone."""
    runs: list[list[Segment]] = []
    room = 0
    for segment in segments:
        size = segment.size if is_whole(segment.location) else FILE_BYTES
        if size >= room or len(runs[-1]) == _MOST_FILES:
            runs.append([])
            room = FILE_BYTES
        runs[-1].append(segment)
        room -= size
    return runs


def part_count(run: Sequence[Segment]) -> int:
    """Return how many parts to rewrite a run as, or 0 if it is too short to gain.

    There are never more parts than files, so that the driver has no more objects to track than before.
    """
    return min(len(run), KEY_RANGES) if len(run) >= _FEWEST_FILES else 0


def rewrite(
    files: Sequence[tuple[int, ExchangeFile]], range_of: Mapping[Hashable, int], parts: int
) -> Iterator[Pieces]:
    """Yield the parts of a run. Each file comes with the place that its first task has in the parts."""
    for part in range(parts):
        tables: defaultdict[int, dict[Hashable, pa.Buffer]] = defaultdict(dict)
        for first, file in files:
            for key in file.index:
                if _part_of(range_of[key], parts) == part:
                    for place, body in file.bodies(key):
                        tables[first + place][key] = body
        yield encode([], None, [tables[place] for place in range(max(tables, default=-1) + 1)])


def segments_after(run: Sequence[Segment], parts: Sequence[Location], key_range: int) -> Sequence[Segment]:
    """Where a run holds the keys of one range, once it has been rewritten as `parts`."""
    if not parts:
        return run
    first, stop = run[0].first_task, run[-1].first_task + run[-1].count
    size = sum(segment.size for segment in run) // len(parts)
    return [Segment(parts[_part_of(key_range, len(parts))], 0, first, stop - first, size)]


def _part_of(key_range: int, parts: int) -> int:
    return key_range * parts // KEY_RANGES
