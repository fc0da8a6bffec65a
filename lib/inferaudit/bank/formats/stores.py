"""Formats that are a folder of files. One file stands for each Zarr store or Lance dataset, under the folder's path."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from inferaudit.kinds.bank_suffixes import ZARR_METADATA
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match

_LANCE_MANIFEST = re.compile(r".*/_versions/\d+\.manifest")
_LANCE_PART = re.compile(r"(_versions|_transactions|_deletions|_indices|_refs)/.*|data/.*\.lance|_latest\.manifest")
_ZARR_PART = re.compile(r"(.*/)?((c\.)?[\d.]+|c|zarr\.json|\.z(array|group|attrs|metadata))")


def is_zarr(file: File) -> bool:
    return file.uri.rpartition("/")[2] in ZARR_METADATA


def is_lance(file: File) -> bool:
    return file.uri.endswith(".manifest") and bool(_LANCE_MANIFEST.fullmatch(file.uri))


def is_store(file: File) -> bool:
    return is_zarr(file) or is_lance(file)


def parts(files: Sequence[File]) -> dict[str, File]:
    """Map the URI of each file in a store to the one file that represents that store."""
    tops: dict[str, File] = {}
    for file in files:
        if is_zarr(file):
            tops.setdefault(os.path.dirname(file.uri), replace(file, path=os.path.dirname(file.path) or "."))
        elif is_lance(file):
            path = os.path.dirname(os.path.dirname(file.path)) or "."
            tops.setdefault(os.path.dirname(os.path.dirname(file.uri)), replace(file, path=path))
    store_of = {}
    for file in files if tops else ():
        for slash in re.finditer("/", file.uri):  # the outermost store has the arrays of its groups
            top = tops.get(file.uri[: slash.start()])
            if top and (_ZARR_PART if is_zarr(top) else _LANCE_PART).fullmatch(file.uri[slash.end() :]):
                store_of[file.uri] = top
                break
    return store_of


def collapse(matches: list[Match]) -> list[Match]:
    if not (tops := parts([match.file for match in matches])):
        return matches
    return list(dict.fromkeys(Match(top, False) if (top := tops.get(m.file.uri)) else m for m in matches))
