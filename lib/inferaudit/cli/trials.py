"""`inferaudit trials`: its flags."""

from typing import Annotated

import typer
from typer import Argument, Option

import inferaudit
from inferaudit.cli import options


def trials(
    patterns: Annotated[list[str], Argument(metavar="PATTERN...", help="JSONL files, folders or globs of attempts.")],
    out: Annotated[str | None, Option(metavar="DIR", help="Write the rows to DIR/trials.parquet.")] = None,
    csv: Annotated[bool, Option("--csv", help="And to DIR/trials.csv.")] = False,
    all_attempts: Annotated[bool, Option("--all-attempts", help="Count every attempt, not only the last.")] = False,
    baseline: Annotated[str | None, Option(metavar="METHOD", help="A method or condition to compare with.")] = None,
    methods: Annotated[str | None, Option(metavar="FILE", help="Your own ids, labels and kinds: JSON or CSV.")] = None,
    output: options.Output = None,
    as_json: options.Json = False,
    html: options.Html = None,
    ray: options.Ray = None,
    workers: options.Workers = None,
    shard_size: options.ShardSize = options.SHARD_SIZE,
    work_dir: options.WorkDir = None,
) -> None:
    """Rank hand-off methods on quality and cost.

    \b
    Example:
      inferaudit trials 'runs/**/*.jsonl' --baseline A1 --out tables
    """
    from inferaudit.cli.output import check_destination, deliver
    from inferaudit.cli.trials_view import show

    check_destination("--output", output)
    check_destination("--html", html)
    check_destination("--out", out, folder=True)
    report, _ = inferaudit.rank_trials(
        patterns,
        out=out,
        csv=csv,
        all_attempts=all_attempts,
        baseline=baseline,
        methods=methods,
        frame=False,
        execution=options.execution(ray, workers, shard_size, work_dir),
    )
    deliver(report, output, as_json, html)
    if not as_json:
        show(report)
    raise typer.Exit(1 if any(finding.severity == "error" for finding in report.findings) else 0)
