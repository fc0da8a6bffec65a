"""Find the last attempt of each trial. Shards sort rows into buckets by trial, and one task handles each bucket."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule
from inferaudit.runtime.execute.buckets import joined, split
from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.runtime.text import dates
from inferaudit.trials.records import cleaning, columns, costs, scale
from inferaudit.trials.records.columns import ARM, COLUMNS, SUCCESS
from inferaudit.trials.records.examples import add_findings
from inferaudit.trials.records.methods import Method
from inferaudit.trials.records.model_names import pair_name, short_names
from inferaudit.trials.report import COSTS

ROWS = "rows"
"""Output rows have the shuffle key (ROWS, bucket). Buckets of questions have plain numbers."""
SEEN = ("seen",)
"""The key of the `ModelsAndSpans` summary. It is no text, so that no path can equal it."""
_FOR_CHOOSING = ("trial_id", "instant", "attempt_id", "attempt_text", "experiment_id", "protocol_hash", "fingerprint")
_TRIAL = ("trial_id", "method_id", "task_family", "pair", "question", "epoch")
"""Attempts are at one trial only if all of these agree, since each method or task may number its trials from 1."""
_OUTCOME = ("task_family", "pair", "method_id", "status", "error_code")
_FOR_TABLES = ("cluster", "question", "spans", "path", "line", "prompt_hash", "shots", "epoch", "reuse_count")
_CATEGORICAL = (*_OUTCOME, "condition", "experiment_id", "protocol_hash")
_BAD_TIME = "timestamp_utc is not a date, or its day and month could be swapped: write it as YYYY-MM-DD"
# An empty answer is a failure, but its tool has scored it, and counts that score.
_IS_ANSWERED = SUCCESS | (pl.col("status") == "empty_answer")
_FIGURES = ("quality", "quality_operational", "cost_build_ms", *COSTS)


@dataclass(frozen=True)
class ScanSettings:
    methods: list[Method]
    buckets: int
    keep_rows: bool
    """If false, only the columns that the tables need are computed."""
    hash_version: str = pl.__version__
    """Hashes differ between polars versions, so shards saved under another version must not be reused."""


@dataclass
class ModelsAndSpans:
    """The models and timing spans of all records, which are needed to name and to cost any one of them."""

    models: list[tuple[str, str]] = field(default_factory=list)
    """Each sender and receiver, by their full names."""
    spans: dict[str, int] = field(default_factory=dict)
    """For each method, the set of spans that its successes have."""

    def merge(self, later: ModelsAndSpans) -> None:
        self.models = sorted({*self.models, *later.models})
        for method, spans in later.spans.items():
            self.add_spans(method, spans)

    def add_spans(self, method: str, spans: int) -> None:
        self.spans[method] = self.spans.get(method, 0) | spans


def bucket_by_trial(frame: pl.DataFrame, sources: Sources, settings: ScanSettings) -> Partial:
    """Turn the valid records into rows, and split them into buckets by trial."""
    wanted: tuple[str, ...] = (*_FOR_CHOOSING, *_OUTCOME, *ARM, *_FOR_TABLES, *_FIGURES, "sender", "receiver")
    wanted += tuple(COLUMNS) if settings.keep_rows else ()
    unreadable = pl.when(pl.col("instant").is_null()).then("timestamp_utc").str.strip_chars() != ""
    rules = [*columns.rules(), Rule("bad_timestamp", unreadable, _BAD_TIME)]
    unread = {name: pl.lit(None, pl.String) for name in columns.ONLY_FOR_ROWS if not settings.keep_rows}
    frame = cleaning.normalised(frame.rechunk())
    frame = columns.with_scores(frame).with_columns(instant=dates.epoch_us(frame["timestamp_utc"]))
    frame = records.accept(frame, rules, sources.tallies)
    rows = (
        columns.flatten(frame.lazy().with_columns(**unread, fingerprint=columns.fingerprints(frame)), settings.methods)
        .with_columns(
            pl.col(*_CATEGORICAL).cast(pl.Categorical),
            cluster=pl.coalesce("cluster_id", "document_id", "question_id"),
            question=pl.struct("document_id", "question_id").hash(),
            path=pl.Series([tally.path for tally in sources.tallies], dtype=pl.Categorical).gather(frame["source"]),
        )
        .select(
            *dict.fromkeys(wanted),
            bucket=pl.coalesce("trial_id", "question_id").hash() % settings.buckets,
            # By document, which is the usual cluster, so that most clusters are summed within one bucket.
            question_bucket=(pl.coalesce("document_id", "question_id").hash() % settings.buckets).cast(pl.UInt16),
        )
        .collect(engine="in-memory")
    )
    seen = ModelsAndSpans(sorted(rows.select("sender", "receiver").unique().rows()))
    for method, spans in rows.select("method_id", "spans").filter(rows["status"] == "success").unique().rows():
        seen.add_spans(method, spans)
    rows = cleaning.without_free_text(rows) if settings.keep_rows else rows.drop("sender", "receiver")
    return Partial({SEEN: seen}, split(rows, "bucket"))


@dataclass
class AttemptCounts:
    attempts: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    """By `_OUTCOME`."""
    superseded: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    arms: dict[tuple[str, ...], Counter[str]] = field(default_factory=dict)
    """By `ARM`: its `trials`, its `successes`, and `scale.COUNTS`."""
    findings: Findings = field(default_factory=Findings)

    def merge(self, other: AttemptCounts) -> None:
        self.attempts.update(other.attempts)
        self.superseded.update(other.superseded)
        for arm, counts in other.arms.items():
            self.arms.setdefault(arm, Counter()).update(counts)
        self.findings.merge(other.findings)


def keep_last_attempts(
    tables: list[pa.Table], bucket: int, all_attempts: bool, keep_rows: bool, seen: ModelsAndSpans
) -> Keyed[AttemptCounts]:
    """Drop repeated and superseded attempts, and regroup by question. `tables` are in file and line order."""
    trial = pl.col("trial_id")
    attempts = _with_short_names(joined(tables), seen).with_columns(lacking=costs.lacking(seen.spans))
    findings, is_first = Findings(), attempts["fingerprint"].is_first_distinct()
    if not is_first.all():
        _warn_of(attempts.filter(~is_first), "duplicate_attempt", "has this record twice; it is counted once", findings)
        attempts = attempts.filter(is_first)
    # Nulls sort first, so a missing timestamp loses. The sort is stable, so the later line wins what is still tied.
    attempts = attempts.sort(*_TRIAL, "instant", "attempt_id", "attempt_text", maintain_order=True)
    same = pl.all_horizontal(pl.col(_TRIAL).eq_missing(pl.col(_TRIAL).shift(-1))) & trial.is_not_null()
    attempts = attempts.with_columns(superseded=same)
    _warn(attempts, findings)
    counted = AttemptCounts(findings=findings)
    for *outcome, count, superseded in attempts.group_by(_OUTCOME).agg(pl.len(), pl.col("superseded").sum()).rows():
        counted.attempts[tuple(outcome)], counted.superseded[tuple(outcome)] = count, superseded
    kept = attempts.lazy() if all_attempts else attempts.lazy().filter(~pl.col("superseded"))
    known = costs.known_costs()
    narrow = (
        kept.with_columns(**{name: cost for name, cost in known.items() if name in _FIGURES})
        .select(
            *ARM,
            *_FOR_TABLES,
            *_FIGURES,
            "question_bucket",
            success=SUCCESS,
            is_answered=_IS_ANSWERED,
            timed=pl.col("spans") > 0,
        )
        .collect(engine="in-memory")
    )
    narrow = narrow.with_columns(pl.when("is_answered").then("quality")).drop("is_answered")
    counts = narrow.with_columns(**scale.COUNTS).group_by(ARM)
    for row in counts.agg(pl.col(*scale.COUNTS).sum(), trials=pl.len(), successes=pl.col("success").sum()).to_dicts():
        arm = tuple(row.pop(name) for name in ARM)
        counted.arms[arm] = Counter(row)
    parts = split(narrow, "question_bucket")
    if keep_rows:
        # The rows of the study's own methods stay equal to those of its script, which takes a missing span as 0.
        kept = kept.with_columns(pl.when(costs.IS_STUDY_METHOD).then(name).otherwise(known[name]) for name in known)
        parts[ROWS, bucket] = kept.select(COLUMNS).collect().cast({pl.Categorical: pl.String}).to_arrow()
    return Keyed(counted, parts)


def _with_short_names(attempts: pl.DataFrame, seen: ModelsAndSpans) -> pl.DataFrame:
    names = short_names(model for pair in seen.models for model in pair)
    pairs = {pair_name(*pair): pair_name(*(names[model] for model in pair)) for pair in seen.models}
    return attempts.with_columns(
        pl.col("pair").replace_strict(pairs, return_dtype=pl.Categorical),
        pl.col("^(sender|receiver)$").replace(names),
    )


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
        "untimed_success": (
            last & SUCCESS & (pl.col("lacking") > 0),
            "lacks a timing span that its method's other trials have, so it is left out of the costs that need it",
        ),
        "attempt_not_numbered": (
            pl.col("attempt_id").is_null() & pl.col("attempt_text").is_not_null(),
            "has an attempt_id that is no whole number: it is compared as text, and its column is null",
        ),
    }
    for code, (broken, what) in rules.items():
        _warn_of(attempts.lazy().filter(broken).select("path", "line", trial).collect(), code, what, findings)


def _warn_of(attempts: pl.DataFrame, code: str, what: str, findings: Findings) -> None:
    add_findings(
        findings, "warning", code, attempts, lambda row: f"trial {(row['trial_id'] or 'without an id')[:80]} {what}"
    )
