"""Turn the time stamps of log lines, which may lack a year or be absent, into times that can be compared."""

from __future__ import annotations

from datetime import UTC, datetime

import numpy as np

from inferaudit.telemetry.cells import Array
from inferaudit.telemetry.logs.lines import NO_YEAR

_DAY = 86_400
_LEAP_DAY = datetime(NO_YEAR, 2, 29, tzinfo=UTC).timestamp()


def has_year(stamp: float) -> bool:
    return bool(abs(stamp - _LEAP_DAY) > 366 * _DAY)


def fill_stamps(stamps: Array) -> Array:
    """A line without a time takes the one before it, and a log without years may run into the next."""
    known = ~np.isnan(stamps)
    if not known.any():
        return stamps
    stamps = stamps[np.maximum.accumulate(np.where(known, np.arange(len(stamps)), known.argmax()))]
    if not has_year(stamps[0]):
        stamps = stamps + 366 * _DAY * np.cumsum(np.diff(stamps, prepend=stamps[0]) < -183 * _DAY)
    return stamps


def elapsed(times: Array) -> Array:
    """Whole seconds from the first record. It never runs backwards, though a clock may."""
    seconds = np.floor(times)
    rises = np.diff(seconds, prepend=seconds[:1])
    no_leap_day = (seconds - rises < _LEAP_DAY) & (seconds >= _LEAP_DAY + _DAY)
    return np.cumsum(np.maximum(rises - _DAY * no_leap_day, 0))
