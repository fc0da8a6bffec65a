"""Describes runs by the config files that lie beside their results."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferaudit.errors import DamagedFile
from inferaudit.results.descriptions import describe
from inferaudit.runs.run import RunSet, Settings
from inferaudit.runtime.decode.documents import read_document
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.split import grouped

_KIND = re.compile(r"[-_.]?(config\w*|meta(data)?|args|param(eter)?s|settings|workload|run_info)[-_.]?", re.IGNORECASE)
_MAX_BYTES, _MAX_DEPTH = 2**18, 4


def attach_config_files(runner: Runner, run_set: RunSet, files: Sequence[File]) -> None:
    """`config.json` describes the results in and just below its folder, and `a_config.json` those named `a…`."""
    configs = [
        file
        for file in files
        if file.path in run_set.skipped and file.name.lower().endswith(".json") and _KIND.search(file.name)
        if file.size <= _MAX_BYTES
    ]
    if not configs or not run_set.runs:
        return
    described = dict(zip(configs, map_files(runner, "Reading config files", _read, configs), strict=True))
    by_owner = grouped((file for file in configs if described[file]), _owner)
    for run in run_set.runs:
        for file in (file for owner in _owners(run.path) for file in by_owner.get(owner, ())):
            run.described = described[file] | run.described
            run_set.skipped[file.path] = "it describes the runs beside it"


def _owner(file: File) -> tuple[str, str]:
    stem = _KIND.sub("", file.name[: -len(".json")]).lower()
    return os.path.dirname(file.path), "" if stem in ("run", "bench", "benchmark", "server", "experiment") else stem


def _owners(path: str) -> Iterator[tuple[str, str]]:
    """Yield the nearest first: each start of the file's name, its folder, and the folder above."""
    folder, name = os.path.split(path)
    yield from ((folder, name[: gap.start()].lower()) for gap in reversed(list(re.finditer(r"[-_.]", name))))
    yield from ((folder, ""), (os.path.dirname(folder), ""))


def _read(file: File) -> Settings:
    try:
        value = read_document(file).value
    except DamagedFile:  # the results stand without it, and it is reported as unreadable where it is read for results
        return {}
    return describe(dict(_leaves(value, "", _MAX_DEPTH))) if isinstance(value, dict) else {}


def _leaves(value: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, item in value.items():
        if isinstance(item, dict) and depth:
            yield from _leaves(item, f"{prefix}{key}.", depth - 1)
        else:
            yield prefix + key, item
