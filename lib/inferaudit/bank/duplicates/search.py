"""The stages that turn duplicate samples into rows to repair."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from inferaudit.bank import file_tasks
from inferaudit.bank.checks.order import LengthOrder
from inferaudit.bank.checks.ranges import Ints
from inferaudit.bank.duplicates import openings, repeats
from inferaudit.bank.duplicates.fingerprints import Hashes
from inferaudit.bank.duplicates.repeats import MIN_DISTINCT, MIN_RUN, MIN_SHARD_ROWS, Copies, Repeat, RowReader, Suspect
from inferaudit.bank.duplicates.samples import MIN_COPIES, Duplicates
from inferaudit.bank.file_tasks import Pack
from inferaudit.bank.planning import packs
from inferaudit.bank.reading.pieces import Bank
from inferaudit.bank.scan import Marks, ScanOptions, within
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task

_ROWS_PER_TASK = 2**17
# A bank of one value is a fault from this many rows.
_MIN_CONSTANT_BANK = 16
_MAY_BE_BATCHES = (
    "the same rows open {:,} places, such as rows {} and {}. Hidden states do that after a shared system prompt. "
    "If each row stands for a whole text, a batch was written more than once."
)


@dataclass(frozen=True)
class _Search:
    """A search of one bank, in file order or, with `order`, in length order."""

    runner: Runner
    name: str
    bank: RowReader
    total: int
    order: LengthOrder | None = None

    def follow(self, suspects: list[Suspect], keep: Callable[[Repeat], bool]) -> list[Repeat]:
        """Compare the suspects, and follow the matches that are kept to both their ends."""
        matches: list[Repeat] = []
        reach = MIN_RUN
        while suspects:
            matches = [match for match in repeats.joined(matches + self._compare(suspects)) if keep(match)]
            reach *= 4
            suspects = [suspect for match in matches for suspect in repeats.beyond(match, reach, self.total)]
            matches = [match.closed() for match in matches]
        return sorted(matches, key=lambda match: (match.start, match.original))

    def _compare(self, suspects: list[Suspect]) -> list[Repeat]:
        suspects = sorted(suspects, key=lambda suspect: suspect.start)
        batches, tasks = np.cumsum([suspect.stop - suspect.start for suspect in suspects]) // _ROWS_PER_TASK, []
        for _, places in groupby(range(len(suspects)), batches.__getitem__):
            batch = [suspects[n] for n in places]
            bank = (
                self.bank if self.order else self.bank.holding(*(span for suspect in batch for span in suspect.spans))
            )
            call = (batch, bank, self.order)
            tasks.append(Task(self.name, repeats.compare, call, self.runner.shard_size, reusable=False))
        return [match for in_batch in self.runner.map("Comparing rows", tasks) for match in in_batch]

    def runs(self, prints: Hashes, positions: Ints) -> list[Repeat]:
        files = {} if self.order else self.bank.sizes()
        least = min(MIN_DISTINCT, max(MIN_SHARD_ROWS, min(files.values(), default=MIN_DISTINCT)))
        suspects = repeats.suspects_of(prints, positions, self.total, least)
        return [
            match
            for match in self.follow(suspects, lambda match: match.distinct >= MIN_SHARD_ROWS)
            if (match.rows >= MIN_RUN and match.distinct >= MIN_DISTINCT)
            or (match.original in files and files.get(match.start, match.rows + 1) <= match.rows)
        ]

    def tails(self, positions: Ints) -> list[Repeat]:
        """Find the runs of one value that end a file or the bank. `positions` are those of duplicate samples."""
        files = {0: self.total} if self.order else self.bank.sizes()
        ends = [first + rows for first, rows in files.items() if rows >= MIN_RUN]
        ends = np.intersect1d([*ends, self.total], positions + 1).tolist()
        suspects = [Suspect(max(1, end - MIN_RUN), end, 1) for end in ends if end > 1]
        tails = [
            match
            for match in self.follow(suspects, lambda match: match.distinct > 0)
            if (
                match.rows + 1 >= MIN_RUN and np.searchsorted(ends, match.start) < np.searchsorted(ends, match.stop + 1)
            )
            or match.rows + 1 == self.total >= _MIN_CONSTANT_BANK
        ]
        # If another constant run comes just before the tail, the corpus itself repeats each text many times.
        before = [Suspect(tail.original - MIN_RUN + 1, tail.original, 1) for tail in tails if tail.original >= MIN_RUN]
        usual = {
            match.stop for match in self.follow(before, lambda match: match.distinct > 0 and match.rows + 1 >= MIN_RUN)
        }
        return [tail for tail in tails if tail.original not in usual or tail.original in files]

    def around(self, frequent: dict[int, Copies]) -> dict[int, Repeat]:
        """For each row, the equal rows around its first and its last copy."""
        suspects = {
            value: Suspect(copies.last, copies.last + 1, copies.last - copies.first)
            for value, copies in frequent.items()
        }
        by_distance: dict[int, list[Repeat]] = {}
        for match in self.follow(list(suspects.values()), lambda match: match.distinct > 0):
            by_distance.setdefault(match.distance, []).append(match)
        return {
            value: match
            for value, suspect in suspects.items()
            for match in by_distance.get(suspect.distance, [])
            if match.start <= suspect.start < match.stop
        }


def find_repeats(
    runner: Runner,
    bank: Bank,
    setup: ScanOptions,
    scanned: Sequence[Pack],
    duplicates: list[Duplicates],
    order: LengthOrder | None,
) -> tuple[Marks, str]:
    """Return what to mark, and an example in words. `scanned` has the rows of each task of the scan."""
    if not (pairs := b"".join(group.pairs for group in duplicates)):
        return Marks(), ""
    sampled = np.frombuffer(pairs, np.uint64).reshape(-1, 2)
    prints, rows = sampled[np.argsort(sampled[:, 1])].T
    rows, search = rows.astype(np.int64), _Search(runner, bank.name, RowReader.of(bank.pieces), bank.rows)
    by_row = search.runs(prints, rows)
    frequent = _frequent_rows(search, setup, scanned, sorted({row for group in duplicates for row in group.frequent}))
    if not setup.lengths:  # with lengths, a row is a text and not a token
        starts = openings.sample_starts(by_row, search.bank)
        by_row = openings.without_openings(by_row, starts, search.bank)
        if openings.like_batches(starts) and not by_row:
            bank.findings.warn("shared_openings", _MAY_BE_BATCHES.format(len(starts), *sorted(starts)), bank.name)
        healthy = openings.in_openings(frequent, search.around(frequent), starts, search.bank)
        frequent = {value: copies for value, copies in frequent.items() if value not in healthy}
    by_row += search.tails(rows)
    examples = [_in_words(match.start, match.original, match.distance) for match in by_row[:1]]
    row_edges, key_edges = _edges(by_row), []
    if order and (left := ~within(rows, row_edges)).any():
        search, ranks = _Search(runner, bank.name, search.bank, search.total, order), order.ranks_of(rows[left])
        if by_rank := search.runs(prints[left], ranks) + search.tails(ranks):
            edges, first = _edges(by_rank), by_rank[0]
            wanted = [first.start, first.original, *(rank - n % 2 for n, rank in enumerate(edges))]
            start, original, *keys = order.keys_at(known := np.unique(wanted))[np.searchsorted(known, wanted)].tolist()
            key_edges = [key + n % 2 for n, key in enumerate(keys)]
            examples.append(f"in length order, {_in_words(start % bank.rows, original % bank.rows, first.distance)}")
    examples += [f"row {n.original}, which may itself be wrong, occurs {n.count:,} times" for n in frequent.values()]
    originals = [(value, copies.original) for value, copies in frequent.items()]
    return Marks([], row_edges, key_edges, originals), "".join(examples[:1])


def _in_words(start: int, original: int, distance: int) -> str:
    if distance == 1:
        return f"rows from {start} on all equal row {original}, which may itself be wrong"
    return f"rows from {start} on repeat those from {original} on"


def _edges(matches: list[Repeat]) -> list[int]:
    """The starts and stops, in turn, of the union of the copies."""
    edges: list[int] = []
    for match in sorted(matches, key=lambda match: match.start):
        if edges and match.start <= edges[-1]:
            edges[-1] = max(edges[-1], match.stop)
        else:
            edges += [match.start, match.stop]
    return edges


def _frequent_rows(
    search: _Search, setup: ScanOptions, scanned: Sequence[Pack], examples: list[int]
) -> dict[int, Copies]:
    """Count the copies of the example rows. Return those with too many, by ascending hash."""
    if not examples:
        return {}
    hashes = np.unique(search.bank.hashes(np.array(examples))).tolist()
    tasks = [file_tasks.counting(pack, hashes, setup.lengths) for pack in scanned]
    totals: dict[int, Copies] = {}
    with search.runner.stream("Counting copies", tasks) as counted:
        for later, first in zip(counted, packs.edges(scanned), strict=False):
            repeats.add_copies(totals, later, first)
    return {value: copies for value, copies in sorted(totals.items()) if copies.count >= MIN_COPIES}
