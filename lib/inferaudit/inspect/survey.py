"""Every file under the given paths, with its kind."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from inferaudit.bank.formats import read_header, stores
from inferaudit.bank.formats.access import MissingLibrary
from inferaudit.bank.reading.headers import Wanted
from inferaudit.inspect.scan import Identified
from inferaudit.inspect.tables import mark_tables
from inferaudit.kinds.bank_suffixes import DELTA_LOG
from inferaudit.results.detect import HEAD_BYTES, repeats
from inferaudit.runs.loading.given_paths import GivenPaths
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import expand
from inferaudit.split import split_by

FIRST_BYTES = 2**13
# A log may say little before its first statistics line. Such files, and unknown ones, share this much more reading.
_SECOND_LOOK_BYTES = 32 * 2**20
_MOST_HEADERS = 32
_COMMIT = re.compile(r"(|.*/)commits/[\w-]+\.parquet")
_CACHE = re.compile(r"(|.*/)features\.f16\.npy")

Look = Callable[[Sequence[File], int], Iterable[Identified]]
"""Applies `scan.look_at` to each file, with this many bytes."""


@dataclass(slots=True)
class Item:
    file: File
    seen: Identified
    folder: str | None
    """The given folder that holds it, with a closing slash. None if it was named, or matched by a glob."""
    whole: str = ""
    """The store or the cache that it is a part of."""

    @property
    def path(self) -> str:
        return self.file.path


def survey(paths: Sequence[str], look: Look, broken_links: list[str]) -> list[Item]:
    """Hidden files in a folder are left out, as the jobs leave them out."""
    matches = expand(paths, broken=broken_links)
    given = GivenPaths.of(paths, {match.file.path for match in matches if match.named})
    tops = stores.parts([match.file for match in matches])
    items = [
        Item(match.file, Identified("unknown"), None if match.named else given.folder_of(match.file.path))
        for match in matches
        if not given.is_hidden(match.file.path) or match.file.uri in tops
    ]
    _mark_stores(items)
    _mark_bank_folders(items, tops)
    loose = [item for item in items if not item.whole]
    _look(loose, look, FIRST_BYTES)
    doubtful = [item for item in loose if _may_say_more(item)]
    if doubtful and (size := min(HEAD_BYTES, _SECOND_LOOK_BYTES // len(doubtful))) > FIRST_BYTES:
        _look(doubtful, look, size)
    _mark_caches(loose)
    repeated = repeats([item.file for item in loose])
    mark_tables([item for item in loose if item.path not in repeated and not item.whole])
    _check_banks([item for item in loose if item.seen.kind == "bank"])
    for item in loose:
        if item.path in repeated and item.seen.kind in ("runs", "unknown"):
            item.seen = Identified("run_extras")
    return items


def _look(items: list[Item], look: Look, size: int) -> None:
    for item, seen in zip(items, look([item.file for item in items], size), strict=True):
        item.seen = seen


def _may_say_more(item: Item) -> bool:
    is_longer = item.file.size > FIRST_BYTES or bool(item.file.codec)
    return is_longer and item.seen.kind in ("unknown", "log", "metrics", "speculation")


def _mark_stores(items: list[Item]) -> None:
    for store in {match[1] for item in items if item.folder and (match := _COMMIT.fullmatch(item.path))}:
        for item in items:
            if item.path.startswith((f"{store}commits/", f"{store}data/")) or item.path == f"{store}store.json":
                item.seen, item.whole = Identified("store"), store.rstrip("/") or "."


def _mark_bank_folders(items: list[Item], tops: dict[str, File]) -> None:
    """The many files of a Zarr store, a Lance dataset or a Delta log need not be looked at."""
    for item in items:
        if top := tops.get(item.file.uri):
            item.seen, item.whole = Identified("bank"), top.path
        elif f"/{DELTA_LOG}/" in item.file.uri:
            item.seen, item.whole = Identified("bank"), item.path.rpartition(DELTA_LOG)[0].rstrip("/") or "."


def _mark_caches(items: list[Item]) -> None:
    """A cache is a bank with the manifest and the lengths that say how to repair it."""
    by_path = {item.path: item for item in items if item.folder}
    for match in filter(None, map(_CACHE.fullmatch, by_path)):
        parts = [os.path.join(match[1], name) for name in ("features.f16.npy", "manifest.json", "lengths.i32")]
        if all(part in by_path for part in parts):
            for part in parts:
                by_path[part].seen, by_path[part].whole = Identified("cache"), match[1].rstrip("/") or "."


def _check_banks(items: list[Item]) -> None:
    """A suffix does not tell features from labels or texts. Let `bank` read one header of each series of shards."""
    series = split_by((item for item in items if item.seen.format != "hiddens"), lambda i: re.sub(r"\d+", "0", i.path))
    for shards in series[:_MOST_HEADERS]:
        try:
            header = read_header(shards[0].file, Wanted(), check_sums=False)
        except MissingLibrary:  # `bank` will say what to install
            continue
        if header.is_raw or header.no_floats:
            for item in shards:
                item.seen = Identified("raw" if header.is_raw else "unknown")
