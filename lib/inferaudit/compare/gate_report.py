"""The gate's part of the compare report."""

from __future__ import annotations

from typing import Literal

from inferaudit.models import Model

Verdict = Literal["pass", "regressed", "unknown"]


class Change(Model):
    figure: str
    baseline: float | None
    value: float | None
    worse_by: float | None
    """A fraction of the baseline, negative when better. Null when either is unknown, or from a baseline of 0."""
    verdict: Verdict | None


class Comparison(Model):
    """A group against its baseline. Verdicts are null without a `max_regression`."""

    group: str
    baseline: str | None
    changes: list[Change]
    verdict: Verdict | None
    unknown_because: str | None
