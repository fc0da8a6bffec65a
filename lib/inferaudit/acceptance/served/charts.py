"""A server's tokens a round over time, and how far its drafts survive."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from inferaudit.acceptance.report import Bucket
from inferaudit.acceptance.served.report import Engine
from inferaudit.charts import COLOURS, GREEN, RED, Axis, Chart, Marker, Panel, Point, Series

_LINE_COLOURS = [colour for colour in COLOURS if colour not in (RED, GREEN)]  # those two mark collapses
_LEAP_YEAR = 2000
"""Stands in for the year that a log lacks. Charts show no year."""


def over_time(engines: Sequence[Engine]) -> Chart | None:
    """Engines that collapsed are drawn first, if there are too many."""
    lasting = sorted((engine for engine in engines if len(engine.periods) > 1), key=lambda engine: not engine.collapses)
    if not (shown := lasting[: len(_LINE_COLOURS)]):
        return None
    is_timed = all(period.time for engine in shown for period in engine.periods)
    series = [
        Series(engine.label, list(_points(engine, is_timed)), colour=colour)
        for engine, colour in zip(shown, _LINE_COLOURS, strict=False)
    ]
    markers = [marker for engine in shown for marker in _collapses(engine)] if is_timed else []
    time = Axis("Time", "time") if is_timed else Axis("Period", "elapsed")
    which = f", of {len(shown)} of the {len(lasting):,} engines" if len(shown) < len(lasting) else ""
    return Chart(f"Tokens a round over time{which}.", [Panel(time, Axis("Tokens a round"), series, markers)])


def survival(whole: Bucket) -> Chart:
    points = [
        Point(str(drafts), share, y_range=interval)
        for drafts, (share, interval) in enumerate(zip(whole.survival, whole.survival_intervals, strict=True), 1)
    ]
    panel = Panel(Axis("Drafts", "category"), Axis("Survival", limits=(0, 1)), [Series("survival", points)])
    return Chart("The share of rounds that accept at least this many drafts.", [panel])


def dated(time: str | None) -> datetime | None:
    """Return None for a time without a year."""
    return datetime.fromisoformat(time).replace(tzinfo=UTC) if time and time[:4].isdigit() else None


def _seconds(time: str, engine: Engine) -> float:
    """In a log without years, a time before the first is after New Year."""
    year = _LEAP_YEAR + (time[:2] < (engine.periods[0].time or "")[:2])
    return (dated(time) or datetime.fromisoformat(f"{year}-{time}").replace(tzinfo=UTC)).timestamp()


def _points(engine: Engine, is_timed: bool) -> Iterator[Point]:
    for number, period in enumerate(engine.periods, 1):
        details = {"File": engine.path, "Line": period.line, "Rounds": period.rounds}
        yield Point(
            _seconds(period.time, engine) if is_timed and period.time else number, period.tokens_per_round, details
        )


def _collapses(engine: Engine) -> Iterator[Marker]:
    for collapse in engine.collapses:
        details = {"Engine": engine.label, "File": engine.path}
        if collapse.time:
            yield Marker("collapse", _seconds(collapse.time, engine), details=details | {"Line": collapse.line})
        if collapse.recovered_time:
            yield Marker("recovery", _seconds(collapse.recovered_time, engine), colour=GREEN, details=details)
