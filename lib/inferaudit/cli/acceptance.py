"""`inferaudit acceptance`: its flags."""

from typing import Annotated

import typer
from typer import Argument, Option

import inferaudit
from inferaudit.cli import options


def acceptance(
    dumps: Annotated[list[str], Argument(metavar="DUMP...", help="Files, folders or globs of teacher-forced rows.")],
    baseline: Annotated[list[str] | None, Option(metavar="DUMP", help="The other arm. Repeatable.")] = None,
    gate: Annotated[str | None, Option(metavar="DUMP", help="A prefix of the corpus at another chunk size.")] = None,
    buckets: Annotated[str | None, Option(metavar="EDGES", help="Such as 512,2048,8192.")] = None,
    draft_cost: Annotated[float | None, Option(metavar="C", help="A draft step over a target step.")] = None,
    output: options.Output = None,
    as_json: options.Json = False,
    html: options.Html = None,
    ray: options.Ray = None,
    workers: options.Workers = None,
    shard_size: options.ShardSize = options.SHARD_SIZE,
    work_dir: options.WorkDir = None,
) -> None:
    """Measure draft acceptance by depth, and compare two arms.

    \b
    Example:
      inferaudit acceptance nvfp4.jsonl --baseline bf16.jsonl
    """
    from inferaudit.cli.acceptance_view import show
    from inferaudit.cli.output import check_destination, deliver

    check_destination("--output", output)
    check_destination("--html", html)
    edges = [edge for edge in options.numbers("--buckets", buckets) or () if edge != float("inf")]
    if not all(edge.is_integer() for edge in edges):
        raise inferaudit.InputError(f"--buckets takes whole numbers, not {buckets!r}")
    report = inferaudit.measure_acceptance(
        dumps,
        baseline=baseline or (),
        gate=gate or (),
        buckets=[int(edge) for edge in edges],
        draft_cost=draft_cost,
        execution=options.execution(ray, workers, shard_size, work_dir),
    )
    deliver(report, output, as_json, html)
    if not as_json:
        show(report)
    raise typer.Exit(1 if not report.valid else 3 if report.gate and not report.gate.passed else 0)
