"""Which files are shards of one bank, and which shards are missing, told from their names and row counts."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, chain, groupby, pairwise, takewhile

from inferaudit.findings import Findings

# What HF datasets, Spark and pyarrow put in a name to make it unique.
HASH = re.compile(r"(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{16,})(?![0-9a-z])")
# The digits of a type (f16, bf16, int8) and the N of "-of-N" are no shard numbers.
_DIGITS = re.compile(r"(?<![a-z])(?:b?f|fp|b?float|u?int|[iu])(?:8|16|32|64)(?!\d)|[-_]of[-_]\d+|(\d+)", re.IGNORECASE)
_TOTAL = re.compile(r"[-_]of[-_](\d+)", re.IGNORECASE)
_LOOKS_NUMBERED = re.compile(r"(?:^|[-_.]|shard|part|chunk)\*(?:[-_]of[-_]\d+|\.\w+$)", re.IGNORECASE)
_RANGE_SEPARATOR = re.compile(r"[-_]{1,2}|[-_]?(?:to|end)[-_]?|\.\.", re.IGNORECASE)
_WRITER = r"(?:rank|shard|part|partition|chunk|worker|gpu|node|proc|process|split|batch|bucket|task|job|rows)"
# In a partitioned dataset, a Spark task that has no rows for a partition writes no file there.
_SPARK_PARTITION = re.compile(r"=[^/]*/part-\*-\?")
_AFTER_WRITER = re.compile(rf"(?<![a-z]){_WRITER}(?:_?(?:id|idx|index))?[-_=.]?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ShardFile:
    path: str
    rows: int | None
    """None if its header cannot be read."""
    named: bool
    table: str | None = None
    """The folder of the table whose log lists it. Its name then says nothing."""


@dataclass
class ShardSeries:
    """The shards of one bank in order, or a file on its own."""

    folder: str
    pattern: str | None
    """The path below `folder`, with * for each number that counts. None for a file on its own."""
    members: list[int]
    """Indexes into the shards that were given."""
    findings: Findings = field(default_factory=Findings)
    may_have_empty_shards: bool = False
    """Whether its writer is known to save shards with no rows."""


@dataclass(slots=True)
class _Name:
    index: int
    shard: ShardFile
    between: tuple[str, ...]
    """The path's text around its numbers, with ? in place of a hash."""
    numbers: tuple[str, ...]

    def values(self, places: Sequence[int]) -> tuple[int, ...]:
        return tuple([int(self.numbers[place]) for place in places])

    def total(self, places: Sequence[int]) -> int | None:
        """Return the N of an "-of-N" after these numbers."""
        return int(stated[1]) if (stated := _TOTAL.match(self.between[places[-1] + 1])) else None

    def masked(self, places: Sequence[int]) -> str:
        numbers = ["*" if place in places else number for place, number in enumerate(self.numbers)]
        return "".join(chain.from_iterable(zip(self.between, [*numbers, ""], strict=True)))


_Counter = tuple[int, ...]
"""Which of a name's numbers count the shards: one, or the two ends of a range."""


@dataclass(frozen=True, slots=True)
class _Entry:
    """A numbered file, or a numbered folder with the rows of all its files."""

    numbers: tuple[int, ...]
    rows: int | None
    path: str


