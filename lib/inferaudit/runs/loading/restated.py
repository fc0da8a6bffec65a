"""Rows of people's own tables that only restate the runs of other files: rounded, renamed or averaged."""

from __future__ import annotations

import os
import re
import statistics
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from inferaudit.engines.settings import setting_name
from inferaudit.results.metric import RATES
from inferaudit.results.setting_names import NUMBERED
from inferaudit.runs.loading.copies import likely_copy
from inferaudit.runs.loading.read import FileReading
from inferaudit.runs.run import Run
from inferaudit.runtime.storage import File
from inferaudit.split import split_by

REPEATS = "it repeats the runs beside it"
_KEYS = ("output_throughput", "request_throughput", "e2e_mean_ms", "e2e_p50_ms", "ttft_mean_ms", "ttft_p50_ms")
"""The figures by which an original is looked up."""
_ENOUGH_DIGITS, _MOST_CANDIDATES = 9, 32
_OTHER_METHOD = 0.05
"""How far an author's rate or median may be from ours, where both come from the same requests."""
_REPEAT_NUMBER = re.compile(rf"{NUMBERED.pattern}|(?<![a-z])r\d+|[-_]\d(?=\.\w+$)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class _Original:
    """A run, or the mean or the median of some repeats."""

    run: Run
    figures: Mapping[str, float]
    rank: int
    """Its file's place, from the fullest file on. A file can restate only those before it."""


def drop_restated(by_file: Mapping[File, FileReading], named: Collection[str]) -> None:
    """Keep the fuller original of each run. Runs under different names stay, so that a gate sees both sides."""
    readings = [reading for reading in by_file.values() if reading.runs]
    for of_name in split_by(readings, lambda reading: reading.runs[0].name):
        if len(of_name) > 1 and any(map(_may_restate, of_name)):
            _drop_derived_tables(of_name, named)
            _drop_rows(sorted((reading for reading in of_name if reading.runs), key=_fullest_first))


def _is_summary(run: Run) -> bool:
    return os.path.basename(run.path).lower().startswith("summary.")


def _may_restate(reading: FileReading) -> bool:
    """Whether a file is a table or a summary that is not yet stored. Stored runs are never dropped."""
    run = reading.runs[0]
    return not run.commit_id and (run.summary.traits.is_users_table or _is_summary(run))


def is_of_requests(run: Run) -> bool:
    """Whether a run was read from a table with a row for each request."""
    return run.summary.traits.is_users_table and run.content is not None and not run.content.covers


def _drop_derived_tables(readings: Sequence[FileReading], named: Collection[str]) -> None:
    """Skip Markdown tables and tables of latencies alone, if fuller files exist: they were likely made from those."""

    def worth(reading: FileReading) -> int:
        run = reading.runs[0]
        if not _may_restate(reading) or not run.guessed_columns or is_of_requests(run):
            return 2
        has_rate = any(row.figures.keys() & RATES for row in reading.runs)
        return 0 if run.path.lower().endswith(".md") else 2 if has_rate else 1

    best = max(map(worth, readings))
    has_rates = any(run.figures.keys() & RATES for reading in readings for run in reading.runs)
    for reading in readings:
        if (its_worth := worth(reading)) < best and reading.runs[0].path not in named and (has_rates or not its_worth):
            reading.runs = []
            reading.skipped = "its table may restate the runs of other files: to read it, name the file"


def _fullest_first(reading: FileReading) -> tuple[object, ...]:
    run = reading.runs[0]
    if is_of_requests(run):  # a file for each run lies beside that run's settings, and a combined one does not
        return 1, not run.summary.duration_s, len(reading.runs), likely_copy(run.path)
    return 2 * _may_restate(reading), -len(run.figures), -len(reading.runs), likely_copy(run.path)


def _drop_rows(readings: Sequence[FileReading]) -> None:
    index = _Index([_Original(run, run.figures, rank) for rank, reading in enumerate(readings) for run in reading.runs])
    for rank, reading in enumerate(readings):
        if not _may_restate(reading):
            continue
        digits = {run: index.digits_restated(run, rank) for run in reading.runs}
        matched = [run for run in reading.runs if digits[run]]
        # Short figures agree by chance, but not in most rows of a table.
        is_mostly = 2 * len(matched) > len(digits) and sum(digits.values()) >= _ENOUGH_DIGITS
        is_whole_summary = len(matched) == len(digits) and _is_summary(reading.runs[0])
        copies = {run for run in matched if is_mostly or is_whole_summary or digits[run] >= _ENOUGH_DIGITS}
        reading.restated = [run.run_id for run in copies]
        reading.runs = [run for run in reading.runs if run not in copies]
        if not reading.runs:
            reading.skipped = REPEATS
        elif copies:
            message = f"{len(copies):,} of its rows restate runs of other files, and are counted once"
            reading.findings.warn("duplicate_run", message, matched[0].path, min(run.line or 1 for run in copies))


class _Index:
    """Originals, sorted by each figure, so that a row is compared with only a few."""

    def __init__(self, runs: Sequence[_Original]) -> None:
        self.sorted: dict[str, list[_Original]] = defaultdict(list)
        for original in (*runs, *_averages(runs)):
            for key in original.figures.keys() & _KEYS:
                self.sorted[key].append(original)
        for key, originals in self.sorted.items():
            originals.sort(key=lambda original: (original.figures[key], original.rank))
        self.values = {key: [original.figures[key] for original in originals] for key, originals in self.sorted.items()}

    def digits_restated(self, run: Run, rank: int) -> int:
        """The number of digits in which a row equals a run of a fuller file. 0 if it equals none."""
        near: set[_Original] = set()
        for key in (key for key in _KEYS if run.figures.get(key)):
            value, values = run.figures[key], self.values[key]
            start, end = bisect_left(values, value - _slack(value)), bisect_right(values, value + _slack(value))
            near.update(self.sorted[key][start : min(end, start + _MOST_CANDIDATES)])
        return max((_equal_digits(run, original) for original in near if original.rank < rank), default=0)


def _averages(originals: Sequence[_Original]) -> Iterator[_Original]:
    def config(original: _Original) -> object:
        run = original.run
        settings = {
            key: v for key, v in (run.described | run.summary.parameters).items() if setting_name(key) != "repetition"
        }
        return _REPEAT_NUMBER.sub("", run.path), frozenset(settings.items())

    for repeats in (repeats for repeats in split_by(originals, config) if len(repeats) > 1):
        shared = [name for name in repeats[0].figures if all(name in repeat.figures for repeat in repeats)]
        for average in (statistics.fmean, statistics.median):
            figures = {name: average([repeat.figures[name] for repeat in repeats]) for name in shared}
            yield _Original(repeats[0].run, figures, max(repeat.rank for repeat in repeats))


def _printed(value: float) -> Decimal:
    return Decimal(f"{value:.9g}").normalize()


def _slack(value: float) -> float:
    """Return the rounding error of a printed value: half a unit of its last digit, and at most 0.5."""
    return max(0.501 * 10.0 ** min(0, int(_printed(value).as_tuple().exponent)), 1e-7 * value)


def _equal_digits(row: Run, original: _Original) -> int:
    run = original.run
    if row.content == run.content or _differ_in_settings(row, run):  # an exact copy has a warning of its own
        return 0
    digits, unequal = [], 0
    for name in row.figures.keys() & original.figures.keys():
        value, other = row.figures[name], original.figures[name]
        if abs(value - other) <= _slack(value):
            digits.append(len(_printed(value).as_tuple().digits))
        elif abs(value - other) <= _slack(other) and other % 1:  # the fuller file is the rounded one
            digits.append(len(_printed(other).as_tuple().digits))
        elif not is_of_requests(run) or (name in _KEYS and abs(value - other) > _OTHER_METHOD * other):
            unequal += 1
    # An author may take one figure in another way, such as the worst p99 beside the mean of the rest.
    return sum(digits) if len(digits) >= 4 * unequal else 0


def _differ_in_settings(row: Run, other: Run) -> bool:
    first, second = ({setting_name(key): v for key, v in run.summary.parameters.items()} for run in (row, other))
    shared = first.keys() & second.keys() & {"mns", "mbbt", "concurrency", "request_rate"}
    return any(first[key] != second[key] for key in shared if first[key] and second[key])
