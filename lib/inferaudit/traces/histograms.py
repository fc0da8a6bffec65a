"""Lengths and arrivals, exact, from histograms that stay small however many requests there are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferaudit.results.trace_figures import ArrivalFigures, LengthBin, LengthFigures
from inferaudit.stats.arithmetic import ceil_div
from inferaudit.stats.percentiles import Percentiles

_QUANTILES = np.array([0.5, 0.95, 0.99])
# Published traces stamp arrivals on ticks of seconds, so the peak is of the longest window that fits often enough.
_PEAK_WINDOWS_S, _FEWEST_WINDOWS = (60, 10, 1), 30
_MOST_RATES = 240


class Histogram(NamedTuple):
    values: NDArray[np.int64]
    """Distinct, and in order."""
    counts: NDArray[np.int64]


def length_figures(inputs: Histogram | None, outputs: Histogram | None) -> LengthFigures:
    figures: dict[str, object] = {}
    for side, lengths in (("input", inputs), ("output", outputs)):
        if lengths is not None:
            figures |= {
                f"{side}_length": _percentiles(lengths),
                f"max_{side}_length": int(lengths.values[-1]),
                f"mean_{side}_length": float(np.average(lengths.values.astype(float), weights=lengths.counts)),
                f"{side}_bins": _bins(lengths),
            }
    return LengthFigures.model_validate(figures)


def _percentiles(histogram: Histogram) -> Percentiles:
    """Interpolate percentiles linearly, as `stats.percentiles` does."""
    ends = np.cumsum(histogram.counts)
    positions = (ends[-1] - 1) * _QUANTILES
    low, high = (histogram.values[np.searchsorted(ends, near(positions), "right")] for near in (np.floor, np.ceil))
    p50, p95, p99 = (low + (high - low) * (positions % 1)).tolist()
    return Percentiles(p50=p50, p95=p95, p99=p99)


def _bins(lengths: Histogram) -> list[LengthBin]:
    counts = np.bincount(np.ceil(np.log2(np.maximum(lengths.values, 1))).astype(int), lengths.counts)
    return [LengthBin(up_to=2**power, requests=int(count)) for power, count in enumerate(counts) if count]


def arrival_figures(arrivals: Histogram, span_s: float) -> ArrivalFigures:
    """`arrivals` counts the requests in each second that had any."""
    seconds = Histogram(arrivals.values - arrivals.values[0], arrivals.counts)
    duration = int(seconds.values[-1]) + 1
    rates, busy_seconds = np.unique(seconds.counts, return_counts=True)
    per_second = _percentiles(Histogram(np.append(0, rates), np.append(duration - len(seconds.values), busy_seconds)))
    if span_s < 1:
        return ArrivalFigures(arrival_rate=per_second)
    window = next((length for length in _PEAK_WINDOWS_S if duration >= length * _FEWEST_WINDOWS), 1)
    windows, mean = _in_windows(seconds, window), float(seconds.counts.sum()) / span_s
    drawn_window = window * ceil_div(duration, window * _MOST_RATES)
    drawn = _in_windows(seconds, drawn_window)
    drawn_counts = np.bincount(drawn.values, drawn.counts)[: duration // drawn_window]
    return ArrivalFigures(
        arrival_rate=per_second,
        mean_rate=mean,
        peak_rate=max(mean, float(windows.counts.max()) / window),
        peak_window_s=window,
        burstiness=_burstiness(windows, duration // window),
        rates=(drawn_counts / drawn_window).tolist(),
        rates_window_s=drawn_window,
    )


def _in_windows(seconds: Histogram, window_s: int) -> Histogram:
    windows, firsts = np.unique(seconds.values // window_s, return_index=True)
    return Histogram(windows, np.add.reduceat(seconds.counts, firsts))


def _burstiness(windows: Histogram, whole_windows: int) -> float | None:
    """The mean of the counts over their variance, which is the shape of gamma gaps that vary as much.

    The variance comes from the steps between neighbours, so that a daily rise and fall is not taken for bursts.
    """
    numbers, counts = (column[windows.values < whole_windows] for column in windows)
    # One idle window stands for each idle period, within which there are no steps.
    series = np.insert(counts, np.flatnonzero(np.diff(numbers, append=whole_windows) > 1) + 1, 0).astype(float)
    if whole_windows < _FEWEST_WINDOWS or not (squares := float(np.sum(np.diff(series) ** 2))):
        return None
    return float(counts.sum()) / whole_windows / (squares / 2 / (whole_windows - 1))
