"""The gate: a method passes only if its loss against the baseline is shown to be within the limit."""

from __future__ import annotations

import math

from inferaudit.stats.paired import PairedChange
from inferaudit.trials.report import Pair, Table, UnknownBecause

_ROUNDING = 1e-9


def judge(pair: Pair, relative: PairedChange | None, extra_baseline_failures: float, limit: float) -> None:
    """Give the pair its verdict."""
    pair.verdict, pair.unknown_because, spread = "unknown", _mismatch(pair), pair.relative_interval
    if pair.unknown_because:
        return
    if relative is None or spread is None:
        pair.unknown_because = "baseline_scores_0" if pair.interval else "too_few_clusters"
    elif spread.high < -limit:
        pair.verdict = "regressed"
    elif spread.low < -limit:
        pair.unknown_because, pair.questions_needed = "too_few_questions", _needed(pair.questions, relative, limit)
    elif _if_baseline_had_answered(spread.low, relative.total, extra_baseline_failures) < -limit:
        pair.unknown_because = "baseline_failed"
    else:
        pair.verdict = "passed"


def _mismatch(pair: Pair) -> UnknownBecause | None:
    counts: dict[UnknownBecause, int] = {
        "left_out": pair.left_out,
        "other_questions": pair.other_questions,
        "other_shots": pair.other_shots,
        "other_prompts": pair.other_prompts,
    }
    return next((reason for reason, questions in counts.items() if questions), None)


def _if_baseline_had_answered(change: float, points: float, failures: float) -> float:
    """Return the change if the baseline's extra failures had scored in full, since they flatter the other side."""
    return (1 + change) * points / (points + max(0, failures)) - 1


def _needed(questions: int, relative: PairedChange, limit: float) -> int | None:
    """Estimate the questions needed to tell the loss from the limit, and to pass an unchanged build.

    The number is rounded up to two digits.
    """
    if (distance := min(abs(relative.value + limit), limit)) < _ROUNDING:
        return None
    needed = max(questions + 1, math.ceil(questions * relative.growth_to_resolve(distance)))
    step = int(10 ** max(0, len(str(needed)) - 2))
    return math.ceil(needed / step) * step


def obstacles(pairs: list[Pair]) -> list[Pair]:
    """Return the pairs that keep the gate from passing, regressions first.

    The limit must be shown to hold over all tasks. One task is often too small to show that, so it counts only when it
    shows a loss that may exceed the limit.
    """
    blocking = [
        pair
        for pair in pairs
        if pair.verdict == "regressed"
        or (pair.verdict == "unknown" and (pair.task_family is None or pair.winner() == pair.baseline))
    ]
    return sorted(blocking, key=lambda pair: (pair.verdict != "regressed", pair.task_family is not None))


def without_verdict(tables: list[Table], pairs: list[Pair]) -> list[Table]:
    """The tables of models on which no method could be judged against the baseline."""
    judged = {pair.pair for pair in pairs if pair.verdict}
    return [table for table in tables if table.pair not in judged]


def passes(tables: list[Table], pairs: list[Pair]) -> bool:
    return not obstacles(pairs) and not without_verdict(tables, pairs)
