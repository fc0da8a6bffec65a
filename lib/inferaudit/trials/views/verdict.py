"""The gate's verdict, and the paired differences, in words."""

from __future__ import annotations

from inferaudit.text import count
from inferaudit.trials.report import Pair, TrialsReport
from inferaudit.trials.scoring import gate

_SHOWN = 3
_REMEDIES = {
    "left_out": "Record each failed or empty answer as a failure or with a score of 0, and judge again.",
    "other_questions": "Run both sides on the same tasks and questions.",
    "other_shots": "Run both sides with the same number of shots.",
    "other_prompts": "Run both sides with the same prompts: the same template, examples and seed.",
    "baseline_failed": "Run the baseline's failed questions again.",
    "baseline_scores_0": "Check the baseline's scoring.",
    "too_few_clusters": "Run both sides on more questions, from more clusters or documents.",
    "too_few_questions": "Run both sides on more questions, or allow a larger loss.",
}


def gate_answer(report: TrialsReport) -> tuple[list[str], str]:
    """Return the verdict with the sentences that support it, and the next step."""
    limit = f"{100 * (report.max_regression or 0):g}%"
    if blocking := gate.obstacles(worst_first(report)):
        first, opening = blocking[0], "Gate failed" if blocking[0].verdict == "regressed" else "Gate not passed"
        others = [f"Also, {_obstacle(pair, report, limit)}." for pair in blocking[1:_SHOWN]]
        unnamed = [f"In all, {len(blocking):,} comparisons keep the gate shut."] if len(blocking) > _SHOWN else []
        lines = [f"{opening}: {_obstacle(first, report, limit)}.", *_evidence(first), *others, *unnamed]
        return lines, _REMEDIES.get(first.unknown_because or "", f"Keep {first.baseline.name}.")
    if alone := gate.without_verdict(report.tables, report.pairs):
        answer = f"Gate not passed: {alone[0].title} needs both {report.baseline} and another method."
        return [answer], _REMEDIES["other_questions"]
    overall = [pair for pair in report.pairs if pair.verdict and pair.task_family is None]
    who = overall[0].method.name if len(overall) == 1 else "every method"
    scope = f" over {count(_tasks(report), 'task')}" if _tasks(report) > 1 else ""
    lines = [f"Gate passed: {who} is at most {limit} worse than {report.baseline}{scope}."]
    if unsettled := {pair.task_family for pair in report.pairs if pair.verdict == "unknown"}:
        lines.append(f"In {count(len(unsettled), 'task')}, no loss shows, but the limit is not shown to hold either.")
    lines += [_relative(pair, _where(pair, report)) for pair in overall[:_SHOWN]]
    return lines, "Nothing to do."


def _obstacle(pair: Pair, report: TrialsReport, limit: str) -> str:
    method, baseline, where = pair.method.name, pair.baseline.name, _where(pair, report)
    if pair.verdict == "regressed":
        scores = "" if pair.score is None else f", scoring {pair.score:.3f} against {pair.baseline_score:.3f}"
        return f"{method} is more than {limit} worse than {baseline}{where}{scores}"
    if pair.unknown_because == "too_few_questions":
        too_few = f"there are too few questions to tell ({pair.questions:,})"
        return f"{method} may be more than {limit} worse than {baseline}{where}, and {too_few}"
    return f"{method} cannot be judged against {baseline}{where}, because {_cause(pair)}"


def _evidence(pair: Pair) -> list[str]:
    if pair.unknown_because == "too_few_questions":
        needed = pair.questions_needed
        return [f"About {needed:,} questions would do." if needed else "It is too near the limit.", _relative(pair)]
    return [_relative(pair)] if pair.verdict == "regressed" else []


def _cause(pair: Pair) -> str:
    return {
        "left_out": f"it has answers that are missing or have no score, on {count(pair.left_out, 'question')}",
        "other_questions": f"only one of them has a score for {count(pair.other_questions, 'question')}",
        "other_shots": f"the number of shots differs on {count(pair.other_shots, 'question')}",
        "other_prompts": f"the prompt differs on {count(pair.other_prompts, 'question')}",
        "baseline_failed": "the baseline failed more often, which may hide a loss",
        "baseline_scores_0": "the baseline scores 0",
        "too_few_clusters": "too few questions are independent of each other",
    }[pair.unknown_because or ""]


def _relative(pair: Pair, where: str = "") -> str:
    spread = f" ({relative_bounds(pair)})" if pair.relative_interval else ""
    return f"{pair.method.name} {_lost_and_won(pair)}{where}: {pair.relative_difference or 0:+.1%}{spread}."


def relative_bounds(pair: Pair) -> str | None:
    return f"{spread.low:+.1%} to {spread.high:+.1%}" if (spread := pair.relative_interval) else None


def _lost_and_won(pair: Pair) -> str:
    return f"loses {pair.lost:,} of {count(pair.questions, 'question')} and wins {pair.won:,}"


def in_a_sentence(pair: Pair) -> str:
    other = " Their shot counts differ." if pair.other_shots else " Their prompts differ." if pair.other_prompts else ""
    return f"Against {pair.baseline.name}, {pair.method.name} {_lost_and_won(pair)}: {difference_of(pair)}.{other}"


def difference_of(pair: Pair) -> str:
    spread = f"{pair.interval.low:+.3f} to {pair.interval.high:+.3f}" if pair.interval else "no interval"
    return "unknown" if pair.difference is None else f"{pair.difference:+.3f} ({spread})"


def _tasks(report: TrialsReport) -> int:
    return len({table.task_family for table in report.tables})


def task_of(pair: Pair, report: TrialsReport) -> str:
    """The model is named only where there are several."""
    tasks = [table.task_family for table in report.tables if table.pair == pair.pair]
    task = pair.task_family or ("all tasks" if len(tasks) > 1 else tasks[0])
    if len(tasks) == len(report.tables):
        return task
    if pair.pair:
        return f"{task} on {pair.pair}"
    return "all tasks that name no model" if pair.task_family is None and len(tasks) > 1 else task


def _where(pair: Pair, report: TrialsReport) -> str:
    return f" in {task_of(pair, report)}" if len(report.tables) > 1 else ""


def listed(report: TrialsReport) -> list[Pair]:
    """The pairs to show: only the baseline's if there is one, and no task that is the same as the overall pair."""
    pairs = [
        p
        for p in report.pairs
        if not report.baseline or report.baseline in (p.baseline.method_id, p.baseline.condition)
    ]
    several = {table.pair for table in report.tables if sum(t.pair == table.pair for t in report.tables) > 1}
    return [pair for pair in pairs if pair.task_family is None or pair.pair in several]


def worst_first(report: TrialsReport) -> list[Pair]:
    """The pairs that shut the gate, then the overall ones, each from the largest loss."""
    pairs = sorted(listed(report), key=lambda pair: (pair.task_family is not None, pair.relative_difference or 0))
    blocking = gate.obstacles(pairs)
    placed = set(map(id, blocking))
    return [*blocking, *(pair for pair in pairs if id(pair) not in placed)]
