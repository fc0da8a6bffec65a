"""A trace's requests and tokens, window by window."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from inferaudit.errors import InputError

DEFAULT_WINDOW_S, MAX_WINDOWS = 60, 1_000_000


@dataclass(frozen=True)
class Windows:
    """Each array has a value for every window, idle ones too. The last three are per second."""

    window_s: int
    seconds: NDArray[np.int64]
    requests: NDArray[np.float64]
    input_tokens: NDArray[np.float64]
    output_tokens: NDArray[np.float64]


def by_second(requests: pl.DataFrame) -> pl.DataFrame:
    """Sum requests and tokens by second of arrival. `inputs` and `outputs` count the known lengths."""
    return requests.group_by(second=pl.col("scheduled_ns") // 10**9).agg(
        pl.col("input_tokens", "output_tokens").cast(pl.Int64).sum(),
        requests=pl.len().cast(pl.Int64),
        inputs=pl.col("input_tokens").count().cast(pl.Int64),
        outputs=pl.col("output_tokens").count().cast(pl.Int64),
    )


def add_up(seconds: pl.DataFrame) -> pl.DataFrame:
    return seconds.group_by("second").sum()


def mean_length(seconds: pl.DataFrame, side: str) -> float | None:
    known = int(seconds[f"{side}s"].sum())
    return int(seconds[f"{side}_tokens"].sum()) / known if known else None


def in_windows(seconds: pl.DataFrame, window_s: int) -> Windows | None:
    """Return None unless every request has a time, and they do not all arrive at once."""
    if seconds["second"].has_nulls() or seconds.height < 2:
        return None
    ordered = seconds.sort("second")
    times = (ordered["second"] - ordered["second"][0]).to_numpy()
    duration_s = int(times[-1]) + 1
    window_s = min(window_s, duration_s)
    if duration_s > window_s * MAX_WINDOWS:
        raise InputError(f"The trace lasts {duration_s:,} s, or over {MAX_WINDOWS:,} windows. Give a longer --window.")
    starts = np.arange(0, duration_s, window_s)
    ends = np.minimum(starts + window_s, duration_s)

    def per_second(column: str) -> NDArray[np.float64]:
        """A short last window reaches back to a full length, so that a few requests in it make no peak."""
        before = np.append(0, ordered[column].cum_sum().to_numpy())
        first, stop = np.searchsorted(times, [ends - window_s, ends])
        return np.asarray((before[stop] - before[first]) / window_s)

    return Windows(window_s, ends - starts, *map(per_second, ("requests", "input_tokens", "output_tokens")))
