"""The draft's cost, from the speeds of several draft lengths, and the length to advise."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import linear_regression

from inferaudit.acceptance import judge
from inferaudit.acceptance.benchmarked.points import MeasuredConfig
from inferaudit.acceptance.benchmarked.report import Point
from inferaudit.text import count

_SAME_DRAFTER = 0.03
"""One drafter's first token is accepted about as often at every draft length."""


def lengths_of(best: MeasuredConfig, rivals: Sequence[MeasuredConfig]) -> list[Point]:
    """Return the points that differ from `best` only in their draft length, and `best` itself."""
    if not (best.speeds and best.point.survival):
        return []
    alike = [
        rival
        for rival in rivals
        if rival.speeds and rival.point.survival and rival.settings == best.settings
        if abs(rival.point.survival[0] - best.point.survival[0]) <= _SAME_DRAFTER
    ]
    # Two configs of one length are two drafters. Only their names can then say which is that of `best`.
    families = [alike, *([config for config in alike if word in config.name_words] for word in best.name_words)]
    distinct = (family for family in families if len({config.point.drafts for config in family}) == len(family))
    return [config.point for config in max(distinct, key=len, default=[best])]


def inferred_cost(lengths: Sequence[Point]) -> float | None:
    """A round takes one target step, and one draft step for each draft. Fit that line to the rounds' times."""
    if len(lengths) < 2:
        return None
    times = [(point.tokens_per_round or 0) / (point.output_throughput or 1) for point in lengths]
    draft_step, target_step = linear_regression([len(point.survival) for point in lengths], times)
    return draft_step / target_step if draft_step > 0 and target_step > 0 else None


def advise(best: Point, lengths: Sequence[Point], cost: float | None, has_baseline: bool) -> tuple[int | None, str]:
    """Recommend a draft length and say why. Measured speeds come first: the cost can only suggest an untried length."""
    if best.set_aside:
        return None, f"No draft length is recommended: {best.set_aside}. Run the benchmark again."
    is_slower = best.verdict == "slower" and not has_baseline and not best.also_differs_in
    longest = max((point.survival for point in lengths), key=len, default=[])
    estimated, because = judge.recommend(longest, cost)
    if is_slower:
        shorter = f" A draft length of {estimated} may pay: benchmark it." if estimated else ""
        is_untried = all(point.drafts != estimated for point in lengths)
        return 0, "Turn speculation off at this load: plain decoding was faster." + shorter * is_untried
    if len(lengths) < 2 and estimated == 0 and best.verdict == "faster" and not has_baseline:
        return best.drafts, "Keep this draft length: it was measured to pay, so the given draft cost is too high."
    if len(lengths) < 2:
        return estimated, because + " Or benchmark a second draft length, which shows the cost." * (cost is None)
    run = "; ".join(point.config for point in lengths)
    measured = f"Of the lengths that were run ({run}), {count(best.drafts or 0, 'draft')} a round was the fastest."
    gains = judge.speedups(longest, cost) or []
    peak = gains.index(max(gains)) + 1 if gains else best.drafts
    if all(point.drafts != peak for point in lengths):
        return peak, f"{measured} At a draft cost of {cost:.2g}, {peak} should be faster: benchmark it."
    return best.drafts, measured + " Longer drafts were not tried, and may be faster." * (best.drafts == len(longest))
