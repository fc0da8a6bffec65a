"""The ranking in plain words: the advice, then each method's figures and the failures."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from inferaudit.stats.intervals import Interval
from inferaudit.text import count
from inferaudit.trials import plots
from inferaudit.trials.advice import advise, names, next_step
from inferaudit.trials.report import Arm, TrialsReport
from inferaudit.trials.report import Table as Ranking
from inferaudit.trials.reuse import in_words
from inferaudit.view import MAX_SECTIONS, Block, Note, Plot, Section, Table, View, first_errors, more

_NOT_RANKED = {
    "score_out_of_scale": "scores out of scale",
    "no_score": "no score",
    "too_few_questions": "too few questions",
    "too_few_shared": "too few questions in common with the others",
}
_LEGEND = "Quality counts a failure as 0, with its 95% interval. Costs are means over successes, and have no interval."


def view(report: TrialsReport) -> View:
    rankings, lines = report.tables[:MAX_SECTIONS], []
    for ranking in rankings:
        answer, *support = *advise(ranking), *_not_ranked(ranking)
        lines += [f"{ranking.title}. {answer}" if len(rankings) > 1 else answer, *support]
    steps = [f"{own.title}. {next_step(own)}" if rankings[1:] else next_step(own) for own in rankings]
    if errors := first_errors(report.findings):
        lines[:0] = [_damage(report), *errors]
        steps = ["Fix the errors before you trust the ranking, and rank again."]
    elif len(rankings) > 1:
        lines.insert(0, f"Methods are ranked separately for {len(report.tables):,} combinations of task and models.")
    actions = [*lines[1:], more(len(report.tables) - MAX_SECTIONS, "rankings"), Note(_LEGEND)]
    sections = [*(_methods(ranking, report.baseline) for ranking in rankings), _failures(report)]
    return View(report.files[0], lines[0], actions, sections, next_step=steps)


def _not_ranked(ranking: Ranking) -> Iterator[str]:
    for reason, words in _NOT_RANKED.items():
        if arms := [arm for arm in ranking.methods if arm.not_ranked == reason]:
            yield f"Not ranked ({words}): {names(arms)}."


def _damage(report: TrialsReport) -> str:
    if all(finding.code == "score_out_of_scale" for finding in report.findings if finding.severity == "error"):
        return "Some scores are out of scale, so their methods are not ranked."
    rejected = f"{report.records_rejected:,} of {report.records_read:,} records were rejected"
    cause = rejected if report.records_rejected else "a file is damaged"
    return f"Partial data: {cause}, so an earlier attempt may stand in for a lost one."


def _estimate(value: float | None, spread: Interval | None, sign: str = "") -> str | None:
    margin = f" ±{(spread.high - spread.low) / 2:.3f}" if spread else ""
    return None if value is None else f"{value:{sign}.3f}{margin}"


def _row(arm: Arm) -> list[str | None]:
    size = None if arm.serialized_payload_bytes is None else arm.serialized_payload_bytes / 1000
    costs = (
        None if c is None else f"{c:,.0f}"
        for c in (arm.cost_cold_ms, arm.cost_warm_query_ms, arm.cost_amortized_ms, size)
    )
    quality = _estimate(arm.quality_operational, arm.quality_operational_interval)
    return [arm.name, quality, *costs, f"{arm.trials:,}", f"{arm.success_rate:.0%}"]


def _methods(ranking: Ranking, baseline: str | None) -> Section:
    timed = [arm for arm in ranking.methods if not arm.not_ranked and arm.standing.cost_amortized_ms is not None]
    differences = (
        (
            arm.name,
            _estimate(paired.quality_operational_delta, paired.quality_operational_delta_interval, "+"),
            in_words(paired.break_even),
            f"{paired.questions:,}",
        )
        for arm in ranking.methods
        if (paired := arm.against_baseline)
    )
    headers = ("Method", "Quality", "Cold,\nms", "Warm,\nms", "Amortised,\nms", "kB", "Trials", "OK")
    blocks: list[Block] = [
        Plot(partial(plots.quality_and_cost, timed)) if timed else None,
        Table(headers, map(_row, ranking.methods)),
        Note("Warm is one query. Cold adds the whole build, and amortised its share at the recorded reuse count."),
        Table((f"Against {baseline}", "Quality", "Costs no more", "Questions"), differences),
    ]
    return Section(ranking.title, blocks)


def _failures(report: TrialsReport) -> Section:
    failed = sorted((e for e in report.attempts if e.status != "success"), key=lambda outcome: -outcome.attempts)
    attempts = count(report.records_accepted - report.records_repeated, "attempt")
    total = f"{count(report.trials, 'trial')} in {attempts}, {sum(outcome.attempts for outcome in failed):,} failed."
    skip = 2 if len(report.tables) == 1 else 0
    headers = ("Task", "Models", "Method", "Status", "Error", "Attempts", "Retried")
    rows = (
        (e.task_family, e.pair, e.method_id, e.status, e.error_code, e.attempts, e.superseded)[skip:] for e in failed
    )
    return Section("Failures and retries", [total, Table(headers[skip:], rows, 5 - skip)])
