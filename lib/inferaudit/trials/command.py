"""`inferaudit trials`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags

if TYPE_CHECKING:
    from inferaudit.trials.report import TrialsReport

DEMOS = [
    flags.Demo("Which method is best for its cost?", "attempts --baseline A1"),
    flags.Demo("Did this change hurt quality?", "evals --baseline bf16 --max-regression 3%", page="quality"),
]


def command(
    shared: flags.Shared,
    reading: flags.ReadingOptions,
    patterns: Annotated[list[str], Argument(metavar="PATH...", help="JSONL files, folders or globs of attempts.")],
    out: Annotated[str | None, Option(metavar="DIR", help="The folder to write to: it gets trials.parquet.")] = None,
    csv: Annotated[bool, Option("--with-csv", "--csv", help="With --out, also write trials.csv.")] = False,
    all_attempts: Annotated[bool, Option("--all-attempts", help="Count every attempt, not only the last.")] = False,
    baseline: Annotated[
        str | None, Option(metavar="METHOD", help="What to compare with: a method or condition.")
    ] = None,
    max_regression: Annotated[
        str | None,
        Option(metavar="PERCENT", help="The most that a figure may worsen, or it exits 1: 1% of the quality."),
    ] = None,
    reuse: Annotated[
        int | None, Option(metavar="N", help="How many queries one build serves. Default: as recorded.")
    ] = None,
    markdown: flags.Markdown = None,
    methods: Annotated[str | None, Option(metavar="FILE", help="Your own ids, labels and kinds: JSON or CSV.")] = None,
) -> "TrialsReport":
    """Which way of passing context between models is best?

    \b
    Example:
      inferaudit trials attempts --baseline A1 --out tables

    Ranks methods, such as passing a summary or a KV cache, on the quality of the answers and on cost. Each line of the
    input is one attempt at one question with one method.
    """

    flags.require_absolute_in_ray_job("--out", out)
    flags.claim_markdown(markdown, shared)
    report, _ = inferaudit.rank_trials(
        patterns,
        out=out,
        csv=csv,
        all_attempts=all_attempts,
        baseline=baseline,
        max_regression=None if max_regression is None else flags.regression_limit(max_regression, max_regression),
        reuse=reuse,
        methods=methods,
        **reading,
        frame=False,
        execution=shared.execution,
    )
    if markdown is not None:
        from inferaudit.trials.views.markdown import summary

        flags.write_markdown(markdown, summary(report), shared)
    return report
