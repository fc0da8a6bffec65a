"""Match two arms' answers question by question, in one bucket."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa

from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.trials.scoring.questions import ArmPlan, with_plans

_ROUNDING = 1e-9
_SETUP = ("prompt_hash", "shots")


@dataclass
class Matches:
    """Counts of the questions that two arms share. `trials_of_a_question` lists the numbers of trials that occur."""

    questions: int = 0
    lost: int = 0
    won: int = 0
    other_prompts: int = 0
    other_shots: int = 0
    unscored: int = 0
    fewer_trials: int = 0
    extra_baseline_failures: float = 0
    trials_of_a_question: list[int] = field(default_factory=list)

    def merge(self, other: Matches) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        self.trials_of_a_question = sorted(set(self.trials_of_a_question))

    @property
    def left_out(self) -> int:
        """Questions with an answer that has no score. Fewer epochs of every question leave nothing out."""
        return max(self.unscored, self.fewer_trials if len(self.trials_of_a_question) > 1 else 0)


def match(
    tables: list[pa.Table], arms: Sequence[ArmPlan], pairs: Sequence[tuple[int, int]]
) -> Keyed[dict[tuple[int, int], Matches]]:
    """For each (arm, baseline) of `pairs`, count the matches, and return the sums of each cluster."""
    questions = _questions(tables, arms).partition_by("arm", as_dict=True)
    counted, clusters = {}, {}
    for arm, baseline in pairs:
        if (ours := questions.get((arm,))) is None:
            continue
        theirs = questions.get((baseline,), ours.clear())
        both = ours.join(theirs, "question", suffix="_baseline", maintain_order="left").with_columns(
            difference=pl.col("score") - pl.col("score_baseline")
        )
        both = both.filter(pl.col("difference").is_not_null())
        counted[arm, baseline] = _count(both, unscored=int(ours["unscored"].sum()))
        if both.height:
            sums = pl.col("difference", "score_baseline").sum()
            clusters[arm, baseline] = both.group_by("cluster").agg(sums, questions=pl.len(), table=pl.first("table"))
    return Keyed(counted, {pair: sums.to_arrow() for pair, sums in clusters.items()})


def _questions(tables: list[pa.Table], arms: Sequence[ArmPlan]) -> pl.DataFrame:
    """A row for each arm and question. Its score, from 0 to 1, is the mean over its epochs."""
    trials = with_plans(tables, arms)
    trials = trials.select(
        *("arm", "question", "table", "cluster", *_SETUP),
        score=pl.when(~pl.col("is_misscaled")).then(pl.col("quality_operational") / pl.col("top")),
        failed=(~pl.col("success")).cast(pl.Float64),
        unscored=pl.col("quality_operational").is_null(),
    )
    if trials.select("arm", "question").hash_rows().n_unique() == trials.height:  # as usual, one trial of each
        return trials.with_columns(trials=pl.col("score").is_not_null().cast(pl.UInt32))
    return trials.group_by("arm", "question", maintain_order=True).agg(
        pl.col("table", "cluster", *_SETUP).min(),
        pl.col("score", "failed").mean(),
        pl.col("unscored").any(),
        trials=pl.col("score").count(),
    )


def _count(both: pl.DataFrame, unscored: int) -> Matches:
    counts = both.select(
        questions=pl.len(),
        lost=(pl.col("difference") < -_ROUNDING).sum(),
        won=(pl.col("difference") > _ROUNDING).sum(),
        other_prompts=(pl.col("prompt_hash") != pl.col("prompt_hash_baseline")).sum(),
        other_shots=(pl.col("shots") != pl.col("shots_baseline")).sum(),
        fewer_trials=(pl.col("trials") < pl.col("trials_baseline")).sum(),
        extra_baseline_failures=(pl.col("failed_baseline") - pl.col("failed")).sum(),
        trials_of_a_question=pl.col("trials").unique().implode(),
    )
    return Matches(**counts.row(0, named=True), unscored=unscored)
