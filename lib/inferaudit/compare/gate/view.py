"""The gate's verdict and each comparison with the baseline, in plain words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inferaudit.compare.gate.charts import worst_changes
from inferaudit.compare.gate.rules import FAILURE_RATE
from inferaudit.compare.gate.table import ChangeRow, change_columns, changes_table, group_names, percent, ranked_changes
from inferaudit.compare.report import Change, CompareReport, Comparison
from inferaudit.compare.views.answer import Answer
from inferaudit.results.metric import figure_name
from inferaudit.runs.settings import label
from inferaudit.text import count
from inferaudit.view import MAX_ROWS, Block, Section, Table, more


def gate_answer(report: CompareReport) -> Answer | None:
    if report.passed is None and not report.comparisons:
        return None
    rows, others = ranked_changes(report), list[str]()
    if report.passed is None:
        sentence = _ungated(report, rows)
    elif report.passed:
        sentence = _passed(report)
    else:
        first, *others = _reasons(report)
        sentence = f"Gate failed: {first}."
    basis = [*(f"Also, {reason}." for reason in others), *_noise_notes(report), *_sides(report)]
    return Answer(sentence, basis, changes_table(report, rows[:MAX_ROWS]), _key_figures(report, rows))


def _key_figures(report: CompareReport, rows: Sequence[ChangeRow]) -> dict[str, str | None]:
    figures = dict[str, str | None]()
    if rows and (worst := rows[0][1]).baseline != worst.value:
        name, before, after, _ = change_columns(worst)
        figures = {f"Before: {name}": before, f"After: {name}": after}
    if unjudged := sum(bool(pair.unknown_because) for pair in report.comparisons):
        return figures | {"Groups not judged": f"{unjudged:,} of {len(report.comparisons):,}"}
    verdicts = [change.verdict for _, change in rows if change.verdict]
    failed = f"{verdicts.count('regressed'):,} of {len(verdicts):,}"
    return figures | {"Figures that regressed": failed if verdicts else None}


def _ungated(report: CompareReport, rows: Sequence[ChangeRow]) -> str:
    if not (known := [(pair, change) for pair, change in rows if change.worse_by is not None]):
        return "No figure could be compared with the baseline's."
    pair, change = max(known, key=lambda row: abs(row[1].worse_by or 0))
    if not change.worse_by:
        return "No figure that could be compared differs from the baseline's."
    return f"The largest change from the baseline is in {report.name_of(pair.group)}, with {describe(change)}."


def _sides(report: CompareReport) -> Iterator[str]:
    """Say what before and after are and, where there is no gate to say it, which pairs could not be compared."""
    if report.passed is None and (unfit := [pair for pair in report.comparisons if pair.unknown_because]):
        group = report.name_of(unfit[0].group)
        yield f"{group} cannot be judged, because {unfit[0].unknown_because}{_among(unfit, 'group')}."
    only = report.name_of(report.comparisons[0].group) if len(report.comparisons) == 1 else None
    after = label(report.candidate) if report.candidate else only or "every other run"
    yield f"Before is {label(report.baseline or {})}, and after is {after}. Each figure is a mean over the runs."


def _passed(report: CompareReport) -> str:
    who = "no group of the candidate" if report.candidate else "no group"
    beyond = ", beyond the runs' noise" if report.significant_only else ""
    if report.max_regression_by_figure:
        return f"Gate passed: {who} is worse than its baseline by more than the limits{beyond}."
    return f"Gate passed: {who} is more than {percent(report.max_regression or 0)} worse than its baseline{beyond}."


def _reasons(report: CompareReport) -> list[str]:
    reasons = []
    if pairs := sorted((pair for pair in report.comparisons if pair.verdict == "regressed"), key=severity):
        worst, group = regressions(pairs[0])[0], report.name_of(pairs[0].group)
        how = "" if worst.figure == FAILURE_RATE else f" by over {percent(worst.limit or 0)}"
        reasons.append(f"{group} regressed{how}, with {describe(worst)}{_among(pairs, 'group')}")
    if pairs := [pair for pair in report.comparisons if pair.missing]:
        reasons.append(f"{pairs[0].unknown_because}{_among(pairs, 'point')}")
    if pairs := [pair for pair in report.comparisons if pair.verdict == "unknown" and not pair.missing]:
        group = report.name_of(pairs[0].group)
        reasons.append(f"{group} could not be judged, because {pairs[0].unknown_because}{_among(pairs, 'group')}")
    # With --candidate, a gap may be another build's.
    if not reasons or (not report.candidate and any(not gap.of_baseline for gap in report.gaps)):
        reasons.append("runs that may be the candidate's were rejected, are missing or failed")
    return reasons


def _among(pairs: list[Comparison], noun: str) -> str:
    return f" (one of {count(len(pairs), f'such {noun}')})" if len(pairs) > 1 else ""


def _noise_notes(report: CompareReport) -> Iterator[str]:
    if not report.significant_only:
        return
    changes = [(change, pair) for pair in report.comparisons for change in pair.changes]
    if noisy := [(change, pair) for change, pair in changes if change.within_noise]:
        change, pair = max(noisy, key=lambda row: row[0].worse_by or 0)
        others = f" (the largest of {len(noisy):,} such changes)" if len(noisy) > 1 else ""
        yield (
            f"Over the limit, but within the runs' noise: {report.name_of(pair.group)}, with {describe(change)}"
            f"{others}. More repeats would tell."
        )
    if any(c.verdict in ("pass", "regressed") and c.noise is None and c.figure != FAILURE_RATE for c, _ in changes):
        yield "Where a side has one run or a value of 0, the noise is unknown, so the means decided."


def severity(pair: Comparison) -> tuple[int, float]:
    """Sort regressions first, the largest of them first, and passes last."""
    worst = max((change.worse_by or 0 for change in regressions(pair)), default=0)
    return {"regressed": 0, "unknown": 1}.get(pair.verdict or "", 2), -worst


def regressions(pair: Comparison) -> list[Change]:
    """Return the changes that failed the gate: failed requests, then the worst first."""
    failed = (change for change in pair.changes if change.verdict == "regressed")
    return sorted(failed, key=lambda change: (change.figure != FAILURE_RATE, -(change.worse_by or 0)))


def notable(pair: Comparison) -> list[Change]:
    """Return the regressions or, if there are none, the worst and the best change."""
    moved = sorted((change for change in pair.changes if change.worse_by), key=lambda c: -(c.worse_by or 0))
    return regressions(pair) or moved[:1] + moved[1:][-1:]


def describe(change: Change) -> str:
    if change.figure == FAILURE_RATE:
        return f"{(change.value or 0) * 100:.3g}% of requests failing, against {(change.baseline or 0) * 100:.3g}%"
    if change.worse_by is None:
        return f"{figure_name(change.figure)} up from 0"
    return f"{figure_name(change.figure)} {abs(change.worse_by):.1%} {'worse' if change.worse_by > 0 else 'better'}"


def gate_section(report: CompareReport) -> Section | None:
    if not report.comparisons:
        return None
    rows, names = ranked_changes(report), group_names(report)
    unjudged = [
        (names.get(pair.group, pair.group), pair.unknown_because) for pair in report.comparisons if pair.unknown_because
    ]
    blocks: list[Block] = [
        worst_changes(report, rows),
        Table(("Group", "Why it cannot be judged"), unjudged, 2),
        changes_table(report, rows[:MAX_ROWS], in_full=True) if len(report.comparisons) > 1 else None,
        more(len(rows) - MAX_ROWS, "changes"),
    ]
    return Section("Against the baseline", blocks)
