"""Checking where a run will write, before it does any work.

A job claims its destinations first. From then on `storage` refuses to find an input that one of them would replace,
so a job need not list its inputs here.
"""

from __future__ import annotations

import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import scope, storage
from inferaudit.runtime.storage import objects, s3

PathName = str | os.PathLike[str]
_SEARCHED_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Destination:
    flag: str
    path: str
    is_folder: bool = False
    signature: bytes | None = None
    """A pattern that an earlier output matches. Such a file may be replaced even if it lies in an input folder."""
    owned: tuple[str, ...] = ()
    """The subfolders in which nothing else may be written."""

    def __str__(self) -> str:
        return f"{self.flag} {self.path}"

    @cached_property
    def real(self) -> str:
        return storage.identity(self.path).rstrip("/")

    def refuse_input(self, path: str, listed: bool = False) -> None:
        """Raise, unless a folder's listing brought in this destination's own earlier output."""
        if listed and self.signature and _is_ours(self.path, self.signature):
            return
        raise InputError(f"{self} would replace the input {path}. Name another file.")


def claim_file(flag: str, path: PathName | None, signature: bytes | None = None) -> None:
    if path is not None:
        _claim(Destination(flag, os.fspath(path), signature=signature))


def claim_derived_file(flag: str, path: PathName, signature: bytes) -> None:
    """Claim a file whose name we chose, not the user. It may replace only an earlier output of ours."""
    claim_file(flag, path, signature)
    if (file := storage.stat(os.fspath(path))) and file.size and not _is_ours(file.path, signature):
        raise InputError(f"{path} was not written by inferaudit. Move it, or name another place with {flag}.")


def remove_earlier_output(path: str, signature: bytes, inputs: Iterable[str] = ()) -> None:
    """Remove the file if it is ours and none of the inputs. What is wrong with the path is for its claim to say."""
    with scope.opened() as run, suppress(InputError, RunFailed, OSError):
        objects.require_writable(path)
        if not _is_ours(path, signature) or storage.is_folder(path):  # on S3, a name can be both
            return
        real = storage.identity(path)
        if any(storage.identity(other) == real for other in inputs if s3.is_uri(other) or "://" not in other):
            return
        if not s3.is_uri(real):
            if not os.access(real, os.W_OK):
                return
            run.removed[real] = os.stat(real)
        try:
            storage.delete(real)
        except (InputError, RunFailed):  # the keys may allow writing but not deleting
            storage.write(real, [])


def _is_ours(path: str, signature: bytes) -> bool:
    """Look for the signature in the file's start and end."""
    if not (file := storage.stat(path)) or not file.size:
        return False
    content = storage.read_range(file.uri, 0, min(file.size, _SEARCHED_BYTES))
    if file.size > _SEARCHED_BYTES:
        content += storage.read_range(file.uri, max(_SEARCHED_BYTES, file.size - _SEARCHED_BYTES), file.size)
    return re.search(signature, content) is not None


def claim_folder(flag: str, path: PathName | None, owned: tuple[str, ...] = ()) -> None:
    if path is not None:
        _claim(Destination(flag, os.fspath(path), is_folder=True, owned=owned))


def claim_files(flag: str, folder: str, names: Iterable[str]) -> None:
    """Claim a folder and any number of files in it, with one trial write."""
    with scope.opened() as run:
        claim_folder(flag, folder)
        for name in names:
            new = Destination(flag, os.path.join(folder, name))
            _require_apart(new, run)
            if not s3.is_uri(folder) and (key := storage.file_id(new.path)):
                run.existing[key] = new


@contextmanager
def read_back_later() -> Iterator[None]:
    """Allow the outputs that are claimed in this block to be read as inputs afterwards."""
    with scope.opened() as run:
        before = dict(run.existing)
        yield
        run.existing = before


def protect(paths: Iterable[str | None]) -> None:
    """Keep destinations off files that this run does not find through `storage`, such as a model's."""
    with scope.opened() as run:
        remote = any(isinstance(key, str) for key in run.existing)
        for path in set(paths) if run.existing else ():
            if (
                path
                and (remote if s3.is_uri(path) else "://" not in path)
                and (claimed := run.existing.get(storage.file_id(path)))
            ):
                claimed.refuse_input(path)


def protect_folder(folder: str, what: str) -> None:
    """Keep destinations out of a folder, and off its files."""
    with scope.opened() as run:
        for claimed in run.destinations:
            if _within(claimed.real, storage.identity(folder)):
                raise InputError(f"{claimed} lies among {what}. Name another place.")
        if run.existing and not objects.is_uri(folder):
            protect(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _claim(new: Destination) -> None:
    with scope.opened() as run:
        if new in run.destinations:
            return
        if not new.path:
            raise InputError(f"{new.flag} is empty. Name a {'folder' if new.is_folder else 'file'}.")
        objects.require_writable(new.path, new.flag)
        if not new.is_folder and storage.is_stream(new.path):
            return
        _require_apart(new, run)
        _require_writable(new)
        run.destinations.append(new)
        if not new.is_folder and (key := storage.file_id(new.path)):
            run.existing[key] = new


def _require_apart(new: Destination, run: scope.Scope) -> None:
    linked = run.existing.get(storage.file_id(new.path)) if run.existing and not s3.is_uri(new.path) else None
    if other := linked or next((o for o in run.destinations if _excludes(new, o) or _excludes(o, new)), None):
        raise InputError(f"{other} and {new} would write to the same place. Name another for one of them.")


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _excludes(claimed: Destination, other: Destination) -> bool:
    """Whether `other` would write to a place that `claimed` has taken."""
    taken = [f"{claimed.real}/{name}" for name in claimed.owned] if claimed.is_folder else [claimed.real]
    return any(_within(other.real, place) for place in taken)


def _require_writable(new: Destination) -> None:
    """Try a write, and leave nothing behind: the run may yet be refused."""
    if not new.is_folder and (new.path.endswith("/") or storage.is_folder(new.path)):
        raise InputError(f"{new} is a folder. Name a file.")
    if new.is_folder and storage.file_id(new.path) is not None and not storage.is_folder(new.path):
        raise InputError(f"{new} is a file. Name a folder.")
    folder = new.real if new.is_folder else os.path.dirname(new.real)
    if s3.is_uri(folder):
        storage.write(probe := f"{folder}/.{uuid.uuid4().hex}.partial", [])
        with suppress(InputError, RunFailed):  # the keys may allow writing but not deleting
            storage.delete(probe)
        return
    if os.path.exists(new.real) and not os.access(new.real, os.W_OK):
        raise InputError(f"Cannot write {new}: it is read-only")
    with storage.local_errors(f"Cannot write {new}"):
        with suppress(FileNotFoundError):
            os.stat(new.real)  # raises for a name that is too long, or a loop of links
        while not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\0")
