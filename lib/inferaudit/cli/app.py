"""The `inferaudit` command, and its exit codes."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import inferaudit
from inferaudit.cli import acceptance, bank, compare, demo, diagnose, ingest, regime, replay, report, trials
from inferaudit.errors import InputError, RunFailed
from inferaudit.text import printable

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(regime.regime)
app.command()(diagnose.diagnose)
app.command()(bank.bank)
app.command()(ingest.ingest)
app.command()(compare.compare)
app.command()(acceptance.acceptance)
app.command()(replay.replay)
app.command()(trials.trials)
app.command()(report.report)
app.command()(demo.demo)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"inferaudit {inferaudit.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Check what LLM experiments leave on disk, and learn what to do next.

    Exit codes: 0 answered, 1 the data failed the audit, 2 unusable request, 3 the chunk gate failed, 4 the run could
    not finish.
    """


class _Stopped(BaseException):
    """Unwinds like KeyboardInterrupt, which Typer would turn into an exit code of its own."""


def _stop(*_: object) -> NoReturn:
    raise _Stopped


def _fail(code: int, message: str) -> NoReturn:
    print(f"inferaudit: {printable(message)}", file=sys.stderr)
    sys.exit(code)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # a process of our own: imports make most of its objects, and none of those is garbage
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # else its idle threads spin on the cores that we need
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    try:
        app(arguments, prog_name="inferaudit")
    except InputError as error:
        _fail(2, str(error))
    except RunFailed as error:
        _fail(4, f"{str(error).rstrip('.')}. No verdict was written.")
    except _Stopped:
        _fail(4, "Stopped. No verdict was written.")
    except Exception:  # Python would exit 1, which means "the data failed the audit"
        traceback.print_exc()
        _fail(4, "This is a fault in inferaudit. No verdict was written.")
