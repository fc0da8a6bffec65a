"""How far each figure moved from its baseline."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.charts import BLUE, INK, RED, Axis, Chart, Marker, Panel, Point, Series
from inferaudit.compare.gate.rules import FAILURE_RATE
from inferaudit.compare.gate.table import ChangeRow, change_columns
from inferaudit.compare.report import Change, CompareReport, Comparison
from inferaudit.results.metric import figure_name
from inferaudit.split import grouped

_MAX_BARS = 24


def worst_changes(report: CompareReport, rows: Sequence[ChangeRow]) -> Chart:
    """Draw each figure's worst change. A rise in failed requests is not a share of the baseline, so it is left out."""
    known = (row for row in rows if row[1].worse_by is not None and row[1].figure != FAILURE_RATE)
    worst = [same[0] for same in grouped(known, lambda row: row[1].figure).values()][:_MAX_BARS]

    def bars(failed: bool) -> list[Point]:
        return [
            Point(0, figure_name(change.figure), _details(report, pair, change), x_end=100 * (change.worse_by or 0))
            for pair, change in worst
            if (change.verdict == "regressed") == failed
        ]

    series = [Series("regressed", bars(True), "bars", RED), Series("the other figures", bars(False), "bars", BLUE)]
    limits = {change.limit for _, change in worst} - {None}
    markers = [Marker("limit", x=100 * (limits.pop() or 0), colour=INK)] if len(limits) == 1 else []
    panel = Panel(Axis("Worse than the baseline by, %"), Axis("", "category"), series, markers)
    return Chart("The worst change in each figure. Below zero is better.", [panel])


def _details(report: CompareReport, pair: Comparison, change: Change) -> dict[str, object]:
    columns = zip(("Figure", "Before", "After", "Change"), change_columns(change), strict=True)
    return {"Group": report.name_of(pair.group), **dict(columns)}
