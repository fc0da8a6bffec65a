"""The files, folders and globs that the user named, and which of them each file came from."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from inferaudit.runtime import storage


@dataclass(frozen=True)
class GivenPaths:
    paths: Sequence[str]
    files: Collection[str]
    """The paths that name one file."""
    folders: dict[str, str | None]
    """Each folder with a closing slash, and the `name` of its runs."""
    glob_starts: Sequence[str]

    @classmethod
    def of(cls, paths: Sequence[str], files: Collection[str]) -> GivenPaths:
        others = sorted(set(paths).difference(files), key=lambda path: (-len(path), path))
        folders = _folder_names([os.path.join(path, "") for path in others if storage.is_folder(path)])
        globs = [re.split(r"[*?[]", path)[0] for path in others if os.path.join(path, "") not in folders]
        return cls(paths, files, folders, globs)

    def folder_of(self, path: str) -> str | None:
        """Return the innermost given folder that holds a path."""
        end = len(path)
        while (end := path.rfind("/", 0, end)) >= 0:
            if (folder := path[: end + 1]) in self.folders:
                return folder
        return None

    def name_of(self, path: str) -> str | None:
        return self.folders.get(self.folder_of(path) or "")

    def root_of(self, path: str) -> str:
        """Return the outermost folder of a path whose name may state settings, such as `mns64`."""
        if path in self.files:
            return os.path.dirname(path)
        return self.folder_of(path) or next((start for start in self.glob_starts if path.startswith(start)), "")

    def is_hidden(self, path: str) -> bool:
        """Whether a folder brought in a hidden file, such as an editor's or a notebook's copy."""
        folder = None if path in self.files else self.folder_of(path)
        return folder is not None and "/." in f"/{path.removeprefix(folder)}"


def _folder_names(folders: Sequence[str]) -> dict[str, str | None]:
    """Name each of several folders by as many of its path's last parts as tell it from the others."""
    parts = {folder: tuple(filter(None, storage.absolute(folder).split("/"))) for folder in folders}
    distinct = set(parts.values())
    if len(distinct) < 2:
        return dict.fromkeys(folders)
    endings = Counter(path[start:] for path in distinct for start in range(len(path)))
    return {
        folder: "/".join(next((path[n:] for n in reversed(range(len(path))) if endings[path[n:]] == 1), path)) or "/"
        for folder, path in parts.items()
    }
