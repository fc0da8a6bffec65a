"""Sum one bucket of questions. All methods' trials of a question are in the same bucket."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.runtime.execute.buckets import joined, split
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.trials.records import scale
from inferaudit.trials.records.columns import ARM

QUALITIES = ("quality", "quality_operational")
_TIMES = ("cost_build_ms", "cost_cold_ms", "cost_warm_query_ms", "cost_amortized_ms")
COSTS = ("serialized_payload_bytes", *_TIMES)
_PAIRED_COSTS = ("cost_build_ms", "cost_warm_query_ms")
_PAIRED = (*QUALITIES, *_PAIRED_COSTS)
# The samples of an arm: its trials, its differences from the baseline, and its trials on the shared questions.
ALL_TRIALS, PAIRED, SHARED = "all", "paired", "shared"


@dataclass(frozen=True)
class ArmPlan:
    """One method under one condition, and what is known of it before its questions are read."""

    task_family: str
    pair: str
    method_id: str
    condition: str
    arm: int
    table: int
    top: int
    """The highest score on its table's scale."""
    is_misscaled: bool
    is_baseline: bool


@dataclass
class Sums:
    samples: dict[tuple[int, str], Counter[str]] = field(default_factory=dict)
    """By arm and sample: its `rows`, and each cost's `_sum` and `_count`."""
    answers: Counter[tuple[int, ...]] = field(default_factory=Counter)
    """For each set of arms in one table, how many questions exactly that set answered."""
    reuse_counts: list[tuple[int, float]] = field(default_factory=list)
    """Each table with the reuse counts that its amortised costs rest on."""
    findings: Findings = field(default_factory=Findings)

    def merge(self, other: Sums) -> None:
        for key, sums in other.samples.items():
            self.samples.setdefault(key, Counter()).update(sums)
        self.answers.update(other.answers)
        self.reuse_counts = sorted({*self.reuse_counts, *other.reuse_counts})
        self.findings.merge(other.findings)

    def mean(self, arm: int, sample: str, cost: str) -> float | None:
        sums = self.samples.get((arm, sample), Counter())
        return sums[f"{cost}_sum"] / sums[f"{cost}_count"] if sums[f"{cost}_count"] else None


def sum_all(tables: list[pa.Table], arms: Sequence[ArmPlan]) -> Keyed[Sums]:
    """Sum the costs, and return each cluster's quality sums by arm and sample."""
    sums = Sums()
    trials = _trials(tables, arms, sums.findings)
    answers = _answers(trials).group_by("arms").len()
    sums.answers.update({tuple(answering): count for answering, count in answers.rows()})
    costed = trials.filter(pl.col("cost_amortized_ms").is_not_null())
    sums.reuse_counts = costed.select("table", pl.max_horizontal("reuse_count", 1)).unique().rows()
    clusters = _add(sums, ALL_TRIALS, trials, COSTS)
    if any(arm.is_baseline for arm in arms):
        clusters |= _add(sums, PAIRED, _differences(trials), _PAIRED_COSTS)
    return Keyed(sums, clusters)


def sum_shared(tables: list[pa.Table], arms: Sequence[ArmPlan]) -> Keyed[Sums]:
    """As `sum_all`, on the questions that all of a table's `arms` answered."""
    sums, trials = Sums(), _trials(tables, arms, Findings())
    wanted = pl.col("table").replace_strict(Counter(arm.table for arm in arms), return_dtype=pl.UInt32)
    shared = _answers(trials).filter(pl.col("arms").list.len() == wanted)
    trials = trials.join(shared, ["table", "question"], "semi", maintain_order="left")
    return Keyed(sums, _add(sums, SHARED, trials, COSTS))


def with_plans(tables: list[pa.Table], arms: Sequence[ArmPlan]) -> pl.DataFrame:
    """Keep the trials of `arms`, and give each the fields of its arm's plan."""
    plans = pl.DataFrame(list(map(vars, arms))).cast(dict.fromkeys(ARM, pl.Categorical()))
    return joined(tables).join(plans, ARM, maintain_order="left")


def _trials(tables: list[pa.Table], arms: Sequence[ArmPlan], findings: Findings) -> pl.DataFrame:
    """The trials of `arms`, with null for each figure that does not count."""
    trials, success = with_plans(tables, arms), pl.col("success")
    if any(arm.is_misscaled for arm in arms):
        scale.report_outside(trials, findings)
    return trials.select(
        *("table", "arm", "is_baseline", "question", "cluster", "reuse_count"),
        pl.when(~pl.col("is_misscaled")).then(pl.col(*QUALITIES)),  # its other scores may be on the wrong scale too
        # A failed attempt has no spans, and would look cheapest.
        pl.when(success).then(pl.col("serialized_payload_bytes").cast(pl.Float64)),
        pl.when(success & pl.col("timed")).then(pl.col(*_TIMES)),
    )


def _answers(trials: pl.DataFrame) -> pl.DataFrame:
    """For each table and question, the sorted `arms` that have a score or a failure."""
    answers = trials.select("table", "question", "arm").filter(trials["quality_operational"].is_not_null())
    return answers.unique(["question", "arm"]).sort("arm").group_by("table", "question").agg(arms="arm")


def _differences(trials: pl.DataFrame) -> pl.DataFrame:
    """Each arm minus the baseline, on each question that both have."""
    rows = trials.select("table", "arm", "question", "cluster", *_PAIRED)
    compared = _by_question(rows.filter(~trials["is_baseline"]), "arm")
    reference = _by_question(rows.filter(trials["is_baseline"]), "table")
    both = compared.join(reference.select("table", "question", *_PAIRED), ["table", "question"], maintain_order="left")
    return both.select("arm", "cluster", *(pl.col(name) - pl.col(f"{name}_right") for name in _PAIRED))


def _by_question(trials: pl.DataFrame, of: str) -> pl.DataFrame:
    if trials.select(of, "question").hash_rows().n_unique() == trials.height:  # as usual, one trial of each
        return trials
    questions = trials.group_by(*dict.fromkeys(("table", of, "question")), maintain_order=True)
    return questions.agg(pl.col("cluster").min(), pl.col(*_PAIRED).mean())


def _add(sums: Sums, sample: str, rows: pl.DataFrame, costs: Sequence[str]) -> dict[Any, pa.Table]:
    """Add each arm's costs to `sums`, and return its qualities by cluster."""
    for row in rows.group_by("arm").agg(*_sum_and_count(costs), rows=pl.len()).to_dicts():
        arm = row.pop("arm")
        sums.samples[arm, sample] = Counter(row)
    quality = pl.col(*QUALITIES)
    graded = rows.with_columns(((quality != 0) & (quality != 1)).name.suffix("_graded"))
    clusters = graded.group_by("arm", "cluster").agg(*_sum_and_count(QUALITIES), pl.col("^.*_graded$").any())
    return {(arm, sample): table for arm, table in split(clusters, "arm").items()}


def _sum_and_count(names: Sequence[str]) -> list[pl.Expr]:
    return [pl.col(*names).sum().name.suffix("_sum"), pl.col(*names).count().name.suffix("_count")]
