"""Which methods answered enough of the same questions to be ranked, and which questions those are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import median_low

import polars as pl

MIN_QUESTIONS = 5
# A method that skipped questions needs this many, or half as many as the method that answered most.
_MIN_OF_A_LARGER_SET = 20


@dataclass(frozen=True)
class Coverage:
    ranked: list[int]
    shared: pl.Series
    """The questions that all of `ranked` answered."""
    needed: int
    """The fewest questions on which a method is ranked."""
    is_equal: bool


def coverage_of(answered: dict[int, pl.Series]) -> Coverage:
    """Leave out methods until the rest share enough. `answered` has each method's distinct questions, sorted."""
    widest = max(answered.values(), key=len, default=pl.Series(dtype=pl.UInt64))
    needed = max(MIN_QUESTIONS, min(_MIN_OF_A_LARGER_SET, math.ceil(len(widest) / 2)))
    ranked = [method for method, questions in answered.items() if len(questions) >= needed]
    if all(questions.equals(widest) for questions in answered.values()):
        return Coverage(ranked, widest, needed, is_equal=True)
    if len(ranked) == 1:
        return Coverage(ranked, widest, needed, is_equal=False)
    while len(ranked) > 1:
        answers = pl.concat(
            answered[method].to_frame("question").with_columns(method=method) for method in ranked
        ).with_columns(others=pl.len().over("question").cast(pl.Int64) - 1)
        shared = answers.filter(method=ranked[0], others=len(ranked) - 1)["question"]
        if len(shared) >= max(needed, median_low(len(answered[method]) for method in ranked) / 2):
            return Coverage(ranked, shared, needed, is_equal=False)
        overlaps = answers.group_by("method").agg(pl.col("others").sum())
        ranked.remove(overlaps.sort("others", "method")["method"][0])
    return Coverage([], widest.clear(), needed, is_equal=False)
