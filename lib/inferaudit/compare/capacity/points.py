"""The words for one point of a curve, which its text, table and chart share."""

from __future__ import annotations

from inferaudit.runs.report import Curve, Point
from inferaudit.text import number


def sustained_rate(curve: Curve, point: Point) -> float | None:
    """Return the rate that a point sustained. Earlier releases saved it only for the curve's highest passing point."""
    held = curve.max_rate_within_slo if point == curve.max_rate_point else None
    return point.sustained_rate or held or point.request_throughput


def outcome_of(point: Point) -> str:
    problems = [
        *(["broken run"] if point.broken else []),
        *(["missed the SLO"] if point.meets_slo is False else []),
        *(["did not keep up"] if point.kept_up is False else []),
        *(code.replace("_", " ") for code in point.doubts),
    ]
    if not problems and point.request_throughput is None:
        return "request throughput unknown"
    if not problems and point.kept_up is None:
        return "too short a run to show that it kept up"
    return ", ".join(problems) or ("passed" if point.passed else "SLO unknown")


def load_of(curve: Curve, point: Point) -> str:
    if curve.load == "concurrency":
        return f"concurrency {point.concurrency:,.10g}" if point.concurrency else "unlimited concurrency"
    return f"{number(point.request_rate)} req/s" if point.request_rate else "an unlimited rate"
