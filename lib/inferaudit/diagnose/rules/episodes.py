"""When requests queued: the episodes, the worst of them, and the timeline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inferaudit.diagnose.report import Episode, Point, WorstEpisode
from inferaudit.diagnose.times import Clock
from inferaudit.telemetry.causes import (
    CAUSES,
    MIN_QUEUED,
    NOT_QUEUED,
    Observed,
    classify,
    count_by_cause,
    main_cause,
    verdict_of,
)
from inferaudit.telemetry.cells import KV_UNKNOWN, PPM, QUEUED, STEP, Array, Setup, peak, run_starts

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


def history_of(seen: Observed, causes: Array, setup: Setup, clock: Clock) -> History:
    if not len(cells := seen.cells):
        return History([], 0, None, [])
    timed = not math.isnan(cells.first[0])
    # A slot is the cells of one second.
    starts = run_starts(seen.second)
    seconds = seen.second[starts]
    spacing = float(np.median(np.diff(seconds))) if len(starts) > 1 else 1.0
    by_cause = _count_slots_by_cause(seen, causes, seconds)
    timeline = _timeline(seen, starts, seconds, by_cause, spacing) if timed else []
    total = np.add.reduceat(cells.weight, starts)
    (queued,) = ((total - by_cause[:, NOT_QUEUED]) / total >= MIN_QUEUED).nonzero()
    if not len(queued):
        return History([], 0, None, timeline)
    slot_cause = main_cause(by_cause[queued])
    is_queued = cells.passed(QUEUED)

    def rows_of(run: tuple[int, int]) -> slice:
        return slice(starts[run[0]], starts[run[1] + 1] if run[1] + 1 < len(starts) else len(cells))

    def describe(run: tuple[int, int]) -> dict[str, Any]:
        rows = rows_of(run)
        in_queue, weight = is_queued[rows], cells.weight[rows]
        fraction = float(weight[in_queue].sum() / weight.sum())
        facts = {"queued_fraction": fraction, "peak_waiting": peak(cells.waiting[rows][in_queue])}
        if not timed:
            return facts | dict.fromkeys(("start_s", "end_s", "start", "end"))
        first, last = float(cells.first[rows][in_queue].min()), float(cells.last[rows][in_queue].max())
        start_s, end_s = (first, last) if cells.kind[0] == STEP else (seconds.item(run[0]), seconds.item(run[1]))
        return facts | {"start_s": start_s, "end_s": end_s, "start": clock.label(first), "end": clock.label(last)}

    def largest_runs(breaks: Array, most: int) -> tuple[list[tuple[int, int, int]], int]:
        """Split the queued slots after each break, and return the runs with the most waiting, and how many there are.

        A run is its first and last slot, and its place in `queued`.
        """
        at = [0, *(breaks.nonzero()[0] + 1).tolist(), len(queued)]
        kept: Sequence[int] = range(count := len(at) - 1)
        if count > most:
            waiting = (np.add.reduceat(cells.waiting_sum, starts) / total)[queued]
            kept = sorted((-np.add.reduceat(waiting, at[:-1])).argsort(kind="stable")[:most].tolist())
        return [(queued.item(at[n]), queued.item(at[n + 1] - 1), at[n]) for n in kept], count

    # Iterations and stalled samples differ in spacing, so neighbouring slots are held to a looser bound.
    gaps = np.diff(seconds[queued])
    apart = (gaps > _MAX_GAP * spacing) & ((np.diff(queued) > 1) | (gaps > 30))
    runs, count = largest_runs(apart | (slot_cause[1:] != slot_cause[:-1]), MAX_EPISODES)
    described = {run[:2]: describe(run[:2]) for run in runs}
    episodes = [Episode(cause=CAUSES[slot_cause[run[2]]], **described[run[:2]]) for run in runs]

    # The worst is a whole stretch of queueing, whatever its causes, judged as if it were the whole input.
    worst = (runs if count == 1 else largest_runs(apart, 1)[0])[0][:2]
    part = seen[rows_of(worst)]
    part_causes = causes if len(part.cells) == len(cells) else classify(part, setup)
    verdict = verdict_of(part.cells, part_causes, setup)
    if verdict == "unknown" and part.stalled[-1]:
        verdict = "other"
    cause = CAUSES[int(main_cause(count_by_cause(part.cells, part_causes)))] if verdict == "none" else verdict
    facts = described.get(worst) or describe(worst)
    return History(episodes, count, WorstEpisode(cause=cause, verdict=verdict, **facts), timeline)


def stall_starts(seen: Observed) -> tuple[float, ...]:
    if not np.count_nonzero(seen.stalled) or math.isnan(seen.cells.first[0]):
        return ()
    starts = run_starts(seen.stalled)
    return tuple(seen.second[starts[seen.stalled[starts]][:MAX_EPISODES]].tolist())


def _count_slots_by_cause(seen: Observed, causes: Array, seconds: Array) -> Array:
    """Do `count_by_cause` for each slot."""
    width = NOT_QUEUED + 1
    bins = seconds.searchsorted(seen.second) * width + causes
    return np.bincount(bins, seen.cells.weight, len(seconds) * width).reshape(-1, width)


def _timeline(seen: Observed, starts: Array, seconds: Array, by_cause: Array, spacing: float) -> list[Point]:
    """The arguments describe the slots. Bins without an observation are left out."""
    cells, origin = seen.cells, seconds.item(0)
    span = max(math.ceil((seconds.item(-1) - origin + 1) / MAX_BINS), math.ceil(spacing))
    bins = (seconds - origin) // span
    firsts = run_starts(bins)
    starts, weights = starts[firsts], np.add.reduceat(by_cause, firsts)
    sums = (cells.weight, cells.waiting_sum, cells.running_sum, cells.kv_sum, cells.weight * ~cells.passed(KV_UNKNOWN))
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
