"""The scale of a table's scores, and the scores that lie outside it."""

from __future__ import annotations

import polars as pl

from inferaudit.findings import EXAMPLES_PER_FILE, Findings

_ROUNDING = 1e-6
# Of a method's scores above 0, the share that must exceed 1 for them to be percentages.
_MOST = 0.95


def top_score(trials: pl.DataFrame) -> int:
    """100 if every method scores in percent, else 1."""
    above_one = pl.col("quality") > 1 + _ROUNDING
    if not trials.select(above_one.any()).item():
        return 1
    shares = trials.filter(pl.col("quality") > 0).group_by("method_id", "condition").agg(share=above_one.mean())
    return 100 if (shares["share"] >= _MOST).all() else 1


def out_of_scale(trials: pl.DataFrame, top: int, findings: Findings) -> set[tuple[str, str]]:
    """Report each score outside 0 to `top`, and return the methods and conditions that have one."""
    found = trials.filter(~pl.col("quality").is_between(-_ROUNDING, top + _ROUNDING)).sort("path", "line")
    examples = found.group_by("path", maintain_order=True).head(EXAMPLES_PER_FILE)
    for path, line, method, score in examples.select("path", "line", "method_id", "quality").rows():
        message = f"{method[:80]} scores {score:g}, outside 0 to {top}: put every method's scores on that scale"
        findings.error("score_out_of_scale", message, path, line)
    if more := found.height - examples.height:
        findings.totals["error", "score_out_of_scale"] += more
    return set(found.select("method_id", "condition").unique().rows())
