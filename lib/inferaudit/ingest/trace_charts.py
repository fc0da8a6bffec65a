"""A trace's load over time, its lengths, and its hit rate against the cache's size."""

from __future__ import annotations

from inferaudit.charts import BLUE, GREEN, ORANGE, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.results.trace_figures import TraceFigures

# A trace that starts before the year 2001 counts from its own start, or from midnight.
_FIRST_DATE_S = 10**9


def load(trace: TraceFigures) -> Chart:
    window, first_s = trace.rates_window_s or 1, (trace.first_ns or 0) / 10**9
    if first_s > _FIRST_DATE_S:
        time, start, step = Axis("Time, UTC", "time"), first_s, float(window)
    else:
        time, start, step = Axis("Minutes from the first request", "elapsed"), 0, window / 60
    points = [Point(start + at * step, rate) for at, rate in enumerate(trace.rates or ())]
    panel = Panel(time, Axis("req/s"), [Series("arrivals", points, "steps")])
    return Chart(f"The load, in windows of {window:,} s.", [panel])


def lengths(trace: TraceFigures) -> Chart:
    series = [
        Series(name, [Point(one.up_to, one.requests) for one in bins or ()], colour=colour)
        for name, bins, colour in (("prompts", trace.input_bins, BLUE), ("answers", trace.output_bins, ORANGE))
    ]
    panel = Panel(Axis("Tokens, up to", "log"), Axis("Requests"), series)
    return Chart("Each point counts the lengths from half its own up to it.", [panel])


def cache_curve(trace: TraceFigures) -> Chart:
    points = [Point(point.tokens, 100 * point.hit_rate) for point in trace.cache_curve or ()]
    sizes = (("half", trace.tokens_for_50_percent, ORANGE), ("90%", trace.tokens_for_90_percent, GREEN))
    markers = [Marker(f"{share} of the possible hits", x=size, colour=colour) for share, size, colour in sizes if size]
    panel = Panel(Axis("Cache size, tokens", "log"), Axis("Hit rate, %"), [Series("hit rate", points)], markers)
    return Chart("The hit rate against the cache's size.", [panel])
