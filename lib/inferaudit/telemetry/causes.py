"""Why each observation was queued, and the verdict over many."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from inferaudit.telemetry import cells as c
from inferaudit.telemetry.cells import Array, Cells, Setup
from inferaudit.telemetry.verdicts import Cause, Verdict

CAUSES: tuple[Cause, ...] = get_args(Cause)
KV, BOTH, MNS, MBBT, DEFERRED, OTHER, UNKNOWN = range(len(CAUSES))
CLEAR = len(CAUSES)
"""Not queued."""
MIN_QUEUED = 0.05
MIN_BOTH = 0.25


@dataclass(frozen=True)
class Observed:
    """The cells that count, with what judging them needs."""

    cells: Cells
    second: Array
    """From the engine's first record. Without a clock, the number of the sample."""
    sample: Array
    """For an iteration, the tests of the periodic line before it."""
    stalled: Array

    def __getitem__(self, rows: Array | slice) -> Observed:
        return Observed(self.cells[rows], self.second[rows], self.sample[rows], self.stalled[rows])


def observe(cells: Cells, second: Array) -> Observed:
    """Iterations take their queue from the periodic line before them. Before the first, they have none."""
    stalled = cells.passed(c.QUEUED) & cells.passed(c.NO_TOKENS) & ~cells.passed(c.ONLY_DEFERRED)
    if stalled.any() and cells.kind[0] == c.STEP:
        # Under async scheduling a healthy step can be empty, so it takes two seconds of nothing else.
        slot = np.cumsum(np.diff(second, prepend=second[0]) > 0)
        idle = np.pad(np.bincount(slot, ~stalled) == 0, 1)
        stalled = (idle[1:-1] & (idle[:-2] | idle[2:]))[slot]
    iteration = cells.kind == c.ITERATION
    if not iteration.any():
        return Observed(cells, second, cells.tests, stalled)
    source = np.maximum.accumulate(np.where(iteration, -1, np.arange(len(cells))))
    sample, waiting, kv = cells.tests[source], cells.waiting[source], cells.kv[source]
    blind, kv_tests = cells.passed(c.KV_UNSEEN), c.KV_HIGH | c.KV_LOW | c.KV_UNSEEN
    tests = np.where(blind, cells.tests & ~kv_tests | sample & kv_tests, cells.tests)
    carried = replace(
        cells,
        tests=tests | sample & (c.QUEUED | c.ONLY_DEFERRED),
        waiting=waiting,
        waiting_sum=waiting * cells.weight,
        kv=np.where(blind, kv, cells.kv),
        kv_sum=np.where(blind, kv * cells.weight, cells.kv_sum),
    )
    return Observed(carried, second, sample, stalled)[int((source < 0).sum()) :]


def classify(seen: Observed, setup: Setup) -> Array:
    """For each cell, the first cause that applies."""
    cells = seen.cells
    has = cells.passed
    unexplained = OTHER if setup.mns and setup.mbbt else UNKNOWN
    rules: list[tuple[Array, int | Array]] = [(~has(c.QUEUED), CLEAR), (seen.stalled, OTHER)]
    if (cells.kind == c.SAMPLE).all():
        rules.append((has(c.QUEUED), _of_samples(cells.tests, _peak_kv(cells), setup)))
    else:
        rules += [
            (has(c.KV_FAILED), KV),
            (has(c.AT_MNS) & has(c.AT_MBBT), BOTH),
            (has(c.AT_MNS), MNS),
            (has(c.AT_MBBT), MBBT),
            (has(c.KV_HIGH), KV),
            (has(c.NEAR_MNS), MNS),
            (has(c.ONLY_DEFERRED), DEFERRED),
        ]
        if (iteration := cells.kind == c.ITERATION).any():
            sampled = _of_samples(seen.sample, _peak_kv(cells), setup)
            # What the step's own figures refute, the periodic line cannot claim.
            refuted = ((sampled == MBBT) & bool(setup.mbbt)) | ((sampled == KV) & has(c.KV_LOW))
            rules.append((iteration & ~refuted, sampled))
    return np.select([holds for holds, _ in rules], [cause for _, cause in rules], unexplained).astype(np.int8)


def _peak_kv(cells: Cells) -> float:
    return int(cells.kv[cells.passed(c.QUEUED)].max(initial=0)) / c.PPM


def _of_samples(tests: Array, peak_kv: float, setup: Setup) -> Array:
    def has(test: int) -> Array:
        return np.asarray(tests & test != 0)

    by_elimination = UNKNOWN if not setup.mns else OTHER if setup.other_causes else MBBT
    rules = [
        (has(c.KV_FAILED), KV),
        (has(c.NEAR_MNS), MNS),
        (has(c.ONLY_DEFERRED), DEFERRED),
        (has(c.NO_PREFILL) & has(c.KV_LOW), OTHER),
        (has(c.KV_UNSEEN), UNKNOWN),
    ]
    rest = KV if peak_kv >= c.KV_FULL else by_elimination if peak_kv < c.KV_ROOMY else UNKNOWN
    return np.select([holds for holds, _ in rules], [cause for _, cause in rules], rest)


def weigh(cells: Cells, causes: Array) -> Array:
    """Observations by cause, and last those that were not queued."""
    return np.bincount(causes, cells.weight, CLEAR + 1)


def leading(weights: Array) -> Array:
    """The cause that names a set of observations. The last axis is that of `weigh`."""
    queued = weights[..., :CLEAR]
    return np.where(queued[..., BOTH] >= MIN_BOTH * queued.sum(axis=-1), BOTH, queued.argmax(axis=-1))


def verdict_of(cells: Cells, causes: Array, setup: Setup) -> Verdict:
    weights = weigh(cells, causes)
    queued = weights[:CLEAR].sum()
    if not weights.any():
        return "unknown"
    if queued / weights.sum() < MIN_QUEUED:
        return "none"
    cause = int(leading(weights))
    # Samples miss the limit about half the time, so many at it, and the rest not far below, is still MNS.
    doubtful = cause in (MBBT, UNKNOWN) and weights[MNS] >= queued / 4 and (cells.kind == c.SAMPLE).all()
    if doubtful and setup.mns and cells.running[causes == cause].mean() >= 0.75 * setup.mns:
        return "mns"
    return CAUSES[cause]
