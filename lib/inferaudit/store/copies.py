"""Telling which runs are copies of others."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from inferaudit.redaction import is_digest
from inferaudit.runtime.storage import plain_name
from inferaudit.store.earlier_releases import stand_in_id
from inferaudit.store.tables import TABLES

ROW_PREFIX = "row-"
"""Starts the id of a row of someone's own table."""
_figures_of = itemgetter("format", *(name for name, kind in TABLES["runs"].items() if kind.is_numeric()))
_PRINTING_FORMATS = ("vllm", "sglang", "vllm_throughput", "trtllm_bench")


@dataclass(frozen=True, slots=True)
class Content:
    """The ids of a run's content, which are the same for a copy under any name, compression or formatting."""

    ids: tuple[str, ...]
    """A run is a copy if another has one of these among its `ids` or its `covers`."""
    covers: tuple[str, ...] = ()
    """The id of a summary that this run makes redundant, or that of a table's row."""


@dataclass(eq=False, slots=True)
class Identity:
    """What tells whether one run is a copy of another."""

    artifact_id: str
    run_id: str
    path: str
    content: Content | None
    """None in a commit that has no content ids. The figures then decide."""
    row: Mapping[str, Any]
    """The run's figures, under the names of the `runs` table. Empty if they are damaged."""
    parameters: Mapping[str, Any]

    @classmethod
    def of(cls, row: Mapping[str, Any], content: Content | None) -> Identity:
        """Build an identity from a row of `runs`."""
        return cls(row["artifact_id"], row["run_id"], row["path"], content, row, json.loads(row["parameters"] or "{}"))

    @property
    def figures(self) -> tuple[Any, ...]:
        figures: tuple[Any, ...] = _figures_of(self.row)
        return figures

    @property
    def is_printed(self) -> bool:
        """Whether it was read from what a client printed, which rounds its figures to two decimals."""
        is_saved = plain_name(self.path).lower().endswith((".json", ".jsonl"))
        return not is_saved and self.row.get("format") in _PRINTING_FORMATS

    @property
    def row_id(self) -> str | None:
        return next((key for key in self.content.covers if key.startswith(ROW_PREFIX)), None) if self.content else None


def find_copies(runs: Sequence[Identity]) -> dict[Identity, Identity]:
    """Return each copy with its original. Of equal runs the first is the original, unless a later one tells more."""
    rows = Counter((run.artifact_id, run.path) for run in runs if run.row_id)

    def tells_less(run: Identity) -> tuple[bool, bool, int]:
        lacks_requests = not (run.content and run.content.covers)
        return run.is_printed, lacks_requests, -rows[run.artifact_id, run.path]

    seen, copies = _Originals(runs), dict[Identity, Identity]()
    for _, same_file in groupby(sorted(runs, key=tells_less), key=lambda run: (run.artifact_id, run.path)):
        of_file = list(same_file)
        if in_table := seen.table_holding(of_file):
            copies.update(zip(of_file, in_table, strict=True))
            continue
        for run in of_file:
            if original := seen.original_of(run):
                copies[run] = original
            else:
                seen.add(run)
    return copies


class _Originals:
    """The runs seen so far, indexed in each way in which a later run can turn out to be their copy."""

    def __init__(self, runs: Sequence[Identity]) -> None:
        self._any_printed = any(run.is_printed for run in runs)
        self._any_without_ids = any(run.content is None for run in runs)
        self._by_id: dict[str, Identity] = {}
        self._rows: defaultdict[object, dict[tuple[str, str], Identity]] = defaultdict(dict)
        self._by_totals: defaultdict[object, list[Identity]] = defaultdict(list)
        self._by_figures: defaultdict[object, list[Identity]] = defaultdict(list)

    def add(self, run: Identity) -> None:
        for key in (*run.content.ids, *run.content.covers) if run.content else ():
            self._by_id.setdefault(key, run)
        if run.row_id:
            self._rows[_labelled_row(run)][run.artifact_id, run.path] = run
        if self._any_printed and run.row:
            self._by_totals[_printed_totals(run)].append(run)
        if self._any_without_ids and run.row:
            self._by_figures[_exact_figures(run)].append(run)

    def original_of(self, run: Identity) -> Identity | None:
        originals = [self._by_id[key] for key in (run.content.ids if run.content else ()) if key in self._by_id]
        if run.is_printed:
            originals += [other for other in self._by_totals.get(_printed_totals(run), ()) if _prints(run, other)]
        if self._any_without_ids and run.row:
            alike = self._by_figures.get(_exact_figures(run), ())
            originals += [
                other for other in alike if None in (run.content, other.content) and _settings_agree(run, other)
            ]
        return originals[0] if originals else None

    def table_holding(self, rows: Sequence[Identity]) -> list[Identity] | None:
        """Find all these rows in one other table. Only some would prove nothing: rounded figures agree by chance."""
        if not all(run.row_id for run in rows):
            return None
        equals = [self._rows.get(_labelled_row(run), {}) for run in rows]
        table = next((table for table in min(equals, key=len) if all(table in by_table for by_table in equals)), None)
        return [by_table[table] for by_table in equals] if table else None


def _labelled_row(run: Identity) -> object:
    return run.row_id, frozenset(run.parameters.items())


def _exact_figures(run: Identity) -> object:
    return stand_in_id(run.row, run.figures, run.path, run.run_id)


def _printed_totals(run: Identity) -> object:
    row = run.row
    if row["output_tokens"] is None:
        return row["format"], f"{row['request_throughput'] or 0:.2f}"
    return row["completed"], row["input_tokens"] or None, row["output_tokens"], f"{row['duration_s'] or 0:.2f}"


def _prints(printed: Identity, other: Identity) -> bool:
    """Whether a printed table shows the other run, whose totals it has. At a low rate, two servers can share totals."""
    pairs = [(printed.row[name], other.row[name]) for name in ("ttft_p50_ms", "ttft_p99_ms")]
    if known := [(rounded, exact) for rounded, exact in pairs if rounded and exact]:
        return all(math.isclose(rounded, exact, abs_tol=0.0101) for rounded, exact in known)
    return not other.is_printed and _settings_agree(printed, other)


def _settings_agree(run: Identity, other: Identity) -> bool:
    """Compare two runs' settings, ignoring labels that only one has and values that only one stores as a digest."""
    pairs = ((value, other.parameters.get(key, value)) for key, value in run.parameters.items())
    return all(a == b or is_digest(str(a)) != is_digest(str(b)) for a, b in pairs)


def is_revision(new: Iterable[Identity], old: Iterable[Identity]) -> bool:
    """Whether two tables share the figures of half the rows of the shorter one."""
    rows, earlier = (Counter(run.figures for run in table if run.row) for table in (new, old))
    return 2 * (rows & earlier).total() >= max(1, min(rows.total(), earlier.total()))
