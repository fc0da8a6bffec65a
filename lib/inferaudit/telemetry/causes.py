"""Why each observation was queued, and the verdict over many."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import get_args

import numpy as np

from inferaudit.telemetry import cells as c
from inferaudit.telemetry.cells import Array, Cells, Setup
from inferaudit.telemetry.verdicts import Cause, Verdict

CAUSES: tuple[Cause, ...] = get_args(Cause)
KV, BOTH, MNS, MBBT, DEFERRED, OTHER, UNKNOWN = range(len(CAUSES))
NOT_QUEUED = len(CAUSES)
MIN_QUEUED = 0.05
MIN_BOTH = 0.25

Rules = tuple[tuple[int, int], ...]
"""Pairs of tests and a cause. The first pair whose tests a queued observation has all passed gives its cause."""
_STEP_RULES: Rules = (
    (c.KV_FAILED, KV),
    (c.AT_MNS | c.AT_MBBT, BOTH),
    (c.AT_MNS, MNS),
    (c.AT_MBBT, MBBT),
    (c.KV_HIGH, KV),
    (c.NEAR_MNS, MNS),
    (c.ONLY_DEFERRED, DEFERRED),
)
_SAMPLE_RULES: Rules = (
    (c.KV_FAILED, KV),
    (c.NEAR_MNS, MNS),
    (c.ONLY_DEFERRED, DEFERRED),
    (c.NO_PREFILL | c.KV_LOW, OTHER),
    (c.KV_UNKNOWN, UNKNOWN),
)


@dataclass
class Observed:
    """The cells that a verdict uses, with their times and stalls."""

    cells: Cells
    second: Array
    """From the engine's first record. Without a clock, the number of the sample."""
    sample: Array
    """For an iteration, the tests of the periodic line before it."""
    stalled: Array

    def __getitem__(self, rows: Array | slice) -> Observed:
        return Observed(self.cells[rows], self.second[rows], self.sample[rows], self.stalled[rows])

    def keep(self, rows: Array) -> None:
        self.second, self.sample, self.stalled = self.second[rows], self.sample[rows], self.stalled[rows]
        self.cells.keep(rows)


def observe(cells: Cells, second: Array) -> Observed:
    """Mark stalls, and copy each periodic line's queue to the iterations after it. Earlier iterations are dropped."""
    stalled = cells.tests & (c.QUEUED | c.NO_TOKENS | c.ONLY_DEFERRED) == c.QUEUED | c.NO_TOKENS
    if np.count_nonzero(stalled) and cells.kind[0] == c.STEP:
        # Under async scheduling a healthy step can be empty, so a stall needs two seconds of only empty steps.
        slot = np.cumsum(np.diff(second, prepend=second[0]) > 0)
        idle = np.pad(np.bincount(slot, ~stalled) == 0, 1)
        stalled = (idle[1:-1] & (idle[:-2] | idle[2:]))[slot]
    iteration = cells.kind == c.ITERATION
    if not np.count_nonzero(iteration):
        return Observed(cells, second, cells.tests, stalled)
    source = np.arange(len(cells), dtype=np.min_scalar_type(-len(cells)))
    source[iteration] = -1
    np.maximum.accumulate(source, out=source)
    sample, waiting, kv = cells.tests[source], cells.waiting[source], cells.kv[source]
    lacks_kv, kv_tests = cells.passed(c.KV_UNKNOWN), c.KV_HIGH | c.KV_LOW | c.KV_UNKNOWN
    tests = np.where(lacks_kv, cells.tests & ~kv_tests | sample & kv_tests, cells.tests)
    carried = replace(
        cells,
        tests=tests | sample & (c.QUEUED | c.ONLY_DEFERRED),
        waiting=waiting,
        waiting_sum=c.weighted(waiting, cells.weight),
        kv=np.where(lacks_kv, kv, cells.kv),
        kv_sum=np.where(lacks_kv, c.weighted(kv, cells.weight), cells.kv_sum),
    )
    return Observed(carried, second, sample, stalled)[int((source < 0).sum()) :]


def classify(seen: Observed, setup: Setup) -> Array:
    """Return the first cause that applies to each cell."""
    cells = seen.cells
    if _only_samples(cells):
        causes = _of_samples(cells.tests, cells, setup)
    else:
        unexplained = OTHER if setup.mns and setup.mbbt else UNKNOWN
        causes = _causes_by_tests(_STEP_RULES, unexplained)[cells.tests]
        if (undecided := (cells.kind == c.ITERATION) & (causes == unexplained)).any():
            sampled = _of_samples(seen.sample, cells, setup)
            # Ignore the periodic line's cause where the step's own figures rule it out.
            refuted = ((sampled == MBBT) & bool(setup.mbbt)) | ((sampled == KV) & cells.passed(c.KV_LOW))
            causes = np.where(undecided & ~refuted, sampled, causes)
    causes[seen.stalled] = OTHER
    return causes


def _only_samples(cells: Cells) -> bool:
    return not np.count_nonzero(cells.kind != c.SAMPLE)


def _of_samples(tests: Array, cells: Cells, setup: Setup) -> Array:
    peak_kv = (c.peak(cells.kv[cells.passed(c.QUEUED)]) or 0) / c.PPM
    by_elimination = UNKNOWN if not setup.mns else OTHER if setup.other_causes else MBBT
    rest = KV if peak_kv >= c.KV_FULL else by_elimination if peak_kv < c.KV_ROOMY else UNKNOWN
    return _causes_by_tests(_SAMPLE_RULES, rest).take(tests)


@cache
def _causes_by_tests(rules: Rules, rest: int) -> Array:
    """Tabulate the cause for every combination of tests. `rest` is the cause when no rule fits."""
    tests = np.arange(2**c.TEST_BITS)
    fits = [tests & c.QUEUED == 0, *(tests & needed == needed for needed, _ in rules)]
    return np.select(fits, [NOT_QUEUED, *(cause for _, cause in rules)], rest).astype(np.int8)


def count_by_cause(cells: Cells, causes: Array) -> Array:
    """Count the observations of each cause. The last entry counts those that were not queued."""
    return np.bincount(causes, cells.weight, NOT_QUEUED + 1)


def main_cause(weights: Array) -> Array:
    """Return the commonest cause, or BOTH if its share is large enough. The last axis is from `count_by_cause`."""
    queued = weights[..., :NOT_QUEUED]
    most = queued.argmax(axis=-1)
    if not np.count_nonzero(both := queued[..., BOTH]):
        return np.asarray(most)
    return np.where(both >= MIN_BOTH * queued.sum(axis=-1), BOTH, most)


def verdict_of(cells: Cells, causes: Array, setup: Setup) -> Verdict:
    weights = count_by_cause(cells, causes)
    total = sum(weights.tolist())
    if not total:
        return "unknown"
    if (queued := total - weights[NOT_QUEUED]) / total < MIN_QUEUED:
        return "none"
    cause = int(main_cause(weights))
    # Samples miss the limit about half the time. So blame MNS if many reach it and the rest come close.
    doubtful = cause in (MBBT, UNKNOWN) and weights[MNS] >= queued / 4 and _only_samples(cells)
    if doubtful and setup.mns and cells.running[causes == cause].mean() >= 0.75 * setup.mns:
        return "mns"
    return CAUSES[cause]
