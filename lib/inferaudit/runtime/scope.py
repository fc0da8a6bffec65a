"""What lasts for one command, or for one call of an entry function: its destinations and its copies of pipes."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from inferaudit.errors import InputError, RunFailed
from inferaudit.redaction import number_digests

if TYPE_CHECKING:
    from inferaudit.runtime.storage import File
    from inferaudit.runtime.storage.destinations import Destination

P = ParamSpec("P")
R = TypeVar("R")


@dataclass
class Scope:
    cleanup: ExitStack
    destinations: list[Destination] = field(default_factory=list)
    existing: dict[object, Destination] = field(default_factory=dict)
    """The destinations that would replace a file, by `storage.file_id`. Every input that is found is looked up here."""
    removed: dict[str, os.stat_result] = field(default_factory=dict)
    """The earlier outputs that this run removed, by real path. What replaces one takes its mode and owner."""
    arguments: Sequence[str] = ()
    """The command line, if this is a command."""
    owns_process: bool = False
    """Whether the process was started for this command alone."""
    pipes: dict[str, File] = field(default_factory=dict)


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


def current() -> Scope | None:
    return _current.get()


@contextmanager
def opened() -> Iterator[Scope]:
    """Open a scope, or join the one that is open. A lack of disk or memory leaves it as RunFailed."""
    if scope := current():
        yield scope
        return
    try:
        with ExitStack() as cleanup:
            cleanup.callback(_current.reset, _current.set(scope := Scope(cleanup)))
            yield scope
    except BrokenPipeError:
        raise
    except MemoryError:
        raise RunFailed("Out of memory. Try fewer --workers or a smaller --shard-size") from None
    except OSError as error:
        raise RunFailed(f"{f'{error.filename}: ' if error.filename else ''}{error.strerror or error}") from None


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Run a job's entry function in a scope. No digest leaves it, in its report or in an error."""

    @wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        with opened():
            try:
                result = function(*args, **kwargs)
            except InputError as error:
                error.args = number_digests(error.args)
                raise
        # Few reports hold a digest, and serialising a large one is far quicker than walking it.
        dump = getattr(result, "model_dump_json", None)
        return number_digests(result) if dump and "redacted" in dump() else result

    return scoped


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM until the block ends, for work that must not be left half done."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    try:
        with ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) is not None:
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, _: received.append(number))
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def temporary_folder(prefix: str = "inferaudit-", parent: str | None = None) -> Iterator[str]:
    """Make a temporary folder, whose removal no signal can interrupt."""

    def remove(folder: str) -> None:
        with signals_deferred():
            shutil.rmtree(folder, ignore_errors=True)

    with ExitStack() as stack:
        with signals_deferred():
            stack.callback(remove, folder := os.path.abspath(tempfile.mkdtemp(prefix=prefix, dir=parent)))
        yield folder
