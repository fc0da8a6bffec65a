"""From the files, folders and globs that a user names, to files."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from inferaudit.errors import DamagedFile, InputError
from inferaudit.runtime import arrays, storage
from inferaudit.runtime.storage import File

PathName = str | os.PathLike[str]
Paths = PathName | Sequence[PathName]
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True, slots=True)
class Match:
    file: File
    named: bool
    """Whether the user named this very file. One that a folder or a glob brought in may be unrelated."""


def names(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def expand(paths: Paths) -> list[Match]:
    """Each file once, in the order given. A path that matches nothing is refused: the answer would be partial."""
    found: dict[str, Match] = {}
    for path in names(paths):
        if file := storage.find(path):
            matches = [Match(file, True)]
        elif storage.is_folder(path):
            if not (matches := [Match(file, False) for file in storage.list_files(path)]):
                raise InputError(f"{path}: the folder holds no files")
        elif not (matches := [Match(file, False) for file in _glob(path)]):
            raise InputError(f"{path}: {'no file matches' if _WILDCARD.search(path) else 'no such file or folder'}")
        for match in matches:
            identity = storage.identity(match.file.uri)
            # Of two ways to one file, the one without a link has the name that says what the file is.
            if match.named or identity not in found or (not found[identity].named and _is_direct(match.file, path)):
                found[identity] = match
    return list(found.values())


def _is_direct(file: File, folder: str) -> bool:
    """Whether no link lies between a folder and a file under it."""
    return storage.identity(file.uri) == os.path.join(storage.identity(folder), os.path.relpath(file.path, folder))


def jsonl_files(paths: Paths, key: str) -> list[File]:
    """Every file that was named. Of those that a folder or a glob brought in: JSONL, and JSON records with `key`."""
    return [m.file for m in expand(paths) if m.named or _holds_records(m.file, key)]


def _holds_records(file: File, key: str) -> bool:
    if not (name := file.name.lower()).endswith(".json"):
        return name.endswith((".jsonl", ".ndjson"))
    try:
        text = arrays.as_lines(storage.head(file, 2**20)).lstrip().split(b"\n", 1)[0]
        first = json.loads(text)
    except (ValueError, RecursionError):
        return f'"{key}"'.encode() in text
    except DamagedFile:  # it may hold them, and its job reports the damage
        return True
    return isinstance(first, dict) and key in first


def _glob(pattern: str) -> list[File]:
    """Walks only what can match. A folder that matches is taken whole, as if the shell had expanded the pattern."""
    if not (wildcard := _WILDCARD.search(pattern)):
        return []
    folder = pattern[: pattern.rfind("/", 0, wildcard.start()) + 1]
    parts = [part for part in pattern[len(folder) :].split("/") if part]
    if "**" in parts[0]:
        files = storage.list_files(folder)
    else:
        files = storage.list_files(folder, recursive=False)
        for name in storage.list_folders(folder):
            if fnmatchcase(name, parts[0]):
                files += storage.list_files(folder + name)
    matching = (file for file in files if _matches(file.path[len(folder) :].split("/"), parts))
    return sorted(matching, key=lambda file: file.path)


def _matches(names: list[str], parts: list[str]) -> bool:
    if not parts or not names:
        return not parts
    if parts[0] == "**":
        return any(_matches(names[skip:], parts[1:]) for skip in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])
