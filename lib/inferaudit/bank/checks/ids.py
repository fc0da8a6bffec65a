"""Rows whose id an earlier row has. Ids go by key to a second stage, and only the repeats reach the driver."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from inferaudit.bank import file_tasks
from inferaudit.bank.checks.faults import REPEATED_ID
from inferaudit.bank.checks.ranges import Ints
from inferaudit.bank.planning import companions
from inferaudit.bank.planning.beside import WHOLE_FILE, SideFile
from inferaudit.bank.planning.sample_files import names_states
from inferaudit.bank.reading.pieces import Bank
from inferaudit.errors import InputError
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.runtime.storage import File
from inferaudit.text import listed

NO_IDS = "none"
_OBVIOUS = ("id", "ids", "_id", "uid", "uuid", "row_id", "sample_id")
# A doc_id may name the row, or the document that several rows were cut from.
_POSSIBLE = re.compile(r".*_id|docid|[pq]id|key|idx", re.IGNORECASE)
_ROWS_PER_TASK, _FILES_PER_TASK = 2**21, 64


@dataclass(frozen=True)
class _Ids:
    """Where the ids of a bank's rows are, in their order."""

    files: tuple[File, ...]
    rows: tuple[int, ...]
    column: str
    must_be_unique: bool


def mark_repeated_ids(
    runner: Runner, banks: Sequence[Bank], beside_banks: Sequence[list[list[SideFile]]], column: str | None
) -> None:
    if column == NO_IDS:
        return
    tables = [[_own_listings(bank), *others] for bank, others in zip(banks, beside_banks, strict=True)]
    sources = [_choose(bank_tables, bank, column) for bank, bank_tables in zip(banks, tables, strict=True)]
    if column is not None and not any(sources) and any(bank.pieces for bank in banks):
        names = sorted(
            {
                name
                for bank_tables in tables
                for table in bank_tables
                for listing in table
                for name in listing.columns
                if name
            }
        )
        available = f"It has: {listed(names)}." if names else "It has no column that could hold ids."
        raise InputError(f"{banks[0].name}: --id-column {column} names no column that every shard has. {available}")
    distinct = list(dict.fromkeys(filter(None, sources)))  # the columns of one table share their ids
    found_in = {ids: _find_repeats(runner, ids) for ids in distinct}
    for bank, ids in zip(banks, sources, strict=True):
        if ids:
            bank.id_column = ids.column or ids.files[0].name
            _report(bank, ids, *found_in[ids])


def _own_listings(bank: Bank) -> list[SideFile]:
    return [SideFile(piece.file, (piece.rows,), piece.beside) for piece in bank.pieces]


def _choose(tables: list[list[SideFile]], bank: Bank, wanted: str | None) -> _Ids | None:
    choices, rows = [], bank.rows
    for table in tables:
        counts = tuple(listing.shape[0] if listing.shape else 0 for listing in table)
        if not rows or sum(counts) != rows:
            continue
        of_tokens = names_states(bank.pieces[0].file.name)  # beside hidden states, "ids" may be token ids
        shared = [name for name in table[0].columns if all(name in listing.columns for listing in table)]
        # In an HDF5 file with the groups train/ and test/, nothing says whose ids are whose.
        in_groups = sum(name.lower().rpartition("/")[2] in _OBVIOUS for name in shared if "/" in name) > 1
        for name in shared:
            is_list = len(shared) == 1 and companions.holds_ids(table[0].file) and not of_tokens
            sure = (
                name == wanted if wanted else (name.lower().rpartition("/")[2] in _OBVIOUS and not in_groups) or is_list
            )
            if sure or (not wanted and name != WHOLE_FILE and _POSSIBLE.fullmatch(name)):
                choices.append(_Ids(tuple(listing.file for listing in table), counts, name, sure))
    return max(choices, key=lambda ids: (ids.must_be_unique, ids.column.lower() == "id"), default=None)


def _find_repeats(runner: Runner, ids: _Ids) -> tuple[Ints, list[str]]:
    """Return the rows that repeat an id, ascending, and the paths of the files whose ids cannot be read."""
    from inferaudit.bank.checks.id_tables import ALL_IDS, ids_by_key, later_copies

    packs: list[list[File]] = [[]]
    held, most_files = 0, 1 if runner.keeps_results else _FILES_PER_TASK
    for file, rows in zip(ids.files, ids.rows, strict=True):
        if held >= _ROWS_PER_TASK or len(packs[-1]) == most_files:
            packs.append([])
            held = 0
        packs[-1].append(file)
        held += rows
    unread, read = runner.shuffle("Reading ids", [file_tasks.reading_ids(pack, ids.column) for pack in packs])
    label, parts = ids.files[0].path, read.in_parts(ALL_IDS, range(len(packs)))
    _, shuffle = runner.shuffle(
        "Sorting ids", [keyed_task(label, ids_by_key, [part], reusable=False) for part in parts]
    )
    firsts = dict(zip((file.uri for file in ids.files), accumulate(ids.rows, initial=0), strict=False))
    tasks = [keyed_task(label, later_copies, [shuffle[key]], firsts, reusable=False) for key in sorted(shuffle)]
    repeated = b"".join(runner.map("Looking for repeated ids", tasks)) if tasks else b""
    return np.sort(np.frombuffer(repeated, np.int64)), [path for paths in unread for path in paths]


def _report(bank: Bank, ids: _Ids, rows: Ints, unread: list[str]) -> None:
    for path in unread:
        add = bank.findings.error if ids.must_be_unique else bank.findings.warn
        add("unreadable_ids", "its ids cannot be read, so they were not checked", path)
    if not ids.must_be_unique:
        bank.id_column = None
        if 0 < len(rows) <= bank.rows / 2:
            message = f"{len(rows):,} rows repeat a {ids.column}. If none should, add --id-column {ids.column}."
            bank.findings.warn("possibly_repeated_ids", message, bank.name)
        return
    first = 0
    for place, piece in enumerate(bank.pieces if len(rows) else ()):
        in_piece = rows[slice(*np.searchsorted(rows, [first, first + piece.rows]))] - first
        first += piece.rows
        if len(in_piece):
            breaks = np.flatnonzero(np.diff(in_piece) != 1)
            starts, stops = in_piece[np.append(0, breaks + 1)].tolist(), (in_piece[np.append(breaks, -1)] + 1).tolist()
            marked = [(start, stop, int(REPEATED_ID)) for start, stop in zip(starts, stops, strict=True)]
            bank.pieces[place] = replace(piece, marked=(*piece.marked, *marked))
