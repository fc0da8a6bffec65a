"""The tables of a ranking and of a gate. A column that nothing fills is left out."""

from __future__ import annotations

from collections.abc import Iterable

from inferaudit.stats.intervals import Interval
from inferaudit.trials.report import Arm, Pair, TrialsReport
from inferaudit.trials.report import Table as Ranking
from inferaudit.trials.scoring.reuse import in_words
from inferaudit.trials.views import verdict
from inferaudit.trials.views.advice import best_first, clearly_best
from inferaudit.view import Table


def gate(report: TrialsReport) -> Table:
    """Before and after. With several tasks, a method that every row shares is left to the headline."""
    pairs = verdict.worst_first(report)
    names_method = len(report.tables) == 1 or len({pair.method.name for pair in pairs}) > 1
    rows = (
        (
            _task(pair, report),
            pair.method.name if names_method else None,
            _score(pair.baseline_score),
            _score(pair.score),
            None if pair.relative_difference is None else f"{pair.relative_difference:+.1%}",
            pair.verdict,
            verdict.relative_bounds(pair),
        )
        for pair in pairs
    )
    headers = ("Task", "Method", "Before", "After", "Change", "Verdict", "95% interval")
    return Table(headers, rows, (0, 1, 5)).without_empty_columns()


def pairs(report: TrialsReport) -> Table:
    rows = (
        (
            _task(pair, report),
            pair.method.name,
            None if report.baseline else pair.baseline.name,
            _score(pair.baseline_score),
            _score(pair.score),
            verdict.difference_of(pair),
            *(f"{number:,}" for number in (pair.lost, pair.won, pair.questions)),
            pair.verdict,
        )
        for pair in verdict.worst_first(report)
    )
    scores = ("Before", "After") if report.passed is not None else ("Rival's\nscore", "Method's\nscore")
    headers = ("Task", "Method", "Against", *scores, "Difference", "Lost", "Won", "Questions", "Verdict")
    return Table(headers, rows, (0, 1, 2, 9)).without_empty_columns()


def standings(ranking: Ranking) -> Table:
    """The figures that the advice rests on, the highest score first."""
    rows = (
        (
            arm.name,
            _score(arm.standing.quality_operational),
            *_whole(arm.standing.cost_build_ms, arm.standing.cost_warm_query_ms, arm.standing.cost_amortized_ms),
            _bounds(arm.standing.quality_operational_interval),
        )
        for arm in best_first(ranking)
    )
    headers = ("Method", "Quality", "Build,\nms", "Query,\nms", "Amortised,\nms", "Quality,\n95% interval")
    return Table(headers, rows).without_empty_columns()


def winners(report: TrialsReport) -> Table:
    """A row for each ranking, those with a clear winner first."""
    rows: list[tuple[str | None, ...]] = []
    for ranking in sorted(report.tables, key=lambda ranking: -len(best_first(ranking)[:2])):
        ranked, title = best_first(ranking), ranking.task_family if one_model(report) else ranking.title
        if not ranked:
            rows.append((title, None, None, "none is ranked"))
            continue
        lead = (
            "clear" if clearly_best(ranking, report.pairs_of(ranking)) else "unclear" if len(ranked) > 1 else "no rival"
        )
        rows.append((title, ranked[0].name, _score(ranked[0].standing.quality_operational), lead))
    rows.sort(key=lambda row: row[-1] != "clear")
    return Table(("Task", "Scores highest", "Quality", "Its lead"), rows, (0, 1, 3)).without_empty_columns()


def one_model(report: TrialsReport) -> bool:
    return len({ranking.pair for ranking in report.tables}) == 1


def methods(ranking: Ranking) -> Table:
    headers = ("Method", "Quality", "Cold,\nms", "Warm,\nms", "Amortised,\nms", "kB", "Trials", "OK")
    ordered = sorted(ranking.methods, key=lambda arm: (bool(arm.not_ranked), -(arm.quality_operational or 0)))
    return Table(headers, map(_method_row, ordered)).without_empty_columns()


def break_even(ranking: Ranking, baseline: str | None) -> Table:
    rows = (
        (arm.name, in_words(paired.break_even))
        for arm in ranking.methods
        if (paired := arm.against_baseline) and paired.break_even
    )
    return Table(("Method", f"Costs no more than {baseline}"), rows, 2)


def failures(report: TrialsReport) -> Table:
    failed = sorted((end for end in report.attempts if end.status != "success"), key=lambda end: -end.attempts)
    rows = (
        (
            end.method_id,
            end.attempts,
            end.superseded,
            end.status,
            end.error_code,
            end.task_family if len(report.tables) > 1 else None,
            None if one_model(report) else end.pair or None,
        )
        for end in failed
    )
    headers = ("Method", "Attempts", "Retried", "Status", "Error", "Task", "Models")
    return Table(headers, rows, (0, 3, 4, 5, 6)).without_empty_columns()


def _method_row(arm: Arm) -> list[str | None]:
    size = None if arm.serialized_payload_bytes is None else arm.serialized_payload_bytes / 1000
    quality, spread = _score(arm.quality_operational), arm.quality_operational_interval
    margin = f" ±{(spread.high - spread.low) / 2:.3f}" if spread else ""
    costs = _whole(arm.cost_cold_ms, arm.cost_warm_query_ms, arm.cost_amortized_ms, size)
    return [arm.name, quality and quality + margin, *costs, f"{arm.trials:,}", f"{arm.success_rate:.0%}"]


def _task(pair: Pair, report: TrialsReport) -> str | None:
    return verdict.task_of(pair, report) if len(report.tables) > 1 else None


def _score(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"


def _bounds(spread: Interval | None) -> str | None:
    return f"{spread.low:.3f} to {spread.high:.3f}" if spread else None


def _whole(*values: float | None) -> Iterable[str | None]:
    return (None if value is None else f"{value:,.0f}" for value in values)
