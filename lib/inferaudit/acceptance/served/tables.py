"""The tables of served acceptance. Each may have no rows."""

from __future__ import annotations

from inferaudit.acceptance.report import Bucket
from inferaudit.acceptance.served.report import Engine, Served, ServedComparison
from inferaudit.acceptance.views.words import bounds, outcome
from inferaudit.view import Table


def by_draft_length(whole: Bucket) -> Table:
    rows = (
        (slot + 1, f"{share:.3f}", f"{whole.speedup[slot]:.2f}x" if whole.speedup else None, bounds(interval, ".3f"))
        for slot, (share, interval) in enumerate(zip(whole.survival, whole.survival_intervals, strict=True))
    )
    headers = ("Drafts", "Rounds that accept\nthis many", "Speed-up", "95% interval\nof the share")
    return Table(headers, rows).without_empty_columns()


def by_category(served: Served) -> Table:
    rows = (
        (
            category.name,
            f"{category.tokens_per_round:.2f}",
            bounds(category.tokens_per_round_interval),
            category.questions,
        )
        for category in sorted(served.categories, key=lambda category: -category.tokens_per_round)
    )
    return Table(("Category", "Tokens\na round", "95% interval", "Questions"), rows).without_empty_columns()


def against_baseline(comparison: ServedComparison | None) -> Table:
    """The largest loss comes first."""
    rows = (
        (
            change.category,
            f"{change.baseline_tokens_per_round:.2f}",
            f"{change.tokens_per_round:.2f}",
            f"{change.tokens_per_round_delta:+.2f}",
            bounds(change.tokens_per_round_delta_interval, "+.2f"),
            outcome(change.verdict, change.tokens_per_round_delta),
        )
        for change in sorted(comparison.buckets if comparison else (), key=lambda change: change.tokens_per_round_delta)
    )
    headers = ("Category", "Baseline", "Tokens\na round", "Change", "95% interval", "Verdict")
    return Table(headers, rows, (0, 5)).without_empty_columns()


def by_engine(served: Served) -> Table:
    """In each arm, engines that collapsed come first, then those that accept most."""
    names_differ = len({engine.name for engine in (*served.engines, *served.baseline_engines)}) > 1
    rows = (
        (arm + (engine.label if names_differ else engine.server or engine.name), *_figures(engine))
        for arm, engines in (("", served.engines), ("baseline: ", served.baseline_engines))
        for engine in sorted(engines, key=lambda engine: (not engine.collapses, -engine.tokens_per_round))
    )
    headers = ("Engine", "Tokens\na round", "Drafts", "First\nperiod", "Lowest", "Last", "Collapses")
    return Table(headers, rows).without_empty_columns()


def _figures(engine: Engine) -> tuple[object, ...]:
    values = [period.tokens_per_round for period in engine.periods]
    course = [f"{value:.2f}" if len(values) > 1 else None for value in (values[0], min(values), values[-1])]
    return f"{engine.tokens_per_round:.2f}", engine.k, *course, len(engine.collapses) or None
