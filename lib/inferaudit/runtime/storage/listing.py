"""Listing local folders. Links are followed, loops end, and links that lead nowhere are kept in view."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple


class FolderEntry(NamedTuple):
    path: str
    """As the user would spell it."""
    uri: str
    """Absolute."""
    real: str
    """Absolute, with links resolved."""
    linked: bool
    """Whether a link lies between the folder that was listed and this entry."""
    stat: os.stat_result | None
    """None for a link that leads nowhere."""

    @property
    def is_file(self) -> bool:
        return self.stat is not None and S_ISREG(self.stat.st_mode)

    @property
    def is_folder(self) -> bool:
        return self.stat is not None and S_ISDIR(self.stat.st_mode)


def top(path: str, uri: str) -> FolderEntry:
    """The folder at which a listing starts."""
    return FolderEntry(path, uri, os.path.realpath(uri), False, None)


def children(folder: FolderEntry) -> list[FolderEntry]:
    """List a folder's entries by name. A missing folder has none."""
    try:
        with os.scandir(folder.uri) as scan:
            items = sorted(scan, key=lambda item: item.name)
    except (FileNotFoundError, NotADirectoryError):
        return []
    entries, path, real = [], os.path.join(folder.path, ""), os.path.join(folder.real, "")
    for item in items:
        item.name.encode()  # raises UnicodeError for a name that no report could hold
        if item.is_symlink():
            stat = os.stat(item.path) if os.path.exists(item.path) else None
            entries.append(FolderEntry(path + item.name, item.path, os.path.realpath(item.path), True, stat))
            continue
        try:
            entries.append(
                FolderEntry(path + item.name, item.path, real + item.name, folder.linked, os.stat(item.path))
            )
        except FileNotFoundError:  # such as another writer's temporary file
            continue
    return entries


def walk(root: FolderEntry) -> Iterator[FolderEntry]:
    """Everything under a folder. Each folder is entered once, by its link-free name if it has one."""
    waiting, entered = deque([root]), set()
    while waiting:
        if (folder := waiting.popleft()).real in entered:
            continue
        entered.add(folder.real)
        for entry in children(folder):
            if not entry.is_folder:
                yield entry
            elif not os.path.join(root.real, "").startswith(os.path.join(entry.real, "")):  # else a loop
                yield entry
                (waiting.append if entry.linked else waiting.appendleft)(entry)


def glob(folder: FolderEntry, parts: Sequence[str]) -> Iterator[tuple[FolderEntry, bool]]:
    """Yield what matches, and all under it. False marks a broken link that would match only if it were a folder."""
    if not parts or list(parts) == ["**"]:
        yield from ((entry, True) for entry in walk(folder))
    elif parts[0] == "**":
        yield from glob(folder, parts[1:])
        for entry in walk(folder):
            if entry.is_folder:
                yield from glob(entry, parts[1:])
            elif entry.stat is None:
                yield entry, False
    else:
        for entry in children(folder):
            if not fnmatchcase(os.path.basename(entry.path), parts[0]):
                continue
            if entry.is_folder:
                yield from glob(entry, parts[1:])
            elif len(parts) == 1 or entry.stat is None:
                yield entry, len(parts) == 1


def once_each(entries: Sequence[FolderEntry]) -> list[FolderEntry]:
    """Keep one name for each file, in order of path."""
    chosen: dict[str, FolderEntry] = {}
    for entry in entries:
        if (other := chosen.setdefault(entry.real, entry)) is not entry and preference(entry) > preference(other):
            chosen[entry.real] = entry
    return sorted(chosen.values(), key=lambda entry: entry.path)


def preference(entry: FolderEntry) -> int:
    """Prefer the link-free name, unless only the link has a suffix, as in a cache of blobs: jobs choose by suffix."""
    return 2 * bool(os.path.splitext(entry.path)[1]) + (not entry.linked)
