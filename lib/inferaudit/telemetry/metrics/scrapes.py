"""Saved replies of /metrics: one or many in a file, or one to a file."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from inferaudit.findings import Findings
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import dates
from inferaudit.telemetry.metrics.series import Scrapes, TimeSeries
from inferaudit.telemetry.metrics.text import line_blocks, numbered_lines

_TIME_LINE = re.compile(
    r"(?i)[#=\s-]*(?:(?:scraped?|time(?:stamp)?|date|ts|t)\b(?: at)?[ :=]*)?(.*?[0-9Z]|.* (?:UTC|[AP]M))[=\s-]*"
)
_TIME_IN_NAME = re.compile(
    r"(20\d\d)-?(\d\d)-?(\d\d)[T_ -]?(\d\d)[:_-]?(\d\d)[:_-]?(\d\d)(Z?)|(?<!\d)1\d{9}(?:\d{3})?(?!\d)"
)
_NAMES = ("vllm", "sglang", "ray_")


def read_scrapes(file: File, findings: Findings) -> list[TimeSeries]:
    """A scrape's time is on its samples, on a line of its own before it, or in the file's name."""
    scrapes, is_order_unknown = Scrapes(file.path, findings), False
    day_first = cache(lambda: dates.is_day_first(_time_text(line.strip()) for _, line in numbered_lines(file)))
    scrapes.start(_time_in_name(file.name))
    for first, lines in line_blocks(file):
        for number, line in enumerate(map(str.strip, lines), first):
            if line.startswith(_NAMES):
                scrapes.add(line, number)
            elif "\0" in line:
                findings.error(
                    "unreadable_sample", "this line holds NUL bytes: part of the file is lost", file.path, number
                )
            elif text := _time_text(line):
                if (time := dates.local_seconds(text, day_first() if dates.is_ambiguous(text) else None)) is not None:
                    scrapes.start(time)
                elif dates.local_seconds(text, True) and dates.is_ambiguous(text):
                    scrapes.start(math.nan)
                    if not is_order_unknown:
                        findings.warn("ambiguous_date", f"times are not used, as {dates.AMBIGUOUS}", file.path, number)
                    is_order_unknown = True
    return scrapes.series()


def _time_text(line: str) -> str:
    """Return the part of a line that may be a scrape's time, or an empty string."""
    return match[1] if 9 < len(line) < 64 and "_" not in line and (match := _TIME_LINE.fullmatch(line)) else ""


def _time_in_name(name: str) -> float:
    if not (match := _TIME_IN_NAME.search(name)):
        return math.nan
    return dates.local_seconds("{}-{}-{}T{}:{}:{}{}".format(*match.groups()) if match[1] else match[0]) or math.nan


def in_sequence(files: Sequence[list[TimeSeries]]) -> list[TimeSeries]:
    """Join the series of files that follow one another. If any has no times, only their order is kept."""
    timed = not any(np.isnan(metric.times).any() for series in files for metric in series)
    parts, count = defaultdict(list), 0
    for series in files:
        for metric in series:
            parts[metric.name, tuple(metric.labels.items())].append((count, metric))
        count += max((len(metric.values) for metric in series), default=0)
    joined = []
    for (name, labels), pieces in parts.items():
        if timed:
            times, values = np.concatenate([(metric.times, metric.values) for _, metric in pieces], axis=1)
        else:
            times, values = np.full((2, count), math.nan)
            for at, metric in pieces:
                values[at : at + len(metric.values)] = metric.values
        joined.append(TimeSeries(name, dict(labels), times, values))
    return joined
