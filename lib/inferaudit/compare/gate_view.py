"""The gate's verdict and each comparison with the baseline, in plain words."""

from __future__ import annotations

from inferaudit.compare.figures import name
from inferaudit.compare.report import Change, CompareReport, Comparison
from inferaudit.text import count
from inferaudit.view import Block, Section, more

_MAX_LISTED = 20


def gate_answer(report: CompareReport) -> list[str]:
    if report.passed is None:
        return []
    limit = f"{(report.max_regression or 0) * 100:.6g}%"
    if report.passed:
        return [f"Gate passed: no group is more than {limit} worse than its baseline."]
    reasons = []
    for verdict in ("regressed", "unknown"):
        if pairs := [pair for pair in report.comparisons if pair.verdict == verdict]:
            group = report.name_of(pairs[0].group)
            if verdict == "regressed":
                reason = f"{group} regressed by over {limit}, with {_change(_regressions(pairs[0])[0])}"
            else:
                reason = f"{group} could not be judged, because {pairs[0].unknown_because}"
            reasons.append(reason + (f" (and {count(len(pairs) - 1, 'more group')})" if pairs[1:] else ""))
    if any(not gap.of_baseline for gap in report.gaps):
        reasons.append("runs that may be the candidate's were rejected, are missing or failed")
    return [f"Gate failed: {reasons[0]}.", *(f"Also, {reason}." for reason in reasons[1:])]


def _regressions(pair: Comparison) -> list[Change]:
    """Return the changes that exceed the limit, worst first."""
    return sorted((c for c in pair.changes if c.verdict == "regressed"), key=lambda change: -(change.worse_by or 0))


def _change(change: Change) -> str:
    if change.worse_by is None:
        return f"{name(change.figure)} up from 0"
    return f"{name(change.figure)} {abs(change.worse_by):.1%} {'worse' if change.worse_by > 0 else 'better'}"


def gate_section(report: CompareReport) -> Section:
    """List each group's regressions or, if it has none, its worst and its best change."""
    blocks: list[Block] = []
    for pair in sorted(report.comparisons, key=lambda pair: pair.verdict == "pass")[:_MAX_LISTED]:
        moved = sorted((change for change in pair.changes if change.worse_by), key=lambda c: -(c.worse_by or 0))
        changes = ", ".join(map(_change, _regressions(pair) or moved[:1] + moved[1:][-1:]))
        against = f" against {report.name_of(pair.baseline)}" if pair.baseline else ""
        verdict = f" ({pair.verdict})" if pair.verdict else ""
        outcome = "; ".join(filter(None, (changes, pair.unknown_because))) or "no change"
        blocks.append(f"{report.name_of(pair.group)}{against}{verdict}: {outcome}.")
    return Section("Against the baseline", [*blocks, more(len(report.comparisons) - _MAX_LISTED, "comparisons")])
