"""Verifying banks, from end to end."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from itertools import islice

from inferaudit.bank import judge, manifest
from inferaudit.bank.layout import find_banks, npy_bank
from inferaudit.bank.manifest import Manifest
from inferaudit.bank.pieces import Bank
from inferaudit.bank.report import BankReport
from inferaudit.bank.scan import Scan, Setup, scan_rows
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import File, inputs
from inferaudit.runtime.storage.inputs import PathName, Paths

FEATURES, LENGTHS, MANIFEST = "features.f16.npy", "lengths.i32", "manifest.json"
# Past this, tasks grow instead of multiplying, so that the plan's memory does not depend on the bank's size.
_MAX_TASKS = 2**14


@dataclass
class _Planned:
    bank: Bank
    setup: Setup
    manifest: Manifest | None


@entry_point
def verify_bank(
    paths: Paths = (),
    *,
    cache_dir: PathName | None = None,
    chunk: int | None = None,
    update_manifest: bool = True,
    torn: bool = True,
    unit_norm: bool = False,
    max_fills: int | None = None,
    execution: Execution | None = None,
) -> BankReport:
    """Read every row of the banks at `paths`, or of the one in `cache_dir`, whose manifest is then updated.

    `chunk` is rows per task. Damage makes `complete` false. Raises InputError or RunFailed when there can be no report.
    """
    for flag, value in (("--chunk", chunk), ("--max-fills", max_fills)):
        if value is not None and value < 1:
            raise InputError(f"{flag} must be at least 1")
    if (cache_dir is None) != bool(names := inputs.names(paths)):
        raise InputError("Give either --cache-dir DIR or the paths of banks.")
    started = time.monotonic()
    banks = find_banks(names) if cache_dir is None else [_cached_bank(os.fspath(cache_dir))]
    plans = [_plan(bank, torn, unit_norm) for bank in banks]

    results, findings = [], Findings()
    with start(execution) as runner:
        size = sum(piece.rows * piece.row_bytes for bank in banks for piece in bank.pieces)
        tasks = [_tasks(plan, chunk, runner.shard_size, size // _MAX_TASKS) for plan in plans]
        with runner.stream("Scanning", [task for own in tasks for task in own]) as scans:
            for plan, own in zip(plans, tasks, strict=True):
                merged = Scan()
                for scan in islice(scans, len(own)):
                    merged.merge(scan)
                _check_unchanged(plan)
                results.append(judge.judge(plan.bank, merged, plan.setup, max_fills))
                findings.merge(plan.bank.findings)

    whole = results[0] if len(results) == 1 else judge.totals(" ".join(names[:3]), results)
    report = BankReport(
        **dict(whole),
        scan_seconds=round(time.monotonic() - started, 3),
        findings=findings.listed(),
        finding_counts=findings.counts(),
        banks=results if len(results) > 1 else [],
    )
    if cache_dir is not None and update_manifest and (planned := plans[0].manifest):
        if report.complete:
            manifest.certify(planned, report.rows, report.scan_seconds)
            report.manifest_updated = True
        elif current := storage.find(planned.file.path):  # read again, so that no edit made meanwhile is lost
            report.certificate_withdrawn = manifest.withdraw(manifest.read_manifest(current))
    return report


def _cached_bank(folder: str) -> Bank:
    if file := storage.find(path := os.path.join(folder, FEATURES)):
        return npy_bank(file)
    raise InputError(f"{path}: no such file. For other layouts, give the path without --cache-dir.")


def _plan(bank: Bank, torn: bool, unit_norm: bool) -> _Planned:
    rows, lengths, promised = sum(piece.rows for piece in bank.pieces), None, None
    path = bank.pieces[0].file.path if len(bank.pieces) == 1 else bank.name
    if os.path.basename(path) == FEATURES:
        folder = os.path.dirname(path)
        if file := storage.find(os.path.join(folder, MANIFEST)):
            manifest.check_shape(promised := manifest.read_manifest(file), bank)
        lengths = storage.find(os.path.join(folder, LENGTHS))
        if lengths and lengths.size != 4 * rows:
            message = f"{lengths.size:,} bytes, but {rows:,} rows need {4 * rows:,}: no repair ranges can be given"
            bank.findings.warn("lengths_mismatch", message, lengths.path)
            lengths = None
    return _Planned(bank, Setup(rows, lengths, torn, unit_norm), promised)


def _tasks(plan: _Planned, chunk: int | None, shard_size: int, least_bytes: int) -> list[Task[Scan]]:
    tasks, base = [], 0
    for piece in plan.bank.pieces:
        step = max(1, chunk or shard_size // piece.row_bytes, least_bytes // piece.row_bytes)
        for first in range(0, piece.rows, step):
            stop = min(piece.rows, first + step)
            arguments = piece, first, stop, base, plan.setup
            label, size = f"{piece.file.path} rows {first}:{stop}", (stop - first) * piece.row_bytes
            tasks.append(Task(label, scan_rows, arguments, size, reusable=piece.file.has_exact_version))
        base += piece.rows
    return tasks


def _check_unchanged(plan: _Planned) -> None:
    files: set[File | None] = {piece.file for piece in plan.bank.pieces}
    for file in files | {plan.setup.lengths, plan.manifest.file if plan.manifest else None}:
        if file and not storage.unchanged(file):
            message = "it changed during the scan. Scan again once nothing writes to it."
            plan.bank.findings.error("changed_during_scan", message, file.path)
