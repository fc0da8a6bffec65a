"""`inferaudit trials`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags

if TYPE_CHECKING:
    from inferaudit.trials.report import TrialsReport

DEMO = flags.Demo("attempts --baseline A1")


def command(
    shared: flags.Shared,
    patterns: Annotated[list[str], Argument(metavar="PATTERN...", help="JSONL files, folders or globs of attempts.")],
    out: Annotated[str | None, Option(metavar="DIR", help="Write the rows to DIR/trials.parquet.")] = None,
    csv: Annotated[bool, Option("--csv", help="And to DIR/trials.csv.")] = False,
    all_attempts: Annotated[bool, Option("--all-attempts", help="Count every attempt, not only the last.")] = False,
    baseline: Annotated[str | None, Option(metavar="METHOD", help="A method or condition to compare with.")] = None,
    methods: Annotated[str | None, Option(metavar="FILE", help="Your own ids, labels and kinds: JSON or CSV.")] = None,
) -> "TrialsReport":
    """Rank hand-off methods on quality and cost.

    \b
    Example:
      inferaudit trials 'runs/**/*.jsonl' --baseline A1 --out tables
    """

    flags.require_absolute_in_ray_job("--out", out)
    report, _ = inferaudit.rank_trials(
        patterns,
        out=out,
        csv=csv,
        all_attempts=all_attempts,
        baseline=baseline,
        methods=methods,
        frame=False,
        execution=shared.execution,
    )
    return report
