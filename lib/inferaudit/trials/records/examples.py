"""Findings about many rows at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import polars as pl

from inferaudit.findings import EXAMPLES_PER_CODE, EXAMPLES_PER_FILE, Finding, Findings, Severity


def add_findings(
    findings: Findings, severity: Severity, code: str, rows: pl.DataFrame, message: Callable[[dict[str, Any]], str]
) -> None:
    """Count a finding for each row, at its `path` and `line`. Only those that a report can list are kept."""
    if rows.is_empty():
        return
    ordered = rows.sort("path", "line")
    examples = ordered.filter(pl.int_range(pl.len()).over("path") < EXAMPLES_PER_FILE).head(EXAMPLES_PER_CODE)
    for row in examples.to_dicts():
        findings.add(Finding(code=code, severity=severity, message=message(row), path=row["path"], line=row["line"]))
    findings.totals[severity, code] += rows.height - examples.height
