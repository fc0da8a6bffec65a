"""Which methods answered enough of the same questions to be ranked, and which questions those are."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_low

MIN_QUESTIONS = 5
# A method that skipped questions needs this many, or half as many as the method that answered most.
_MIN_OF_A_LARGER_SET = 20


@dataclass(frozen=True)
class QuestionCoverage:
    ranked: list[int]
    answered: Counter[int]
    """How many questions each method answered."""
    shared: int
    """How many questions all of `ranked` answered."""
    needed: int
    """The fewest questions on which a method is ranked."""
    is_equal: bool

    def warning(self) -> str:
        fewest, most = min(self.answered.values()), max(self.answered.values())
        amount = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        outcome = (
            f"The ranking rests on the {self.shared:,} that the ranked methods share"
            if self.shared
            else f"They share too few to be ranked (at least {self.needed} are needed)"
        )
        return f"the methods answered different questions, {amount} each. {outcome}: run every method on the same ones"


def coverage_of(answers: Mapping[tuple[int, ...], int]) -> QuestionCoverage:
    """Leave out methods until the rest share enough. `answers` counts questions by the methods that answered them."""
    answered: Counter[int] = Counter()
    for methods, questions in answers.items():
        answered.update(dict.fromkeys(methods, questions))
    most = max(answered.values(), default=0)
    needed = max(MIN_QUESTIONS, min(_MIN_OF_A_LARGER_SET, math.ceil(most / 2)))
    ranked = sorted(method for method, questions in answered.items() if questions >= needed)
    if len(answers) <= 1 or len(ranked) == 1:
        return QuestionCoverage(ranked, answered, most if ranked else 0, needed, is_equal=len(answers) <= 1)
    while len(ranked) > 1:
        shared, overlaps, candidates = 0, Counter[int](), set(ranked)
        for methods, questions in answers.items():
            present = candidates.intersection(methods)
            shared += questions * (present == candidates)
            overlaps.update(dict.fromkeys(present, questions * (len(present) - 1)))
        if shared >= max(needed, median_low(answered[method] for method in ranked) / 2):
            return QuestionCoverage(ranked, answered, shared, needed, is_equal=False)
        ranked.remove(min(ranked, key=overlaps.__getitem__))
    return QuestionCoverage([], answered, 0, needed, is_equal=False)
