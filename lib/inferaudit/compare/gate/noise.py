"""Which changes stand out from the runs' noise.

A gate looks at many figures and load points, and any of them can fail it. So one allowance of false alarms, 5% for the
whole gate, is split between three kinds of test, and within a kind between all the tests of that kind.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from inferaudit.compare.gate.report import Change
from inferaudit.results.metric import RATES
from inferaudit.stats.differences import difference, fisher_p_value, moderated_p_values

_ONE_FIGURE, _ALL_FIGURES, _FAILURES = 0.025, 0.015, 0.01
_UNCORRECTED = 0.05


@dataclass
class Samples:
    """The runs behind the changes of one comparison."""

    figures: list[tuple[Change, list[float], list[float]]] = field(default_factory=list)
    """Each with the values of the baseline's runs, and of the candidate's."""
    failures: tuple[Change, tuple[int, int, int, int]] | None = None
    """With the failed and the sent requests of the baseline, and of the candidate."""


def weigh(comparisons: Sequence[Samples]) -> None:
    """Fill in the noise, p-value and significance of each change that can be tested."""
    tested = [figures for samples in comparisons if (figures := _logarithms(samples))]
    singles = [difference(before, after) for figures in tested for _, before, after in figures]
    overall = moderated_p_values(
        [difference(_run_means([f[1] for f in figures]), _run_means([f[2] for f in figures])) for figures in tested]
    )
    results = zip(singles, moderated_p_values(singles), strict=True)
    for figures, p_overall in zip(tested, overall, strict=True):
        worse_overall = p_overall < _ALL_FIGURES / len(tested)
        for change, _, _ in figures:
            single, change.p_value = next(results)
            change.noise = math.sqrt(single.variance)
            change.significant = change.p_value < (_UNCORRECTED if worse_overall else _ONE_FIGURE / len(singles))
    failures = [samples.failures for samples in comparisons if samples.failures]
    # Where no request failed, there can be no false alarm.
    at_risk = [(change, counts) for change, counts in failures if counts[0] or counts[2]]
    for change, counts in at_risk:
        change.p_value = fisher_p_value(*counts)
        change.significant = change.p_value < _FAILURES / len(at_risk)


def _logarithms(samples: Samples) -> list[tuple[Change, list[float], list[float]]]:
    """Put figures on one scale, on which more is worse. A single run or a value of 0 leaves the noise unknown."""
    return [
        (change, [sign * math.log(value) for value in before], [sign * math.log(value) for value in after])
        for change, before, after in samples.figures
        if min(len(before), len(after)) > 1 and min(*before, *after) > 0
        for sign in [-1 if change.figure in RATES else 1]
    ]


def _run_means(figures: Sequence[Sequence[float]]) -> list[float]:
    return [sum(run) / len(run) for run in zip(*figures, strict=True)]
