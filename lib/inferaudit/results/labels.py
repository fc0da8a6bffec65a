"""Labels for runs whose files do not state their settings: from flags, from paths and from a table."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.results.parameters import Parameter, allowed_keys, as_given, named_value
from inferaudit.results.setting_names import label_key, limit_value
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_text
from inferaudit.runtime.storage.inputs import PathName
from inferaudit.runtime.text import csv_table
from inferaudit.text import printable, shortened

MAX_FILE_BYTES = 16 * 2**20
MAX_LABEL_LENGTH = 200


@dataclass(frozen=True)
class LabelRow:
    path: str
    line: int
    labels: dict[str, Parameter]


@dataclass(frozen=True)
class Labels:
    """What `--label`, `--label-from` and `--labels` say. Plain values only, as it travels to workers."""

    constant: dict[str, Parameter] = field(default_factory=dict)
    patterns: tuple[str, ...] = ()
    file: str | None = None
    rows: dict[str, list[LabelRow]] = field(default_factory=dict)
    """The file's rows, under each path that a row may mean: two absolute ones, and a relative one."""
    working_directory: str = "/"
    """The driver's working directory, since a worker may have another."""
    allowed: tuple[str, ...] = ()
    """The keys of `--allow-key`."""


def labels_from(
    label: Mapping[str, Any] | None = None,
    label_from: Sequence[str] | str | None = None,
    labels_file: PathName | None = None,
    allow_keys: Sequence[str] | str | None = None,
) -> Labels:
    allowed = allowed_keys(allow_keys)
    try:
        constant = _checked([(str(key), value) for key, value in (label or {}).items()], allowed)
    except ValueError as error:
        raise InputError(f"--label: {error}") from None
    patterns = tuple(map(_pattern, [label_from] if isinstance(label_from, str) else label_from or ()))
    if labels_file is None:
        return Labels(constant, patterns, allowed=allowed)
    path, here = os.fspath(labels_file), os.getcwd()
    folder = posixpath.dirname(storage.absolute(path))
    rows: dict[str, list[LabelRow]] = {}
    for row in _read_rows(path, allowed):
        for meaning in dict.fromkeys([_joined(here, row.path), _joined(folder, row.path), row.path]):
            rows.setdefault(meaning, []).append(row)
    return Labels(constant, patterns, path, rows, here, allowed)


def labels_of(labels: Labels, path: str) -> dict[str, Parameter]:
    """The labels file overrides `--label-from`, which overrides `--label`."""
    values = dict(labels.constant)
    for pattern in labels.patterns:
        if match := re.search(pattern, path):
            try:
                values |= _checked([(key, value) for key, value in match.groupdict().items() if value], labels.allowed)
            except ValueError as error:
                raise InputError(f"{path}: --label-from '{pattern}': {error}") from None
    for row in _rows_naming(labels, path):
        values |= row.labels
    return values


def unused(labels: Labels, paths: Collection[str], findings: Findings) -> None:
    """Warn of patterns and rows that fit none of the runs' paths: a typing error, or a result that is gone."""
    for pattern in labels.patterns:
        if not any(re.search(pattern, path) for path in paths):
            example = f", such as {min(paths)}" if paths else ""
            findings.warn("label_pattern_unused", f"--label-from '{pattern}' matches no run's path{example}")
    used = {row.line for path in paths for row in _rows_naming(labels, path)}
    for line, path in {row.line: row.path for rows in labels.rows.values() for row in rows}.items():
        if line not in used:
            message = f"no run was read from {printable(path)}: its result is missing, or the path is wrong"
            findings.warn("labelled_run_missing", message, labels.file, line)


def _checked(items: Sequence[tuple[str, Any]], allowed: Collection[str]) -> dict[str, Parameter]:
    """Validate labels. Raises ValueError, to which the caller adds where they came from."""
    labels: dict[str, Parameter] = {}
    for key, raw in items:
        if not (name := label_key(key)):
            raise ValueError(f"{key!r} cannot name a label: use letters and digits")
        value = _value(name, raw)
        value = as_given(value) if name in allowed else named_value(name, value)
        if labels.setdefault(name, value) != value:
            raise ValueError(f"{name} is given twice, as {labels[name]!r} and as {value!r}")
    return labels


