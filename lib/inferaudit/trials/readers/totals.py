"""Check the answers that were read against what their tool says of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from inferaudit.findings import Findings
from inferaudit.runtime.execute.scan import Sources
from inferaudit.split import split_by
from inferaudit.trials.readers.record import EvalLog


@dataclass
class Total:
    answers: int = 0
    scored: int = 0
    score: float = 0

    def merge(self, later: Total) -> None:
        self.answers += later.answers
        self.scored += later.scored
        self.score += later.score


def totals_of(frame: pl.DataFrame, sources: Sources) -> dict[str, Total]:
    """Total a log's answers, under its path. A frame of attempts has no `score`, and gives nothing."""
    if "score" not in frame:
        return {}
    scores = frame.group_by("sample").agg(pl.col("score").mean())["score"]  # epochs are averaged first
    return {sources.tallies[frame["source"][0]].path: Total(frame.height, scores.count(), float(scores.sum()))}


def check_totals(logs: Sequence[EvalLog], totals: Mapping[str, Total], findings: Findings) -> None:
    for log in logs:
        total, path = totals.get(log.file.path, Total()), log.file.path
        if log.stated_answers is not None and total.answers < log.stated_answers:
            message = f"it has {total.answers:,} answers, but the run was of {log.stated_answers:,}"
            findings.error("missing_samples", message, path)
        if log.stated_score is not None and total.scored:
            mean = total.score / total.scored
            if not math.isclose(mean, log.stated_score, abs_tol=1e-6):
                message = f"its scores average {mean:.6g}, but {log.format} reports {log.stated_score:.6g}"
                findings.warn("score_differs", message, path)
    for first, *others in split_by((log for log in logs if log.variant), lambda log: log.task):
        for log in others:
            if (log.metric, log.variant) != (first.metric, first.variant):
                message = f"it has another metric, filter or scorer than {first.file.path}: score both in one way"
                findings.error("scored_differently", message, log.file.path)
