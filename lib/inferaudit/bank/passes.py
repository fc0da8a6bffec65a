"""The stages of a scan. A healthy bank is read once.

Whether a row is repeated or partly written depends on rows that other tasks read. So those are found after the first
pass, and a bank that has any is scanned again with them marked. With a work directory, only
the tasks that have such rows run again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from inferaudit.bank import file_tasks
from inferaudit.bank.checks import ranges
from inferaudit.bank.checks.order import LengthOrder
from inferaudit.bank.checks.partial import partial_rows
from inferaudit.bank.duplicates import samples
from inferaudit.bank.duplicates.repeats import RowReader
from inferaudit.bank.duplicates.samples import Duplicates
from inferaudit.bank.duplicates.search import find_repeats
from inferaudit.bank.file_tasks import Pack
from inferaudit.bank.planning import packs
from inferaudit.bank.reading.pieces import Bank
from inferaudit.bank.scan import SAMPLES, Marks, ScanOptions, ScanSummary
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task


@dataclass(frozen=True)
class Work:
    bank: Bank
    setup: ScanOptions
    packs: list[Pack]

    def tasks(self) -> list[Task[Keyed[ScanSummary]]]:
        return [file_tasks.scanning(pack, self.setup) for pack in self.packs]


def scan_banks(runner: Runner, banks: Sequence[Work]) -> list[ScanSummary]:
    scans = _scan(runner, "Scanning", banks, [task for work in banks for task in work.tasks()], shuffle := Shuffle())
    duplicates = _duplicates(runner, banks, shuffle)
    for number, work in enumerate(banks):
        if _fingerprints_collide(work.bank, duplicates[number]):
            again = replace(work, setup=replace(work.setup, hash_whole_rows=True))
            _scan(runner, "Hashing whole rows", [again], again.tasks(), shuffle := Shuffle())
            [duplicates[number]] = _duplicates(runner, [again], shuffle)
        marks, example = _marks(runner, work, scans[number], duplicates[number])
        if marks != Marks():
            [scans[number]] = _scan(runner, "Marking rows to repair", [work], _marking(runner, work, marks), Shuffle())
            scans[number].repeat_example = example
    return scans


def _marking(runner: Runner, work: Work, marks: Marks) -> list[Task[Keyed[ScanSummary]]]:
    tasks = []
    for pack, rows in zip(work.packs, pairwise(packs.edges(work.packs)), strict=True):
        task_marks = marks.of_rows(*rows)
        is_kept = runner.keeps_results and task_marks == Marks()  # from the first pass
        tasks.append(
            file_tasks.scanning(pack, work.setup if is_kept else replace(work.setup, repeats=False, marks=task_marks))
        )
    return tasks


def _scan(
    runner: Runner, stage: str, banks: Sequence[Work], tasks: list[Task[Keyed[ScanSummary]]], shuffle: Shuffle
) -> list[ScanSummary]:
    merged = [ScanSummary() for _ in banks]
    with runner.stream(stage, tasks, shuffle) as scans:
        for total, work in zip(merged, banks, strict=True):
            *firsts, rows = packs.edges(work.packs)
            for first, scan in zip(firsts, scans, strict=False):
                scan.place(first, rows)
                total.merge(scan)
    return merged


def _duplicates(runner: Runner, banks: Sequence[Work], scanned: Shuffle) -> list[list[Duplicates]]:
    """Group each bank's samples by fingerprint, and return the duplicates of each group."""
    duplicates: list[list[Duplicates]] = [[] for _ in banks]
    sorting, start = [], 0
    for number, work in enumerate(banks):
        edges = packs.edges(work.packs)
        for part in scanned.in_parts(SAMPLES, range(start, start + len(work.packs))):
            args = edges[part.tasks.start - start : part.tasks.stop - start], edges[-1], number
            sorting.append(keyed_task(work.bank.name, _samples_by_key, [part], *args, reusable=False))
        start += len(work.packs)
    _, sampled = runner.shuffle("Sorting samples", sorting)
    if keys := sorted(sampled):
        tasks = [
            keyed_task(banks[n].bank.name, samples.find_duplicates, [sampled[n, key]], reusable=False)
            for n, key in keys
        ]
        for (number, _), of_key in zip(keys, runner.map("Looking for repeats", tasks), strict=True):
            duplicates[number].append(of_key)
    return duplicates


def _samples_by_key(tables: list[pa.Table], firsts: list[int], bank_rows: int, bank: int) -> Keyed[None]:
    return Keyed(None, {(bank, key): table for key, table in samples.tables_by_key(tables, firsts, bank_rows).items()})


def _fingerprints_collide(bank: Bank, duplicates: list[Duplicates]) -> bool:
    """Whether unequal rows share fingerprints, as when they share most columns or their values are only +1 and -1."""
    if not (crowds := [rows for group in duplicates for rows in group.spot_checks]):
        return False
    rows = np.unique(crowds)
    hashes = RowReader.of(bank.pieces).hashes(rows)[np.searchsorted(rows, crowds)]
    return bool((hashes != hashes[:, :1]).any())


def _marks(runner: Runner, work: Work, scan: ScanSummary, duplicates: list[Duplicates]) -> tuple[Marks, str]:
    """Return what to mark, and an example of a repeat in words."""
    total, groups, order = work.bank.rows, scan.by_rank.groups, None
    if work.setup.lengths and total and groups[:, ranges.ROWS].sum() == total:
        order = LengthOrder(work.setup.lengths, groups[:, ranges.LENGTH].tolist(), groups[:, ranges.ROWS].tolist())
    last_rows = np.cumsum([piece.rows for piece in work.bank.pieces]) - 1
    partial = partial_rows(scan.tails, ranges.ranges_of(scan.by_row), ranges.ranges_of(scan.by_rank), order, last_rows)
    marks, example = find_repeats(runner, work.bank, work.setup, work.packs, duplicates, order)
    return replace(marks, partial=partial), example