def _value(name: str, raw: Any) -> Parameter:
    if isinstance(raw, bool) and name not in ("mns", "mbbt"):
        return raw
    if not isinstance(raw, str | int | float) or not (text := str(raw).strip()):
        raise ValueError(f"{name} should be text or a number, not {raw!r}")
    if len(text) > MAX_LABEL_LENGTH:
        raise ValueError(f"{name} is over the limit of {MAX_LABEL_LENGTH} characters")
    if name in ("mns", "mbbt"):
        if (limit := limit_value(text)) is None:
            raise ValueError(f"{name} should be a positive whole number, not {text!r}")
        return limit
    if name in ("concurrency", "request_rate", "repetition"):
        text = re.sub(r"^0+(?=\d)", "", text)  # file names pad numbers so that they sort
    return text if isinstance(raw, str) else raw


def _pattern(text: str) -> str:
    pattern = re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", text)  # the spelling of JavaScript and PCRE
    try:
        groups = re.compile(pattern).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"--label-from '{text}' is not a regular expression: {error}") from None
    if not groups:
        raise InputError(rf"--label-from '{text}' has no named group. Name each label, as in 'seqs(?P<mns>\d+)'.")
    return pattern


def _read_rows(path: str, allowed: Collection[str]) -> list[LabelRow]:
    if (file := storage.find(path)) is None:
        raise InputError(f"{path}: no such file. --labels takes a CSV file; for one label, use --label KEY=VALUE.")
    text = read_text(file, MAX_FILE_BYTES)
    header, _ = csv_table.find_header(text, ["path"])
    if header is None or sum(map(bool, header.names)) < 2:
        raise DamagedFile(path, "a labels file needs a header with a 'path' column, and a column for each label", 1)
    path_column = next(name for name in header.names if csv_table.folded(name) == "path")
    rows, earlier = [], dict[tuple[str, str], tuple[Parameter, int]]()
    for row, is_whole in csv_table.csv_rows(path, text, header, bool):
        if not is_whole:
            raise csv_table.cut_row(path, row)
        if not (named := row.values[path_column]):
            raise DamagedFile(path, "the row has no path", row.line)
        named = _joined("", named.replace("\\", "/"))
        cells = [(key, cell) for key, cell in row.values.items() if cell and key != path_column]
        if header.delimiter == ";":  # spreadsheets that write semicolons also write decimal commas
            cells = [(key, re.sub(r"^(-?\d+),(\d+(E[+-]\d+)?)$", r"\1.\2", cell)) for key, cell in cells]
        try:
            labels = _checked(cells, allowed)
        except ValueError as error:
            raise DamagedFile(path, str(error), row.line) from None
        for key, value in labels.items():
            other, line = earlier.setdefault((named, key), (value, row.line))
            if other != value:
                message = f"{key} of {shortened(named, 80)!r} is {value!r} here, but {other!r} on line {line}"
                raise DamagedFile(path, message, row.line)
        rows.append(LabelRow(named, row.line, labels))
    if not rows:
        raise DamagedFile(path, "the labels file has no rows", header.line)
    return rows


def _joined(folder: str, path: str) -> str:
    """Join and tidy local paths or URIs, without touching storage."""
    whole = path if "://" in path else posixpath.join(folder, os.path.expanduser(path))
    scheme, separator, rest = whole.rpartition("://")
    return scheme + separator + posixpath.normpath(rest)


def _rows_naming(labels: Labels, path: str) -> Iterator[LabelRow]:
    """Return the rows that apply to a path, most specific last: folder before file, shorter path before longer."""
    if not labels.rows:
        return
    parts = _joined(labels.working_directory, path).split("/")
    for stop in range(1, len(parts) + 1):
        for start in reversed(range(stop)):
            yield from labels.rows.get("/".join(parts[start:stop]), ())
