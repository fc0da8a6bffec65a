"""The few paths that give a command the files that it should read, and none that would spoil its answer."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from inferaudit.inspect.survey import Item
from inferaudit.split import grouped

_MOST_NAMED = 4


def _shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071  by characters, since a URI or a part of a name is wanted


def shared_folder(items: Sequence[Item]) -> str:
    """With a closing slash, or empty."""
    start = _shared_start([item.path for item in items])
    return start[: start.rfind("/") + 1]


def by_subfolder(items: Sequence[Item]) -> tuple[list[Item], list[list[Item]]]:
    """Split items into those in their shared folder itself, and those under each of its subfolders."""
    start = len(shared_folder(items))
    groups = grouped(items, lambda item: item.path[start : item.path.find("/", start) + 1])
    return groups.pop("", []), list(groups.values())


def as_argument(folder: str) -> str:
    return folder.rstrip("/") or folder


def cover(wanted: Sequence[Item], unwanted: Sequence[Item] = ()) -> list[str]:
    paths = []
    for folder, items in grouped(wanted, lambda item: item.folder).items():
        paths += _cover(items, [item.path for item in unwanted]) if folder else [item.path for item in items]
    return paths


def _cover(wanted: list[Item], unwanted: list[str]) -> list[str]:
    if len(wanted) == 1:
        return [wanted[0].path]
    folder = shared_folder(wanted)
    if not (unwanted := [path for path in unwanted if path.startswith(folder)]):
        return [as_argument(folder)]
    direct, below = by_subfolder(wanted)
    paths = [item.path for item in direct]
    if len(paths) > _MOST_NAMED:
        alike = grouped(direct, lambda item: re.sub(r"\d+", "0", item.path))
        paths = _glob(direct, unwanted) or [
            p for items in alike.values() for p in _glob(items, unwanted) or _named(items)
        ]
    return paths + [path for items in below for path in _cover(items, unwanted)]


def _named(items: list[Item]) -> list[str]:
    return [item.path for item in items]


def _glob(items: list[Item], unwanted: list[str]) -> list[str] | None:
    """One pattern for files of one folder, if it brings in no unwanted file."""
    start = _shared_start(paths := _named(items))
    end = _shared_start([path[len(start) :][::-1] for path in paths])[::-1]
    if len(items) == 1 or re.search(r"[*?[]", start + end):
        return None
    return None if any(fnmatchcase(path, f"{start}*{end}") for path in unwanted) else [f"{start}*{end}"]
