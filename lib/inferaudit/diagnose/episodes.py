"""When requests queued: the episodes, the worst of them, and the timeline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from inferaudit.diagnose.report import Episode, Point, WorstEpisode
from inferaudit.diagnose.times import Clock
from inferaudit.telemetry.causes import CAUSES, CLEAR, MIN_QUEUED, Observed, classify, leading, verdict_of, weigh
from inferaudit.telemetry.cells import KV_UNSEEN, PPM, QUEUED, STEP, Array, Setup

MAX_EPISODES = 100
MAX_BINS = 400
# In usual spacings of the observations: one clear second or sample does not end an episode, and two do.
_MAX_GAP = 2.5


@dataclass(frozen=True)
class History:
    episodes: list[Episode]
    episode_count: int
    worst: WorstEpisode | None
    timeline: list[Point]


def history_of(seen: Observed, causes: Array, setup: Setup, clock: Clock) -> History:
    if not len(cells := seen.cells):
        return History([], 0, None, [])
    timed = not np.isnan(cells.first[0])
    # A slot is the cells of one second.
    starts = _starts(seen.second)
    stops, seconds = np.append(starts[1:], len(cells)), seen.second[starts]
    spacing = float(np.median(np.diff(seconds))) if len(starts) > 1 else 1.0
    timeline = _timeline(seen, causes, spacing) if timed else []
    total = np.add.reduceat(cells.weight, starts)
    queued = np.flatnonzero(np.add.reduceat(cells.weight * (causes < CLEAR), starts) / total >= MIN_QUEUED)
    if not len(queued):
        return History([], 0, None, timeline)

    def describe(first: int, last: int) -> dict[str, Any]:
        part = seen[starts[first] : stops[last]]
        own = part.cells[part.cells.passed(QUEUED)]
        fraction = own.weight.sum() / part.cells.weight.sum()
        facts = {"queued_fraction": float(fraction), "peak_waiting": int(own.waiting.max())}
        if not timed:
            return facts | dict.fromkeys(("start_s", "end_s", "start", "end"))
        ends = (own.first.min(), own.last.max())
        start_s, end_s = ends if own.kind[0] == STEP else seconds[[first, last]]
        start, end = map(clock.label, ends)
        return facts | {"start_s": float(start_s), "end_s": float(end_s), "start": start, "end": end}

    def runs(opens: Array) -> tuple[Array, Array, Array]:
        """The first and last slot of each run of queued slots, and the waiting in it."""
        at = np.flatnonzero(opens)
        return queued[at], queued[np.append(at[1:], len(queued)) - 1], np.add.reduceat(waiting[queued], at)

    waiting = np.add.reduceat(cells.waiting_sum, starts) / total
    # Iterations and stalled samples differ in spacing, so neighbouring slots are held to a looser bound.
    gaps, adjacent = np.diff(seconds[queued], prepend=-np.inf), np.diff(queued, prepend=-2) == 1
    apart = (gaps > _MAX_GAP * spacing) & ~(adjacent & (gaps <= 30))
    slot_cause = leading(_by_cause(seen, causes, starts)[queued])
    firsts, lasts, sizes = runs(apart | (np.diff(slot_cause, prepend=-1) != 0))
    episodes = []
    for n in np.sort(np.argsort(-sizes, kind="stable")[:MAX_EPISODES]):
        cause = CAUSES[slot_cause[np.searchsorted(queued, firsts[n])]]
        episodes.append(Episode(cause=cause, **describe(firsts[n], lasts[n])))
    count = len(sizes)

    # The worst is a whole stretch of queueing, whatever its causes, judged as if it were the whole input.
    firsts, lasts, sizes = runs(apart)
    first, last = firsts[sizes.argmax()], lasts[sizes.argmax()]
    part = seen[starts[first] : stops[last]]
    own_causes = classify(part, setup)
    verdict = verdict_of(part.cells, own_causes, setup)
    cause = CAUSES[int(leading(weigh(part.cells, own_causes)))] if verdict == "none" else verdict
    return History(episodes, count, WorstEpisode(cause=cause, verdict=verdict, **describe(first, last)), timeline)


def _starts(keys: Array) -> Array:
    return np.flatnonzero(np.diff(keys, prepend=-1))


def _by_cause(seen: Observed, causes: Array, starts: Array) -> Array:
    return np.stack([np.add.reduceat(seen.cells.weight * (causes == n), starts) for n in range(CLEAR + 1)], axis=1)


def _timeline(seen: Observed, causes: Array, spacing: float) -> list[Point]:
    """Bins without an observation are left out."""
    cells, origin = seen.cells, seen.second[0]
    span = max(np.ceil((seen.second[-1] - origin + 1) / MAX_BINS), np.ceil(spacing))
    bins = (seen.second - origin) // span
    starts = _starts(bins)
    weights = _by_cause(seen, causes, starts)
    sums = (cells.weight, cells.waiting_sum, cells.running_sum, cells.kv_sum, cells.weight * ~cells.passed(KV_UNSEEN))
    return [
        Point(
            time_s=origin + span * number,
            span_s=span,
            waiting=waiting / count,
            running=running / count,
            kv_usage=kv / kv_count / PPM if kv_count else None,
            cause=CAUSES[cause] if clear < count else None,
        )
        for number, cause, clear, count, waiting, running, kv, kv_count in zip(
            bins[starts].tolist(),
            weights[:, :CLEAR].argmax(axis=1).tolist(),
            weights[:, CLEAR].tolist(),
            *(np.add.reduceat(column, starts).tolist() for column in sums),
            strict=True,
        )
    ]
