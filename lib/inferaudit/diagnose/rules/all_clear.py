"""The verdict `none` needs evidence. Each function here gives the reason why some is missing, or None."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from inferaudit.diagnose.report import Engine
from inferaudit.diagnose.times import Clock
from inferaudit.telemetry.rollups import Array

_LEAST_COVERED = 0.5
# Two missed samples in a row are an outage, and one is not. Quick scrapes come unevenly, hence the least length.
_OUTAGE_INTERVALS, _LEAST_OUTAGE_S = 2.5, 10


def doubt(engine: Engine, *reasons: str | None) -> None:
    """Withhold an all-clear. A queue that was seen stays, whatever is missing."""
    if (engine.verdict == "none" or engine.doubts) and (given := tuple(filter(None, reasons))):
        engine.verdict, engine.doubts = "unknown", engine.doubts + given


def too_short(first: float, last: float, start: float, end: float) -> str | None:
    """Require a log or step stream to span most of the period. Gaps within it are idle time, and count."""
    return _too_little(min(last + 1, end) - max(first, start), end - start)


def too_sparse(engines: Sequence[Array], start: float, end: float) -> str | None:
    """Require metrics to cover most of the period. Replicas come and go, so all engines' samples count."""
    times = np.unique(np.concatenate(engines))
    times, longest = times[(times >= start) & (times <= end)], max(map(_longest_gap, engines))
    gaps = np.diff(times, prepend=start, append=end)
    return _too_little(float(gaps[gaps <= longest].sum()), end - start)


def ended_early(times: Array, end: float) -> str | None:
    """Require one engine's samples to go on until `end`."""
    if (silence := end - times[-1]) < _longest_gap(times):
        return None
    return (
        f"There is no sample in the last {_span(silence)}, after {Clock(0.0).label(times[-1])}. "
        "See in the server's log whether it went down."
    )


def unread_beside(paths: Sequence[str]) -> str | None:
    if not paths:
        return None
    others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
    return f"{paths[0]}{others} could not be read, so trouble may be missed. Mend or remove that."


def _longest_gap(times: Array) -> float:
    """Return the longest time between two samples that is not an outage."""
    interval = float(np.median(np.diff(times))) if len(times) > 1 else 0
    return max(_OUTAGE_INTERVALS * interval, _LEAST_OUTAGE_S)


def _too_little(covered: float, period: float) -> str | None:
    if covered >= _LEAST_COVERED * period:
        return None
    return f"It covers only {_span(covered)} of {_span(period)}. Get the rest, or narrow --since and --until."


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
