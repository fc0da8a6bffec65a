"""Finding the files of a stock sweep."""

from __future__ import annotations

import os

from inferaudit.benchmarks.collect import best_hint
from inferaudit.benchmarks.columns import ColumnMap
from inferaudit.benchmarks.labels import Labels
from inferaudit.benchmarks.slo import Slo
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import expand
from inferaudit.sweeps.files import SweepFiles, sort_files


def find_contents(runner: Runner, root: str, slo: Slo | None, columns: ColumnMap | None, labels: Labels) -> SweepFiles:
    findings, hidden, files = Findings(), {}, []
    for file in _files(root, findings):
        if any(part.startswith(".") for part in file.path[len(root) :].split("/")):
            hidden[file.path] = "a hidden file"  # editors' and notebooks' copies
        else:
            files.append(file)
    contents = sort_files(runner, files, root, slo, columns, labels, findings)
    if not contents.runs and not findings.error_codes():
        raise InputError(_why_no_runs(root, contents.skipped, contents.hints, columns))
    contents.skipped |= hidden
    return contents


def _files(root: str, findings: Findings) -> list[File]:
    if storage.is_folder(root) and not (storage.list_names(root) or storage.list_folders(root)):
        return []
    broken: list[str] = []
    files = [match.file for match in expand(root, broken=broken)]
    for path in broken:
        findings.error("missing_run", storage.broken_link(path), path)
    return files


def _why_no_runs(root: str, skipped: dict[str, str], hints: dict[str, str], columns: ColumnMap | None) -> str:
    if hints:
        return best_hint(hints, columns)
    examples = "; ".join(f"{os.path.basename(path)}: {reason}" for path, reason in list(skipped.items())[:3])
    return (
        f"{root} holds neither a manifest.json nor results of a benchmark{f' ({examples})' if examples else ''}. "
        "Check the path, or map a format of your own with --column."
    )
