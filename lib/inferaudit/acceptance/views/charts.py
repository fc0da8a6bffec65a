"""Acceptance by context depth, and its difference from a baseline."""

from __future__ import annotations

from collections.abc import Iterable

from inferaudit.acceptance.report import AcceptanceReport, Bucket, Comparison, Difference, Span
from inferaudit.acceptance.views.words import outcome
from inferaudit.charts import COLOURS, GREY, INK, ORANGE, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.stats.intervals import Interval

_SLOTS_SHOWN = 6
_NO_DIFFERENCE = Marker("no difference", y=0, colour=GREY)


def slots_by_depth(report: AcceptanceReport) -> Chart:
    series = [
        Series(
            f"slot {slot}",
            [_point(bucket, bucket.slots[slot], bucket.slots_intervals[slot]) for bucket in report.buckets],
            colour=COLOURS[slot],
        )
        for slot in range(min(report.k or 0, _SLOTS_SHOWN))
    ]
    baseline = [_point(bucket, bucket.slots[0] - span.slot0_delta) for bucket, span in _paired(report)]
    series.append(Series("baseline, slot 0", baseline, "predicted", INK))
    panel = Panel(_depth_axis(report.buckets), Axis("Marginal acceptance", limits=(0, 1)), series)
    return Chart("How often each draft slot is accepted, by depth, with 95% intervals.", [panel])


def tokens_by_depth(report: AcceptanceReport) -> Chart:
    verified = [_point(bucket, bucket.tokens_per_round, bucket.tokens_per_round_interval) for bucket in report.buckets]
    forced = [_point(bucket, 1 + len(bucket.slots) * (bucket.chain or 0)) for bucket in report.buckets]
    baseline = [
        _point(bucket, bucket.tokens_per_round - span.verified.tokens_per_round_delta)
        for bucket, span in _paired(report)
        if span.verified
    ]
    series = [
        Series("teacher-forced", forced, "predicted", GREY),
        Series("baseline, verified", baseline, colour=ORANGE),
        Series("verified", verified),
    ]
    panel = Panel(_depth_axis(report.buckets), Axis("Tokens a round", limits=(1, 1 + (report.k or 1))), series)
    return Chart("Tokens a round, by depth, with 95% intervals.", [panel])


def verified_differences(comparison: Comparison) -> Chart:
    points = [
        Point(
            depth,
            verified.tokens_per_round_delta,
            {"Verdict": outcome(verified.verdict, verified.tokens_per_round_delta), "Rows": f"{span.n:,}"},
            verified.tokens_per_round_delta_interval,
        )
        for depth, span in _with_overall(comparison)
        if (verified := span.verified)
    ]
    series = [Series("these dumps minus the baseline", points, "points")]
    panel = Panel(_depth_axis(()), Axis("Difference in tokens a round"), series, [_NO_DIFFERENCE])
    return Chart("The difference from the baseline, by depth, with 95% intervals.", [panel])


def differences(comparison: Comparison, noise_floor: float | None) -> Chart:
    first, chain = [], []
    for depth, span in _with_overall(comparison):
        details = {"Verdict": outcome(span.verdict, span.slot0_delta), "Rows": f"{span.n:,}"}
        first.append(Point(depth, span.slot0_delta, details, span.slot0_delta_interval))
        details = details | {"Verdict": outcome(span.chain_verdict, span.chain_delta)}
        chain.append(Point(depth, span.chain_delta, details, span.chain_delta_interval))
    floor = [Marker("noise floor", y=-noise_floor, y_end=noise_floor, colour=GREY)] if noise_floor else []
    panels = [
        Panel(_depth_axis(()), Axis("Difference in acceptance"), [series], [_NO_DIFFERENCE, *floor], title)
        for title, series in (
            ("The first draft token", Series("slot 0", first, "points")),
            ("The whole chain", Series("chain", chain, "points", ORANGE)),
        )
    ]
    return Chart("The difference from the baseline, by depth, with 95% intervals.", panels)


def _point(bucket: Bucket, value: float, interval: Interval | None = None) -> Point:
    return Point(_depth(bucket), value, {"Positions": bucket.label, "Rows": f"{bucket.n:,}"}, interval)


def _depth(span: Span) -> str:
    """Only where it starts, so that all fit on a phone."""
    return f"{span.lo // 1024}K" if span.lo and span.lo % 1024 == 0 else str(span.lo)


def _depth_axis(spans: Iterable[Span]) -> Axis:
    return Axis("Context depth in tokens, from", "category", order=[_depth(span) for span in spans])


def _with_overall(comparison: Comparison) -> list[tuple[str, Difference]]:
    return [*((_depth(span), span) for span in comparison.buckets), ("all", comparison.overall)]


def _paired(report: AcceptanceReport) -> list[tuple[Bucket, Difference]]:
    """The buckets whose rows all have a partner: only there does the difference give the baseline's figure."""
    spans = {span.lo: span for span in report.comparison.buckets} if isinstance(report.comparison, Comparison) else {}
    return [(bucket, span) for bucket in report.buckets if (span := spans.get(bucket.lo)) and span.n == bucket.n]
