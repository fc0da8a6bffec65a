"""`inferaudit diagnose`: its flags."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags

if TYPE_CHECKING:
    from inferaudit.diagnose.report import DiagnoseReport

DEMO = flags.Demo("server.log", flags.REAL_VLLM)


def command(
    shared: flags.Shared,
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
) -> "DiagnoseReport":
    """Say why requests queued in one run.

    Reads a vLLM or SGLang server log, or a step stream from the recorder.

    \b
    Example:
      inferaudit diagnose server.log --plan-sweep sweep
    """

    if (serve_cmd or bench_cmd) and plan_sweep is None:
        raise inferaudit.InputError("--serve-cmd and --bench-cmd go with --plan-sweep DIR")
    if plan_sweep is not None:
        from inferaudit.diagnose.plan import claim_folder

        claim_folder(plan_sweep)
    report = inferaudit.diagnose_queues(paths, mns=mns, mbbt=mbbt, since=since, until=until, execution=shared.execution)
    if plan_sweep is not None:
        report.plan = inferaudit.plan_sweep(report, plan_sweep, serve_cmd, bench_cmd)
    return report
