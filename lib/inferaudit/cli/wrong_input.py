"""When a command fails on the wrong kind of input, suggest the commands that fit that input."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, get_args

import typer

from inferaudit.errors import InputError
from inferaudit.text import printable


def with_better_commands(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """The lines follow the command's own message or answer, on standard error. Its exit code stays."""

    @wraps(command)
    def run(**values: Any) -> None:
        try:
            command(**values)
        except InputError as error:
            for line in _advice(name, command, values):
                error.add_note(line)
            raise
        except typer.Exit as ending:
            # `bank --check` promises to open no file of the bank.
            if ending.exit_code == 1 and not values.get("check") and (lines := _advice(name, command, values)):
                print(*map(printable, lines), sep="\n", file=sys.stderr)
            raise

    return run


def _advice(name: str, command: Callable[..., None], values: dict[str, Any]) -> list[str]:
    from inferaudit.inspect.wrong_kind import better_commands

    given: dict[str, list[str]] = {}
    for key, parameter in inspect.signature(command).parameters.items():
        is_positional = any(isinstance(detail, typer.models.ArgumentInfo) for detail in get_args(parameter.annotation))
        if isinstance(value := values[key], str | list | tuple):
            given.setdefault("" if is_positional else key, []).extend([value] if isinstance(value, str) else value)
    lines = better_commands(name, given)
    return ["These commands fit what you gave:", *(f"  {line}" for line in lines)] if lines else []
