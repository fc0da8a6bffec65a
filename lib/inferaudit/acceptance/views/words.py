"""The words for intervals and verdicts that dumps and servers share."""

from __future__ import annotations

from inferaudit.acceptance.report import Verdict
from inferaudit.stats.intervals import Interval

_UNCLEAR = {"within_noise": "within noise", "below_noise_floor": "below the noise floor", "unknown": "unknown"}


def bounds(interval: Interval | None, form: str = ".2f") -> str | None:
    return f"{interval.low:{form}} to {interval.high:{form}}" if interval else None


def in_brackets(interval: Interval | None, form: str = ".2f") -> str:
    return f" (95% interval: {bounds(interval, form)})" if interval else ""


def outcome(verdict: Verdict, delta: float) -> str:
    return _UNCLEAR.get(verdict, "accepts more" if delta > 0 else "accepts less")
