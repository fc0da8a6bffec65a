"""The ranking or the gate in plain words: the answer, then each method's figures and the failures."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.text import count
from inferaudit.trials.report import Table as Ranking
from inferaudit.trials.report import TrialsReport
from inferaudit.trials.views import charts, tables, verdict
from inferaudit.trials.views.advice import advise, best_first, names, next_step, over_all_tables
from inferaudit.view import MAX_SECTIONS, Block, Choice, Note, Section, View, more

_NOT_RANKED = {
    "score_out_of_scale": "scores out of scale",
    "no_score": "no score",
    "too_few_questions": "too few questions",
    "too_few_shared": "too few questions in common with the others",
}
_ADVICE_IN_ANSWER = 3
_LEGEND = "Quality counts a failure as 0."
_COST_LEGEND = (
    "Costs are means over successes, and have no interval. Warm is one query. Cold adds the whole build, "
    "and amortised its share at the reuse count."
)


def view(report: TrialsReport) -> View:
    is_gate, damage = report.passed is not None, _damage(report)
    lines, step = verdict.gate_answer(report) if is_gate else _ranking_answer(report)
    if damage:
        lines = [f"Gate not passed: {damage}."] if is_gate else [f"{damage[0].upper()}{damage[1:]}.", *lines]
        step = f"Fix the errors, and {'judge' if is_gate else 'rank'} again."
    if is_gate:
        table = None if damage else tables.gate(report)
        legend = f"Before is {report.baseline}, on the same questions. {_LEGEND}" if table else None
    else:
        table = tables.standings(report.tables[0]) if len(report.tables) == 1 else tables.winners(report)
        legend = " ".join(filter(None, (_LEGEND, _reuse(report))))
    others = f" and {count(len(report.files) - 1, 'other file')}" if len(report.files) > 1 else ""
    return View(
        report.files[0] + others,
        lines[0],
        [*lines[1:], legend and Note(legend)],
        list(_sections(report, lines)),
        "good" if report.passed else "act",
        next_step=[step],
        table=table,
        model=report.tables[0].pair or None if tables.one_model(report) else None,
        key_figures={} if damage else _gate_figures(report) if is_gate else _ranking_figures(report),
    )


def _ranking_answer(report: TrialsReport) -> tuple[list[str], str]:
    """Return the answer with the sentences that support it, and the next step."""
    if len(report.tables) == 1:
        pairs = report.pairs_of(ranking := report.tables[0])
        (answer, *advice), step = advise(ranking, pairs, report.reuse), next_step(ranking, pairs)
        return [answer, *_caveats(ranking), *advice[:_ADVICE_IN_ANSWER], *_closest_pair(report)], step
    answer, step = over_all_tables(report)
    unranked = sum(any(arm.not_ranked for arm in ranking.methods) for ranking in report.tables)
    caveat = [f"In {count(unranked, 'ranking')}, some methods could not be ranked."] if unranked else []
    return [answer, *caveat, *_closest_pair(report)], step


def _closest_pair(report: TrialsReport) -> Iterator[str]:
    """The highest scorer against its nearest rival, and a warning if any two were not asked alike."""
    overall = [pair for pair in report.pairs if pair.task_family is None and pair.questions]
    if any(pair.other_shots or pair.other_prompts for pair in overall):
        yield "Some methods had other prompts or shot counts than others, which alone can change a score."
    if overall and tables.one_model(report):
        highest_first = sorted(overall, key=lambda pair: -min(pair.score or 0, pair.baseline_score or 0))
        yield verdict.in_a_sentence(highest_first[0])


def _caveats(ranking: Ranking) -> Iterator[str]:
    for reason, words in _NOT_RANKED.items():
        if arms := [arm for arm in ranking.methods if arm.not_ranked == reason]:
            yield f"Not ranked ({words}): {names(arms)}."
    if any(arm.on_shared_questions for arm in best_first(ranking)):
        yield f"The ranking and its plots use the {ranking.shared_questions:,} shared questions."


def _reuse(report: TrialsReport) -> str | None:
    if not (counts := [ranking.reuse_count for ranking in report.tables if ranking.reuse_count]):
        return None
    if report.reuse:
        return f"Amortised costs rest on a reuse count of {report.reuse:,}, from --reuse."
    low, high = min(span.low for span in counts), max(span.high for span in counts)
    uses = f"a reuse count of {low:,g}" if low == high else f"reuse counts of {low:,g} to {high:,g}"
    return f"Amortised costs rest on {uses}{' (1 where none is recorded)' * (low == 1)}. --reuse N sets another."


def _damage(report: TrialsReport) -> str | None:
    if not (codes := {finding.code for finding in report.findings if finding.severity == "error"}):
        return None
    if codes == {"score_out_of_scale"}:
        return "some scores are out of scale, so their methods are not ranked"
    rejected = f"{report.records_rejected:,} of {report.records_read:,} records were rejected"
    cause = rejected if report.records_rejected else "a file is damaged"
    return f"partial data, as {cause}, so an earlier attempt may stand in for a lost one"


def _gate_figures(report: TrialsReport) -> dict[str, str | None]:
    """Return the key figures of the worst pair, which the headline is about."""
    worst = next(iter(verdict.worst_first(report)), None)
    if not worst or worst.score is None or worst.unknown_because not in (None, "too_few_questions"):
        return {}
    return {
        f"Before: {worst.baseline.name}": f"{worst.baseline_score:.3f}",
        f"After: {worst.method.name}": f"{worst.score:.3f}",
        f"Change in {verdict.task_of(worst, report)}": f"{worst.relative_difference or 0:+.1%}",
        "Limit": f"-{100 * (report.max_regression or 0):g}%",
    }


def _ranking_figures(report: TrialsReport) -> dict[str, str | None]:
    ranked = best_first(report.tables[0]) if len(report.tables) == 1 else []
    return {
        "Highest quality": f"{ranked[0].standing.quality_operational or 0:.3f}" if ranked else None,
        "Rankings": f"{len(report.tables):,}" if len(report.tables) > 1 else None,
        "Methods": f"{len({arm.name for ranking in report.tables for arm in ranking.methods}):,}",
        "Trials": f"{report.trials:,}",
    }


def _sections(report: TrialsReport, said: list[str]) -> Iterator[Section]:
    """The section with the main chart comes first."""
    is_gate, pairs = report.passed is not None, tables.pairs(report)
    title = f"Against {report.baseline}, on the same questions" if report.baseline else "On the same questions"
    if pairs and is_gate:
        yield Section(title, [None if _damage(report) else charts.gate(report), pairs])
    options = [_ranking(report, ranking, said) for ranking in report.tables[:MAX_SECTIONS]]
    if len(options) > 1:
        yield Section("Each ranking", [Choice("Task", options), more(len(report.tables) - MAX_SECTIONS, "rankings")])
    else:
        yield from options
    if pairs and not is_gate:
        yield Section(title, [pairs])
    failed = sum(end.attempts for end in report.attempts if end.status != "success")
    attempts = count(report.records_accepted - report.records_repeated, "attempt")
    total = f"{count(report.trials, 'trial')} in {attempts}, {failed:,} failed."
    yield Section("Failures and retries", [total, tables.failures(report)])


def _ranking(report: TrialsReport, ranking: Ranking, said: list[str]) -> Section:
    """A gate recommends no method. `said` is what the answer already has."""
    is_gate, ranked = report.passed is not None, best_first(ranking)
    advice = [] if is_gate else advise(ranking, report.pairs_of(ranking), report.reuse)
    timed = [arm for arm in ranked if arm.standing.cost_amortized_ms is not None]
    blocks: list[Block] = [
        charts.quality_and_cost(timed) if timed else None,
        charts.quality(ranking) if len(timed) < len(ranked) and not is_gate else None,
        *(line for line in (*advice, *_caveats(ranking)) if line not in said),
        tables.methods(ranking),
        Note(_COST_LEGEND) if timed else None,
        tables.break_even(ranking, report.baseline),
    ]
    return Section(ranking.title if len(report.tables) > 1 else f"Each method in {ranking.title}", blocks)
