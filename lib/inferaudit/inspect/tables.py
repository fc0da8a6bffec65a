"""Which of the unknown files are people's own tables of runs, requests or answers."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from inferaudit.errors import DamagedFile
from inferaudit.inspect.scan import Identified
from inferaudit.results.detect import may_hold_table
from inferaudit.results.parameters import model_key
from inferaudit.results.setting_names import limits_in_path
from inferaudit.results.tables.own_tables import read_own_table
from inferaudit.results.tables.request_columns import request_sources
from inferaudit.results.tables.sheets import open_sheet
from inferaudit.runtime.storage import File
from inferaudit.split import split_by
from inferaudit.trials.readers.table import has_usual_columns

if TYPE_CHECKING:
    from inferaudit.inspect.survey import Item

_MOST_OPENED, _MAX_BYTES = 48, 4 * 2**20


def mark_tables(items: list[Item]) -> None:
    """Read one of each series of files whose names differ only in numbers. Pages are the last resort."""
    tables = [item for item in items if item.seen.kind in ("unknown", "bank") and may_hold_table(item.file)]
    series = sorted(split_by(tables, lambda item: re.sub(r"\d+", "0", item.file.name)), key=len, reverse=True)
    for alike in sorted(series, key=_is_page)[:_MOST_OPENED]:
        if _is_page(alike) and any(item.seen.kind == "runs" for item in items):
            return
        if seen := _look(alike[0].file) or _look_for_answers(alike[0]):
            for item in alike:
                in_path = limits_in_path(item.path)
                item.seen = replace(seen, limits=(in_path.get("mns"), in_path.get("mbbt")))


def _is_page(alike: list[Item]) -> bool:
    return alike[0].file.name.lower().endswith(".md")


def _look_for_answers(item: Item) -> Identified | None:
    with suppress(DamagedFile):
        if not _is_page([item]) and has_usual_columns(item.file):
            return Identified("evaluation")
    return None


def _look(file: File) -> Identified | None:
    with suppress(DamagedFile):
        if file.size > _MAX_BYTES:
            sheet = open_sheet(file)
            return (
                Identified("runs", "table")
                if sheet and sheet.layout != "json" and request_sources(sheet.names)
                else None
            )
        if not isinstance(runs := read_own_table(file, 16 * _MAX_BYTES), str):
            limits = [(parsed.run.parameters.get("mns"), parsed.run.parameters.get("mbbt")) for parsed in runs]
            is_sweep = (
                all(map(any, limits)) and len(set(limits)) > 1 and len({parsed.run.model for parsed in runs}) == 1
            )
            return Identified("runs", "table", model=model_key(runs[0].run.model or ""), is_sweep=is_sweep)
    return None
