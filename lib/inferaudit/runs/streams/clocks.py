"""Choosing each run's interval of a stream, when the client's clock may not be the server's."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from inferaudit.runs.streams.candidates import BusyInterval
from inferaudit.split import split_by

Placement = dict[int, BusyInterval]
"""By the index of the run."""
Choices = dict[int, list[BusyInterval]]
# Two runs may disagree on the offset between the clocks by _OFFSET_S, plus _DRIFT times the time between them.
_OFFSET_S, _DRIFT = 0.1, 1e-4


@dataclass(frozen=True)
class RunToPlace:
    """A client run, with the intervals of steps, on any server, that could be its own."""

    limits: Hashable
    folder: str
    order: tuple[int, str]
    start_s: float | None
    """On the client's clock."""
    on_clock: list[BusyInterval]
    candidates: list[BusyInterval]
    similar: list[BusyInterval]


def place_runs(runs: Sequence[RunToPlace], server_starts: Sequence[int | None]) -> Placement:
    """Give an interval to each run for which only one fits. `server_starts` are wall-clock times, to order servers."""
    placed = {index: run.on_clock[0] for index, run in enumerate(runs) if len(run.on_clock) == 1}
    by_limits = split_by(range(len(runs)), lambda index: runs[index].limits)
    series = _repetition_groups(runs)
    # With a wrong clock, one run may land on another's steps by chance. Prefer an offset that places all the runs.
    for group in (*by_limits, *series):
        if any(index in placed for index in group) and not all(runs[index].on_clock for index in group):
            others = {index: interval for index, interval in placed.items() if index not in group}
            placed |= _by_spacing(runs, free_candidates(runs, group, others))

    for exact_only in (True, False):
        before = -1
        while before < len(placed):  # placing one group may leave another with a single choice
            before = len(placed)
            for group in (*by_limits, *series):
                placed |= _by_spacing(runs, _still_unplaced(runs, group, placed, exact_only))
            for group in series:
                for rivals in _split_by_competition(_still_unplaced(runs, group, placed, exact_only)):
                    chosen = _by_order(runs, rivals, server_starts)
                    if _keeps_order(runs, group, chosen, placed):
                        placed |= chosen
    return placed


def free_candidates(runs: Sequence[RunToPlace], group: Iterable[int], placed: Placement) -> Choices:
    return {index: [c for c in runs[index].candidates if not any(map(c.overlaps, placed.values()))] for index in group}


def intervals_without_results(runs: Sequence[RunToPlace], placed: Placement) -> list[tuple[BusyInterval, int]]:
    """Find unused intervals that look like a repetition of a placed run, each with that run. Skip warm-up runs."""
    taken, spare = list(placed.values()), []
    for index, run_interval in placed.items():
        for interval in runs[index].similar:
            if interval.server == run_interval.server and not any(map(interval.overlaps, taken)):
                taken.append(interval)
                spare.append((interval, index))
    first_runs = {
        placed[index]
        for group in _repetition_groups(runs)
        for index in group
        if index in placed and runs[index].order[0] == runs[group[0]].order[0]
    }
    in_order = sorted(taken, key=lambda interval: (interval.server, interval.start))
    warm_ups = {before for before, after in pairwise(in_order) if after in first_runs and before.server == after.server}
    return [(interval, index) for interval, index in spare if interval not in warm_ups]


def _repetition_groups(runs: Sequence[RunToPlace]) -> list[list[int]]:
    """Group the runs that may be repetitions of each other, in the order in which they ran."""
    in_order = sorted(range(len(runs)), key=lambda index: runs[index].order)
    return split_by(in_order, lambda index: (runs[index].limits, runs[index].folder))


def _still_unplaced(runs: Sequence[RunToPlace], group: list[int], placed: Placement, exact_only: bool) -> Choices:
    options = free_candidates(runs, (i for i in group if i not in placed and not runs[i].on_clock), placed)
    return {index: [c for c in choices if c.exact or not exact_only] for index, choices in options.items()}


def _split_by_competition(options: Choices) -> list[Choices]:
    """Split runs into sets that compete for the same intervals."""
    sets: list[Choices] = []
    for index, choices in options.items():
        starts = {(c.server, c.start) for c in choices}
        linked = [s for s in sets if any((c.server, c.start) in starts for other in s.values() for c in other)]
        sets = [s for s in sets if s not in linked]
        sets.append({index: choices} | {other: theirs for s in linked for other, theirs in s.items()})
    return sets


def _at_one_offset(runs: Sequence[RunToPlace], options: Choices, anchor: int, at: BusyInterval) -> Placement:
    """Place the runs, assuming that run `anchor` is the interval `at` and that all clients share a clock."""
    chosen: Placement = {}
    for index, choices in options.items():
        if (start := runs[index].start_s) is None or (anchor_start := runs[anchor].start_s) is None:
            continue
        expected, tolerance = at.start + start - anchor_start, _OFFSET_S + _DRIFT * abs(start - anchor_start)
        near = [c for c in choices if c.server == at.server and abs(c.start - expected) <= tolerance]
        if len(near) == 1 and not any(map(near[0].overlaps, chosen.values())):
            chosen[index] = near[0]
    return chosen


def _by_spacing(runs: Sequence[RunToPlace], options: Choices) -> Placement:
    """Place all the runs if exactly one offset between the clocks puts each on an interval. Otherwise place none."""
    if len(options) < 2:
        return {}
    anchor = min(options, key=lambda index: len(options[index]))
    tried = (_at_one_offset(runs, options, anchor, interval) for interval in options[anchor])
    complete = [chosen for chosen in tried if len(chosen) == len(options)]
    return complete[0] if len(complete) == 1 else {}


def _by_order(runs: Sequence[RunToPlace], options: Choices, server_starts: Sequence[int | None]) -> Placement:
    """Pair runs with intervals in order, if their numbers are equal and both orders are known."""
    starts = {(c.server, c.start) for choices in options.values() for c in choices}
    servers, numbers = {server for server, _ in starts}, {runs[index].order[0] for index in options}
    if len(starts) != len(options) or 1 < len(numbers) < len(options):
        return {}
    if len(servers) > 1 and len({server_starts[server] for server in servers} - {None}) < len(servers):
        return {}
    in_time = sorted(starts, key=lambda start: (server_starts[start[0]] or 0, start[1]))
    chosen: Placement = {}
    for index, start in zip(sorted(options, key=lambda index: runs[index].order), in_time, strict=True):
        interval = next((c for c in options[index] if (c.server, c.start) == start), None)
        if interval is None or any(map(interval.overlaps, chosen.values())):
            return {}
        chosen[index] = interval
    # If the spacing of most runs points elsewhere, one interval is a warm-up run and one run's steps are lost.
    for anchor in sorted(options)[:2]:
        for interval in options[anchor]:
            spaced = _at_one_offset(runs, options, anchor, interval)
            if len(spaced) >= max(2, len(options) - 1) and any(chosen[i] != at for i, at in spaced.items()):
                return {}
    return chosen


def _keeps_order(runs: Sequence[RunToPlace], series: list[int], chosen: Placement, placed: Placement) -> bool:
    """Whether the chosen intervals lie on the right side of the repetitions that are placed already."""
    if len({runs[index].order[0] for index in series}) < len(series):
        return True
    return all(
        (runs[index].order < runs[other].order) == (interval.start < placed[other].start)
        for index, interval in chosen.items()
        for other in series
        if other in placed and placed[other].server == interval.server
    )
