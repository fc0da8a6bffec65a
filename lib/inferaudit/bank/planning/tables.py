"""Series of shards as table writers lay them out: Ray Data's names, and folders of partitions."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from inferaudit.bank.planning.shards import HASH, ShardFile, ShardSeries, find_series
from inferaudit.kinds.bank_suffixes import ARROW, PARQUET
from inferaudit.text import listed

# The dataset's id and the write's, the task, then perhaps a block and a file. Earlier releases gave the write no id.
_RAY_NAME = re.compile(
    r"(?P<run>[0-9A-Za-z]+_[0-9a-f]{32}|\d+(?=_\d{6}_000000\D))_(?P<task>\d{6})(?:_\d{6})?(?:-\d+)?(?P<suffix>\..+)"
)
_PARTITION = re.compile(r"(?<![^/])([^/=]+)=[^/]*/")


@dataclass(frozen=True, order=True, slots=True)
class _RayFile:
    folder: str
    run: str
    task: int
    numbers: tuple[int, ...]
    index: int


def find_tables(shards: Sequence[ShardFile], expected_rows: int | None = None) -> Iterator[ShardSeries]:
    """As `find_series`, but the partitions of a table are one series, and so is all that Ray Data wrote to it."""
    by_ray: defaultdict[tuple[str, str], list[_RayFile]] = defaultdict(list)
    by_log: defaultdict[str, list[int]] = defaultdict(list)
    others = []
    for index, shard in enumerate(shards):
        folder, name = os.path.split(shard.path)
        if shard.table:
            by_log[shard.table].append(index)
        elif parts := _RAY_NAME.fullmatch(name):
            numbers = tuple(map(int, re.findall(r"\d+", name[parts.end("task") :])))
            file = _RayFile(folder, parts["run"], int(parts["task"]), numbers, index)
            by_ray[_any_partition(os.path.join(folder, "")), parts["suffix"]].append(file)
        else:
            others.append(index)
    yield from (
        ShardSeries(table, "*.parquet", members, may_have_empty_shards=True) for table, members in by_log.items()
    )
    partitioned: defaultdict[str, list[ShardSeries]] = defaultdict(list)
    for series in find_series([shards[index] for index in others], expected_rows):
        series.members = [others[member] for member in series.members]
        folder, name = os.path.split(shards[series.members[0]].path)
        if name.lower().endswith(PARQUET + ARROW) and _PARTITION.search(folder + "/"):
            partitioned[_any_partition(folder + "/") + re.sub(r"\d+", "*", HASH.sub("*", name))].append(series)
        else:
            yield series
    for pattern, partitions in partitioned.items():
        yield _joined(pattern, partitions, shards)
    for (folder, suffix), files in by_ray.items():
        yield _ray_series(f"{folder}*{suffix}", sorted(files), shards, expected_rows)


def _any_partition(folder: str) -> str:
    return _PARTITION.sub(r"\1=*/", folder)


def _table(pattern: str, members: list[int], shards: Sequence[ShardFile]) -> ShardSeries:
    """A series in the deepest folder that holds all its files."""
    paths = [shards[member].path for member in members]
    folder = os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071 (commonpath would spoil s3://)
    return ShardSeries(folder or ".", "/".join(pattern.split("/")[folder.count("/") + bool(folder) :]), members)


def _joined(pattern: str, partitions: list[ShardSeries], shards: Sequence[ShardFile]) -> ShardSeries:
    if len(partitions) == 1:
        return partitions[0]
    partitions = sorted(partitions, key=lambda series: shards[series.members[0]].path)
    table = _table(pattern, [member for series in partitions for member in series.members], shards)
    table.may_have_empty_shards = True
    for series in partitions:
        table.findings.merge(series.findings)
    return table


def _ray_series(
    pattern: str, files: list[_RayFile], shards: Sequence[ShardFile], expected_rows: int | None
) -> ShardSeries:
    series = _table(pattern, [file.index for file in files], shards)
    series.may_have_empty_shards = True
    if len(files) == 1 and (only := shards[files[0].index]).named:
        return ShardSeries(os.path.dirname(only.path) or ".", None, series.members)
    runs: defaultdict[str, set[str]] = defaultdict(set)
    tasks: defaultdict[str, set[int]] = defaultdict(set)
    for file in files:
        runs[file.folder].add(file.run)
        tasks[file.run].add(file.task)
    for folder, writes in runs.items():
        if len(writes) > 1:
            message = (
                f"Ray Data wrote into this folder {len(writes)} times, so rows may be there twice. "
                f"Keep the files of one run. Their names start with: {listed(sorted(writes), 4)}."
            )
            series.findings.error("several_runs", message, folder or ".")
    # A task with no rows writes no file, and so does one that died. Only the row count tells them apart.
    rows = sum(shards[file.index].rows or 0 for file in files)
    is_one_partition = len(runs) == 1 and "=" in os.path.basename(files[0].folder)
    for run, numbers in tasks.items() if rows != expected_rows and not is_one_partition else ():
        if absent := [str(task) for task in range(max(numbers)) if task not in numbers]:
            advice = "" if expected_rows else " If a filter emptied them, confirm the row count with --expect-rows."
            message = f"these blocks of Ray Data have no file: {listed(absent, 8)}.{advice}"
            series.findings.error("missing_shard", message, os.path.join(series.folder, f"{run}_*"))
    return series
