"""Which method to use at which reuse count. A method is called better only where the intervals show it."""

from __future__ import annotations

from collections import Counter

from inferaudit.text import count
from inferaudit.trials.report import Arm, Pair, Reuse, Table, TrialsReport
from inferaudit.trials.scoring.reuse import break_even_range, in_words

_SHOWN, _WINNERS_SHOWN = 6, 2
_NO_TWO = "Unknown: no two methods answered enough of the same questions."
_MORE_METHODS = "Score two or more methods on the same questions, 20 or more."
_MORE_QUESTIONS = (
    "More questions may settle which is best. To show that a loss is small, give --baseline and --max-regression."
)


def advise(table: Table, pairs: list[Pair], reuse: int | None) -> list[str]:
    """Return the answer, then the sentences that support it."""
    if not (ranked := best_first(table)):
        return ["Unknown: no method can be ranked."]
    if not _quality(best := ranked[0]):
        return ["No method has a score above 0."]
    if len(ranked) == 1:
        return [f"Only {best.name} can be ranked: {_figures(best)}."]
    rivals = [arm for arm in ranked[1:] if not _is_clearly_worse(arm, best, pairs)]
    choices = _cheapest([arm for arm in (best, *rivals) if _quality(arm)])
    untimed = not _cheapest(ranked)
    if not rivals and (choices or untimed):
        lines = [f"For the best quality, use {best.name}{' at any reuse count' * bool(choices)}: {_figures(best)}."]
    elif untimed:
        lines = ["No method is clearly best in quality."]
    elif not choices:
        lines = [f"{best.name} scores highest, but it was not timed: {_figures(best)}."]
    else:
        if reuse:
            choices = [(arm, counts) for arm, counts in choices if counts.includes(reuse)][:1]
        uses = " and ".join(f"{arm.name} {in_words(counts)}" for arm, counts in choices)
        lines = [f"No method is clearly best in quality, and among the closest the cheapest is {uses}."]
        lines += [f"{arm.name}, {in_words(counts)}: {_figures(arm)}." for arm, counts in choices]
    if rivals:
        figures = "" if not (choices or untimed) or any(arm is best for arm, _ in choices) else f" ({_figures(best)})"
        lines.append(f"{best.name} scores highest{figures}, but the intervals do not separate it from {names(rivals)}.")
    cheaper = [a for a in ranked[1:] if a.worth_using and a.worth_using.includes(reuse) and a not in rivals]
    lines += [f"Worse, but cheaper {in_words(a.worth_using)}: {a.name}, {_figures(a)}." for a in cheaper[:_SHOWN]]
    return lines


def over_all_tables(report: TrialsReport) -> tuple[str, str]:
    """Return the answer and the next step for several tables. Tasks are pooled, and different models are not."""
    winners = Counter(best.name for t in report.tables if (best := clearly_best(t, report.pairs_of(t))))
    total, each_table = len(report.tables), "Choose for each task and model, by its ranking."
    if len({table.pair for table in report.tables}) > 1:
        if not any(len(best_first(table)) > 1 for table in report.tables):
            return _NO_TWO, _MORE_METHODS
        if list(winners.values()) == [total]:
            (name,) = winners
            return f"For the best quality, use {name}: it is clearly best in all {total:,} rankings.", f"Use {name}."
        return f"No method is clearly best in all {total:,} rankings{_wins(winners)}.", each_table
    overall = [pair for pair in report.pairs if pair.task_family is None]
    if not any(pair.interval for pair in overall):
        return _NO_TWO, _MORE_METHODS
    everywhere = set.intersection(*({arm.name for arm in best_first(table)} for table in report.tables))
    rivals = len({side.name for pair in overall for side in (pair.method, pair.baseline)}) - 1
    beaten = Counter(side.name for pair in overall if (side := pair.winner()))
    for name in sorted(everywhere):
        if beaten[name] == rivals:
            answer = f"For the best quality over the {total:,} tasks, use {name}"
            if others := sum(times for other, times in winners.items() if other != name):
                return f"{answer}, though in {others:,} of them another method is clearly better.", each_table
            return f"{answer}.", f"Use {name}."
    answer = f"No method is clearly best in quality over the {total:,} tasks{_wins(winners)}."
    return answer, each_table if winners else _MORE_QUESTIONS


def _wins(winners: Counter[str]) -> str:
    return "".join(f"; {name} is best in {times:,} of them" for name, times in winners.most_common(_WINNERS_SHOWN))


def clearly_best(table: Table, pairs: list[Pair]) -> Arm | None:
    ranked = best_first(table)
    return (
        ranked[0] if len(ranked) > 1 and all(_is_clearly_worse(arm, ranked[0], pairs) for arm in ranked[1:]) else None
    )


def next_step(table: Table, pairs: list[Pair]) -> str:
    if len(ranked := best_first(table)) < 2:
        return _MORE_METHODS
    if not _quality(best := ranked[0]):
        return "Check the scoring and the failures, then run the trials again."
    if not clearly_best(table, pairs):
        return _MORE_QUESTIONS
    if not _cheapest(ranked):
        return f"Use {best.name}."
    if not _cheapest([best]):
        return f"Time {best.name} before you choose it."
    return f"Use {best.name}, unless a cheaper method is good enough for you."


def best_first(table: Table) -> list[Arm]:
    return sorted((arm for arm in table.methods if not arm.not_ranked), key=lambda arm: -_quality(arm))


def names(arms: list[Arm]) -> str:
    return ", ".join(arm.name for arm in arms[:_SHOWN]) + (
        f" and {count(len(arms) - _SHOWN, 'other method')}" if len(arms) > _SHOWN else ""
    )


def _quality(arm: Arm) -> float:
    return round(arm.standing.quality_operational or 0, 12)


def _is_clearly_worse(arm: Arm, best: Arm, pairs: list[Pair]) -> bool:
    """Judge by the paired interval or, in a saved report without pairs, by the two methods' intervals."""
    for pair in pairs:
        if all(pair.method.is_arm(side) or pair.baseline.is_arm(side) for side in (arm, best)):
            return (winner := pair.winner()) is not None and winner.is_arm(best)
    lower, upper = arm.standing.quality_operational_interval, best.standing.quality_operational_interval
    return bool(lower and upper and lower.high < upper.low)


def _cheapest(ranked: list[Arm]) -> list[tuple[Arm, Reuse]]:
    """Return the cheapest method for each range of reuse counts. Of two with equal costs, the better one wins."""
    by_cost: dict[tuple[float, float], Arm] = {}
    for arm in ranked:
        if (build := arm.standing.cost_build_ms) is not None and (warm := arm.standing.cost_warm_query_ms) is not None:
            by_cost.setdefault((build, warm), arm)
    ranges = ((arm, break_even_range((b - x, w - y) for x, y in by_cost)) for (b, w), arm in by_cost.items())
    return sorted((pair for pair in ranges if pair[1].when != "never"), key=lambda pair: pair[1].first or 1)


def _figures(arm: Arm) -> str:
    standing, spread = arm.standing, arm.standing.quality_operational_interval
    quality = f"quality {_quality(arm):.3f} ({f'{spread.low:.3f} to {spread.high:.3f}' if spread else 'no interval'})"
    if standing.cost_build_ms is None or standing.cost_warm_query_ms is None:
        return quality
    return f"{quality}, {standing.cost_build_ms:,.0f} ms to build and {standing.cost_warm_query_ms:,.0f} ms a query"
