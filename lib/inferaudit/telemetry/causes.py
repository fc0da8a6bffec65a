"""Why each observation was queued, and the verdict over many."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from inferaudit.telemetry import caveats
from inferaudit.telemetry import rollups as r
from inferaudit.telemetry.rollups import Array, EngineSetup, Rollups
from inferaudit.telemetry.stalls import find_stalls
from inferaudit.telemetry.verdicts import Cause, Verdict

CAUSES: tuple[Cause, ...] = get_args(Cause)
KV, BOTH, MNS, MBBT, DEFERRED, OTHER, UNKNOWN = range(len(CAUSES))
NOT_QUEUED = len(CAUSES)
MIN_QUEUED = 0.05
MIN_BOTH = 0.25
# Samples are taken after finished requests left, so they often miss MNS. A sample counts as held by MNS from 85% of
# the limit, or from 75% if a quarter of its episode is at the limit.
_JUST_UNDER_MNS, _CLOSE_TO_MNS = 0.85, 0.75
_MAX_SILENCE_S = 300

Rules = tuple[tuple[int, int], ...]
"""Pairs of tests and a cause. The first pair whose tests a queued observation has all passed gives its cause."""
_STEP_RULES: Rules = (
    (r.KV_FAILED, KV),
    (r.AT_MNS | r.AT_MBBT, BOTH),
    (r.AT_MNS, MNS),
    (r.AT_MBBT, MBBT),
    (r.KV_HIGH, KV),
    (r.NEAR_MNS, MNS),
    (r.ONLY_DEFERRED, DEFERRED),
)
_BATCH_RULES: Rules = (
    (r.KV_FAILED, KV),
    (r.MOSTLY_DEFERRED | r.NEAR_MNS, MNS),
    (r.MOSTLY_DEFERRED, DEFERRED),
    *_STEP_RULES,
)
"""SGLang keeps requests that wait for another server in queues of their own, which the token budget cannot hold."""
_SAMPLE_RULES: Rules = ((r.KV_FAILED, KV), (r.NEAR_MNS, MNS), (r.KV_HIGH, KV))
"""Causes that one sample proves. Samples that fit none of these are judged with the rest of their episode."""


@dataclass
class TimedRollups:
    """The rollups that a verdict uses, with their times and stalls."""

    rollups: Rollups
    second: Array
    """From the engine's first record. Without a clock, the number of the sample."""
    sample: Array
    """For an iteration, the tests of the periodic line before it."""
    stalled: Array

    def __getitem__(self, rows: Array | slice) -> TimedRollups:
        return TimedRollups(self.rollups[rows], self.second[rows], self.sample[rows], self.stalled[rows])


def observe(rollups: Rollups, second: Array) -> TimedRollups:
    """Mark stalls, and copy each periodic line's queue to the iterations after it. Earlier iterations are dropped."""
    stalled = find_stalls(rollups, second)
    iteration = rollups.kind == r.ITERATION
    if not iteration.any():
        return TimedRollups(rollups, second, rollups.tests, stalled)
    source = np.maximum.accumulate(np.where(iteration, -1, np.arange(len(rollups))))
    sample, waiting, kv = rollups.tests[source], rollups.waiting[source], rollups.kv[source]
    lacks_kv, kv_tests = rollups.passed(r.KV_UNKNOWN), r.KV_HIGH | r.KV_LOW | r.KV_UNKNOWN
    tests = np.where(lacks_kv, rollups.tests & ~kv_tests | sample & kv_tests, rollups.tests)
    carried = replace(
        rollups,
        tests=tests | sample & (r.QUEUED | r.ONLY_DEFERRED),
        waiting=waiting,
        waiting_sum=r.weighted(waiting, rollups.weight),
        kv=np.where(lacks_kv, kv, rollups.kv),
        kv_sum=np.where(lacks_kv, r.weighted(kv, rollups.weight), rollups.kv_sum),
    )
    return TimedRollups(carried, second, sample, stalled)[int((source < 0).sum()) :]


def classify(seen: TimedRollups, setup: EngineSetup) -> Array:
    """Return the first cause that applies to each rollup."""
    rollups = seen.rollups
    if _only_samples(rollups):
        causes = _of_samples(rollups.tests, seen, setup)
    else:
        unexplained = OTHER if setup.mns and setup.mbbt else UNKNOWN
        rules = _BATCH_RULES if rollups.kind[0] == r.BATCH else _STEP_RULES
        causes = _causes_by_tests(rollups.tests, rules, unexplained)
        if (undecided := (rollups.kind == r.ITERATION) & (causes == unexplained)).any():
            sampled = _of_samples(seen.sample, seen, setup)
            # Ignore the periodic line's cause where the step's own figures rule it out.
            refuted = ((sampled == MBBT) & bool(setup.mbbt)) | ((sampled == KV) & rollups.passed(r.KV_LOW))
            causes = np.where(undecided & ~refuted, sampled, causes)
    causes[seen.stalled & (causes != NOT_QUEUED)] = OTHER
    return causes


def _only_samples(rollups: Rollups) -> bool:
    return bool((rollups.kind == r.SAMPLE).all())


