"""Grafana's CSV export: a column of times, and a column for each series."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import csv_table, dates
from inferaudit.telemetry.metrics.legends import identify, is_rate
from inferaudit.telemetry.metrics.names import METRICS
from inferaudit.telemetry.metrics.series import TimeSeries
from inferaudit.telemetry.metrics.text import line_blocks
from inferaudit.telemetry.rollups import Array

_HEADER = re.compile(r'(?im)^"?(?:time|timestamp)"?([,;\t])')
# What "Formatted data" puts after a number.
_UNITS = {"": 1.0, "%": 0.01, "k": 1e3, "mil": 1e6, "m": 1e6, "bil": 1e9, "req": 1.0, "reqs": 1.0}
_NO_VALUE = ["", "-", "null", "undefined", "nan", "n/a", "no data"]


@dataclass
class _Header:
    separator: str
    legends: list[str]
    metrics: dict[int, tuple[str, dict[str, str]]]
    """By column, for those that are read."""


def names_a_metric(line: str, file_name: str) -> bool:
    return bool((header := _header(line, file_name)) and header.metrics)


def _header(line: str, file_name: str) -> _Header | None:
    if not (match := _HEADER.match(line)):
        return None
    try:
        legends = csv_table.split_line(line.strip(), match[1])
    except ValueError:
        return None
    metrics, seen = {}, Counter[str]()
    for column, legend in enumerate(legends[1:], 1):
        if metric := identify(legend.strip(), file_name):
            seen[legend] += 1  # engines that share a legend are told apart by their order
            metrics[column] = (
                metric[0],
                metric[1] | ({"column": str(seen[legend])} if legends.count(legend) > 1 else {}),
            )
    return _Header(match[1], legends, metrics)


def read_export(file: File, findings: Findings) -> list[TimeSeries]:
    """The file is read a second time if a date needs the others to tell its day from its month."""
    day_first = cache(lambda: dates.is_day_first(line.lstrip('"') for _, lines in line_blocks(file) for line in lines))
    header, header_text, parts = None, "", []
    for first, lines in line_blocks(file):
        rows = []
        for number, line in enumerate(lines, first):
            if header is None:
                header, header_text = _header(line, file.name), line.strip()
            elif line.strip(" \t,;") and line.strip() != header_text:
                rows.append((number, line))
        if header and rows:
            parts.append(_parse_rows(file.path, header, rows, day_first, findings))
    if not header or not parts:
        return []
    numbers, times, *_ = columns = [list(column) for column in zip(*parts, strict=True)]
    line_numbers, all_times, series = np.concatenate(numbers), np.concatenate(times), []
    del parts
    assumed = not re.search("(?i)vllm|sglang", header_text + file.name)
    for (column, (name, labels)), pieces in zip(header.metrics.items(), columns[2:], strict=True):
        values, measure = np.concatenate(pieces), METRICS[name][1]
        pieces.clear()
        if measure == "kv" and 1.5 < np.fmax.reduce(values, initial=0) <= 100:  # the query multiplied it by 100
            values /= 100
        if measure == "preemptions" and is_rate(header.legends[column], file.name):
            order = all_times.argsort()
            values[order] = np.nancumsum(values[order])
        series.append(TimeSeries(name, labels, all_times, values, file.path, line_numbers, engine_assumed=assumed))
    return series


def _parse_rows(
    path: str,
    header: _Header,
    rows: Iterable[tuple[int, str]],
    day_first: Callable[[], bool | None],
    findings: Findings,
) -> list[Array]:
    """Return the line numbers, the times and each column that is read. Rows that cannot be read are left out."""
    numbers, times, texts = [], [], []
    for number, line in rows:
        try:
            cells = csv_table.split_line(line, header.separator) if '"' in line else None
        except ValueError as error:
            raise DamagedFile(path, str(error), number) from None
        count = len(cells) if cells else line.count(header.separator) + 1
        date, order = cells[0] if cells else line.partition(header.separator)[0], None
        if count == len(header.legends) and dates.is_ambiguous(date) and (order := day_first()) is None:
            raise DamagedFile(path, f'{dates.AMBIGUOUS}, or export with "Formatted data" off', number)
        if count != len(header.legends):
            message = f"this row has {count} columns, and the header has {len(header.legends)}"
            findings.error("unreadable_sample", message, path, number)
        elif (time := dates.local_seconds(date, order)) is None:
            message = 'this row does not start with a date and time. Export with "Formatted data" off'
            findings.error("unreadable_sample", message, path, number)
        else:
            numbers.append(number)
            times.append(time)
            texts.append("\0".join(cells) if cells else line.replace(header.separator, "\0"))
    shape = len(texts), len(header.legends)
    all_cells = pl.Series(texts, dtype=pl.String).str.split("\0").explode(empty_as_null=False)
    if len(all_cells) != shape[0] * shape[1]:
        raise DamagedFile(path, "NUL bytes follow: part of the file is lost", numbers[0])
    wanted = np.add.outer(np.array(list(header.metrics), int), np.arange(shape[0]) * shape[1])
    values, unreadable = _numbers(all_cells.gather(wanted.ravel()))
    for row in np.unique(unreadable % max(shape[0], 1)).tolist():
        findings.error("unreadable_sample", "a value in this row is not a number", path, numbers[row])
    return [np.array(numbers, int), np.array(times, float), *(column.copy() for column in values.reshape(wanted.shape))]


def _numbers(cells: pl.Series) -> tuple[Array, Array]:
    """Return the cells' values, and the places of those that are neither a number nor empty."""
    plain = cells.cast(pl.Float64, strict=False)
    values, odd = plain.to_numpy(writable=True), (plain.is_null() & (cells != "")).arg_true()
    text = cells.gather(odd).str.strip_chars().str.to_lowercase()
    parts = text.str.extract_groups(r"^(?<number>[-+0-9.,e]+)\s*(?<unit>.*)$").struct.unnest()
    number = parts["number"]
    grouped = number.str.contains(r"^[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?$")
    number = number.str.replace_all(",", "").zip_with(grouped.fill_null(False), number.str.replace(",", "."))
    scale = parts["unit"].replace_strict(_UNITS, default=None, return_dtype=pl.Float64)
    values[odd.to_numpy()] = (formatted := number.cast(pl.Float64, strict=False) * scale).to_numpy()
    return values, odd.filter(formatted.is_null() & ~text.is_in(_NO_VALUE)).to_numpy()
