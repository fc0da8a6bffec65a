"""Recognise files of metrics, join those that belong together, and read each input in a task."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File
from inferaudit.split import grouped
from inferaudit.telemetry.metrics import aiperf, grafana
from inferaudit.telemetry.metrics.replies import read_replies
from inferaudit.telemetry.metrics.samples import without_impossible
from inferaudit.telemetry.metrics.scrapes import in_sequence, read_scrapes
from inferaudit.telemetry.metrics.series import TimeSeries

T = TypeVar("T")
Format = Literal["scrapes", "replies", "grafana", "aiperf_jsonl", "aiperf_parquet", "aiperf_json", "aiperf_csv"]
# AIPerf saves one run in several formats. They are listed here from the most detailed.
_READERS: dict[Format, Callable[[File, Findings], list[TimeSeries]]] = {
    "scrapes": read_scrapes,
    "replies": read_replies,
    "grafana": grafana.read_export,
    "aiperf_jsonl": aiperf.read_jsonl,
    "aiperf_parquet": aiperf.read_parquet,
    "aiperf_json": aiperf.read_json,
    "aiperf_csv": aiperf.read_csv,
}
_GAUGE = re.compile(rb"num_(?:requests_|running_reqs|queue_reqs)|spec_(?:decode|accept)_")
_SAMPLE = re.compile(rb"(?m)^[ \t]*(?:ray_)?(?:vllm|sglang)[:_](?:num_requests_\w+|num_\w+_reqs|spec_\w+)[{ \t]")
_LOG_LINE = re.compile(rb"Avg prompt throughput: |(?:Prefill|Decode) batch")
_SERVER_START = re.compile(rb"\n(?:process_start_time_seconds|vllm:num_preemptions_created\S*) ([0-9.e+]+)")
_FIRST = re.compile(r"(?i)before|start|(?<![a-z])(?:begin|pre|initial)(?![a-z])")
_MOMENT = re.compile(rf"{_FIRST.pattern}|after|(?<![a-z])(?:end|post|final|stop)(?![a-z])|\d+")
"""The parts of a file's name that say when a scrape was taken."""
_CSV_HEADER = re.compile(rb'(?:[^\n]{0,200}\n){0,4}?("?time(?:stamp)?"?[,;\t][^\n]*)', re.IGNORECASE)


@dataclass(frozen=True)
class MetricsFile:
    format: Format
    group: tuple[str, ...]
    """Files of one folder that share this are one input."""


@dataclass
class MetricsResult(Generic[T]):
    """The result for one input. It is reported under the first of its paths."""

    paths: list[str]
    findings: Findings
    result: T


def recognise_metrics(file: File, head: bytes) -> MetricsFile | None:
    """Return a metrics file's format, or None. Every file passes through here, so cheap tests come first."""
    name = file.name.lower()
    start, by_aiperf = head[:256].lstrip(), "server_metrics" in name
    run = ("aiperf", os.path.splitext(name)[0])
    if start.startswith(b"{"):
        if b'"resultType"' in head[:4096] or (b'"errorType"' in head and b'"status"' in head[:4096]):
            return MetricsFile("replies", ("queries",))
        if b'"endpoints_configured"' in head or b'"endpoint_url"' in head:
            if b'"timestamp_ns"' in head.lstrip().partition(b"\n")[0]:
                return MetricsFile("aiperf_jsonl", run)
            if b'"metrics"' in head and b'"series"' in head:
                return MetricsFile("aiperf_json", run)
        if b'"result"' in start and b'"metric"' in head and b'"values"' in head:  # saved with sorted keys
            return MetricsFile("replies", ("queries",))
    if by_aiperf and start.startswith(b"PAR1"):
        return MetricsFile("aiperf_parquet", run)
    if (by_aiperf or start.startswith(b"# AIPerf")) and b"Endpoint," in head and b",Metric," in head:
        return MetricsFile("aiperf_csv", run)
    if start.startswith((b"# HELP ", b"# TYPE ")) or (_GAUGE.search(head) and _SAMPLE.search(head)):
        if not _LOG_LINE.search(head):
            server = _SERVER_START.search(head)
            return MetricsFile("scrapes", ("scrapes", server[1].decode() if server else _MOMENT.sub("0", name)))
    elif (header := _CSV_HEADER.match(head)) and grafana.names_a_metric(header[1].decode(errors="replace"), file.name):
        return MetricsFile("grafana", ("queries",))
    return None


