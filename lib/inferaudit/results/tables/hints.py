"""For a table that cannot be read as it is: its columns, and `--column` flags to start from."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping

from inferaudit.errors import DamagedFile
from inferaudit.redaction import holds_credential
from inferaudit.results.metric import RATES
from inferaudit.results.tables.column_words import is_figure, named
from inferaudit.results.tables.guess import Guess, guess_columns
from inferaudit.results.tables.request_columns import request_sources
from inferaudit.results.tables.sheets import open_sheet, tables_of
from inferaudit.results.tables.trace_columns import sure_columns
from inferaudit.runtime.storage import File

MAX_LISTED, MAX_BYTES = 30, 16 * 2**20
_SHOWN_NAME = re.compile(r"[\w .,/()\[\]%#@+:'-]{1,60}")
_LIKELY_LIMITS = {"mns": "seqs count?", "mbbt": "batched tokens count?"}


def doubt(guess: Guess) -> str:
    """Say which columns may be the throughput, and how to choose one."""
    rivals = _shown(guess.rivals) or ["YOUR_COLUMN"]
    return f"{_unshown(rivals)}; say so with {_flags({'output_throughput': rivals[0]})}"


def _unshown(rivals: list[str]) -> str:
    which = f"which of {', '.join(rivals[:MAX_LISTED])}" if len(rivals) > 1 else f"whether {rivals[0]}"
    return f"nothing shows {which} is the whole server's output tokens a second"


def column_hint(file: File) -> str | None:
    """Return a sentence that lists the columns and suggests flags, or None if the file is not a table."""
    names, likely, rivals = _look(file)
    if not names:
        return None
    row, of_trace = "a run", sure_columns(names)
    if len(of_trace.keys() - {"session"}) > 1 and not any(map(is_figure, names)) and not request_sources(names):
        row, likely = "a request of a trace", dict.fromkeys(("time", "input_tokens"), "YOUR_COLUMN") | of_trace
    elif not likely.keys() & RATES:
        likely = {"output_throughput": "YOUR_COLUMN"} | likely
    columns = listed(names) + (f", and {_unshown(rivals)}" if rivals else "")
    return f"its columns are {columns}; if each row is {row}, say what they mean, starting from: {_flags(likely)}"


def listed(names: Iterable[str]) -> str:
    """List the names of columns that may be shown."""
    shown = _shown(names)
    return ", ".join(shown[:MAX_LISTED]) + (f" and {len(shown) - MAX_LISTED:,} more" if len(shown) > MAX_LISTED else "")


def likely_columns(file: File) -> dict[str, str]:
    """Return the `--column` pairs to start from, or none unless a column may be the system's throughput."""
    likely = _look(file)[1]
    return likely if likely.keys() & RATES else {}


def _look(file: File) -> tuple[list[str], dict[str, str], list[str]]:
    """The names that may be shown, the likeliest map, and the rivals for the throughput."""
    try:
        sheet = open_sheet(file)
        rows = next(iter(tables_of(sheet, MAX_BYTES)), []) if sheet and file.size <= MAX_BYTES else []
    except DamagedFile:
        return [], {}, []
    names = _shown(dict.fromkeys(name for row in rows for name in row.values) or (sheet.names if sheet else []))
    guess = guess_columns(rows, set(), {}) if rows else Guess()
    likely = {"output_throughput": guess.rivals[0]} if guess.rivals else {}
    if not likely and not guess.columns.keys() & RATES and named([guess.columns.get("request_rate", "")], "rps"):
        likely["request_throughput"] = guess.columns.pop("request_rate")  # with round numbers, it may be either
    likely |= {limit: source for limit, pattern in _LIKELY_LIMITS.items() for source in named(names, pattern)}
    likely = {name: source for name, source in (likely | guess.columns).items() if source in names}
    return names, likely, _shown(guess.rivals)


def _shown(names: Iterable[str]) -> list[str]:
    return [name for name in names if _SHOWN_NAME.fullmatch(name) and not holds_credential(name)]


def _flags(columns: Mapping[str, str]) -> str:
    return " ".join(f"--column {shlex.quote(f'{name}={source}')}" for name, source in columns.items())
