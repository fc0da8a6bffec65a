"""What a reader says of a file, and the record that it gives for each answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.storage import File
from inferaudit.trials.records.columns import IS_SCORED_BY_F1, SCHEMA


class Unscored(DamagedFile):
    """A sound log that has no score for each answer."""


@dataclass(frozen=True)
class EvalLog:
    """One file of answers, and what its tool says about the run."""

    file: File
    format: str
    task: str = ""
    model: str = ""
    arguments: dict[str, str] = field(default_factory=dict)
    """The model's. They may hold secrets."""
    run_id: str = ""
    """Logs that share one are attempts at the same trials."""
    started: str | None = None
    shots: float | None = None
    metric: str = ""
    variant: str = ""
    """Which of the tool's ways to score is read: a filter or a scorer."""
    stated_score: float | None = None
    stated_answers: int | None = None
    is_read_whole: bool = False
    """Whether it cannot be entered midway."""
    method_id: str = ""
    """Set by `naming`, which sees all the logs."""


@dataclass(frozen=True)
class Format:
    recognises: Callable[[File, bytes], bool]
    """Is given the first bytes of the content."""
    describe: Callable[[File], EvalLog]
    """Raises DamagedFile if the file has no usable answers."""
    answers: Callable[[Shard, Tally, EvalLog], Iterator[pl.DataFrame]]
    """Frames with `line`, `score` and any columns of `SCHEMA`. It counts the lines and records in the tally."""


def as_attempts(answers: pl.DataFrame, log: EvalLog) -> pl.DataFrame:
    """Give answers the columns of `SCHEMA`, and keep `line` and `score`. The log supplies what they lack.

    A reader's `trial_id` is the id within one run, task and epoch. It is kept as `sample`.
    """
    empty = pl.DataFrame(SCHEMA.empty_table())
    of_log = {"method_id": log.method_id, "task_family": log.task, "timestamp_utc": log.started, "shots": log.shots}
    answers = answers.with_columns(pl.lit(value).alias(name) for name, value in of_log.items() if name not in answers)
    score = pl.col("score").cast(pl.String)
    absent = (pl.lit(None, dtype).alias(name) for name, dtype in empty.schema.items() if name not in answers)
    columns = (pl.col(name).cast(dtype, strict=False) for name, dtype in empty.schema.items())
    epoch = pl.col("epoch").cast(pl.Int64, strict=False)
    return (
        answers.with_columns(absent)
        .with_columns(
            sample="trial_id",
            trial_id=pl.concat_str("method_id", "task_family", "trial_id", epoch, separator="/", ignore_nulls=True),
            task_scores=pl.struct(correct=score, f1=pl.when(IS_SCORED_BY_F1).then(score)),
        )
        .select(*columns, "line", "score", "sample")
    )
