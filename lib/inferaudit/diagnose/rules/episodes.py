"""When requests queued: the episodes, the worst of them, and the timeline."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from inferaudit.diagnose.report import Episode, Point, WorstEpisode
from inferaudit.diagnose.times import Clock
from inferaudit.telemetry.causes import (
    CAUSES,
    MIN_QUEUED,
    NOT_QUEUED,
    TimedRollups,
    classify,
    count_by_cause,
    main_cause,
    verdict_of,
)
from inferaudit.telemetry.rollups import KV_UNKNOWN, PPM, QUEUED, STEP, Array, EngineSetup, peak, run_starts

MAX_EPISODES = 100
MAX_BINS = 400
# In median intervals between observations. An episode ends after two seconds or samples without a queue, not one.
_MAX_GAP = 2.5


@dataclass
class History:
    episodes: list[Episode]
    episode_count: int
    worst: WorstEpisode | None
    timeline: list[Point]


@dataclass
class _Slots:
    """The rollups, grouped by their second."""

    seen: TimedRollups
    starts: Array
    """The row of each slot's first rollup."""
    seconds: Array

    def rows(self, first: int, last: int) -> slice:
        """Return the rollups' rows for the slots from `first` to `last`."""
        return slice(self.starts[first], self.starts[last + 1] if last + 1 < len(self.starts) else None)

    def sums(self, column: Array) -> Array:
        return np.add.reduceat(column, self.starts)


def history_of(seen: TimedRollups, causes: Array, setup: EngineSetup, clock: Clock) -> History:
    if not len(rollups := seen.rollups):
        return History([], 0, None, [])
    starts = run_starts(seen.second)
    slots = _Slots(seen, starts, seconds := seen.second[starts])
    spacing = float(np.median(np.diff(seconds))) if len(starts) > 1 else 1.0
    by_cause = _count_slots_by_cause(seen, causes, seconds)
    timeline = [] if math.isnan(rollups.first[0]) else _timeline(seen, starts, seconds, by_cause, spacing)
    total = slots.sums(rollups.weight)
    (queued,) = ((total - by_cause[:, NOT_QUEUED]) / total >= MIN_QUEUED).nonzero()
    if not len(queued):
        return History([], 0, None, timeline)

    # Iterations and stalled samples differ in spacing, so neighbouring slots are held to a looser bound.
    gaps = np.diff(seconds[queued])
    apart = (gaps > _MAX_GAP * spacing) & ((np.diff(queued) > 1) | (gaps > 30))
    slot_cause, waiting = main_cause(by_cause[queued]), (slots.sums(rollups.waiting_sum) / total)[queued]
    breaks = apart | (slot_cause[1:] != slot_cause[:-1])
    episodes = [
        Episode(cause=CAUSES[slot_cause[first]], **_describe(slots, queued.item(first), queued.item(last), clock))
        for first, last in _largest_periods(breaks, waiting, MAX_EPISODES)
    ]
    # The worst episode is not split where its cause changes.
    ((first, last),) = _largest_periods(apart, waiting, 1)
    worst = _worst_episode(slots, queued.item(first), queued.item(last), causes, setup, clock)
    return History(episodes, int(breaks.sum()) + 1, worst, timeline)


def _largest_periods(breaks: Array, waiting: Array, most: int) -> list[tuple[int, int]]:
    """Split `waiting` after each break. Return the first and last index of the `most` parts with the largest sums."""
    edges = [0, *(breaks.nonzero()[0] + 1).tolist(), len(waiting)]
    kept = sorted((-np.add.reduceat(waiting, edges[:-1])).argsort(kind="stable")[:most].tolist())
    return [(edges[part], edges[part + 1] - 1) for part in kept]


def _describe(slots: _Slots, first: int, last: int, clock: Clock) -> dict[str, Any]:
    """Return the fields of the episode from slot `first` to slot `last`, except its cause."""
    rollups = slots.seen.rollups[slots.rows(first, last)]
    queued = rollups.passed(QUEUED)
    fraction = float(rollups.weight[queued].sum() / rollups.weight.sum())
    facts = {"queued_fraction": fraction, "peak_waiting": peak(rollups.waiting[queued])}
    if math.isnan(slots.seen.rollups.first[0]):
        return facts | dict.fromkeys(("start_s", "end_s", "start", "end"))
    start, end = float(rollups.first[queued].min()), float(rollups.last[queued].max())
    start_s, end_s = (start, end) if rollups.kind[0] == STEP else (slots.seconds.item(first), slots.seconds.item(last))
    return facts | {"start_s": start_s, "end_s": end_s, "start": clock.label(start), "end": clock.label(end)}


def _worst_episode(
    slots: _Slots, first: int, last: int, causes: Array, setup: EngineSetup, clock: Clock
) -> WorstEpisode:
    """Judge the slots from `first` to `last` as if they were the whole input."""
    part = slots.seen[slots.rows(first, last)]
    part_causes = causes if len(part.rollups) == len(causes) else classify(part, setup)
    verdict = verdict_of(part.rollups, part_causes, setup)
    if verdict == "unknown" and part.stalled[-1]:
        verdict = "other"
    cause = CAUSES[int(main_cause(count_by_cause(part.rollups, part_causes)))] if verdict == "none" else verdict
    return WorstEpisode(cause=cause, verdict=verdict, **_describe(slots, first, last, clock))


def stall_starts(seen: TimedRollups) -> tuple[float, ...]:
    if not np.count_nonzero(seen.stalled) or math.isnan(seen.rollups.first[0]):
        return ()
    starts = run_starts(seen.stalled)
    return tuple(seen.second[starts[seen.stalled[starts]][:MAX_EPISODES]].tolist())


def _count_slots_by_cause(seen: TimedRollups, causes: Array, seconds: Array) -> Array:
    """Do `count_by_cause` for each slot."""
    width = NOT_QUEUED + 1
    bins = seconds.searchsorted(seen.second) * width + causes
    return np.bincount(bins, seen.rollups.weight, len(seconds) * width).reshape(-1, width)


def _timeline(seen: TimedRollups, starts: Array, seconds: Array, by_cause: Array, spacing: float) -> list[Point]:
    """The arguments describe the slots. Bins without an observation are left out."""
    rollups, origin = seen.rollups, seconds.item(0)
    span = max(math.ceil((seconds.item(-1) - origin + 1) / MAX_BINS), math.ceil(spacing))
    bins = (seconds - origin) // span
    firsts = run_starts(bins)
    starts, weights = starts[firsts], np.add.reduceat(by_cause, firsts)
    sums = (
        rollups.weight,
        rollups.waiting_sum,
        rollups.running_sum,
        rollups.kv_sum,
        rollups.weight * ~rollups.passed(KV_UNKNOWN),
    )
    points = []
    for number, by_weight, count, waiting, running, kv, kv_count in zip(
        bins[firsts].tolist(),
        weights.tolist(),
        *[np.add.reduceat(column, starts).tolist() for column in sums],
        strict=True,
    ):
        cause = CAUSES[by_weight.index(max(by_weight[:NOT_QUEUED]))] if by_weight[NOT_QUEUED] < count else None
        kv_usage = kv / kv_count / PPM if kv_count else None
        points.append(Point(origin + span * number, float(span), waiting / count, running / count, kv_usage, cause))
    return points
