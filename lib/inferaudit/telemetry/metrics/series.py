"""A series: the samples of one metric with one set of labels. Every source of metrics is read into these."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass, field

import numpy as np

from inferaudit.findings import Findings
from inferaudit.telemetry.metrics.names import SCRAPED
from inferaudit.telemetry.rollups import Array


@dataclass
class TimeSeries:
    name: str
    labels: dict[str, str]
    times: Array
    """Unix seconds. If they are NaN, the nth value is from the nth scrape."""
    values: Array
    """NaN where there is no sample."""
    path: str = ""
    lines: Array | int = 0
    """The line of each sample, or the one at which the series starts. 0 if it is not from a text file."""
    percentiles: bool = False
    """Whether the values are a run's percentiles, in rising order, and not samples."""
    engine_assumed: bool = False
    """Whether the name is vLLM's only because nothing in the input names an engine."""


@dataclass
class _Samples:
    name: str
    labels: dict[str, str]
    last_scrape: int = -1
    rows: array[float] = field(default_factory=lambda: array("d"))
    """Scrape number, time, value and line of each sample."""


class Scrapes:
    """Collects series from lines of Prometheus's text format. A series that appears again starts the next scrape."""

    def __init__(self, path: str, findings: Findings) -> None:
        self._path, self._findings = path, findings
        self._by_selector: dict[str, _Samples | None] = {}
        self._scrape, self._time, self._has_samples = 0, math.nan, False
        self._unanswered: list[float] = []
        """The times of scrapes that have no sample."""

    def start(self, time: float) -> None:
        """Begin the next scrape."""
        self._scrape += self._has_samples
        self._time, self._has_samples = time, False
        if not math.isnan(time):
            self._unanswered.append(time)

    def add(self, line: str, number: int) -> None:
        """Take a stripped line. The parser is slow, so it sees each name with its labels only once."""
        end = line.rfind("}") + 1 or len(line.split(None, 1)[0])
        selector = line[:end]
        try:
            if selector not in self._by_selector:
                wanted = selector.partition("{")[0].strip() in SCRAPED
                self._by_selector[selector] = _Samples(*parse_selector(selector)) if wanted else None
            if (samples := self._by_selector[selector]) is None:
                return
            text, *stamp = line[end:].split()
            value, time = float(text), _seconds(float(stamp[0])) if stamp else None
        except ValueError:
            self._findings.error("unreadable_sample", "this line is not a metric and its value", self._path, number)
            return
        if samples.last_scrape == self._scrape:
            self.start(math.nan)
        if not self._has_samples and not math.isnan(self._time):
            self._unanswered.pop()
        samples.last_scrape, self._has_samples = self._scrape, True
        samples.rows.extend((self._scrape, self._time if time is None else time, value, number))

    def series(self) -> list[TimeSeries]:
        """If any sample has no time, they are all placed by their scrape's number.

        Scrapes that got no answer are NaN, if there are several: a single time may be that of a title.
        """
        collected = [
            (samples, np.frombuffer(samples.rows).reshape(-1, 4).T) for samples in self._by_selector.values() if samples
        ]
        timed = not any(np.isnan(columns[1]).any() for _, columns in collected)
        series, count = [], self._scrape + self._has_samples
        for samples, (scrapes, times, values, lines) in collected:
            if not timed:
                placed = np.full((3, count), [[math.nan], [math.nan], [0]])
                placed[1:, scrapes.astype(int)] = values, lines
                times, values, lines = placed
            elif (missed := len(self._unanswered)) > 1:
                gaps = np.array([self._unanswered, [math.nan] * missed, [0] * missed])
                placed = np.hstack([np.array([times, values, lines]), gaps])
                times, values, lines = placed[:, placed[0].argsort(kind="stable")]
            if len(scrapes):
                series.append(TimeSeries(samples.name, samples.labels, times, values, self._path, lines))
        return series


def _seconds(stamp: float) -> float:
    """Prometheus's format stamps in milliseconds, and OpenMetrics in seconds."""
    return stamp / 1000 if stamp > 1e11 else stamp


def parse_selector(selector: str) -> tuple[str, dict[str, str]]:
    """Split `name{label="value"}`. Raises ValueError."""
    from prometheus_client.parser import text_string_to_metric_families  # slow to import, and logs do not need it

    if "{" in selector and not selector.endswith("}"):
        raise ValueError("the labels are cut off")
    try:
        (sample,) = (s for family in text_string_to_metric_families(f"{selector} 0") for s in family.samples)
    except IndexError:
        raise ValueError("the labels are malformed") from None
    return sample.name, sample.labels


def from_scrape(time: float, text: str, findings: Findings) -> list[TimeSeries]:
    """Read a reply of /metrics that came at this Unix time. Lines that cannot be read go to `findings`."""
    collected = Scrapes("", findings)
    collected.start(time)
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip():
            collected.add(line, number)
    return collected.series()
