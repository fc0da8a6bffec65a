"""An engine's queue, batch and KV use over time, with why requests queued, its stalls and its crash."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from inferaudit.charts import BLUE, CAUSES, GREEN, INK, PURPLE, RED, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.diagnose import report
from inferaudit.diagnose.report import Engine
from inferaudit.diagnose.times import seconds_as_written
from inferaudit.telemetry.verdicts import CAUSE_NAMES


@dataclass(frozen=True)
class _TimeAxis:
    axis: Axis
    origin: float = 0
    unit_s: float = 1

    def at(self, time_s: float) -> float:
        return self.origin + time_s / self.unit_s


def timeline(engine: Engine) -> Chart | None:
    if not engine.timeline:
        return None
    time = _time_axis(engine)
    events, causes = list(_events(engine, time)), list(_causes(engine, time))
    limit = [Marker(f"limit of {engine.mns:,} running", y=engine.mns, colour=PURPLE)] if engine.mns else []
    waiting = Series("waiting", _points(engine, time, lambda point: point.waiting), "steps", INK)
    running = Series("running", _points(engine, time, lambda point: point.running), "steps", BLUE)
    panels = [
        Panel(time.axis, _requests_axis("Waiting requests", waiting), [waiting], causes + events),
        Panel(time.axis, _requests_axis("Running requests", running, engine.mns), [running], limit + events),
    ]
    if any(point.kv_usage is not None for point in engine.timeline):
        used = _points(engine, time, lambda point: point.kv_usage and 100 * point.kv_usage)
        panels.append(
            Panel(time.axis, Axis("KV use, %", limits=(0, 100)), [Series("KV use", used, "steps", GREEN)], events)
        )
    means = f"Means over {engine.timeline[0].span_s:,.0f} s, so a peak may be higher."
    return Chart(f"{means} Shading says why requests queued." if causes else means, panels)


def _requests_axis(title: str, series: Series, limit: int | None = None) -> Axis:
    highest = max(1, limit or 0, *(float(point.y or 0) for point in series.points))
    return Axis(title, limits=(0, 1.1 * highest))


def _time_axis(engine: Engine) -> _TimeAxis:
    if engine.first_time:
        title = f"Time, {engine.time_zone}" if engine.time_zone else "Time, as the log wrote it"
        return _TimeAxis(Axis(title, "time"), seconds_as_written(engine.first_time))
    span = engine.timeline[-1].time_s - engine.timeline[0].time_s
    unit_s, unit = (3600, "Hours") if span > 3 * 3600 else (60, "Minutes") if span > 600 else (1, "Seconds")
    return _TimeAxis(Axis(f"{unit} from the first record", "elapsed"), unit_s=unit_s)


def _points(engine: Engine, time: _TimeAxis, value_of: Callable[[report.Point], float | None]) -> list[Point]:
    """Return the points of one line, with a break where nothing was observed."""
    points = []
    for point, after in zip(engine.timeline, [*engine.timeline[1:], None], strict=True):
        details = {"Queued": point.cause and CAUSE_NAMES[point.cause]}
        points.append(Point(time.at(point.time_s), value_of(point), details))
        if after is None or not _adjoins(point, after):
            end = time.at(_end_of(point))
            points += [Point(end, value_of(point), details), Point(end, None)]
    return points


def _causes(engine: Engine, time: _TimeAxis) -> Iterator[Marker]:
    periods: list[list[report.Point]] = []
    for point in engine.timeline:
        if periods and periods[-1][-1].cause == point.cause and _adjoins(periods[-1][-1], point):
            periods[-1].append(point)
        else:
            periods.append([point])
    for period in periods:
        if cause := period[0].cause:
            start, end = time.at(period[0].time_s), time.at(_end_of(period[-1]))
            yield Marker(f"queued: {CAUSE_NAMES[cause]}", x=start, x_end=end, colour=CAUSES[cause])


def _events(engine: Engine, time: _TimeAxis) -> Iterator[Marker]:
    for start_s in engine.stall_starts_s:
        yield Marker("stall", x=time.at(start_s), colour=INK)
    if engine.stall_time:
        yield _logged_event("stall", engine.stall_time, engine, time, INK)
    if engine.crashed:
        yield _logged_event("crash", engine.crash_time, engine, time, RED, engine.crash_reason)


def _logged_event(
    name: str, logged: str | None, engine: Engine, time: _TimeAxis, colour: str, reason: str | None = None
) -> Marker:
    """Mark an event at its logged time if the axis is that log's clock, and otherwise after the last record."""
    if logged and engine.first_time and not engine.time_zone:
        x = seconds_as_written(logged, near=time.origin)
        return Marker(name, x=x, colour=colour, details={"Reason": reason})
    end = time.at(_end_of(engine.timeline[-1]))
    return Marker(f"last record before the {name}", x=end, colour=colour, details={"Logged": logged, "Reason": reason})


def _end_of(point: report.Point) -> float:
    return point.time_s + point.span_s


def _adjoins(point: report.Point, after: report.Point) -> bool:
    return after.time_s <= _end_of(point) + point.span_s / 2
