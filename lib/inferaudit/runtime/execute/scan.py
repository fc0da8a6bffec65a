"""The first stage of a job over line files. The job sees frames; packing, counting and numbering are done here."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice
from typing import Any, Protocol, Self

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard, cut, label_of, line_blocks, packed
from inferaudit.runtime.execute import checkpoints
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import Keyed, Task
from inferaudit.runtime.storage import File


class FrameReader(Protocol):
    """A frozen dataclass, such as `decode.records.JsonLines`."""

    def frames(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
        """Yield rows in order. `source` is the index of a row's shard; `line` continues from its tally's `lines`."""


class Mergeable(Protocol):
    def merge(self, later: Self) -> None:
        """Add what follows. A summary that holds line numbers also has `move_lines(by)`, to make them absolute."""


@dataclass(frozen=True)
class Sources:
    """The files of a frame, by the values of its `source` column: part of one file, or many whole ones."""

    shards: Sequence[Shard]
    tallies: Sequence[Tally]
    """Pass them to `records.accept`, which accounts for the rows that break a rule."""
    contexts: Sequence[Any]
    """What the job gave `scan` for each file."""


@dataclass
class Partial:
    """What a job makes of one frame. Both are by keys of its choosing, which must not depend on the packing."""

    summaries: dict[Any, Any] = field(default_factory=dict)
    """Each a `Mergeable`. Those of one key are merged in the order of the files and their lines."""
    tables: dict[Any, pa.Table] = field(default_factory=dict)
    """For a second stage, which gets their `line` column absolute."""


@dataclass
class ScanResult:
    tallies: dict[str, Tally]
    """By path, in the order of the files."""
    summaries: dict[Any, Any]
    shuffle: Shuffle


class _Job:
    """What all the tasks of a scan share. It is digested once, for the names of their checkpoints."""

    def __init__(self, reader: FrameReader, summarise: Callable[..., Partial], args: tuple[Any, ...]) -> None:
        self.reader, self.summarise, self.args = reader, summarise, args

    @cached_property
    def _digest(self) -> str:
        return checkpoints.digest_of((self.reader, self.summarise, self.args)).hex()

    def __str__(self) -> str:
        return self._digest


def scan(
    runner: Runner,
    stage: str,
    files: Sequence[File],
    reader: FrameReader,
    summarise: Callable[..., Partial],
    *args: Any,
    contexts: Mapping[str, Any] | None = None,
    absolute_lines: bool = False,
    reusable: bool = True,
) -> ScanResult:
    """Call `summarise(frame, sources, *args)` on every frame of the files, and merge what it returns.

    A frame's `line` counts from the start of its shard, and is made absolute afterwards. With `absolute_lines` it is
    absolute at once, which costs a pass that counts the lines of large files.
    """
    packs, job = packed(files, runner.shard_size), _Job(reader, summarise, args)
    counted = _lines_before(runner, files) if absolute_lines else {}
    tasks = [
        Task(
            label_of(pack),
            _scan_pack,
            (pack, counted.get(pack[0], 0), contexts and [contexts[shard.file.path] for shard in pack], job),
            sum(shard.size for shard in pack),
            reusable=reusable,
        )
        for pack in packs
    ]
    merged, offsets = ScanResult({}, {}, Shuffle()), array("q")
    with runner.stream(stage, tasks, merged.shuffle) as results:
        for pack, (tallies, summaries) in zip(packs, results, strict=True):
            earlier = merged.tallies.get(pack[0].file.path) if pack[0].start else None
            offsets.append(offset := earlier.lines if earlier and not absolute_lines else 0)
            if earlier:
                tallies[0].lines -= counted.get(pack[0], 0)
                earlier.merge(tallies[0], offset)
            else:
                merged.tallies |= {tally.path: tally for tally in tallies}
            for summary in summaries.values() if offset else ():
                if hasattr(summary, "move_lines"):
                    summary.move_lines(offset)
            _merge(merged.summaries, summaries)
    merged.shuffle.lines_before = offsets
    return merged


def _scan_pack(
    pack: tuple[Shard, ...], lines_before: int, contexts: list[Any] | None, job: _Job
) -> Keyed[tuple[list[Tally], dict[Any, Any]]]:
    tallies = [Tally(shard.file.path, lines_before) for shard in pack]
    sources = Sources(pack, tallies, contexts or [None] * len(pack))
    summaries: dict[Any, Any] = {}
    tables: dict[Hashable, list[pa.Table]] = defaultdict(list)
    for frame in job.reader.frames(pack, tallies):
        if frame.height:
            partial = job.summarise(frame, sources, *job.args)
            _merge(summaries, partial.summaries)
            for key, table in partial.tables.items():
                tables[key].append(table)
    whole = {key: pa.concat_tables(parts, promote_options="permissive") for key, parts in tables.items()}
    return Keyed((tallies, summaries), whole)


def _merge(summaries: dict[Any, Mergeable], later: dict[Any, Mergeable]) -> None:
    for key, summary in later.items():
        if (earlier := summaries.setdefault(key, summary)) is not summary:
            earlier.merge(summary)


def _lines_before(runner: Runner, files: Sequence[File]) -> dict[Shard, int]:
    """Count the lines that come before each shard in its file."""
    plans = [shards for file in files if len(shards := cut(file, runner.shard_size)) > 1]
    tasks = [Task(shard.label, _count_lines, (shard,), shard.size) for shards in plans for shard in shards[:-1]]
    counts = iter(runner.map("Counting lines", tasks))
    return {
        shard: lines
        for shards in plans
        for shard, lines in zip(shards[1:], accumulate(islice(counts, len(shards) - 1)), strict=True)
    }


def _count_lines(shard: Shard) -> int:
    return sum(int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10)) for block in line_blocks(shard))
