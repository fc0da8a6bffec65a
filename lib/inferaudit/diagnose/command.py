"""`inferaudit diagnose`: its flags."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags
from inferaudit.text import printable

if TYPE_CHECKING:
    from inferaudit.diagnose.report import DiagnoseReport

DEMOS = [flags.Demo("Why is my server queueing?", "server.log", flags.REAL_VLLM)]


def command(
    shared: flags.Shared,
    paths: Annotated[
        list[str] | None,
        Argument(metavar="PATH...", help="Logs, metrics, step streams or http://HOST:PORT; - is standard input."),
    ] = None,
    mns: flags.Mns = None,
    mbbt: flags.Mbbt = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Leave out what came before.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Leave out what came after.")] = None,
    duration: Annotated[str | None, Option(metavar="SPAN", help="How long to sample a server. Default: 30s.")] = None,
    interval: Annotated[str | None, Option(metavar="SPAN", help="Time between samples. Default: 1s.")] = None,
    follow: Annotated[bool, Option("--follow", help="Print the verdict whenever it changes, until Ctrl-C.")] = False,
    prometheus: Annotated[str | None, Option(metavar="URL", help="Ask this Prometheus, such as --since 1h.")] = None,
    match: Annotated[
        list[str] | None, Option(metavar="LABEL=VALUE", help="Ask Prometheus only for these series. Repeatable.")
    ] = None,
    plan_sweep: flags.PlanSweep = None,
    serve_cmd: flags.ServeCmd = None,
    bench_cmd: flags.BenchCmd = None,
) -> "DiagnoseReport":
    """Why is my server queueing?

    \b
    Examples:
      inferaudit diagnose server.log
      inferaudit diagnose server.log --plan-sweep planned
      inferaudit diagnose http://localhost:8000 --duration 1m
      inferaudit diagnose --prometheus http://localhost:9090 --since 6h

    Reads a vLLM or SGLang server log, its metrics, or a step stream from the recorder. Credentials for an address come
    from INFERAUDIT_HTTP_TOKEN, or from INFERAUDIT_HTTP_USER and INFERAUDIT_HTTP_PASSWORD.
    """

    if (serve_cmd or bench_cmd) and plan_sweep is None:
        raise inferaudit.InputError("--serve-cmd and --bench-cmd go with --plan-sweep DIR")
    if plan_sweep is not None:
        from inferaudit.sweeps import claim_folder

        flags.require_absolute_in_ray_job("--plan-sweep", plan_sweep)
        claim_folder(plan_sweep)
    with _restoring_signals() if follow else nullcontext():
        report = inferaudit.diagnose_queues(
            paths or (),
            mns=mns,
            mbbt=mbbt,
            since=since,
            until=until,
            duration=duration,
            interval=interval,
            follow=_change_printer(shared.as_json) if follow else None,
            prometheus=prometheus,
            match=flags.pairs("--match", match),
            execution=shared.execution,
        )
    if plan_sweep is not None:
        report.plan = inferaudit.plan_sweep(report, plan_sweep, serve_cmd, bench_cmd)
    return report


@contextmanager
def _restoring_signals() -> Iterator[None]:
    """Put back the handlers that `_change_printer` replaces."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _change_printer(as_json: bool) -> Callable[["DiagnoseReport"], None]:
    """Return a function that prints a line for each engine whose verdict has changed."""
    shown: dict[tuple[str, str], str] = {}

    def print_changes(report: "DiagnoseReport") -> None:
        # Now that there is a verdict, a signal ends the following, and the last report is delivered.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        errors = {finding.path: finding.code for finding in report.findings if finding.severity == "error"}
        for engine in report.engines:
            state: str = "stalled" if engine.stalled else engine.verdict
            state += f" ({errors[engine.path]})" if engine.path in errors else ""
            if shown.get((engine.path, engine.name)) == state:
                continue
            shown[engine.path, engine.name] = state
            advice = next((f", try {item.flag} {item.value}" for item in engine.advice if item.flag and item.value), "")
            queued = f", {engine.queued_fraction:.0%} of samples queued" if engine.queued_fraction else ""
            line = f"{time.strftime('%H:%M:%S')} {engine.path} ({engine.name}): {state}{queued}{advice}"
            print(printable(line), file=sys.stderr if as_json else sys.stdout, flush=True)

    return print_changes
