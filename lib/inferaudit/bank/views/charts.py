"""Where in a bank the rows to repair lie."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from inferaudit.bank.checks.ranges import bin_edges
from inferaudit.bank.report import BankResult
from inferaudit.charts import RED, Axis, Chart, Panel, Point, Series


def damage_maps(result: BankResult) -> list[Chart]:
    orders = (("Rank", "in encoding order", result.damage_by_rank), ("Row", "in file order", result.damage_by_row))
    return [_damage_map(result.rows, *order) for order in orders if any(order[-1])]


def _damage_map(rows: int, noun: str, order: str, shares: Sequence[float]) -> Chart:
    """Give each damaged range a dot, since one bad row in a million must still show."""
    ranges = list(zip(pairwise(bin_edges(rows).tolist()), shares, strict=False))
    line = [Point(start, 100 * share) for (start, _), share in ranges] + [Point(rows, 100 * shares[-1])]
    dots = [
        Point(start, 100 * share, {"Range": f"{start}:{stop}", "Rows to repair": round(share * (stop - start))})
        for (start, stop), share in ranges
        if share
    ]
    series = [Series("to repair", line, "steps", RED), Series("to repair", dots, "points", RED)]
    panel = Panel(
        Axis(f"{noun}, {order}", "elapsed", limits=(0, rows)),
        Axis("To repair, %", limits=(0, 110 * max(shares))),
        series,
    )
    return Chart(f"The share of rows to repair in each of {len(shares):,} equal ranges, {order}.", [panel])
