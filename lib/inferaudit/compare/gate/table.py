"""Each figure before and after, with the failing ones first."""

from __future__ import annotations

import math
from collections.abc import Sequence

from inferaudit.compare.gate.rules import FAILURE_RATE
from inferaudit.compare.report import Change, CompareReport, Comparison
from inferaudit.compare.views.answer import Columns, table_of
from inferaudit.results.metric import figure_name, unit_of
from inferaudit.text import number
from inferaudit.view import Table

ChangeRow = tuple[Comparison, Change]


def ranked_changes(report: CompareReport) -> list[ChangeRow]:
    """Return every change: those that failed the gate first, then from the worst to the best."""

    def rank(row: ChangeRow) -> tuple[bool, bool, float]:
        _, change = row
        failed = change.verdict == "regressed"
        worse_by = math.inf if failed and change.figure == FAILURE_RATE else change.worse_by
        return not failed, change.verdict != "unknown", -(worse_by or 0)

    return sorted(((pair, change) for pair in report.comparisons for change in pair.changes), key=rank)


def percent(fraction: float) -> str:
    return f"{fraction * 100:.6g}%"


def change_columns(change: Change) -> tuple[str, str | None, str | None, str | None]:
    """Return the figure with its unit, its value before and after, and how it moved."""
    before, after = change.baseline, change.value
    if change.figure == FAILURE_RATE:
        shares = [None if rate is None else f"{100 * rate:.3g}%" for rate in (before, after)]
        moved = None if before is None or after is None else f"{100 * (after - before):+.3g} points"
        moved = "none" if moved and before == after else moved
        return "failed requests", shares[0], shares[1], moved
    if change.worse_by:
        moved = f"{abs(change.worse_by):.1%} {'worse' if change.worse_by > 0 else 'better'}"
    else:
        moved = None if before is None or after is None else "none" if before == after else "up from 0"
    return f"{figure_name(change.figure)} ({unit_of(change.figure)})", number(before), number(after), moved


def verdict_of(change: Change) -> str:
    return "within noise" if change.within_noise else change.verdict or ""


def changes_table(report: CompareReport, rows: Sequence[ChangeRow], in_full: bool = False) -> Table:
    """Name the groups only if there are several. Limits are then shown only `in_full`, for lack of room."""
    has_several, names = len(report.comparisons) > 1, group_names(report)
    described = [change_columns(change) for _, change in rows]
    limits = [None if change.limit is None else percent(change.limit) for _, change in rows]
    columns: Columns = {
        "Group": [names[pair.group] for pair, _ in rows] if has_several else [],
        **{header: [row[at] for row in described] for at, header in enumerate(("Figure", "Before", "After", "Change"))},
        "Limit": limits if in_full or not has_several else [],
        "Verdict": [verdict_of(change) for _, change in rows],
        "Baseline": [names.get(pair.baseline or "") for pair, _ in rows] if in_full and has_several else [],
    }
    return table_of(columns, ("Group", "Figure", "Verdict", "Baseline"))


def group_names(report: CompareReport) -> dict[str, str]:
    return {group.label: group.name or group.label for group in report.groups}
