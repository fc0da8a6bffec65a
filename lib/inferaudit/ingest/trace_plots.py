"""A trace's load over time, its lengths, and its hit rate against the cache's size."""

from __future__ import annotations

from inferaudit.plots import BLUE, ORANGE, Canvas, plain_log
from inferaudit.results.trace_figures import TraceFigures


def load(trace: TraceFigures, canvas: Canvas) -> None:
    [axes], rates, window = canvas.panels(height=2.6), trace.rates or [], trace.rates_window_s or 1
    axes.stairs(rates, [at * window / 60 for at in range(len(rates) + 1)], color=BLUE)
    axes.set(xlabel="Minutes from the first request", ylabel=f"req/s in {window:,} s")


def lengths(trace: TraceFigures, canvas: Canvas) -> None:
    [axes] = canvas.panels(height=2.6)
    for label, bins, colour in (("Prompts", trace.input_bins, BLUE), ("Answers", trace.output_bins, ORANGE)):
        if bins:
            axes.plot([one.up_to for one in bins], [one.requests for one in bins], "o-", color=colour, label=label)
    axes.set(xscale="log", xlabel="Tokens, up to", ylabel="Requests")
    plain_log(axes.xaxis)
    canvas.legend(2)


def cache_curve(trace: TraceFigures, canvas: Canvas) -> None:
    [axes], curve = canvas.panels(height=2.6), trace.cache_curve or []
    axes.plot([point.tokens for point in curve], [100 * point.hit_rate for point in curve], color=BLUE)
    axes.set(xscale="log", xlabel="Cache size, tokens", ylabel="Hit rate, %")
    plain_log(axes.xaxis)
