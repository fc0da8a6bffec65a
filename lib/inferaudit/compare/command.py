"""`inferaudit compare`: its flags."""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Option

import inferaudit
from inferaudit import flags
from inferaudit.errors import InputError

if TYPE_CHECKING:
    from inferaudit.compare.report import CompareReport

DEMO = flags.Demo("--store store --slo ttft=500", flags.REAL_VLLM)


def command(
    shared: flags.Shared,
    store: Annotated[str, Option(metavar="DIR", help="A store that `inferaudit ingest` filled.")],
    by: Annotated[
        list[str] | None,
        Option(
            metavar="KEY", help="Group by a parameter, model, format, name or path. Repeatable. Default: what varies."
        ),
    ] = None,
    slo: flags.Slo = None,
    baseline: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Compare the other groups with these runs. Repeatable.")
    ] = None,
    max_regression: Annotated[
        str | None, Option(metavar="PERCENT", help="Exit 1 if a group is worse than its baseline by more, such as 5%.")
    ] = None,
    csv: Annotated[str | None, Option(metavar="FILE", help="Write the table of groups as CSV.")] = None,
) -> "CompareReport":
    """Find the best configuration among stored runs, or gate on regressions.

    \b
    Example:
      inferaudit compare --store evidence --slo ttft=500
    """

    flags.claim_file("--csv", csv)
    report = inferaudit.compare_runs(
        store,
        by=[key for text in by or () for key in text.split(",") if key.strip()],
        slo=flags.slo_limits(slo),
        baseline=_baseline(baseline or []),
        max_regression=None if max_regression is None else _fraction(max_regression),
        execution=shared.execution,
    )
    if csv is not None:
        from inferaudit.csv_export import write_csv

        write_csv(csv, report.to_polars())
    return report


def _baseline(texts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise InputError(f"--baseline takes KEY=VALUE, such as name=before, not {text!r}")
        if pairs.setdefault(key.lstrip("-").replace("-", "_").lower(), value) != value:
            raise InputError(f"--baseline gives {key} twice, with different values")
    return pairs


def _fraction(text: str) -> float:
    """A bare 0.5 could mean 0.5% or 50%, so the sign is required."""
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*%|0", text.strip())):
        raise InputError(f"--max-regression takes a percentage with its sign, such as 5%, not {text!r}")
    return float(match[1] or 0) / 100
