"""How the stores of earlier releases differ from today's, and how their rows are brought up to date.

Each commit records the version of the parser that wrote it. Commits without a checksum have no content ids either.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from inferaudit.redaction import holds_digest
from inferaudit.runtime.storage import plain_name
from inferaudit.store.tables import PREFIX_COLUMN, TABLES

_FIRST_PARSER_WITH_ALLOW_LIST = 2
_FIRST_PARSER_WITH_ALL_CHECKS = 5
_FIRST_PARSER_WITH_SCREENED_LABELS = 6
_LATER_COLUMNS = {name: TABLES["runs"][name] for name in ("date", "context", "server")} | PREFIX_COLUMN
_PATH_KEY = re.compile(r"(path|dir|file|filename|model|model_id|tokenizer|tokenizer_id|dataset)$")


@dataclass(frozen=True)
class PrivacyRules:
    """The functions that decide today what is stored of a model's name, a result's settings and a label."""

    model: Callable[[Any], str | None]
    settings: Callable[[Mapping[str, Any]], dict[str, Any]]
    label: Callable[[str, Any], Any]


def with_later_columns(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add, as nulls, the columns that files from earlier releases lack."""
    stored = rows.collect_schema()
    return rows.with_columns(
        **{name: pl.lit(None, kind) for name, kind in _LATER_COLUMNS.items() if name not in stored}
    )


def as_stored_today(summary: Mapping[str, Any], parser_version: int, rules: PrivacyRules) -> dict[str, Any]:
    """Hide what today's rules would hide of a run's `model` and `parameters`, so that it groups with new runs."""
    model, parameters = summary["model"], summary["parameters"]
    if parser_version < _FIRST_PARSER_WITH_ALLOW_LIST:  # these may hold secrets
        model, parameters = rules.model(model), rules.settings(parameters)
    if parser_version < _FIRST_PARSER_WITH_SCREENED_LABELS:
        parameters = {key: _screened_label(key, value, rules) for key, value in parameters.items()}
    return {**summary, "model": model, "parameters": parameters}


def _screened_label(key: str, value: Any, rules: PrivacyRules) -> Any:
    """Earlier releases stored every label as it was given, and did not mark the digest at the end of a path."""
    if isinstance(value, str) and _PATH_KEY.search(key) and not holds_digest(value):
        value = re.sub(r"-([0-9a-f]{8})$", r"-redacted-\1", value)
    return value if value is None or holds_digest(str(value)) else rules.label(key, value)


def partly_checked_commits(commit_rows: pl.DataFrame) -> set[str]:
    """Return the ids of the commits whose runs were stored before some of today's checks existed."""
    return set(commit_rows.filter(pl.col("parser_version") < _FIRST_PARSER_WITH_ALL_CHECKS)["commit_id"])


def stand_in_id(row: Mapping[str, Any], figures: tuple[Any, ...], path: str, run_id: str) -> object:
    """Return what identifies a run whose commit has no content ids: its exact figures.

    A table's figures may be rounded, so only the same row of the same file matches.
    """
    place = (plain_name(path), run_id.rpartition("-")[2]) if row["format"] == "table" else None
    return figures, str(row["trace"]), place