def _of_samples(tests: Array, seen: TimedRollups, setup: EngineSetup) -> Array:
    causes = _causes_by_tests(tests, _SAMPLE_RULES, UNKNOWN)
    if UNKNOWN not in causes:
        return causes
    (rows,) = (causes != NOT_QUEUED).nonzero()
    eliminated = _by_elimination(tests, seen.rollups, setup)[rows]
    tests, running, direct = tests[rows], seen.rollups.running[rows], causes[rows]
    starts = _episode_starts(rows, seen.second[rows])
    full, roomy, at_mns = _shares_by_episode(tests, starts, (r.KV_HIGH, r.KV_LOW, r.NEAR_MNS))
    # KV use dips whenever requests finish, so rule out the cache only if use is low in most of the episode.
    cleared = (tests & r.KV_LOW > 0) & (roomy >= 0.75)
    inferred = np.where(cleared, eliminated, np.where(full > 0, KV, UNKNOWN))
    if setup.mns:
        near = running >= np.where(at_mns >= 0.25, _CLOSE_TO_MNS * setup.mns, _JUST_UNDER_MNS * setup.mns)
        inferred[near & (inferred != KV) & (tests & r.AGGREGATED == 0)] = MNS
    causes[rows] = np.where(direct == UNKNOWN, inferred, direct)
    return causes


def _episode_starts(rows: Array, second: Array) -> Array:
    """Split queued rows where two or more without a queue lie between, or the log is silent for long."""
    apart = (rows[1:] - rows[:-1] > 2) | (second[1:] - second[:-1] > _MAX_SILENCE_S)
    return np.append(0, apart.nonzero()[0] + 1)


def _shares_by_episode(tests: Array, starts: Array, wanted: tuple[int, ...]) -> list[Array]:
    """For each wanted test, give each row the share of its episode that passed it."""
    sizes = np.diff(starts, append=len(tests))
    counts = (np.add.reduceat(tests & test > 0, starts, dtype=np.int32) for test in wanted)
    return [(count / sizes).astype(np.float32).repeat(sizes) for count in counts]


def _by_elimination(tests: Array, rollups: Rollups, setup: EngineSetup) -> Array:
    """Give the causes of samples that neither the KV cache nor a known MNS explains."""
    # Drafts hold requests back only by using up the token budget, so they do not rule out MBBT.
    other_causes = set(setup.other_causes) - {caveats.SPECULATIVE}
    rest = UNKNOWN if not setup.mns else OTHER if other_causes else MBBT
    causes = np.full(len(tests), rest, np.int8)
    causes[(tests & r.NO_PREFILL > 0) & ~_in_long_prefill(tests, rollups)] = OTHER
    # A request stays deferred until it is admitted, so it may be waiting for an MNS that is not known.
    deferred = tests & r.MOSTLY_DEFERRED > 0
    causes[deferred] = DEFERRED if setup.mns else np.where(rollups.running[deferred] > 0, UNKNOWN, DEFERRED)
    return causes


def _in_long_prefill(tests: Array, rollups: Rollups) -> Array:
    """Of samples without prompt throughput, mark those in which a prompt was being prefilled all the same.

    If other requests generate meanwhile, the signs are that KV use grows and that prompt tokens follow.
    """
    tokens_follow = np.logical_or.accumulate((tests & r.NO_PREFILL == 0)[::-1])[::-1]
    grows = np.append(False, rollups.kv[1:] > rollups.kv[:-1])
    return np.asarray((rollups.running > 0) & ((tests & r.NO_TOKENS > 0) | (grows & tokens_follow)))


def _causes_by_tests(tests: Array, rules: Rules, rest: int) -> Array:
    """Give the cause of the first rule that fits each observation, or `rest` if none does."""
    fits = [tests & r.QUEUED == 0, *(tests & needed == needed for needed, _ in rules)]
    return np.select(fits, [NOT_QUEUED, *(cause for _, cause in rules)], rest).astype(np.int8)


def count_by_cause(rollups: Rollups, causes: Array) -> Array:
    """Count the observations of each cause. The last entry counts those that were not queued."""
    return np.bincount(causes, rollups.weight, NOT_QUEUED + 1)


def main_cause(weights: Array) -> Array:
    """Return the commonest cause, or BOTH if its share is large enough. The last axis is from `count_by_cause`."""
    queued = weights[..., :NOT_QUEUED]
    both = queued[..., BOTH]
    return np.where((both > 0) & (both >= MIN_BOTH * queued.sum(axis=-1)), BOTH, queued.argmax(axis=-1))


def verdict_of(rollups: Rollups, causes: Array, setup: EngineSetup) -> Verdict:
    weights = count_by_cause(rollups, causes)
    total = sum(weights.tolist())
    if not total:
        return "unknown"
    queued = total - weights[NOT_QUEUED]
    cause = NOT_QUEUED if queued / total < MIN_QUEUED else int(main_cause(weights))
    if cause in (KV, BOTH, MNS):
        return CAUSES[cause]
    if cause == NOT_QUEUED:
        return "unknown" if samples_in(rollups, setup) < r.MIN_SAMPLES else "none"
    return "unknown" if queued < r.MIN_SAMPLES and _only_samples(rollups) else CAUSES[cause]


def samples_in(rollups: Rollups, setup: EngineSetup) -> int:
    """Count lines or scrapes, up to MIN_SAMPLES. Recorded steps miss nothing, so they are always enough."""
    if len(rollups) >= r.MIN_SAMPLES or (len(rollups) and rollups.kind[0] == r.STEP):
        return r.MIN_SAMPLES
    steps_per_line = setup.decode_interval if setup.engine == "sglang" else 1
    return min(r.MIN_SAMPLES, sum(sum(divmod(weight, steps_per_line)) for weight in rollups.weight.tolist()))
