"""The stages of a scan. A healthy bank is read once.

Whether a row is repeated or partly written depends on rows that other tasks read. So those are found after the first
pass, and a bank that has any is scanned again with them marked.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np

from inferaudit.bank import ranges, repeats
from inferaudit.bank.order import LengthOrder
from inferaudit.bank.partial import partial_rows
from inferaudit.bank.pieces import Bank
from inferaudit.bank.repeats import Copies, Duplicates, Rows, Run, Stretch
from inferaudit.bank.scan import Marks, Scan, Setup, within
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import Keyed, Task, keyed_task

_RANKS_PER_TASK = 2**17


@dataclass(frozen=True)
class Work:
    bank: Bank
    setup: Setup
    tasks: list[Task[Keyed[Scan]]]
    """Calls of `scan_rows`."""

    def with_setup(self, setup: Setup) -> Work:
        return Work(self.bank, setup, [replace(task, args=(*task.args[:2], setup)) for task in self.tasks])


def scan_banks(runner: Runner, banks: Sequence[Work]) -> list[Scan]:
    scans = _scan(runner, "Scanning", banks, shuffle := Shuffle())
    duplicates = _duplicates(runner, banks, shuffle)
    for number, work in enumerate(banks):
        if _fingerprints_collide(work.bank, duplicates[number]):
            again = work.with_setup(replace(work.setup, hash_whole_rows=True))
            _scan(runner, "Hashing whole rows", [again], shuffle := Shuffle())
            [duplicates[number]] = _duplicates(runner, [again], shuffle)
        marks, example = _marks(runner, work, scans[number], duplicates[number])
        if marks != Marks():
            again = work.with_setup(replace(work.setup, repeats=False, marks=marks))
            [scans[number]] = _scan(runner, "Marking rows to repair", [again], Shuffle())
            scans[number].repeat_example = example
    return scans


def _scan(runner: Runner, stage: str, banks: Sequence[Work], shuffle: Shuffle) -> list[Scan]:
    merged = [Scan() for _ in banks]
    tasks = [replace(task, args=(*task.args, n)) for n, work in enumerate(banks) for task in work.tasks]
    with runner.stream(stage, tasks, shuffle) as scans:
        for total, work in zip(merged, banks, strict=True):
            for scan in islice(scans, len(work.tasks)):
                total.merge(scan)
    return merged


def _duplicates(runner: Runner, banks: Sequence[Work], samples: Shuffle) -> list[list[Duplicates]]:
    """Return, for each bank, what each key of its samples shows."""
    duplicates: list[list[Duplicates]] = [[] for _ in banks]
    if keys := sorted(samples):
        tasks = [
            keyed_task(banks[n].bank.name, repeats.find_duplicates, [samples[n, key]], banks[n].setup.rows)
            for n, key in keys
        ]
        for (number, _), found in zip(keys, runner.map("Looking for repeats", tasks), strict=True):
            duplicates[number].append(found)
    return duplicates


def _fingerprints_collide(bank: Bank, duplicates: list[Duplicates]) -> bool:
    """Whether many unequal rows share fingerprints, as when the values are only +1 and -1."""
    if not (pairs := next((own.spot_checks for own in duplicates if own.spot_checks), None)):
        return False
    rows = np.unique(pairs)
    first, second = Rows.of(bank.pieces).hashes(rows)[np.searchsorted(rows, pairs)].T
    return bool((first != second).any())


def _marks(runner: Runner, work: Work, scan: Scan, duplicates: list[Duplicates]) -> tuple[Marks, str]:
    """Return what to mark, and an example of a repeat in words."""
    total, groups, order = work.setup.rows, scan.by_rank.groups, None
    if work.setup.lengths and total and groups[:, ranges.ROWS].sum() == total:
        order = LengthOrder(work.setup.lengths, groups[:, ranges.LENGTH].tolist(), groups[:, ranges.ROWS].tolist())
    last_rows = np.cumsum([piece.rows for piece in work.bank.pieces]) - 1
    partial = partial_rows(scan.tails, ranges.ranges_of(scan.by_row), ranges.ranges_of(scan.by_rank), order, last_rows)
    by_row, by_key = _repeated_runs(runner, work, b"".join(own.pairs for own in duplicates), order)
    frequent = _frequent_rows(runner, work, sorted({row for own in duplicates for row in own.frequent}))
    examples = [
        *(f"rows from {run.start} on repeat those from {run.original} on" for run in by_row[:1]),
        *(f"in length order, rows from {r.start % total} on repeat those from {r.original} on" for r in by_key[:1]),
        *(f"row {own.original}, which may itself be wrong, occurs {own.count:,} times" for own in frequent.values()),
    ]
    originals = [(value, copies.original) for value, copies in sorted(frequent.items())]
    return Marks(partial, _edges(by_row), _edges(by_key), originals), "".join(examples[:1])


def _repeated_runs(runner: Runner, work: Work, pairs: bytes, order: LengthOrder | None) -> tuple[list[Run], list[Run]]:
    """Return the runs in file order, and those in length order."""
    if not pairs:
        return [], []
    found, bank, total = np.frombuffer(pairs, np.uint64).reshape(-1, 2), Rows.of(work.bank.pieces), work.setup.rows
    prints, rows = found[np.argsort(found[:, 1])].T
    rows = rows.astype(np.int64)
    least = min(repeats.MIN_DISTINCT, max(repeats.MIN_SHARD_ROWS, min(piece.rows for piece in bank.pieces)))
    calls: list[tuple[object, ...]] = [
        (own, bank.holding((own.start, own.stop), (own.start - own.distance, own.stop - own.distance)))
        for own in repeats.stretches(prints, rows, total, least)
    ]
    by_row = _confirmed(runner, [Task(work.bank.name, repeats.confirm_in_file_order, call) for call in calls])
    if not order:
        return by_row, []
    left = ~within(rows, _edges(by_row))
    suspects = repeats.stretches(prints[left], order.ranks_of(rows[left]), total, repeats.MIN_DISTINCT)
    calls = [(own, bank, order) for own in _batches(suspects)]
    tasks = [Task(work.bank.name, repeats.confirm_in_length_order, call) for call in calls]
    return by_row, _confirmed(runner, tasks)


def _batches(suspects: list[Stretch]) -> list[list[Stretch]]:
    """Finding rows by rank takes a pass over the lengths, so one task compares many stretches."""
    batches = np.cumsum([own.stop - own.start for own in suspects]) // _RANKS_PER_TASK
    return [[suspects[n] for n in own] for _, own in groupby(range(len(suspects)), batches.__getitem__)]


def _confirmed(runner: Runner, tasks: list[Task[list[Run]]]) -> list[Run]:
    if not tasks:
        return []
    tasks = [replace(task, size=runner.shard_size, reusable=False) for task in tasks]
    runs = (run for own in runner.map("Comparing rows", tasks) for run in own)
    return sorted(runs, key=lambda run: (run.start, run.original))


def _edges(runs: list[Run]) -> list[int]:
    """The starts and stops, in turn, of the union of sorted runs."""
    edges: list[int] = []
    for run in runs:
        if edges and run.start <= edges[-1]:
            edges[-1] = max(edges[-1], run.stop)
        else:
            edges += [run.start, run.stop]
    return edges


def _frequent_rows(runner: Runner, work: Work, examples: list[int]) -> dict[int, Copies]:
    """Count the copies of the example rows. Return those with too many, by hash."""
    if not examples:
        return {}
    hashes = np.unique(Rows.of(work.bank.pieces).hashes(np.array(examples))).tolist()
    shared = (hashes, work.setup.lengths, work.setup.rows)
    tasks = [
        Task(task.label, repeats.count_copies, (*task.args[:2], *shared), task.size, reusable=task.reusable)
        for task in work.tasks
    ]
    found: dict[int, Copies] = {}
    with runner.stream("Counting copies", tasks) as counted:
        for later in counted:
            repeats.add_copies(found, later)
    return {value: copies for value, copies in sorted(found.items()) if copies.count >= repeats.MIN_COPIES}
