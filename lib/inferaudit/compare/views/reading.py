"""Says how the runs were grouped, and which columns were taken for which figures."""

from __future__ import annotations

from collections.abc import Iterator

from inferaudit.compare.report import CompareReport
from inferaudit.split import grouped
from inferaudit.text import count
from inferaudit.view import Note

_MAX_KEYS, _MAX_TABLES = 6, 2
_SOURCES = {
    "stream": "step streams",
    "result": "the results",
    "log": "server logs",
    "label": "your labels",
    "path": "the paths",
    "description": "other columns, config files or serve commands",
    "name": "the names of files, folders and headings",
}


def how_runs_were_read(report: CompareReport) -> Iterator[Note]:
    if report.runs > 1 and report.sources:
        clauses = [
            f"{', '.join(keys[:_MAX_KEYS])}{' and more' * (len(keys) > _MAX_KEYS)} (from {source})"
            for source, keys in grouped(report.by, lambda key: _source(report, key)).items()
        ]
        yield Note(f"Grouped by {'; '.join(clauses)}. To group otherwise, use --by or labels.")
    tables = grouped(report.guessed_columns, lambda path: tuple(report.guessed_columns[path].items()))
    for columns, paths in list(tables.items())[:_MAX_TABLES]:
        where = paths[0].rpartition("/")[2] + f" and {count(len(paths) - 1, 'more file')}" * (len(paths) > 1)
        mapped = ", ".join(name if name == source else f"{name}={source}" for name, source in columns)
        how = "" if "e2e" in dict(columns) else " To correct one, use --column."  # it maps no file of single requests
        yield Note(f"Columns of {where}: {mapped}.{how}")
    if len(tables) > _MAX_TABLES:
        yield Note(f"The JSON report has the columns of {count(len(tables) - _MAX_TABLES, 'more kind')} of table.")


def _source(report: CompareReport, key: str) -> str:
    known = [_SOURCES[origin] for origin in report.sources.get(key, ()) if origin in _SOURCES]
    return " or ".join(known) or ("the folders or run ids" if key == "name" else _SOURCES["result"])
