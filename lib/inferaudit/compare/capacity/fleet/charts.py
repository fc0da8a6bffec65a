"""The replicas that a trace needs, window by window."""

from __future__ import annotations

import math

from inferaudit.charts import GREY, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.compare.capacity.fleet.report import Replicas

_MAX_STEPS = 500


def replicas_over_time(replicas: Replicas, window_s: int, title: str) -> Chart:
    """Where there are too many windows to draw, a step shows the greatest of several."""
    windows = replicas.by_window
    per_step = math.ceil(len(windows) / _MAX_STEPS)
    unit, unit_s = ("Hours", 3600) if len(windows) * window_s > 3 * 3600 else ("Minutes", 60)
    points = [
        Point(at * window_s / unit_s, max(windows[at : at + per_step])) for at in range(0, len(windows), per_step)
    ]
    end = Point(len(windows) * window_s / unit_s, points[-1].y)
    series, fixed = (
        Series("following the load", [*points, end], "steps"),
        Marker("fixed fleet", y=replicas.peak, colour=GREY),
    )
    panel = Panel(Axis(f"{unit} into the trace", "elapsed"), Axis("Replicas"), [series], [fixed], title)
    return Chart(f"The most replicas needed in each {per_step * window_s:,} s.", [panel])