MetricsInput = tuple[tuple[File, Format], ...]


def inputs_of(files: Mapping[File, MetricsFile]) -> list[MetricsInput]:
    """Group the files: scrapes of one server in the order of their names, a folder's queries, and an AIPerf run."""
    groups = defaultdict(list)
    for file in sorted(files, key=lambda file: (list(_READERS).index(files[file].format), _natural(file.path))):
        groups[os.path.dirname(file.path), files[file].group].append((file, files[file].format))
    return [tuple(group) for group in groups.values()]


def failed_scrapes(files: Sequence[File], metrics: Mapping[File, MetricsFile]) -> list[str]:
    """Return the empty files that failed curls left, if they are most of a loop's scrapes, or its last two."""
    loops = grouped(files, lambda file: (os.path.dirname(file.path), _MOMENT.sub("0", file.name.lower())))
    failed = []
    for loop in loops.values():
        empty = [file.path for file in loop if not file.size]
        if len(empty) > 1 and any(file in metrics for file in loop):
            last_two = sorted(loop, key=lambda file: _natural(file.path))[-2:]
            if 2 * len(empty) > len(loop) or not any(file.size for file in last_two):
                failed += empty
    return failed


def _natural(path: str) -> str:
    """A sort key that puts 2 before 10, and "before" or "start" ahead of "after" or "end"."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), _FIRST.sub("0", path))


def read_metrics(
    runner: Runner, inputs: Sequence[tuple[MetricsInput, tuple[Any, ...]]], judge: Callable[..., T]
) -> Iterator[list[MetricsResult[T]]]:
    """Call `judge(path, series, *args)` on the workers, for each input and its `args`.

    An input gives one result, or one for each file if its files contradict each other, as those of two servers do.
    """
    tasks = [
        Task(files[0][0].path, _read, (files, judge, args), sum(file.size for file, _ in files), files=len(files))
        for files, args in inputs
    ]
    if tasks:
        with runner.stream("Reading metrics", tasks) as results:
            yield from results


def _read(files: MetricsInput, judge: Callable[..., T], args: tuple[Any, ...]) -> list[MetricsResult[T]]:
    paths, kind = [file.path for file, _ in files], files[0][1]
    contents = [_read_file(*file_and_format) for file_and_format in (files[:1] if kind.startswith("aiperf") else files)]
    parts = [series for series, _ in contents]
    if len(parts) > 1 and _contradict(parts):
        return [
            MetricsResult([path], file_findings, judge(path, series, *args))
            for path, (series, file_findings) in zip(paths, contents, strict=True)
        ]
    findings = Findings()
    for _, file_findings in contents:
        findings.merge(file_findings)
    series = parts[0]
    if len(parts) > 1:
        series = in_sequence(parts) if kind == "scrapes" else [replace(metric, lines=0) for metric in chain(*parts)]
    return [MetricsResult(paths, findings, judge(paths[0], series, *args))]


def _read_file(file: File, kind: Format) -> tuple[list[TimeSeries], Findings]:
    findings = Findings()
    try:
        series = _READERS[kind](file, findings)
    except DamagedFile as damage:
        findings.error("unreadable_file", damage.reason, file.path, damage.line)
        return [], findings
    storage.require_unchanged(file)
    return [without_impossible(metric, file.path, findings) for metric in series], findings


def _contradict(parts: list[list[TimeSeries]]) -> bool:
    """Whether two files hold different samples of one series for the same period."""
    by_name = defaultdict(list)
    for number, series in enumerate(parts):
        for metric in series:
            if len(metric.times) > 1 and not np.isnan(metric.times).any():
                by_name[metric.name, frozenset(metric.labels.items())].append(
                    (number, metric.times.min(), metric.times.max(), metric)
                )
    for spans in by_name.values():
        for (file, first, last, metric), (other_file, other_first, other_last, other) in combinations(spans, 2):
            if file != other_file and max(first, other_first) < min(last, other_last):
                _, here, there = np.intersect1d(metric.times, other.times, return_indices=True)
                if not len(here) or (np.abs(metric.values[here] - other.values[there]) > 0).any():
                    return True
    return False
