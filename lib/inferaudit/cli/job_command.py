"""Makes a command of a job: adds the flags that all jobs share, and delivers the report."""

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from inferaudit import flags, registry, signatures
from inferaudit.runtime import scope
from inferaudit.runtime.execute.execution import Execution

if TYPE_CHECKING:
    from inferaudit.base_report import Report


def _shared(
    output: Annotated[str | None, Option(metavar="FILE", help="Write the JSON report here.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the JSON report instead of tables.")] = False,
    verbose: Annotated[bool, Option("--verbose", help="Print everything, not just one screen.")] = False,
    html: Annotated[str | None, Option(metavar="FILE", help="Write one self-contained page with plots.")] = None,
    ray: Annotated[
        str | None, Option(metavar="local|ADDRESS", help="Run on a private Ray cluster, or on the one at HOST:PORT.")
    ] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Tasks at a time. Default: every core.")] = None,
    shard_size: Annotated[str, Option(metavar="SIZE", help="Input per task.")] = "32MiB",
    work_dir: Annotated[
        str | None, Option(metavar="DIR", help="Keep finished shards here, and reuse them next time.")
    ] = None,
) -> flags.Shared:
    flags.claim_file("--output", output, signatures.REPORT)
    flags.claim_file("--html", html, signatures.PAGE)
    execution = Execution(ray, workers, flags.byte_size("--shard-size", shard_size), work_dir, True)
    return flags.Shared(execution, as_json, verbose)


_SHARED_FLAGS = inspect.signature(_shared).parameters
_READING_FLAGS = inspect.signature(flags.reading).parameters


def command_of(job: str) -> Callable[..., None]:
    """Build a job's command. Its `SHARED_FLAGS` may redeclare a shared flag, or give None to leave one out."""
    module = registry.command_module(job)
    parameters = inspect.signature(module.command).parameters
    job_flags = [flag for name, flag in parameters.items() if name not in ("shared", "reading")]
    job_flags += _READING_FLAGS.values() if "reading" in parameters else ()
    declared = {name: flag.annotation for name, flag in _SHARED_FLAGS.items()} | getattr(module, "SHARED_FLAGS", {})
    shared = [_SHARED_FLAGS[name].replace(annotation=kind) for name, kind in declared.items() if kind]

    def command(**values: Any) -> None:
        if (run := scope.current()) and run.owns_process and "pandas" not in sys.modules:
            _keep_pandas_out()
        report, chosen = run_job(job, values)
        _deliver(job, report, values, chosen)
        raise typer.Exit(report.exit_code)

    command.__doc__ = module.command.__doc__
    command.__signature__ = inspect.Signature([*job_flags, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {flag.name: flag.annotation for flag in (*job_flags, *shared)}
    return command


def _keep_pandas_out() -> None:
    """pyarrow looks for pandas once, as it makes its first array. We never use it, and it takes 0.2 s to import."""
    import pyarrow as pa

    search_path, sys.path = sys.path, []  # pyarrow finds no pandas now, and does not look again
    try:
        pa.array([])
    finally:
        sys.path = search_path


def run_job(job: str, values: dict[str, Any]) -> tuple["Report", flags.Shared]:
    """Run a job with the values of its flags. Returns its report, and how to print that."""
    shared = _shared(**{name: value for name, value in values.items() if name in _SHARED_FLAGS})
    arguments = {name: value for name, value in values.items() if name not in _SHARED_FLAGS}
    command = registry.command_module(job).command
    if "reading" in inspect.signature(command).parameters:
        arguments["reading"] = flags.reading(**{name: arguments.pop(name) for name in _READING_FLAGS})
    return command(shared, **arguments), shared


def with_date(report: "Report") -> "Report":
    """Return a copy that says when it was made, and by which command."""
    from inferaudit.base_report import Made

    with scope.opened() as run:
        return report.model_copy(update={"made": Made.now(run.arguments)})


def _deliver(job: str, report: "Report", values: dict[str, Any], shared: flags.Shared) -> None:
    from pydantic_core import to_json

    from inferaudit.runtime import storage

    dated = with_date(report)
    if output := values["output"]:
        storage.write(output, [to_json(dated, indent=2), b"\n"])
    if html := values["html"]:
        from inferaudit.report.page import html_of

        storage.write(html, [html_of(job, registry.view_of(job, report), made=dated.made).encode()])
    if shared.as_json and sys.stdout:
        sys.stdout.flush()
        # JSON that a command prints without --json is read by scripts, and keeps its keys.
        sys.stdout.buffer.writelines([to_json(dated if values.get("as_json") else report, indent=2), b"\n"])
    elif shared.show_view:
        from inferaudit.report.terminal import show

        show(registry.view_of(job, report), shared.verbose)
