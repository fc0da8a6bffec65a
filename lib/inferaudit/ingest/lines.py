"""Absolute line numbers for the shards of line files, which a request's id needs before the merge could give them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, islice

import numpy as np

from inferaudit.runtime.decode.shards import Shard, cut, line_blocks
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File


def numbered_shards(runner: Runner, files: Sequence[File]) -> list[list[tuple[Shard, int]]]:
    """Each file's shards, with the number of lines before each."""
    plans = [cut(file, runner.shard_size) for file in files]
    tasks = [Task(shard.label, count_lines, (shard,), shard.size) for plan in plans for shard in plan[:-1]]
    counts = iter(runner.map("Counting lines", tasks))
    return [list(zip(plan, accumulate(islice(counts, len(plan) - 1), initial=0), strict=True)) for plan in plans]


def count_lines(shard: Shard) -> int:
    return sum(int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10)) for block in line_blocks(shard))
