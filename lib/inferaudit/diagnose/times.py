"""Parse --since and --until, and place them on the input's clock."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from inferaudit.errors import InputError
from inferaudit.runtime.text.dates import NO_YEAR, Moment, is_ambiguous, parse_moment
from inferaudit.telemetry.logs.clock import has_year
from inferaudit.telemetry.rollups import Array

_DAY = 86_400
# Lines of several processes reach a log a little out of order.
_SLACK_S = 5
_UNITS = {"d": _DAY, "h": 3600, "m": 60, "s": 1, "": 1}
_PART = r"(\d{1,12}(?:\.\d+)?) ?(?:(d)(?:ays?)?|(h)(?:ours?|rs?)?|(m)(?:in(?:ute)?s?)?|(s)(?:ec(?:ond)?s?)?|$) ?"


@dataclass(frozen=True)
class TimeRange:
    """A number is seconds from an engine's first record."""

    since: Moment | float | None = None
    until: Moment | float | None = None


@dataclass(frozen=True)
class Clock:
    origin: float | None
    """What to add to a rollup's time to get Unix seconds. None when the input has no wall clock."""
    zone: tzinfo | None = None
    """None means this machine's zone. Logs use UTC, so that their times are taken as written."""
    has_year: bool = True

    def label(self, time: float) -> str | None:
        if self.origin is None or not 0 <= self.origin + time < 2**37:
            return None
        return datetime.fromtimestamp(self.origin + time, self.zone).isoformat(" ")[0 if self.has_year else 5 : 19]

    def zone_name(self, time: float) -> str | None:
        """None for a log, which does not say. `time` must have a label."""
        assert self.origin is not None
        if self.zone:
            return None
        offset = datetime.fromtimestamp(self.origin + time).astimezone().utcoffset()
        return timezone(offset).tzname(None) if offset else "UTC"

    def ends(self, first: float, last: float, elapsed: float) -> tuple[str, str] | None:
        """The labels of two times that are `elapsed` seconds apart, if the clock agrees with that."""
        start, end = self.label(first), self.label(last)
        if not (start and end):
            return None
        origin = seconds_as_written(start)
        return (start, end) if abs(seconds_as_written(end, near=origin) - origin - elapsed) <= _SLACK_S else None

    def place(self, moment: Moment, first: float, last: float) -> float:
        """Convert the moment to a rollup's time. A missing date is chosen to fall in the input, or nearest to it."""
        assert self.origin is not None
        origin, zone = self.origin, self.zone or moment.time.tzinfo
        start, time = datetime.fromtimestamp(origin + first, zone), moment.time.replace(tzinfo=zone)
        options = [time]
        if moment.given == "time":
            today = datetime.combine(start.date(), time.timetz())
            options = [today, today + timedelta(days=1)]
        elif moment.given == "day" or not self.has_year:
            for year in (start.year, start.year + 1):
                with suppress(ValueError):  # 29 February
                    options.append(time.replace(year=year))
        return min((option.timestamp() - origin for option in options), key=lambda t: (max(first - t, t - last, 0), t))


def seconds_as_written(label: str, near: float | None = None) -> float:
    """Read a clock's label as if it were UTC. One without a year may be past New Year, if that is nearer to `near`."""
    is_dated = label.count("-") == 2
    seconds = datetime.fromisoformat(label if is_dated else f"{NO_YEAR}-{label}").replace(tzinfo=UTC).timestamp()
    return seconds if is_dated or near is None or seconds > near - 183 * _DAY else seconds + 366 * _DAY


def window_of(since: str | None, until: str | None) -> TimeRange:
    window = TimeRange(parse_time("--since", since), parse_time("--until", until))
    if isinstance(window.since, float) and isinstance(window.until, float) and window.since > window.until:
        raise InputError(f"--since {since} is after --until {until}")
    return window


def parse_time(flag: str, text: str | None) -> Moment | float | None:
    if text is None:
        return None
    plain = " ".join(str(text).lower().split()).strip("[]").removeprefix("+")
    if re.fullmatch(f"(?:{_PART})+", plain):
        return float(sum(float(size) * _UNITS["".join(unit)] for size, *unit in re.findall(_PART, plain)))
    if (moment := parse_moment(plain)) and 1970 < moment.time.year < 3000:
        is_whole_day = flag == "--until" and not moment.has_clock
        return replace(moment, time=moment.time + timedelta(days=1, seconds=-1)) if is_whole_day else moment
    if is_ambiguous(plain):
        raise InputError(f"{flag} {text!r} could start with the day or the month. Write the date as YYYY-MM-DD.")
    raise InputError(
        f"{flag} {text!r} is not a time. Write 17:08:30, '12-25 17:08', 2026-12-25T17:08:30, "
        "or a time from the first record such as 90s or 1h30m."
    )


def log_clock(stamps: Array) -> Clock:
    return Clock(None) if math.isnan(first := stamps.item(0)) else Clock(0.0, UTC, has_year(first))
