"""Which files hold no data, which belong together, and which only repeat others."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from inferaudit.errors import DamagedFile
from inferaudit.results.formats import vllm
from inferaudit.results.formats.known import FORMATS
from inferaudit.results.sources import Source
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File

HEAD_BYTES = 2**20
UNKNOWN = "not a trace or benchmark result that inferaudit reads"
_TABLE_SUFFIXES = (".json", ".jsonl", ".csv", ".ndjson", ".tsv")


def why_unreadable(head: bytes, is_whole: bool) -> str | None:
    start = head.lstrip()
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the data: run git lfs pull"
    if not start and is_whole:
        return "the file is empty"
    return None


def with_requests(sources: list[Source], names: dict[str, str]) -> tuple[list[Source], dict[str, str]]:
    """Join each summary with its per-request file. Return the sources that remain, and why the other paths do not.

    `names` has `Kind.requests_file` by the summary's path.
    """
    if not names:
        return sources, {}
    by_name = {(os.path.dirname(s.file.uri), s.file.name.lower()): s.file for s in sources if s.kind == "document"}
    joined, reasons = [], {}
    for source in sources:
        name = names.get(source.file.path)
        if name and (requests := by_name.get((os.path.dirname(source.file.uri), name))):
            reasons[requests.path] = f"it goes with {source.file.name}"
            source = replace(source, requests=requests)
        joined.append(source)
    return [source for source in joined if source.file.path not in reasons], reasons


def may_be_table(file: File) -> bool:
    return file.name.lower().endswith(_TABLE_SUFFIXES)


def may_hold_table(file: File) -> bool:
    """Also true of the kinds of file that usually hold something else."""
    return file.name.lower().endswith((*_TABLE_SUFFIXES, ".parquet", ".md"))


def repeats(files: Sequence[File]) -> dict[str, str]:
    """Find the files that only repeat other files' runs, and return the reason for each path."""
    places = [(file, os.path.dirname(file.uri), file.name.lower()) for file in files]
    sweeps = {folder for _, folder, name in places if vllm.is_run_file(name)}
    names = defaultdict(set)
    for _, folder, name in places:
        names[folder].add(name)
    of_formats = {
        (folder, name): reason
        for folder, beside in names.items()
        for known in FORMATS
        if known.repeats
        for name, reason in known.repeats(beside).items()
    }
    above_runs = sweeps | set(map(os.path.dirname, sweeps))
    above_summaries = {os.path.dirname(folder) for _, folder, name in places if name == "summary.json"}
    reasons = {}
    for file, folder, name in places:
        if (folder, name) in of_formats and len(files) > 1:
            reasons[file.path] = of_formats[folder, name]
        elif name == "summary.json" and folder in sweeps:
            reasons[file.path] = "it repeats the runs beside it"
        elif name == "summary.csv" and (folder in above_runs or (folder in above_summaries and _is_vllms(file))):
            reasons[file.path] = "it repeats the runs of its sweep"
        elif vllm.is_not_measured(name) and len(files) > 1:
            reasons[file.path] = "a warm-up or a repeat, not a measured run"
    return reasons


def _is_vllms(table: File) -> bool:
    try:
        return b"tokenizer_id" in storage.head(table, 2**12)
    except DamagedFile:
        return False
