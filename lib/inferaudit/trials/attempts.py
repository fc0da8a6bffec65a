"""The last attempt of each trial. Shards sort rows into buckets by trial, and a task chooses within each bucket."""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.findings import EXAMPLES_PER_FILE, Findings
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.trials import cleaning, columns
from inferaudit.trials.columns import COLUMNS, SUCCESS
from inferaudit.trials.methods import Method
from inferaudit.trials.report import COSTS

ROWS = "rows"
"""The key of a bucket's output rows. Its other keys are a task family and a model pair."""
_FOR_CHOOSING = ("trial_id", "instant", "attempt_id", "attempt_text", "experiment_id", "protocol_hash", "fingerprint")
_ENDINGS = ("task_family", "pair", "method_id", "status", "error_code")
_FOR_TABLES = ("condition", "cluster", "question", "timed", "path", "line")
_REPEATED = (*_ENDINGS, "condition", "experiment_id", "protocol_hash")
_FIGURES = ("quality", "quality_operational", "cost_build_ms", *COSTS)


@dataclass(frozen=True)
class Loading:
    methods: list[Method]
    buckets: int
    keep_rows: bool
    """Without it, only the columns of the tables are worked out."""
    hash_version: str = pl.__version__
    """Shards that were hashed differently must never meet."""


def load_pack(pack: tuple[Shard, ...], loading: Loading) -> Keyed[list[Tally]]:
    tallies, tables = [Tally(shard.file.path) for shard in pack], defaultdict(list)
    wanted = dict.fromkeys(
        (*_FOR_CHOOSING, *_ENDINGS, *_FOR_TABLES, *_FIGURES, *(COLUMNS if loading.keep_rows else ()))
    )
    unreadable = pl.when(pl.col("instant").is_null()).then("timestamp_utc").str.strip_chars() != ""
    rules = [*columns.rules(), Rule("bad_timestamp", unreadable, "timestamp_utc is neither year first nor Unix time")]
    unread = {name: pl.lit(None, pl.String) for name in columns.ONLY_FOR_ROWS if not loading.keep_rows}
    for frame in records.pack_frames(pack, columns.SCHEMA if loading.keep_rows else columns.TABLES_SCHEMA, tallies):
        frame = cleaning.normalised(frame)
        frame = records.accept_pack(
            columns.with_scores(frame).with_columns(instant=_instants(frame["timestamp_utc"])), rules, tallies
        )
        bucket = pl.coalesce("trial_id", "question_id").hash() % loading.buckets
        rows = (
            columns.flatten(
                frame.lazy().with_columns(**unread, fingerprint=columns.fingerprints(frame)), loading.methods
            )
            .with_columns(
                pl.col(*_REPEATED).cast(pl.Categorical),
                cluster=pl.coalesce("cluster_id", "document_id", "question_id"),
                question=pl.struct("document_id", "question_id").hash(),
                path=pl.Series([tally.path for tally in tallies], dtype=pl.Categorical).gather(frame["source"]),
            )
            .select(*wanted, bucket=bucket)
            .collect(engine="in-memory")
        )
        if loading.keep_rows:
            rows = cleaning.without_free_text(rows)
        # One conversion and a slice for each bucket, so that more buckets cost little more.
        table, start = rows.sort("bucket", maintain_order=True).drop("bucket").to_arrow(), 0
        for key, count in rows["bucket"].value_counts().sort("bucket").rows():
            tables[key].append(table.slice(start, count))
            start += count
    return Keyed(tallies, {key: pa.concat_tables(parts) for key, parts in tables.items()})


def _instants(texts: pl.Series) -> pl.Series:
    """Microseconds since 1970."""
    with suppress(pa.ArrowInvalid):  # the quickest, but all or nothing
        return pl.Series(texts.to_arrow().cast(pa.timestamp("us", "UTC")).cast(pa.int64()))
    instants = texts.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False).dt.epoch("us")
    if (others := (instants.is_null() & texts.is_not_null()).arg_true()).len():
        instants = instants.scatter(
            others, pl.Series([_instant(text) for text in texts.gather(others)], dtype=pl.Int64)
        )
    return instants


