"""Runs that a vLLM sweep made, and whose results are gone."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

from inferaudit.engines.settings import setting_name
from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.results.formats import vllm
from inferaudit.results.read import documents
from inferaudit.results.setting_names import limit_value
from inferaudit.results.sources import Limits
from inferaudit.runs.run import Run
from inferaudit.runtime.decode.documents import read_text
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import csv_table

_RUN_NUMBER = re.compile(r"run=(\d{1,9})(\.failure)?\.json")
_RESTORE = "restore it or run it again"


class _Present(NamedTuple):
    """A result that is there. Of one that could not be read, only the path and the number are known."""

    path: str
    repetition: int | None
    mns: int | None = None
    mbbt: int | None = None
    duration_s: float | None = None


@dataclass(frozen=True)
class _Listed:
    """A run in a sweep's summary."""

    line: int
    number: int
    mns: int | None = None
    mbbt: int | None = None
    duration_s: str = ""


@dataclass
class _Summary:
    runs: list[_Listed] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)


def find_lost_runs(runner: Runner, files: Sequence[File], read: Sequence[Run]) -> Findings:
    findings, paths = Findings(), {run.path for run in read}
    runs = [_Present(run.path, run.repetition, run.mns, run.mbbt, run.summary.duration_s) for run in read]
    numbers = defaultdict(set)  # by folder. A run that failed or is damaged has its own finding, and is not lost.
    for file in files:
        if match := _RUN_NUMBER.fullmatch(file.name.lower()):
            numbers[os.path.dirname(file.path)].add(int(match[1]))
            runs += [] if match[2] or file.path in paths else [_Present(file.path, int(match[1]))]
    # vLLM numbers its runs from 0. Another client may start at 1.
    first = {os.path.dirname(run.path): 1 for run in runs}
    first |= {os.path.dirname(run.path): 0 for run in read if run.summary.traits.numbers_runs_from_zero}
    lost = {}
    for folder in sorted(numbers.keys() & first.keys()):
        for before, number in pairwise([first[folder] - 1, *sorted(numbers[folder])]):
            if number > before + 1:
                others = f", like every run up to run={number - 1}" if number > before + 2 else ""
                lost[folder, before + 1] = f"is absent{others}, though run={number} is there"

    sweeps = set(map(os.path.dirname, numbers))
    summaries = [
        file
        for file in files
        if (file.name.lower() == "summary.json" and os.path.dirname(os.path.dirname(file.path)) in sweeps)
        or (file.name.lower() == "summary.csv" and runs)
    ]
    tasks = [Task(file.path, _read_summary, (file,), file.size) for file in summaries]
    for file, summary in zip(summaries, runner.map("Checking sweep summaries", tasks), strict=True):
        folder = os.path.dirname(file.path)
        if file.name.lower() == "summary.json":
            absent = [run for run in summary.runs if run.number not in numbers.get(folder, ())]
            lost |= {(folder, run.number): f"is absent, though {file.path} lists it" for run in absent}
        elif summary.runs and (below := [run for run in runs if run.path.startswith(os.path.join(folder, ""))]):
            _check_table(file, summary.runs, below, findings)
        if folder in numbers or folder in sweeps:
            findings.merge(summary.findings)
    for (folder, number), why in lost.items():
        name = f"run={number}.json"
        findings.error("missing_run", f"{name} {why}: {_RESTORE}", os.path.join(folder, name))
    return findings


def _check_table(file: File, listed: Sequence[_Listed], runs: Sequence[_Present], findings: Findings) -> None:
    """Match the summary table's rows to results by run number and limits, because it names no folders."""
    alike = defaultdict(list)
    for row in listed:
        alike[row.number, row.mns, row.mbbt].append(row)

    @cache
    def durations(by_mns: bool, by_mbbt: bool) -> dict[tuple[int | None, ...], list[str]]:
        """Index the results by their run number, and by the limits that a row gives."""
        index: dict[tuple[int | None, ...], list[str]] = defaultdict(list)
        for run in runs:
            key = run.repetition, run.mns if by_mns else None, run.mbbt if by_mbbt else None
            index[key].append(str(run.duration_s))
        return index

    for (number, mns, mbbt), rows in alike.items():
        index = durations(bool(mns), bool(mbbt))
        keys = product({number, None}, {mns, None}, {mbbt, None})  # a result that lacks a value matches any
        kept = [duration for key in keys for duration in index.get(key, ())]
        limits = "".join(f", {name} {value}" for name, value in (("MNS", mns), ("MBBT", mbbt)) if value)
        for row in sorted(rows, key=lambda row: row.duration_s in kept)[: max(0, len(rows) - len(kept))]:
            message = f"this row's result (run={number}.json{limits}) is absent or unreadable: {_RESTORE}"
            findings.error("missing_run", message, file.path, row.line)


def _read_summary(file: File) -> _Summary:
    summary = _Summary()
    try:
        if file.name.lower() == "summary.csv":
            summary.runs = _rows(file)
        else:
            saved = (document for document in documents(file, Limits()) if vllm.is_result(document.value))
            numbered = ((result.line, result.value.get("run_number")) for result in saved)
            summary.runs = [_Listed(line, number) for line, number in numbered if type(number) is int and number >= 0]
    except DamagedFile as damage:
        message = f"{damage.reason}; so the sweep could not be checked for lost runs"
        summary.findings.warn("unreadable_file", message, file.path, damage.line)
    return summary


def _rows(file: File) -> list[_Listed]:
    text, listed = read_text(file), []
    header, lacking = csv_table.find_header(text, ["run_number", "tokenizer_id", "duration"])
    if header is None or lacking:
        return []
    for row, _ in csv_table.csv_rows(file.path, text, header, lambda name: name == "run_number"):
        if re.fullmatch(r"[0-9]{1,9}", number := row.values.get("run_number", "")):
            limits = {setting_name(key): cell.removesuffix(".0") for key, cell in row.values.items() if cell}
            mns, mbbt = (limit_value(limits.get(name)) for name in ("mns", "mbbt"))
            listed.append(_Listed(row.line, int(number), mns, mbbt, row.values.get("duration", "")))
    return listed
