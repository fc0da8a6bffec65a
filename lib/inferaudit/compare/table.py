"""The groups as one flat table, for export."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from inferaudit.benchmarks.parameters import Parameter
from inferaudit.compare.report import CompareReport, Group
from inferaudit.compare.runs import shown


def group_table(report: CompareReport) -> pl.DataFrame:
    verdicts = {pair.group: pair.verdict for pair in report.comparisons}
    figures = pl.DataFrame(
        [_row(group) | {"verdict": verdicts.get(group.label)} for group in report.groups], infer_schema_length=None
    )
    keys = [
        _column(f"parameters.{key}" if key in figures.columns else key, [group.key[key] for group in report.groups])
        for key in report.by
    ]
    return pl.DataFrame([*keys, *figures.get_columns()])


def _row(group: Group) -> dict[str, Any]:
    row: dict[str, Any] = {"repeats": group.repeats}
    for name, estimate in group.figures.items():
        interval = estimate.interval if estimate else None
        row[f"{name}_mean"] = group.mean(name)
        row[f"{name}_low"], row[f"{name}_high"] = (interval.low, interval.high) if interval else (None, None)
    return row | group.model_dump(exclude={"label", "key", "run_ids", "paths", "figures"})


def _column(name: str, values: Sequence[Parameter]) -> pl.Series:
    if all(value is None or type(value) in (int, float) for value in values):
        return pl.Series(name, values, strict=False)
    return pl.Series(name, [None if value is None else shown(value) for value in values])
