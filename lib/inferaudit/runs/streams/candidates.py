"""Second stage, one task per server: find the intervals of steps that could belong to each client run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.runs.streams.busy_periods import BusyPeriods, Floats, join_pieces
from inferaudit.runs.streams.step_scan import Window, by_stream

Indexes = NDArray[np.intp]
# How long after its client has finished a server may still submit a step.
_LATE_S = 0.01
# How long a request may take to reach the scheduler.
_ARRIVAL_S = 0.3
# A server may see more prompt tokens than its client counts: those of failed requests, and a chat template's.
_EXTRA_SHARE, _TEMPLATE_TOKENS = 0.25, 64
# By this factor, the repetitions of one config may differ in duration.
_SIMILAR_DURATION = 1.3
_MOST_INTERVALS = 1000
_COMPARED_PERIODS = 32


@dataclass(frozen=True)
class Traffic:
    """What a client sent in one run."""

    duration_s: float
    input_tokens: int
    requests: int
    start_ns: tuple[int, ...]
    """The first requests' starts on the client's clock, sorted. Empty for a summary."""


@dataclass(frozen=True)
class BusyInterval:
    """Consecutive busy periods of one server, in seconds on its clock."""

    server: int
    start: float
    last_submit: float
    next_start: float
    exact: bool
    """Whether it has the client's prompt tokens and no more."""

    def overlaps(self, other: BusyInterval) -> bool:
        return self.server == other.server and self.start <= other.last_submit and other.start <= self.last_submit

    def window(self, duration_s: float) -> Window:
        """Return a window as long as the client's run, which ends before any traffic that follows."""
        margin = 1e-5  # for times rounded to floats
        length = min(max(duration_s, self.last_submit - self.start + 2 * margin), self.next_start - self.start)
        return Window(round((self.start - margin) * 1e9), length)


@dataclass
class Candidates:
    """The intervals of one server that could belong to one run."""

    on_clock: BusyInterval | None = None
    """The interval at the client's own times, if its tokens and edges confirm that the clock is shared."""
    candidates: list[BusyInterval] = field(default_factory=list)
    similar: list[BusyInterval] = field(default_factory=list)
    """Intervals that could be another repetition of the run."""


def find_intervals(
    tables: list[pa.Table], server: int, runs: Sequence[Traffic], loads_unknown: bool
) -> list[Candidates]:
    """`loads_unknown` says that the streams would not show what a KV connector loaded."""
    periods = join_pieces(list(by_stream(tables).values()))
    if periods is None:
        return [Candidates() for _ in runs]
    search = _Search(periods, server)
    by_requests = loads_unknown and not periods.has_lookups
    return [search.find(run, by_requests) for run in runs]


def _clearly_worse(error: Floats, other: float) -> NDArray[np.bool_]:
    return error > 2 * other + 0.01


