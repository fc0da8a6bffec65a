"""Run both passes over many logs, and gather each log's results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard, cut, label_of, packed
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File
from inferaudit.telemetry.cells import Cells, Setup
from inferaudit.telemetry.logs.clock import fill_stamps
from inferaudit.telemetry.logs.holes import Numbering
from inferaudit.telemetry.logs.scan import EngineKey, LogShard, scan_logs
from inferaudit.telemetry.logs.startup import ServerStart, Survey, find_starts, setup_of, survey

# Processes that share a log tear a line now and then. More than this is another format, or damage.
_MAX_UNREADABLE = 0.1


@dataclass
class ParsedLog:
    file: File
    starts: list[ServerStart]
    shards: list[LogShard] = field(default_factory=list)
    engines: dict[EngineKey, list[Partition]] = field(default_factory=dict)
    """Each engine's cells, which stay away from the driver. A task reads them with `cells_by_start`."""
    damage: Findings = field(default_factory=Findings)
    holes: Findings = field(default_factory=Findings)
    unreadable_lines: Findings = field(default_factory=Findings)
    """Errors if there are many, and otherwise warnings."""

    def setups(self, key: EngineKey, mns: int | None = None, mbbt: int | None = None) -> dict[int, Setup]:
        """An engine's setup by the line at which its server started. 0 is for lines before any start."""
        worker, rank, sglang = key
        starts = {0: None} | {start.line: start for start in self.starts if start.worker == worker}
        return {line: setup_of(start, rank, sglang, mns, mbbt) for line, start in starts.items()}


def read_logs(
    runner: Runner, files: Sequence[File], mns: int | None = None, mbbt: int | None = None
) -> list[ParsedLog]:
    """Read each log twice, because a line is tested against limits that an earlier shard states.

    `mns` and `mbbt` serve where a log states no limit.
    """
    shards = [cut(file, runner.shard_size) for file in files]
    tasks = [Task(shard.label, survey, (shard,), shard.size) for own in shards for shard in own]
    surveys = iter(runner.map("Finding limits", tasks))
    logs = [_surveyed(file, own, list(islice(surveys, len(own)))) for file, own in zip(files, shards, strict=True)]

    log_shards = (shard for log in logs for shard in log.shards)
    scans = [
        Task(label_of(pack), scan_logs, (tuple(islice(log_shards, len(pack))), mns, mbbt), sum(s.size for s in pack))
        for pack in packed(files, runner.shard_size)
    ]
    scanned: list[tuple[Tally, Numbering, dict[EngineKey, Partition]]] = []
    for held in runner.map_keyed("Reading", scans):
        offset = len(scanned)
        scanned += [(tally, numbering, {}) for tally, numbering in held.summary]
        for (index, key), part in held.inputs.items():
            scanned[offset + index][2][key] = part
    remaining = iter(scanned)
    for log in logs:
        _add_scans(log, list(islice(remaining, len(log.shards))))
    return logs


def _surveyed(file: File, shards: list[Shard], surveys: list[Survey]) -> ParsedLog:
    log, line = ParsedLog(file, find_starts(surveys)), 1
    for shard, found in zip(shards, surveys, strict=True):
        running = {start.worker: start for start in log.starts if start.line < line}
        starts = [*running.values(), *(start for start in log.starts if line <= start.line < line + found.lines)]
        log.shards.append(LogShard(shard, line, starts))
        log.holes.merge(found.holes, line - 1)
        line += found.lines
        if found.damage:
            log.damage.error("unreadable_file", found.damage, file.path, line)
    return log


def _add_scans(log: ParsedLog, scans: list[tuple[Tally, Numbering, dict[EngineKey, Partition]]]) -> None:
    engines: dict[EngineKey, list[Partition]] = defaultdict(list)
    numbering = Numbering()
    for _, own, parts in scans:
        numbering.merge(own, log.file.path)
        for key, part in parts.items():
            engines[key].append(part)
    log.engines = dict(sorted(engines.items()))
    log.holes.merge(numbering.findings)
    tally = records.total(log.file.path, [tally for tally, *_ in scans])
    damaged = tally.rejected > max(1, _MAX_UNREADABLE * tally.read)
    log.unreadable_lines = tally.findings if damaged else tally.findings.as_warnings()


def cells_by_start(tables: list[pa.Table]) -> tuple[Cells, dict[int, Cells]]:
    """Return one engine's cells, and the same split by the line at which their server started. Empties `tables`."""
    start = pa.concat_tables(tables)["start"].to_numpy()
    cells = Cells.of(pa.concat_tables(tables))
    tables.clear()  # they are copied, and judging needs the room
    stamps = fill_stamps(cells.first)
    cells = replace(cells, first=stamps, last=stamps)
    edges = [*np.flatnonzero(np.diff(start, prepend=-1)), len(cells)]
    return cells, {int(start[first]): cells[first:stop] for first, stop in pairwise(edges)}
