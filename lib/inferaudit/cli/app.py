"""The `inferaudit` command, and its exit codes."""

import atexit
import gc
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import inferaudit
from inferaudit import registry
from inferaudit.cli import demo, memory_limit, report, work_dir
from inferaudit.cli.earlier_outputs import remove_earlier_outputs
from inferaudit.cli.job_command import command_of
from inferaudit.cli.wrong_input import with_better_commands
from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import scope
from inferaudit.text import printable

# How a lack of memory shows while a library loads or a thread starts.
_NO_MEMORY = re.compile("failed to map segment|Cannot allocate memory|can't start new thread|could not spawn threads")

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for job in registry.JOBS:
    app.command(job)(with_better_commands(job, command_of(job)))
app.command()(with_better_commands("report", report.report))
app.command()(demo.demo)
app.command("work-dir")(work_dir.work_dir)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"inferaudit {inferaudit.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Check what LLM experiments leave on disk, and learn what to do next.

    New here? `inferaudit inspect PATH` says what is in a folder, and prints the commands worth running.

    Exit codes: 0 answered, 1 the data failed the audit, 2 unusable request, 3 the chunk gate failed, 4 the run could
    not finish, 141 the output pipe was closed.
    """


class _Stopped(BaseException):
    """Unwinds like KeyboardInterrupt, which Typer would turn into an exit code of its own."""


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__context__)] if error else []


def _stop(*_: object) -> None:
    if not any(isinstance(error, _Stopped) for error in _causes(sys.exception())):  # else clean-up is under way
        raise _Stopped


def _exit(code: int, message: str | None = None, notes: Sequence[str] = ()) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if message:
        with suppress(OSError):
            print(f"inferaudit: {printable(message)}", *map(printable, notes), sep="\n", file=sys.stderr)
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, complain, and change the exit code
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)


def _run(arguments: Sequence[str], owns_process: bool) -> None:
    """Remove earlier outputs first, since a kill allows no clean-up. If the run fails, remove its outputs too."""
    with scope.opened() as run:
        run.arguments, run.owns_process = arguments, owns_process
        try:
            remove_earlier_outputs(arguments)
            _dispatch(arguments)
        except (SystemExit, BrokenPipeError):
            raise
        except BaseException:
            with scope.signals_deferred():
                remove_earlier_outputs(arguments)
            raise


def _dispatch(arguments: Sequence[str]) -> None:
    try:
        app(arguments, prog_name="inferaudit")
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # Typer and Rich turn it into exit 1
            raise ending.__context__ from None
        if sys.stdout:
            sys.stdout.flush()
        raise


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # the process is ours. Most of its objects come from imports, so collect garbage rarely
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # else its idle threads spin on the cores that we need
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    limit = memory_limit.limit_bytes()
    try:
        if limit and arguments is None:
            memory_limit.continue_in_child(limit)
        _run(sys.argv[1:] if arguments is None else arguments, owns_process=arguments is None)
    except BrokenPipeError:
        _exit(128 + signal.SIGPIPE)
    except InputError as error:
        _exit(2, str(error), getattr(error, "__notes__", ()))
    except RunFailed as error:
        _exit(4, f"{str(error).rstrip('.')}. No verdict was written.")
    except _Stopped:
        _exit(4, "Stopped. No verdict was written.")
    except BaseException as error:  # Python would exit 1, which means "the data failed the audit"
        if isinstance(error, SystemExit):
            raise
        if _NO_MEMORY.search(str(error)):
            _exit(4, "Out of memory. No verdict was written.")
        if limit:  # libraries report a failed allocation as almost any error
            _exit(4, f"{type(error).__name__}. {memory_limit.explanation(limit)}. No verdict was written.")
        traceback.print_exc()
        _exit(4, "This is a fault in inferaudit. No verdict was written.")