def _instant(text: str) -> int | None:
    text = text.strip().upper()
    if re.fullmatch(r"\d{1,19}(\.\d+)?|\d(\.\d+)?E\+?(0?9|1\d)", text) and not re.fullmatch(r"(19|20)\d{6}", text):
        value = float(text) * 1e6
        while value >= 1e17:  # past the year 5000 in seconds, so it is in a finer unit
            value /= 1000
        return round(value)
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(re.sub(r" ?(UTC|GMT|Z)$", "", text).replace("/", "-"))
        return round((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1e6)
    return None


@dataclass
class Chosen:
    trials: int
    endings: list[tuple[Any, ...]]
    """`_ENDINGS`, then the counts of attempts and of superseded ones."""
    findings: Findings


def choose(tables: list[pa.Table], line_offsets: list[int], all_attempts: bool, keep_rows: bool) -> Keyed[Chosen]:
    """The tables are in the order of files and lines. An offset is the number of lines before that table's."""
    trial = pl.col("trial_id")
    # A large input gives each bucket many small tables. Arrow joins them far more cheaply than polars takes each in.
    attempts = pl.DataFrame(pa.concat_tables(tables).combine_chunks()).with_columns(
        pl.col("line") + np.repeat(line_offsets, [len(table) for table in tables])
    )
    findings, is_first = Findings(), attempts["fingerprint"].is_first_distinct()
    if not is_first.all():
        _warn_of(attempts.filter(~is_first), "duplicate_attempt", "has this record twice; it is counted once", findings)
        attempts = attempts.filter(is_first)
    # Nulls sort first, so a missing timestamp loses. The sort is stable, so the later line wins what is still tied.
    attempts = attempts.sort("trial_id", "instant", "attempt_id", "attempt_text", maintain_order=True).with_columns(
        superseded=(trial == trial.shift(-1)).fill_null(False)
    )
    endings = attempts.group_by(_ENDINGS).agg(pl.len(), pl.col("superseded").sum()).rows()
    kept = attempts if all_attempts else attempts.filter(~pl.col("superseded"))
    chosen = Chosen(attempts.height - int(attempts["superseded"].sum()), endings, findings)
    _warn(attempts, findings)
    narrow = kept.select(*_FOR_TABLES, *_FIGURES, "method_id", "task_family", "pair", success=SUCCESS)
    parts: dict[Any, pl.DataFrame] = dict(narrow.partition_by("task_family", "pair", include_key=False, as_dict=True))
    if keep_rows:
        parts[ROWS] = kept.select(COLUMNS).cast({pl.Categorical: pl.String})
    return Keyed(chosen, {key: part.to_arrow() for key, part in parts.items()})


def _warn(attempts: pl.DataFrame, findings: Findings) -> None:
    trial, retry = pl.col("trial_id"), pl.col("superseded").shift()
    moved = pl.any_horizontal(
        pl.col(name).ne_missing(pl.col(name).shift()) for name in ("experiment_id", "protocol_hash")
    )
    last = ~pl.col("superseded")
    rules = {
        "trial_id_reused": (
            retry & moved,
            "has an attempt under another experiment or protocol hash; only the last counts",
        ),
        "success_replaced": (
            retry & last & ~SUCCESS & SUCCESS.shift(),
            "failed last, which replaces its earlier success",
        ),
        "unscored_success": (
            last & SUCCESS & pl.col("quality").is_null(),
            "has no score, so it is left out of quality",
        ),
        "untimed_success": (last & SUCCESS & ~pl.col("timed"), "has no timing spans, so it is left out of the costs"),
        "attempt_not_numbered": (
            pl.col("attempt_id").is_null() & pl.col("attempt_text").is_not_null(),
            "has an attempt_id that is no whole number: it is compared as text, and its column is null",
        ),
    }
    for code, (broken, what) in rules.items():
        _warn_of(attempts.lazy().filter(broken).select("path", "line", trial).collect(), code, what, findings)


def _warn_of(attempts: pl.DataFrame, code: str, what: str, findings: Findings) -> None:
    found = attempts.select("path", "line", pl.col("trial_id").str.head(80)).sort("path", "line")
    examples = found.group_by("path", maintain_order=True).head(EXAMPLES_PER_FILE)
    for path, line, name in examples.rows():
        findings.warn(code, f"trial {name or 'without an id'} {what}", path, line)
    if more := found.height - examples.height:
        findings.totals["warning", code] += more
