"""Saved replies of Prometheus's query API. A long one is nearly all numbers, which are read apart from its JSON."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime.decode.documents import parse_documents
from inferaudit.runtime.storage import File, expansion
from inferaudit.telemetry.metrics.legends import identify
from inferaudit.telemetry.metrics.names import METRICS
from inferaudit.telemetry.metrics.series import TimeSeries
from inferaudit.telemetry.rollups import Array

_OPENING, _CLOSING = re.compile(rb'"values"\s*:\s*(?=\[\s*\[)'), re.compile(rb"\]\s*\]")
_SOUND_POINTS = re.compile(
    rb'\[(?:\s*\[\s*[0-9.eE+]+\s*,\s*"(?:[-+]?Inf|NaN|-?[0-9.]+(?:e[-+]?[0-9]+)?)"\s*\]\s*,)*+\s*'
)
_LONGEST_PART = 2**28


@dataclass
class _Points:
    times: Array
    values: Array
    line: int
    line_ends: int
    """The number of line breaks within the array."""


def read_replies(file: File, findings: Findings) -> list[TimeSeries]:
    """Read one reply, or several that were appended to one file."""
    outline, points = _split(file)
    series = []
    try:
        for reply in parse_documents(file.path, outline):
            try:
                series += _series_of(file, reply.value, points, findings)
            except (AttributeError, LookupError, TypeError, ValueError):
                raise DamagedFile(file.path, "not a reply of Prometheus's query API", reply.line) from None
    except DamagedFile as damage:
        line = damage.line or 1
        for array in points:
            line += array.line_ends if array.line <= line else 0
        raise DamagedFile(file.path, re.sub(r" \(column \d+\)", "", damage.reason), line) from None
    return series


def _series_of(file: File, reply: Any, points: list[_Points], findings: Findings) -> list[TimeSeries]:
    if reply.get("status") == "error":
        kind = match[0] if (match := re.fullmatch("[a-z_]{1,20}", str(reply.get("errorType")))) else "error"
        advice = ": ask for a shorter range or a longer step" if "11,000 points" in str(reply.get("error")) else ""
        findings.error("query_failed", f"Prometheus refused the query ({kind}){advice}", file.path, 1)
        return []
    if reply.get("warnings"):
        findings.warn("query_warning", "Prometheus warned that this reply may be incomplete", file.path, 1)
    if not reply["data"]["result"]:
        findings.warn("query_empty", "the query matched no series: check its name, labels and range", file.path, 1)
    series = []
    for result in reply["data"]["result"]:
        labels = {key: str(value) for key, value in result["metric"].items()}
        name = labels.pop("__name__", None) or (identify("", file.name) or ("",))[0]
        if name in METRICS and "value" in result:
            time, value = np.array(result["value"], float).reshape(2, 1)
            series.append(TimeSeries(name, labels, time, value, file.path, 1))
        elif name in METRICS and result["values"] != []:
            array = points[result["values"]["points"]]
            series.append(TimeSeries(name, labels, array.times, array.values, file.path, array.line))
    return series


def _split(file: File) -> tuple[str, list[_Points]]:
    """Return the JSON with each array of points replaced by its number, and those arrays."""
    outline, text, line = [], b"", 1
    points: list[_Points] = []
    for block in expansion.bounded_blocks(file):
        text, at = text + block, 0
        while (opening := _OPENING.search(text, at)) and (closing := _CLOSING.search(text, opening.end())):
            before, array = text[at : opening.end()], text[opening.end() : closing.end()]
            outline.append(before + b'{"points":%d}' % len(points))
            line += before.count(b"\n")
            times, values = _parse_points(file.path, array, line)
            points.append(_Points(times, values, line, array.count(b"\n")))
            line, at = line + points[-1].line_ends, closing.end()
        if len(text := text[at:]) > _LONGEST_PART:
            raise DamagedFile(file.path, f"a series is over the limit of {_LONGEST_PART:,} bytes", line)
    if _OPENING.search(text):
        raise DamagedFile(file.path, "the reply is cut off within a series", line + text.rstrip().count(b"\n"))
    return b"".join([*outline, text]).decode("utf-8", "replace"), points


def _parse_points(path: str, array: bytes, line: int) -> tuple[Array, Array]:
    rows = array.translate(None, b'" \t\r\n')[2:-2].replace(b"],[", b"\n")
    try:
        table = pl.read_csv(rows, has_header=False, schema={"time": pl.Float64, "value": pl.Float64})
    except pl.exceptions.PolarsError:
        table = None
    if table is None or table.is_empty() or any(table.null_count().row(0)) or not table["time"].is_finite().all():
        sound = _SOUND_POINTS.match(array)
        line += array.count(b"\n", 0, sound.end() if sound else 0)
        raise DamagedFile(path, "a sample is not a time and a value", line)
    return table["time"].to_numpy().copy(), table["value"].to_numpy().copy()
