"""The tasks that read a bank's files, whose results a work directory keeps from night to night.

None of them knows where its files lie in the bank, or how large the bank is, so other files may come and go.
A result is kept until its file changes, or this module, or one that it imports.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from inferaudit.bank import formats
from inferaudit.bank.duplicates.repeats import Copies, count_copies
from inferaudit.bank.formats import stores
from inferaudit.bank.planning import beside
from inferaudit.bank.reading.headers import FileContents, Wanted
from inferaudit.bank.reading.pieces import RowSpan
from inferaudit.bank.scan import ScanOptions, ScanSummary, scan_rows
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Keyed, Task
from inferaudit.runtime.storage import File

R = TypeVar("R")
Pack = tuple[RowSpan, ...]
"""The consecutive rows of one task: a range of a large file, or many small files."""


def read_headers(runner: Runner, files: Sequence[File], wanted: Wanted) -> list[FileContents]:
    return _of_each(runner, "Reading headers", formats.read_header, files, wanted)


def describe(runner: Runner, files: Sequence[File]) -> list[beside.SideFile]:
    return _of_each(runner, "Reading ids and metadata", beside.describe, files)


def scanning(pack: Pack, setup: ScanOptions) -> Task[Keyed[ScanSummary]]:
    return _of_rows(scan_rows, pack, setup.lengths, setup)


def counting(pack: Pack, hashes: list[int], lengths: File | None) -> Task[dict[int, Copies]]:
    return _of_rows(count_copies, pack, lengths, hashes, lengths)


def reading_ids(files: Sequence[File], column: str) -> Task[Keyed[list[str]]]:
    from inferaudit.bank.checks.id_tables import read_ids

    return _task(files[0].path, read_ids, (tuple(files), column), files, sum(file.size for file in files), len(files))


def label_of(pack: Pack) -> str:
    last = f" to {pack[-1].piece.file.path}" if len(pack) > 1 else ""
    return f"{pack[0].piece.file.path} rows {pack[0].start}:{pack[0].stop}{last}"


def _of_each(runner: Runner, stage: str, function: Callable[..., R], files: Sequence[File], *args: Any) -> list[R]:
    if not runner.keeps_results:
        return list(map_files(runner, stage, function, files, *args))
    return runner.map(stage, [_task(file.path, function, (file, *args), [file]) for file in files])


def _of_rows(function: Callable[..., R], pack: Pack, lengths: File | None, *args: Any) -> Task[R]:
    files = [span.piece.file for span in pack] + ([lengths] if lengths else [])
    return _task(label_of(pack), function, (pack, *args), files, sum(span.size for span in pack))


def _task(
    label: str, function: Callable[..., R], args: tuple[Any, ...], files: Iterable[File], size: int = 0, opens: int = 1
) -> Task[R]:
    reads = tuple(files)
    reusable = not any(map(stores.is_store, reads))  # the file that stands for a store does not change with its chunks
    return Task(label, function, args, size, reusable=reusable, files=opens, reads=reads, code=__name__)