@lru_cache(maxsize=64)
def _split(text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the text around the numbers, and the numbers."""
    between, numbers, end = [], [], 0
    for digits in _DIGITS.finditer(text):
        if digits[1]:
            between.append(text[end : digits.start()])
            numbers.append(digits[1])
            end = digits.end()
    return (*between, text[end:]), tuple(numbers)


def _group_alike(shards: Sequence[ShardFile]) -> dict[tuple[str, ...], list[_Name]]:
    """Group paths that differ only in their numbers."""
    groups: dict[tuple[str, tuple[str, ...]], list[_Name]] = {}
    totals: defaultdict[str, set[str]] = defaultdict(set)
    for index, shard in enumerate(shards):
        folder, slash, base = shard.path.rpartition("/")
        (outer, outer_numbers), (inner, numbers) = _split(folder + slash), _split(HASH.sub("?", base))
        between = (*outer[:-1], outer[-1] + inner[0], *inner[1:])
        if not (names := groups.setdefault((folder, between), [])):
            totals[folder].update(_TOTAL.findall(base))
        names.append(_Name(index, shard, between, outer_numbers + numbers))
    alike: defaultdict[tuple[str, ...], list[_Name]] = defaultdict(list)
    for (folder, between), names in groups.items():
        # Each numbered folder may state its own total. Two totals in one folder are two banks.
        alike[between if len(totals[folder]) > 1 else tuple(_TOTAL.sub("-of-0", text) for text in between)] += names
    return alike


def find_series(shards: Sequence[ShardFile], expected_rows: int | None = None) -> Iterator[ShardSeries]:
    for between, names in _group_alike(shards).items():
        counters = _counters(between, names)
        places = [place for counter in counters for place in counter]
        # A number that only repeats a counter, as in rank3/emb_rank3_0.npy, does not tell banks apart.
        places += [
            place
            for place in range(len(between) - 1)
            if place not in places and _varies(names, place) and any(_same(names, place, other) for other in places)
        ]
        others = [place for place in range(len(between) - 1) if place not in places and _varies(names, place)]
        by_bank: defaultdict[tuple[str, ...], list[_Name]] = defaultdict(list)
        for name in sorted(names, key=lambda name: tuple(map(int, name.numbers))):
            by_bank[tuple([name.numbers[place] for place in others])].append(name)
        for bank_names in by_bank.values():
            yield _series(bank_names[0].masked(places), bank_names, counters, expected_rows)


def _varies(names: list[_Name], place: int) -> bool:
    return any(name.numbers[place] != names[0].numbers[place] for name in names)


def _same(names: list[_Name], place: int, other: int) -> bool:
    return all(name.values([place]) == name.values([other]) for name in names)


def _counters(between: tuple[str, ...], names: list[_Name]) -> list[_Counter]:
    """Choose the numbers that count shards, outermost first. Any other (a layer, a date) tells banks apart."""
    count = len(between) - 1
    in_file = max((place for place, text in enumerate(between) if "/" in text), default=0)
    candidates: list[_Counter] = []
    place = 0
    while place < count:
        is_pair = place + 1 < count and _RANGE_SEPARATOR.fullmatch(between[place + 1])
        candidates.append((place, place + 1) if is_pair and _is_range(names, place) else (place,))
        place += len(candidates[-1])
    last = max(
        (counter for counter in candidates if counter[0] >= in_file),
        key=lambda counter: (
            _varies(names, counter[0]),
            len(counter),
            bool(_TOTAL.match(between[counter[-1] + 1])),
            counter,
        ),
        default=None,
    )
    outer = [
        counter
        for counter in candidates
        if counter != last and _varies(names, counter[0]) and _counts_writers(between, names, counter)
        if counter[0] < in_file or (last and counter < last and not _same(names, counter[0], last[0]))
    ]
    if last is None or (outer and not _varies(names, last[0]) and not _TOTAL.match(between[last[-1] + 1])):
        return outer
    return [*outer, last]


def _is_range(names: list[_Name], place: int) -> bool:
    """Whether two neighbouring numbers are a range: it is as long as the file, or the next one follows on."""
    ranges = [name.values([place, place + 1]) for name in names]
    if any(start > stop for start, stop in ranges):
        return False
    starts, stops = ({pair[end] for pair in ranges} for end in (0, 1))
    fits = sum(
        stop > start + 1 and name.shard.rows in {stop - start, stop - start + 1}
        for name, (start, stop) in zip(names, ranges, strict=True)
    )
    follows = any(stop > start + 1 and {stop, stop + 1} & starts for start, stop in ranges)
    return 2 * fits >= len(names) or (follows and len(starts) == len(stops) == len(set(ranges)))


def _counts_writers(between: tuple[str, ...], names: list[_Name], counter: _Counter) -> bool:
    """True for rank0/, part=3/ and 0/, 1/, 2/. False for layer_3/, and for settings such as chunk_256/, chunk_512/."""
    before, after = between[counter[0]], between[counter[-1] + 1]
    if len(counter) == 2 or _TOTAL.match(after):
        return True
    numbers = {name.values(counter)[0] for name in names}
    if before.rpartition("/")[2] == "" and after.startswith("/"):
        return min(numbers) <= 1 and max(numbers) < 2 * len(numbers)
    return bool(_AFTER_WRITER.search(before)) and (
        min(numbers) <= 1 or any(number + 1 in numbers for number in numbers)
    )


def _series(pattern: str, names: list[_Name], counters: list[_Counter], expected_rows: int | None) -> ShardSeries:
    first = names[0]
    shared = takewhile(
        lambda pair: pair[0] == pair[1], zip(pattern.split("/"), first.masked([]).split("/")[:-1], strict=False)
    )
    folder = os.path.dirname("".join(part + "/" for part, _ in shared)) or "."
    series = ShardSeries(folder, pattern.removeprefix(folder + "/"), [name.index for name in names])
    if len(names) == 1:
        masked = first.masked(counters[-1]) if counters else ""
        if first.shard.named or not _LOOKS_NUMBERED.search(os.path.basename(masked)):
            return ShardSeries(os.path.dirname(first.shard.path) or ".", None, series.members)
    series.may_have_empty_shards = "part-*-?" in pattern  # Spark
    for depth, counter in enumerate(counters):
        above = [place for outer in counters[:depth] for place in outer]
        # The numbers either start again in each folder, or go on across the folders.
        goes_on = not above or (
            len({name.values(counter) for name in names}) == len({name.values([*above, *counter]) for name in names})
            and len({name.total(counter) for name in names}) == 1
        )
        groups: defaultdict[tuple[int, ...], list[_Name]] = defaultdict(list)
        for name in sorted(names, key=lambda name: name.values(counter)):
            groups[() if goes_on else name.values(above)].append(name)
        is_last = depth == len(counters) - 1
        for group in groups.values():
            where = group[0].masked([place for inner in counters[0 if goes_on else depth :] for place in inner])
            entries = list(_entries(group, counter, is_last))
            _check(entries, group[0].total(counter), expected_rows, where, in_group := Findings())
            may_skip = _SPARK_PARTITION.search(group[0].masked(counter))
            series.findings.merge(in_group.as_warnings() if may_skip else in_group)
        if is_last and goes_on:
            series.members = [name.index for name in groups[()]]
    return series


def _entries(names: list[_Name], counter: _Counter, is_last: bool) -> Iterator[_Entry]:
    """Merge the files of a folder, and those that differ only in a hash: several writes to one dataset."""
    for _, run in groupby(names, lambda name: name.numbers if is_last else name.values(counter)):
        members = list(run)
        rows = [name.shard.rows for name in members if name.shard.rows is not None]
        yield _Entry(
            members[0].values(counter), sum(rows) if len(rows) == len(members) else None, members[0].shard.path
        )


def _check(entries: list[_Entry], total: int | None, expected_rows: int | None, where: str, findings: Findings) -> None:
    if len(entries[0].numbers) == 2:
        _check_ranges(entries, where, findings)
        return
    numbers, rows = [entry.numbers[0] for entry in entries], [entry.rows or 0 for entry in entries]
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    fits = sum(step == count for step, count in zip(steps, rows, strict=False))
    if total is not None and total == sum(rows) and total > max(numbers) >= 2 * len(numbers):
        total = None  # emb_2000_of_8000 counts rows
    if total is None and set(rows) == {1} and len(steps) >= 4 and 2 * steps.count(1) < len(steps):
        message = "the numbers were taken for the ids of items, so a lost file would not show: use --expect-rows."
        findings.warn("ambiguous_shard_numbers", message, where)
        return
    # Shards of hidden states may be named by their first text, and a text has many rows.
    # A common step below 16 is more likely to mean that shards were lost.
    step = math.gcd(*numbers)
    if (
        total is None
        and not fits
        and step >= 16
        and step in steps
        and len(set(rows[:-1])) > 1
        and min(rows[:-1]) > step
    ):
        message = f"the numbers were taken to go up by {step}. If they count shards, most are missing."
        findings.warn("ambiguous_shard_numbers", message, where)
        counted = [_Entry((entry.numbers[0] // step,), entry.rows, entry.path) for entry in entries]
        _check_indexes(counted, None, where, findings, step)
        return
    if total is not None or not steps or 1 in steps or not (fits or 2 * max(steps) >= max(*rows, 20)):
        _check_indexes(entries, total, where, findings)
        return
    # With equal shards, names by last row look just like names by first row with the first shard lost.
    by_last_row = any(numbers == [stop - less for stop in accumulate(rows)] for less in (0, 1))
    if by_last_row and (fits < len(steps) or expected_rows == sum(rows)):
        return
    if fits == len(steps) and max(steps) < 10:
        message = "the numbers were taken as first rows. If they count shards, some are missing: use --expect-rows."
        findings.warn("ambiguous_shard_numbers", message, where)
    stops = [None if entry.rows is None else entry.numbers[0] + entry.rows for entry in entries]
    hint = f". If each name gives a shard's last row, add --expect-rows {sum(rows)}." if by_last_row else ""
    _check_coverage(entries, stops, where, findings, hint)


def _check_indexes(entries: list[_Entry], total: int | None, where: str, findings: Findings, step: int = 1) -> None:
    def missing(start: int, stop: int) -> None:
        if start < stop:
            low, high = start * step, (stop - 1) * step
            which = f"shard {low} is" if low == high else f"shards {low} to {high} are"
            hint = ". If the file is no shard, name it on its own." if len(entries) == 1 else ""
            findings.error("missing_shard", f"{which} missing{hint}", where)

    first = min(entries[0].numbers[0], 1)
    # With a stated total, a lost shard 0 shows as a missing last shard.
    if entries[0].numbers[0] == 1 and total is None:
        findings.warn("shards_start_at_1", f"the shards start at {step}: if there was a shard 0, it is missing", where)
    expected = first
    for entry in entries:
        [number] = entry.numbers
        if number < expected:
            findings.error("repeated_shard", f"another file is also shard {number * step}", entry.path)
        elif total is not None and number >= first + total:
            findings.error("extra_shard", f"shard {number} is beyond the {total} that the names state", entry.path)
        missing(expected, number if total is None else min(number, first + total))
        expected = number + 1
    if total is not None:
        missing(expected, first + total)


def _check_ranges(entries: list[_Entry], where: str, findings: Findings) -> None:
    def fits(extra: int) -> int:
        return sum(entry.rows == entry.numbers[1] - entry.numbers[0] + extra for entry in entries)

    def votes(extra: int) -> int:
        return fits(extra) + sum(earlier.numbers[1] + extra == later.numbers[0] for earlier, later in pairwise(entries))

    extra = max((0, 1), key=votes)  # 1 if a range includes its end
    _check_coverage(entries, [entry.numbers[1] + extra for entry in entries], where, findings)
    for entry in entries if fits(extra) else ():  # else the names count something other than rows, such as texts
        if entry.rows is not None and entry.rows != (promised := entry.numbers[1] + extra - entry.numbers[0]):
            # Writers often name the last shard as if it were full.
            report = findings.warn if entry is entries[-1] and entry.rows < promised else findings.error
            report("shard_rows_mismatch", f"it has {entry.rows:,} rows, but its name says {promised:,}", entry.path)


def _check_coverage(
    entries: list[_Entry], stops: Sequence[int | None], where: str, findings: Findings, hint: str = ""
) -> None:
    """Find the gaps and overlaps among shards that each hold the rows from their number up to their stop."""
    covered: int | None = 1 if entries[0].numbers[0] == 1 else 0
    for entry, stop in zip(entries, stops, strict=True):
        start = entry.numbers[0]
        if covered is not None and start > covered:
            findings.error("missing_shard", f"by the names, rows {covered}:{start} are in no shard{hint}", where)
        elif covered is not None and start < (end := min(covered, covered if stop is None else stop)):
            findings.error("overlapping_shards", f"by the names, rows {start}:{end} are in two shards", entry.path)
        covered = None if stop is None else max(stop, covered or 0)
