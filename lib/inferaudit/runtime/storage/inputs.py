"""From the files, folders and globs that a user names, to files."""

from __future__ import annotations

import errno
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain

from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File, listing, objects, overlap
from inferaudit.text import printable

PathName = str | os.PathLike[str]
Paths = PathName | Sequence[PathName]
_WILDCARD = re.compile(r"[*?[]")
JSONL = (".jsonl", ".ndjson")
_DATA = (
    *JSONL,
    ".json",
    ".csv",
    ".tsv",
    ".log",
    ".txt",
    ".out",
    ".err",
    ".npy",
    ".safetensors",
    ".hiddens",
    ".parquet",
)
_NEVER_DATA = (".md", ".rst", ".pdf", ".html", ".png", ".jpg", ".svg", ".py", ".sh", ".ipynb", ".lock", ".pid", ".sock")
_ALIASES = ("latest", "latest-run", "current", "last")


@dataclass(frozen=True, slots=True)
class Match:
    file: File
    named: bool
    """Whether the user named this very file. One that a folder or a glob brought in may be unrelated."""


def names(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def is_address(name: str) -> bool:
    """Whether it names a running server, and not a file."""
    return name[:8].lower().startswith(("http://", "https://"))


def expand(
    paths: Paths, suffixes: tuple[str, ...] = _DATA, broken: list[str] | None = None, missing_ok: bool = False
) -> list[Match]:
    """List each file once, in the order given. A path that matches nothing is refused: the answer would be partial.

    So is a broken link that may have led to data: to a folder, or to a file with one of `suffixes`. A job that reports
    such links as findings passes `broken` to collect them.
    """
    matches: dict[str, Match] = {}
    preferences: dict[str, int] = {}
    for path in names(paths):
        if file := storage.find(path):
            matches[storage.identity(file.uri)] = Match(file, True)
            continue
        is_folder, lost = storage.is_folder(path), list[str]()
        if objects.is_uri(path):
            files = storage.list_files(path) if is_folder else list(map(storage.listed_object, _glob_objects(path)))
            entries, ranked = list[listing.FolderEntry](), ((file.uri, 0, file) for file in files)
        else:
            entries, lost = _local_entries(path, is_folder, suffixes)
            files, ranked = [], ((entry.real, listing.preference(entry), storage.listed(entry)) for entry in entries)
        if broken is not None:
            broken += lost
        elif lost:
            more = (
                f" Other broken links: {', '.join(lost[1:6])}{', ...' if len(lost) > 6 else ''}"
                if len(lost) > 1
                else ""
            )
            raise InputError(f"{lost[0]}: {storage.broken_link(lost[0])}{more}")
        if not (files or entries or lost or missing_ok):
            missing = "no file matches" if _WILDCARD.search(path) else "no such file or folder"
            raise InputError(f"{path}: {'the folder holds no files' if is_folder else missing}")
        for identity, preference, file in ranked:
            if identity not in matches or (not matches[identity].named and preference > preferences[identity]):
                matches[identity], preferences[identity] = Match(file, False), preference
    return list(matches.values())


def _local_entries(
    path: str, is_folder: bool, suffixes: tuple[str, ...]
) -> tuple[list[listing.FolderEntry], list[str]]:
    """The files under a folder or a glob, and the broken links that may have led to data."""
    if not is_folder and not _WILDCARD.search(path):
        return [], []
    folder, parts = (path, []) if is_folder else split_glob(path)
    files, links = [], dict[str, bool]()
    with storage.local_errors(path):
        for entry, matches in listing.glob(listing.top(folder, storage.absolute(folder)), parts):
            if entry.is_file:
                files.append(entry)
            elif entry.stat is None and "/." not in f"/{entry.path[len(folder) :]}":
                links[entry.path] = links.get(entry.path) or _may_be_data(entry, suffixes if matches else ())
    for link in sorted(link for link, is_data in links.items() if not is_data):
        logging.getLogger("inferaudit").warning(printable(f"{link}: warning: skipped a link that leads nowhere"))
    return listing.once_each(files), sorted(link for link, is_data in links.items() if is_data)


def _may_be_data(link: listing.FolderEntry, suffixes: tuple[str, ...]) -> bool:
    """Guess from its name whether a broken link led to data. A name without a known suffix may be a folder's."""
    name = File(link.path, link.uri, 0, "").name.lower()
    if name.endswith(_DATA + _NEVER_DATA):
        return name.endswith(suffixes)
    try:
        os.stat(link.uri)
    except OSError as error:
        if error.errno == errno.ELOOP:  # it never led to a folder
            return False
    return name not in _ALIASES


def split_glob(pattern: str) -> tuple[str, list[str]]:
    """The folder before the first wildcard, and the parts after it."""
    folder = pattern[: _WILDCARD.split(pattern)[0].rfind("/") + 1]
    return folder, [part for part in pattern[len(folder) :].split("/") if part]


def _glob_objects(pattern: str) -> list[File]:
    """Lists only what can match. A folder that matches is taken whole, as if the shell had expanded the pattern."""
    if not _WILDCARD.search(pattern):
        return []
    folder, parts = split_glob(pattern)
    if "**" in parts[0]:
        files = storage.list_objects(folder)
    else:
        files = storage.list_objects(folder, recursive=False)
        below = [folder + name for name in storage.list_folders(folder) if fnmatchcase(name, parts[0])]
        files += chain.from_iterable(overlap.each(storage.list_objects, below, is_remote=True))
    matching = (file for file in files if _matches(file.path[len(folder) :].split("/"), parts))
    return sorted(matching, key=lambda file: file.path)


def _matches(names: list[str], parts: list[str]) -> bool:
    if not parts or not names:
        return not parts
    if parts[0] == "**":
        return any(_matches(names[skip:], parts[1:]) for skip in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])
