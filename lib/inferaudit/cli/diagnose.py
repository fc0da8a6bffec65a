"""`inferaudit diagnose`: its flags."""

from typing import Annotated

import typer
from typer import Argument, Option

import inferaudit
from inferaudit.cli import options


def diagnose(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Step streams or server logs; - is standard input.")],
    mns: Annotated[int | None, Option(metavar="N", help="max_num_seqs, if the input does not state it.")] = None,
    mbbt: Annotated[int | None, Option(metavar="N", help="max_num_batched_tokens, likewise.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Leave out what came before.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Leave out what came after.")] = None,
    plan_sweep: Annotated[
        str | None, Option(metavar="DIR", help="Plan a sweep that tests whether raising a limit pays.")
    ] = None,
    serve_cmd: Annotated[str | None, Option(metavar="CMD", help="Your `vllm serve` command, for that sweep.")] = None,
    bench_cmd: Annotated[str | None, Option(metavar="CMD", help="Your `vllm bench serve` command, likewise.")] = None,
    output: options.Output = None,
    as_json: options.Json = False,
    html: options.Html = None,
    ray: options.Ray = None,
    workers: options.Workers = None,
    shard_size: options.ShardSize = options.SHARD_SIZE,
    work_dir: options.WorkDir = None,
) -> None:
    """Say why requests queued in one run.

    Reads a vLLM or SGLang server log, or a step stream from the recorder.

    \b
    Example:
      inferaudit diagnose server.log --plan-sweep sweep
    """
    from inferaudit.cli.diagnose_view import show
    from inferaudit.cli.output import check_destination, deliver

    check_destination("--output", output)
    check_destination("--html", html)
    if (serve_cmd or bench_cmd) and plan_sweep is None:
        raise inferaudit.InputError("--serve-cmd and --bench-cmd go with --plan-sweep DIR")
    if plan_sweep is not None:
        from inferaudit.diagnose.plan import claim_folder

        claim_folder(plan_sweep)
    execution = options.execution(ray, workers, shard_size, work_dir)
    report = inferaudit.diagnose_queues(paths, mns=mns, mbbt=mbbt, since=since, until=until, execution=execution)
    if plan_sweep is not None:
        report.plan = inferaudit.plan_sweep(report, plan_sweep, serve_cmd, bench_cmd)
    deliver(report, output, as_json, html)
    if not as_json:
        show(report, own_load=bool(bench_cmd))
    raise typer.Exit(1 if any(finding.severity == "error" for finding in report.findings) else 0)
