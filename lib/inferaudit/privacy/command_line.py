"""Command lines, ours and those that users give us, with only the values that the allow-list lets through."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inferaudit.engines.settings import snake_case
from inferaudit.errors import InputError
from inferaudit.privacy.allow_list import is_secret_key, may_show_argument, may_show_named
from inferaudit.redaction import holds_credential, without_credentials

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)")
_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"__HIDDEN_(\w+?)__END")
_COMMANDS = ("serve_cmd", "bench_cmd")
Replace = Callable[[str, str], str]
"""From the name of a flag or a variable, and its value, to what stands in the value's place."""


def shown_command(arguments: Sequence[str]) -> str:
    """Return a command line of inferaudit's own, for a report to say how it was made."""
    return shlex.join(_replaced(arguments, _own_value))


def _own_value(name: str, value: str) -> str:
    if name in _COMMANDS:
        try:
            return shlex.join(_replaced(shlex.split(value), _value_or("redacted")))
        except ValueError:
            return "redacted"
    if pair := _ASSIGNMENT.fullmatch(value):
        return value if may_show_named(snake_case(pair[1]), pair[2]) or os.path.exists(value) else f"{pair[1]}=redacted"
    # Paths and addresses are in the report anyway.
    return "redacted" if is_secret_key(name) or holds_credential(value) else without_credentials(value)


def _value_or(hidden: str) -> Replace:
    return lambda name, value: value if _may_show(name, value) else hidden


def with_variables(flag: str, command: str) -> str:
    """Mark each value of a user's command that may be secret. `as_shell` turns the marks into shell variables."""
    names: dict[tuple[str, str], str] = {}

    def mark(name: str, value: str) -> str:
        if _may_show(name, value):
            return value
        base = re.sub(r"\W", "_", name or "value").upper()
        uses = sum(other == name for other, _ in names)
        return f"__HIDDEN_{names.setdefault((name, value), f'{base}_{uses + 1}' if uses else base)}__END"

    try:
        words = list(_replaced(shlex.split(command), mark))
    except ValueError as error:
        raise InputError(f"{flag}: {str(error).lower()}") from None
    if not names:
        return command
    return " ".join(f"{p[1]}={shlex.quote(p[2])}" if (p := _ASSIGNMENT.fullmatch(w)) else shlex.quote(w) for w in words)


def as_shell(word: str, *, is_command: bool = False) -> str:
    """Quote a word for the shell, which then refuses to run it until the marked variables are set.

    In a command that is split again later, a variable's value is quoted for that too.
    """
    variable = "\"'${{{}:?}}'\"" if is_command else '"${{{}:?}}"'
    parts = _VARIABLE.split(word)
    return "".join(variable.format(p) if n % 2 else p and shlex.quote(p) for n, p in enumerate(parts)) or "''"


def variables_in(command: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\$\{(\w+):\?}", command)))


def _replaced(words: Sequence[str], replace: Replace) -> Iterator[str]:
    """A value belongs to the flag before it. Before the first flag, `NAME=VALUE` sets a variable."""
    name = ""
    for word in words:
        if (flag := _FLAG.match(word)) and not holds_credential(flag[0]):
            name, value = snake_case(flag[0]), word[flag.end() + 1 :]
            yield f"{flag[0]}={replace(name, value)}" if value else word
        elif not name and (variable := _ASSIGNMENT.fullmatch(word)) and replace is not _own_value:
            yield f"{variable[1]}={replace(variable[1].lower(), variable[2])}"
        else:
            yield replace(name, word)


def _may_show(name: str, value: str) -> bool:
    if not is_secret_key(name) and value.startswith(("{", "[")):
        try:
            return all(_may_show(key, leaf) for key, leaf in _leaves(name, json.loads(value)))
        except (ValueError, RecursionError):
            return False
    if not is_secret_key(name) and (pair := _ASSIGNMENT.fullmatch(value)):
        return _may_show(snake_case(pair[1]), pair[2])
    return may_show_argument(name, value) or (not is_secret_key(name) and "/" in value and os.path.exists(value))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _leaves(name if is_secret_key(name) else snake_case(key), item)
    else:
        yield name, str(value)
