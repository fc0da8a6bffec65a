"""Turn the time stamps of log lines, which may lack a year or be absent, into times that can be compared."""

from __future__ import annotations

from datetime import UTC, datetime

import numpy as np

from inferaudit.runtime.text.dates import NO_YEAR
from inferaudit.telemetry.rollups import Array

_DAY = 86_400
_LEAP_DAY = datetime(NO_YEAR, 2, 29, tzinfo=UTC).timestamp()


def has_year(stamp: float) -> bool:
    return bool(abs(stamp - _LEAP_DAY) > 366 * _DAY)


def fill_stamps(stamps: Array) -> Array:
    """Give a line without a time that of the line before, and handle New Year in a log without years."""
    if (unknown := np.isnan(stamps)).all():
        return stamps
    stamps = stamps[np.maximum.accumulate(np.where(unknown, unknown.argmin(), np.arange(len(stamps))))]
    if not has_year(stamps.item(0)) and (new_year := np.diff(stamps) < -183 * _DAY).any():
        stamps = stamps + 366 * _DAY * np.append(0, new_year.cumsum())
    return stamps


def elapsed(times: Array) -> Array:
    """Return whole seconds since the first record. They never decrease, even if the clock was set back."""
    seconds = np.floor(times)
    rises = np.diff(seconds)
    rises[(seconds[:-1] < _LEAP_DAY) & (seconds[1:] >= _LEAP_DAY + _DAY)] -= _DAY
    return np.append(0, rises.clip(0).cumsum())
