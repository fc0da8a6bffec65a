"""Each engine's acceptance over time, and the periods in which its drafter collapsed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from inferaudit.acceptance.served.arms import ServedArm
from inferaudit.acceptance.served.figures import tokens_per_round
from inferaudit.acceptance.served.report import Collapse, Engine, Period
from inferaudit.telemetry.logs.clock import has_year
from inferaudit.telemetry.rollups import Array
from inferaudit.telemetry.speculation.periods import ACCEPTED, READINGS, ROUNDS, Periods, joined

_SHOWN_PERIODS = 200
# Shares of the drafts that a round accepted before. The gap between them keeps a collapse in one piece.
_COLLAPSED, _RECOVERED = 1 / 3, 1 / 2
_WINDOW_ROUNDS, _MIN_ROUNDS, _AMPLE_ROUNDS, _MIN_READINGS = 50, 300, 2000, 3
_QUIET_SHARE = 0.05
# Drafts accepted in a round: a drafter that works, and one that never did.
_WORKING, _DEAD = 0.2, 0.05


def engines_of(arm: ServedArm, servers: Mapping[str, str]) -> list[Engine]:
    """`servers` has a name for each path."""
    start = min((engine.times[0] for engine in arm.engines if not math.isnan(engine.times[0])), default=math.nan)
    zone = "Z" if arm.source in ("vllm_metrics", "sglang_metrics") else ""
    return [_engine(periods, servers[periods.path], start, zone) for periods in arm.engines]


def has_collapse(arm: ServedArm) -> bool:
    return any(any(_collapses(periods.sums)) for periods in arm.engines)


def while_healthy(arm: ServedArm) -> ServedArm:
    """Leave out the periods in which a drafter had collapsed."""
    engines = []
    for periods in arm.engines:
        kept = np.ones(len(periods.sums), bool)
        for first, stop, _ in _collapses(periods.sums):
            kept[first:stop] = False
        if kept.any():
            engines.append(
                replace(periods, times=periods.times[kept], lines=periods.lines[kept], sums=periods.sums[kept])
            )
    return replace(arm, engines=engines)


def _engine(periods: Periods, server: str, start: float, zone: str) -> Engine:
    def rounds(sums: Array) -> int | None:
        return round(sums[..., ROUNDS].sum()) if periods.counts_rounds else None

    shown = joined(periods, _SHOWN_PERIODS)
    return Engine(
        path=periods.path,
        name=periods.name,
        server=server,
        k=periods.positions or None,
        rounds=rounds(periods.sums),
        tokens_per_round=tokens_per_round(periods.sums),
        periods=[
            Period(
                time=_clock(time, zone),
                seconds=None if math.isnan(time) else time - start,
                line=int(line) or None,
                rounds=rounds(sums),
                tokens_per_round=tokens_per_round(sums),
            )
            for time, line, sums in zip(shown.times, shown.lines, shown.sums, strict=True)
        ],
        collapses=[
            Collapse(
                time=_clock(periods.times[first], zone),
                line=int(periods.lines[first]) or None,
                recovered=stop < len(periods.sums),
                recovered_time=_clock(periods.times[stop], zone) if stop < len(periods.sums) else None,
                tokens_per_round=tokens_per_round(periods.sums[first:stop]),
                tokens_per_round_before=before,
                share_of_rounds=periods.sums[first:stop, ROUNDS].sum() / periods.sums[:, ROUNDS].sum(),
            )
            for first, stop, before in _collapses(periods.sums)
        ],
    )


def _clock(time: float, zone: str) -> str | None:
    if math.isnan(time):
        return None
    moment = datetime.fromtimestamp(time, UTC)
    return moment.strftime("%Y-%m-%d %H:%M:%S" if has_year(time) and moment.year != 2001 else "%m-%d %H:%M:%S") + zone


def _windows(rounds: Array) -> Iterator[tuple[int, int]]:
    """Join periods until they have enough rounds for a mean."""
    first, count = 0, 0.0
    for stop, in_period in enumerate(rounds.tolist(), 1):
        if (count := count + in_period) >= _WINDOW_ROUNDS:
            yield first, stop
            first, count = stop, 0


def _collapses(sums: Array) -> Iterator[tuple[int, int, float | None]]:
    """Yield the first period of each collapse, the one after its last, and the tokens per round before it."""
    if sums[:, ROUNDS].sum() >= _AMPLE_ROUNDS and tokens_per_round(sums) - 1 < _DEAD and not _ever_worked(sums):
        yield 0, len(sums), None
        return
    healthy, since = np.zeros(sums.shape[1]), None
    for first, stop in _windows(sums[:, ROUNDS]):
        window = sums[first:stop].sum(axis=0)
        usual = healthy[ACCEPTED] / healthy[ROUNDS] if healthy[ROUNDS] >= _WINDOW_ROUNDS else 0
        if usual >= _WORKING and tokens_per_round(window) - 1 < usual * (_COLLAPSED if since is None else _RECOVERED):
            since = first if since is None else since
            continue
        if since is not None and _is_convincing(sums[since:first].sum(axis=0), healthy):
            yield since, first, tokens_per_round(healthy)
        healthy, since = healthy + window, None
    if since is not None and _is_convincing(sums[since:].sum(axis=0), healthy):
        yield since, len(sums), tokens_per_round(healthy)


def _ever_worked(sums: Array) -> bool:
    working = sums[:, ACCEPTED] >= _WORKING * sums[:, ROUNDS]
    return bool(sums[working, ROUNDS].sum() >= _MIN_ROUNDS)


def _is_convincing(low: Array, healthy: Array) -> bool:
    """Tell whether a drop rests on enough load. In a quiet period, one hard request decides the mean."""
    load, usual_load = low[ROUNDS] / low[READINGS], healthy[ROUNDS] / healthy[READINGS]
    is_quiet = load < min(_WINDOW_ROUNDS, _QUIET_SHARE * usual_load)
    needed = _MIN_ROUNDS if low[READINGS] >= _MIN_READINGS else _AMPLE_ROUNDS
    return bool(not is_quiet and low[ROUNDS] >= needed and healthy[ROUNDS] >= _MIN_ROUNDS)
