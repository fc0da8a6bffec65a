"""Which method to use at which reuse count. A method is called better only where the intervals show it."""

from __future__ import annotations

from inferaudit.trials.report import Arm, Reuse, Table
from inferaudit.trials.reuse import break_even_range, in_words

_SHOWN = 6


def advise(table: Table) -> list[str]:
    """Return the answer, then the sentences that support it."""
    if not (ranked := _ranked(table)):
        return ["Unknown: no method can be ranked."]
    if not _quality(best := ranked[0]):
        return ["No method has a score above 0."]
    if len(ranked) == 1:
        return [f"Only {best.name} can be ranked: {_figures(best)}."]
    rivals = [arm for arm in ranked[1:] if not _is_clearly_worse(arm, best, table)]
    choices = _cheapest([arm for arm in (best, *rivals) if _quality(arm)])
    if not choices:
        lines = [f"{best.name} scores highest, but it was not timed: {_figures(best)}."]
    elif not rivals:
        lines = [f"For the best quality, use {best.name} at any reuse count: {_figures(best)}."]
    else:
        uses = " and ".join(f"{arm.name} {in_words(counts)}" for arm, counts in choices)
        lines = [f"No method is clearly best in quality. Among the closest, the cheapest is {uses}."]
        lines += [f"{arm.name}, {in_words(counts)}: {_figures(arm)}." for arm, counts in choices]
    if rivals:
        figures = "" if not choices or any(arm is best for arm, _ in choices) else f" ({_figures(best)})"
        lines.append(f"{best.name} scores highest{figures}, but the intervals do not separate it from {names(rivals)}.")
    cheaper = [a for a in ranked[1:] if a.worth_using and a.worth_using.when != "never" and a not in rivals]
    lines += [f"Worse, but cheaper {in_words(a.worth_using)}: {a.name}, {_figures(a)}." for a in cheaper[:_SHOWN]]
    if any(arm.on_shared_questions for arm in ranked):
        lines.append(f"These figures and the plots use the {table.shared_questions:,} shared questions.")
    return lines


def next_step(table: Table) -> str:
    if len(ranked := _ranked(table)) < 2:
        return "Score two or more methods on the same questions, 20 or more."
    if not _quality(best := ranked[0]):
        return "Check the scoring and the failures, then run the trials again."
    if not all(_is_clearly_worse(arm, best, table) for arm in ranked[1:]):
        return "More questions, or --baseline with one of the closest methods, may settle which is best."
    if not _cheapest([best]):
        return f"Time {best.name} before you choose it."
    return f"Use {best.name}, unless a cheaper method is good enough for you."


def _ranked(table: Table) -> list[Arm]:
    return sorted((arm for arm in table.methods if not arm.not_ranked), key=lambda arm: -_quality(arm))


def names(arms: list[Arm]) -> str:
    return ", ".join(arm.name for arm in arms[:_SHOWN]) + (f" and {len(arms) - _SHOWN} more" * (len(arms) > _SHOWN))


def _quality(arm: Arm) -> float:
    return round(arm.standing.quality_operational or 0, 12)


def _is_clearly_worse(arm: Arm, best: Arm, table: Table) -> bool:
    """Use the paired interval if one of the two is the baseline. Otherwise their own intervals must not overlap."""
    if sum(other.against_baseline is None for other in table.methods) == 1:
        for own, other, sign in ((best, arm, 1), (arm, best, -1)):
            paired = own.against_baseline and own.against_baseline.quality_operational_delta_interval
            if paired and other.against_baseline is None:
                return min(sign * paired.low, sign * paired.high) > 0
    lower, upper = arm.standing.quality_operational_interval, best.standing.quality_operational_interval
    return bool(lower and upper and lower.high < upper.low)


def _cheapest(best_first: list[Arm]) -> list[tuple[Arm, Reuse]]:
    """Return the cheapest method for each range of reuse counts. Of two with equal costs, the better one wins."""
    by_cost: dict[tuple[float, float], Arm] = {}
    for arm in best_first:
        if (build := arm.standing.cost_build_ms) is not None and (warm := arm.standing.cost_warm_query_ms) is not None:
            by_cost.setdefault((build, warm), arm)
    ranges = ((arm, break_even_range((b - x, w - y) for x, y in by_cost)) for (b, w), arm in by_cost.items())
    return sorted((pair for pair in ranges if pair[1].when != "never"), key=lambda pair: pair[1].first or 1)


def _figures(arm: Arm) -> str:
    own, spread = arm.standing, arm.standing.quality_operational_interval
    quality = f"quality {_quality(arm):.3f} ({f'{spread.low:.3f} to {spread.high:.3f}' if spread else 'no interval'})"
    if own.cost_build_ms is None or own.cost_warm_query_ms is None:
        return quality
    return f"{quality}, {own.cost_build_ms:,.0f} ms to build and {own.cost_warm_query_ms:,.0f} ms a query"
