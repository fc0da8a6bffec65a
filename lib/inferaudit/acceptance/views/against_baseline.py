"""Dumps against their baseline in sentences: more or less, by how much, and at which depths."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from inferaudit.acceptance.judge import MIN_TARGET_AGREEMENT
from inferaudit.acceptance.report import Bucket, Comparison, Difference, Verdict
from inferaudit.acceptance.views.words import in_brackets, outcome
from inferaudit.stats.intervals import Interval
from inferaudit.text import count


@dataclass(frozen=True)
class JudgedDifference:
    """The difference that a span is judged by: in tokens a round if it was verified, else in its first slot."""

    span: Difference
    verdict: Verdict
    delta: float
    interval: Interval | None

    @property
    def outcome(self) -> str:
        return outcome(self.verdict, self.delta)

    @property
    def is_certain(self) -> bool:
        """Whether the difference is over twice its margin, which is beyond chance even with several depths tested."""
        return self.interval is not None and abs(self.delta) > self.interval.high - self.interval.low


def change_of(span: Difference) -> JudgedDifference:
    if verified := span.verified:
        return JudgedDifference(
            span, verified.verdict, verified.tokens_per_round_delta, verified.tokens_per_round_delta_interval
        )
    return JudgedDifference(span, span.verdict, span.slot0_delta, span.slot0_delta_interval)


def sentences(comparison: Comparison, whole: Bucket) -> Iterator[str]:
    """Yield the headline, then what supports it. The headline also names any certain loss at some depth."""
    overall, by_depth = change_of(comparison.overall), [change_of(span) for span in comparison.buckets]
    differing = [depth for depth in by_depth if depth.verdict == "real"]
    hidden = [depth for depth in differing if depth.delta < 0 and depth.is_certain and depth.outcome != overall.outcome]
    amount = (_in_tokens if comparison.overall.verified else _in_first_slot)(comparison, whole)
    yield _headline(overall, amount) + (f", but it {_where(hidden)}." if hidden else ".")
    remaining = [depth for depth in differing if depth not in hidden]
    if others := [*_other_depths(remaining, overall), *_unjudged_depths(by_depth, overall)]:
        yield " ".join(others)
    if not (span := comparison.overall).verified:
        yield (
            f"The difference is {span.slot0_delta:+.3f}{in_brackets(span.slot0_delta_interval, '+.3f')} on "
            f"{span.n:,} paired rows, with McNemar p = {span.slot0_p_value:.2g}. Over the whole chain of drafts it is "
            f"{span.chain_delta:+.3f}: {outcome(span.chain_verdict, span.chain_delta)}."
        )


def _headline(overall: JudgedDifference, amount: str) -> str:
    if overall.verdict == "real":
        return f"{overall.outcome.capitalize()} than the baseline: {amount}"
    if overall.verdict == "unknown":
        return f"Too few paired rows to compare with the baseline: {amount}"
    return f"No clear difference from the baseline: {amount}, which is {overall.outcome}"


def _in_first_slot(comparison: Comparison, whole: Bucket) -> str:
    delta, rate = comparison.overall.slot0_delta, whole.slots[0]
    if comparison.unpaired_rows:  # then the overall rate is not that of the paired rows
        return f"the first draft token's acceptance changes by {100 * delta:+.1f} points on the paired rows"
    way = "against" if comparison.overall.verdict != "real" else "up from" if delta > 0 else "down from"
    return f"the first draft token is accepted {rate:.1%} of the time, {way} {rate - delta:.1%}"


def _in_tokens(comparison: Comparison, whole: Bucket) -> str:
    overall, tokens = change_of(comparison.overall), whole.tokens_per_round
    rows = count(comparison.overall.n, "paired row")
    amount = f"{overall.delta:+.2f} tokens a round{in_brackets(overall.interval, '+.2f')} on {rows}"
    if comparison.unpaired_rows:  # then the overall figure is not that of the paired rows
        return amount
    return f"{amount}, from {tokens - overall.delta:.2f} to {tokens:.2f}"


def _other_depths(differing: list[JudgedDifference], overall: JudgedDifference) -> Iterator[str]:
    for is_loss in (True, False):
        if depths := [depth for depth in differing if (depth.delta < 0) == is_loss]:
            is_sure = depths[0].outcome == overall.outcome or all(depth.is_certain for depth in depths)
            yield f"It {_where(depths)}." + ("" if is_sure else " With several depths tested, that may be chance.")


def _unjudged_depths(by_depth: list[JudgedDifference], overall: JudgedDifference) -> Iterator[str]:
    unknown = [depth.span for depth in by_depth if depth.verdict == "unknown" != overall.verdict]
    if few := [span for span in unknown if span.target_agreement >= MIN_TARGET_AGREEMENT]:
        yield f"At depths of {_ranges(few)} tokens there are too few rows to tell."
    if apart := [span for span in unknown if span not in few]:
        yield f"At depths of {_ranges(apart)} tokens most targets disagree, so there is no verdict."


def _where(depths: list[JudgedDifference]) -> str:
    most = max(abs(depth.delta) for depth in depths)
    amount = f"{most:.2f} tokens a round" if depths[0].span.verified else f"{100 * most:.1f} points"
    return f"{depths[0].outcome} at depths of {_ranges([depth.span for depth in depths])} tokens, by up to {amount}"


def _ranges(spans: list[Difference]) -> str:
    """Neighbouring buckets are named as one range."""
    ranges: list[tuple[int, int | None]] = []
    for span in spans:
        ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == span.lo else span.lo, span.hi))
    return " and ".join(f"{lo:,} to {hi:,}" if hi else f"{lo:,} and more" for lo, hi in ranges)
