"""Finding inputs: by name, on a pipe, or under a folder."""

from __future__ import annotations

import os
import re
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from stat import S_ISFIFO

from inferaudit.errors import InputError
from inferaudit.runtime import scope
from inferaudit.runtime.storage import listing, objects
from inferaudit.runtime.storage.files import (
    File,
    absolute,
    file_id,
    local_errors,
    local_file,
    local_stat,
    stat,
)


def find(path: str) -> File | None:
    """Find an input. Refuses a broken link, and a file that an output would replace. Copies a pipe or `-` to disk."""
    run, source = scope.current(), "/dev/stdin" if path == "-" else path
    if run and run.existing and (claimed := run.existing.get(file_id(source))):
        claimed.refuse_input(path)
    if objects.is_uri(path):
        return stat(path)
    if run and (path == "-" or _is_pipe(path)):
        return _spooled(path, run)
    if (file := stat(path)) is None and os.path.islink(uri := absolute(path)) and not os.path.exists(uri):
        raise InputError(f"{path}: {broken_link(path)}")
    return file


def broken_link(path: str) -> str:
    return f"a link to {os.readlink(absolute(path))}, which is missing. Restore it, or remove the link."


def _is_pipe(path: str) -> bool:
    """Whether it is a pipe, or is named by its descriptor: a worker could not open that name."""
    if (info := local_stat(path)) is None:
        return False
    by_descriptor = path == "/dev/stdin" or re.fullmatch(r"(/dev|/proc/self)/fd/\d+", path) is not None
    return S_ISFIFO(info.st_mode) or by_descriptor


def _spooled(path: str, run: scope.Scope) -> File:
    """Copy a pipe to a temporary file, because it can be read only once and jobs read by ranges."""
    standard = path in ("-", "/dev/stdin", "/dev/fd/0")
    if (key := "-" if standard else absolute(path)) not in run.pipes:
        copy = os.path.join(run.cleanup.enter_context(scope.temporary_folder()), os.path.basename(path))
        with (
            local_errors(f"Copying {path} to {copy}"),
            nullcontext(sys.stdin.buffer) if standard else open(key, "rb") as source,
            open(copy, "wb") as sink,
        ):
            shutil.copyfileobj(source, sink)
        run.pipes[key] = local_file(path, copy, os.stat(copy))
    return replace(run.pipes[key], path=path)


def listed(entry: listing.FolderEntry) -> File:
    """Make an input of a file that a local folder or a glob brought in."""
    assert entry.stat is not None
    _check_listed(entry.path, (entry.stat.st_dev, entry.stat.st_ino))
    return local_file(entry.path, entry.uri, entry.stat)


def _check_listed(path: str, key: object) -> None:
    if (run := scope.current()) and (claimed := run.existing.get(key)):
        claimed.refuse_input(path, listed=True)


def list_files(folder: str, recursive: bool = True) -> list[File]:
    """List each file under a folder once, by path. Refuses a broken link that is not hidden."""
    if objects.is_uri(folder):
        files = list_objects(folder, recursive)
        return [listed_object(file) for file in files]
    root = absolute(folder)
    with local_errors(folder):
        entries = list((listing.walk if recursive else listing.children)(listing.top(folder, root)))
    for entry in entries:
        if entry.stat is None and "/." not in f"/{entry.path[len(folder) :]}":
            raise InputError(f"{entry.path}: {broken_link(entry.path)}")
    return [listed(entry) for entry in listing.once_each([entry for entry in entries if entry.is_file])]


def listed_object(file: File) -> File:
    """Make an input of an object that a remote folder or glob brought in."""
    _check_listed(file.path, file.uri)
    return file


def list_objects(folder: str, recursive: bool = True) -> list[File]:
    uri = absolute(folder)
    states, _ = objects.store(uri).list_folder(uri, recursive)
    return [File(os.path.join(folder, name.lstrip("/")), f"{uri}/{name}", *states[name]) for name in sorted(states)]


def _names(folder: str, of_folders: bool) -> list[str]:
    if objects.is_uri(folder):
        states, folders = objects.store(folder).list_folder(absolute(folder), recursive=False)
        return sorted(folders if of_folders else states)
    root = absolute(folder)
    with local_errors(folder):
        if os.path.islink(root) and not os.path.exists(root):
            raise InputError(f"{folder}: {broken_link(folder)}")
        entries = listing.children(listing.top(folder, root))
    return [os.path.basename(entry.path) for entry in entries if entry.is_folder == of_folders]


def list_names(folder: str) -> list[str]:
    """The names of the files directly under a folder, broken links included."""
    return _names(folder, of_folders=False)


def list_folders(folder: str) -> list[str]:
    """The names of the folders directly under one."""
    return _names(folder, of_folders=True)
