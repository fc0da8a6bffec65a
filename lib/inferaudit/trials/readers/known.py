"""The table of readers, and the one stream of records that they make together with files of attempts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.kinds import evaluation_logs
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import JsonLines, Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.storage import File
from inferaudit.trials.readers import inspect_ai, lm_eval, table
from inferaudit.trials.readers.record import EvalLog, Format, as_attempts

FORMATS: dict[str, Format] = {
    lm_eval.NAME: Format(evaluation_logs.is_lm_eval_samples, lm_eval.describe, lm_eval.answers),
    inspect_ai.NAME: Format(evaluation_logs.is_inspect_log, inspect_ai.describe, inspect_ai.answers),
}
_HEAD_BYTES = 2**16


def describe(file: File, columns: Mapping[str, str]) -> EvalLog | DamagedFile | None:
    """A file that no tool wrote is tried as a table with these `columns`. None if it is not one."""
    try:
        head = storage.head(file, _HEAD_BYTES)
    except DamagedFile:  # it may hold attempts, whose reader reports the damage
        return None
    try:
        logs = (known.describe(file) for known in FORMATS.values() if known.recognises(file, head))
        return next(logs, None) or table.describe(file, columns)
    except DamagedFile as damage:
        return damage


@dataclass(frozen=True)
class Records:
    """For `scan`: each log through its reader, and every other file as attempts."""

    attempts: JsonLines
    logs: dict[str, EvalLog]
    """By path."""

    def frames(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
        for log, run in groupby(range(len(shards)), lambda source: self.logs.get(shards[source].file.path)):
            first = (sources := list(run))[0]
            frames: Iterator[pl.DataFrame]
            if log:
                frames = (frame.with_columns(source=0) for frame in _read_log(shards[first], tallies[first], log))
            else:
                frames = self.attempts.frames([shards[n] for n in sources], [tallies[n] for n in sources])
            yield from (frame.with_columns(pl.col("source") + first) for frame in frames)


def _read_log(shard: Shard, tally: Tally, log: EvalLog) -> Iterator[pl.DataFrame]:
    if log.is_read_whole:
        if shard.start:
            return
        shard = Shard(log.file, 0, log.file.size)
    read = (
        table.answers(tally, log) if isinstance(log, table.TableLog) else FORMATS[log.format].answers(shard, tally, log)
    )
    for answers in read:
        yield as_attempts(answers, log)