class _Search:
    """An interval is given by the index of its first period and the index after its last."""

    def __init__(self, periods: BusyPeriods, server: int) -> None:
        self.periods, self.server = periods, server
        self.tokens, self.admitted, self.preempted = (
            np.r_[0, counts.cumsum()] for counts in (periods.tokens, periods.admitted, periods.preempted)
        )

    def find(self, run: Traffic, by_requests: bool) -> Candidates:
        periods, firsts = self.periods, np.arange(len(self.periods.start))
        stops = self.tokens.searchsorted(self.tokens[:-1] + max(run.input_tokens, 1))
        exact = self._is_exact(run, firsts, stops.clip(max=len(firsts)))
        similar = self._best(run, firsts[exact], stops[exact], _SIMILAR_DURATION)

        # Where the server saw more than the client counted, only the duration says where the run ends.
        ends = periods.last_submit.searchsorted(periods.start + run.duration_s + _LATE_S, "right")
        surplus = self._surplus(run, firsts, ends)
        admitted = self.admitted[ends] - self.admitted[:-1]
        recomputed = (self.preempted[ends] > self.preempted[:-1]) & (admitted <= run.requests * (1 + _EXTRA_SHARE))
        allowed = _EXTRA_SHARE * run.input_tokens + _TEMPLATE_TOKENS * run.requests
        near = (surplus >= 0) & ((surplus <= allowed) | recomputed)
        if by_requests:
            near |= (surplus < 0) & (admitted == run.requests)
        near &= (ends > firsts) & ~exact
        candidates = self._best(run, np.r_[firsts[exact], firsts[near]], np.r_[stops[exact], ends[near]], 1)
        return Candidates(self._on_clock(run, by_requests, candidates), candidates, similar)

    def _on_clock(self, run: Traffic, by_requests: bool, candidates: list[BusyInterval]) -> BusyInterval | None:
        if not run.start_ns:
            return None
        periods, start = self.periods, run.start_ns[0] / 1e9 - 1e-6
        first, stop = (int(index) for index in periods.start.searchsorted([start, start + run.duration_s]))
        if first == stop or (first and periods.last_submit[first - 1] >= start):
            return None
        surplus = self.tokens[stop] - self.tokens[first] - run.input_tokens
        if surplus < 0 and not (by_requests and self.admitted[stop] - self.admitted[first] == run.requests):
            return None
        ends_inside = periods.last_submit[stop - 1] <= start + run.duration_s + _LATE_S
        starts_on_time = periods.start[first] - start <= _ARRIVAL_S
        if not (ends_inside and (starts_on_time or surplus == 0)):
            return None
        # Among prompts of equal length, a window that is a few requests off has the right tokens too.
        interval = self._interval(first, stop, bool(surplus == 0))
        for rival in (c for c in candidates if c.overlaps(interval) and c.start != interval.start):
            firsts = np.r_[first, periods.start.searchsorted(rival.start)]
            stops = np.r_[stop, periods.start.searchsorted(rival.next_start)]
            error, rival_error = self._arrival_error(run, firsts, stops)
            if not starts_on_time or _clearly_worse(error, rival_error):
                return None
        return interval

    def _is_exact(self, run: Traffic, firsts: Indexes, stops: Indexes) -> NDArray[np.bool_]:
        all_admitted = self.admitted[stops] - self.admitted[firsts] >= run.requests
        exact: NDArray[np.bool_] = (self._surplus(run, firsts, stops) == 0) & all_admitted
        return exact

    def _surplus(self, run: Traffic, firsts: Indexes, stops: Indexes) -> Floats:
        surplus: Floats = self.tokens[stops] - self.tokens[firsts] - run.input_tokens
        return surplus

    def _best(self, run: Traffic, firsts: Indexes, stops: Indexes, factor: float) -> list[BusyInterval]:
        """Keep the intervals that fit the run's duration and arrivals, unless an overlapping one fits better."""
        start = self.periods.start[firsts]
        # The client's duration also holds its wait before the first request.
        unseen = max(1.0, 0.03 * run.duration_s) + min(5 / max(run.requests, 1), 0.5) * run.duration_s
        fits = self.periods.last_submit[stops - 1] - start <= run.duration_s * factor + _LATE_S
        fits &= self.periods.end[stops - 1] - start >= run.duration_s / factor - unseen
        firsts, stops = firsts[fits], stops[fits]
        error, exact = self._arrival_error(run, firsts, stops), self._is_exact(run, firsts, stops)
        miscount = np.abs(self.admitted[stops] - self.admitted[firsts] - run.requests)
        # On a tie, prefer the later interval, since a client's test request precedes its run.
        order = np.lexsort((-firsts, miscount, np.round(error / 0.01), ~exact))
        order = order[error[order] <= _ARRIVAL_S][:_MOST_INTERVALS]
        firsts, stops, error, exact = firsts[order], stops[order], error[order], exact[order]
        beaten, kept = np.zeros(len(order), bool), []
        for index in range(len(order)):
            if beaten[index]:
                continue
            kept.append(self._interval(int(firsts[index]), int(stops[index]), bool(exact[index])))
            shared = self.tokens[stops.clip(max=stops[index])] - self.tokens[firsts.clip(min=firsts[index])]
            nearly_same = shared >= 0.8 * (self.tokens[stops[index]] - self.tokens[firsts[index]])
            worse = _clearly_worse(error, error[index]) | (exact[index] & ~exact)
            beaten |= (shared > 0) & (nearly_same | worse)
        return sorted(kept, key=lambda interval: interval.start)

    def _arrival_error(self, run: Traffic, firsts: Indexes, stops: Indexes) -> Floats:
        """The mean time from the start of an interval's periods to the nearest start of a request."""
        if len(run.start_ns) < 2 or not len(firsts):
            return np.zeros(len(firsts))
        sent = np.array([(start - run.start_ns[0]) / 1e9 for start in run.start_ns])
        midpoints, errors = (sent[1:] + sent[:-1]) / 2, []
        for first_served in sent[:3]:  # the server may have refused the first requests
            total, count = np.zeros(len(firsts)), np.zeros(len(firsts))
            for later in range(1, min(_COMPARED_PERIODS, int((stops - firsts).max()))):
                index = np.minimum(firsts + later, stops - 1)
                time = self.periods.start[index] - self.periods.start[firsts] + first_served
                known = (firsts + later < stops) & ((time <= sent[-1]) | (len(sent) >= run.requests))
                total += known * np.abs(time - sent[midpoints.searchsorted(time)]).clip(max=1)
                count += known
            errors.append(total / count.clip(1) + (0.02 if first_served else 0))
        least: Floats = np.min(errors, axis=0)
        return least

    def _interval(self, first: int, stop: int, exact: bool) -> BusyInterval:
        start = self.periods.start
        next_start = float(start[stop]) if stop < len(start) else np.inf
        last_submit = float(self.periods.last_submit[stop - 1])
        return BusyInterval(self.server, float(start[first]), last_submit, next_start, exact)
