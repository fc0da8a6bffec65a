"""The scale of a table's scores, and the scores that lie outside it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import polars as pl

from inferaudit.findings import Findings
from inferaudit.trials.records.examples import add_findings

_ROUNDING = 1e-6
# Of a method's scores above 0, the share that must exceed 1 for them to be percentages.
_MOST = 0.95


def _is_outside(top: int | pl.Expr) -> pl.Expr:
    return ~pl.col("quality").is_between(-_ROUNDING, top + _ROUNDING)


COUNTS = {
    "above_0": pl.col("quality") > 0,
    "above_1": pl.col("quality") > 1 + _ROUNDING,
    "outside_1": _is_outside(1),
    "outside_100": _is_outside(100),
}
"""What to count among each method's scores."""


def top_score(methods: Sequence[Counter[str]]) -> int:
    """100 if every method scores in percent, else 1."""
    shares = [counts["above_1"] / counts["above_0"] for counts in methods if counts["above_0"]]
    return 100 if shares and min(shares) >= _MOST else 1


def is_misscaled(counts: Counter[str], top: int) -> bool:
    return counts[f"outside_{top}"] > 0


def report_outside(trials: pl.DataFrame, findings: Findings) -> None:
    """Report each score outside 0 to its row's `top`."""
    message = "{method_id:.80} scores {quality:g}, outside 0 to {top}: put every method's scores on that scale"
    add_findings(findings, "error", "score_out_of_scale", trials.filter(_is_outside(pl.col("top"))), message.format_map)
