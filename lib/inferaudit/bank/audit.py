"""Verifying banks, from end to end."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from inferaudit.bank import certificate, judge, manifest
from inferaudit.bank.checks.ids import mark_repeated_ids
from inferaudit.bank.formats import stores
from inferaudit.bank.manifest import CacheManifest
from inferaudit.bank.passes import Work, scan_banks
from inferaudit.bank.planning import packs
from inferaudit.bank.planning.companions import check_companions
from inferaudit.bank.planning.layout import FEATURES, LENGTHS, MANIFEST, find_banks, npy_bank
from inferaudit.bank.reading.headers import Wanted
from inferaudit.bank.reading.pieces import ITEM_BYTES, Bank, Dtype
from inferaudit.bank.report import BankReport, BankResult
from inferaudit.bank.scan import ScanOptions
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.execute.each_file import map_each, map_files
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import Runner, start
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import File, destinations, retries
from inferaudit.runtime.storage.inputs import PathName, Paths

_WORTH_A_LISTING = 100


@dataclass
class _Planned:
    bank: Bank
    setup: ScanOptions
    manifest: CacheManifest | None


@entry_point
def verify_bank(
    paths: Paths = (),
    *,
    cache_dir: PathName | None = None,
    chunk: int | None = None,
    update_manifest: bool = True,
    torn: bool = True,
    unit_norm: bool = False,
    repeats: bool = True,
    padded: bool = False,
    expect_rows: int | None = None,
    shape: str | Sequence[int] | None = None,
    dtype: str | None = None,
    tensor: str | None = None,
    id_column: str | None = None,
    max_fills: int | None = None,
    trust_unchanged: bool = False,
    execution: Execution | None = None,
) -> BankReport:
    """Read every row of the banks at `paths`, or of the one in `cache_dir`, whose manifest is then updated.

    `chunk` is rows per task. `shape` and `dtype` describe files with no header; `tensor` picks a tensor or a column.
    `id_column` names the column whose values must be unique, or is "none".
    With a work directory, `trust_unchanged` takes a local file of the same size, times and inode for unchanged.
    Damage makes `complete` false. Raises InputError or RunFailed when there can be no report.
    """
    _check_counts(chunk, max_fills, expect_rows)
    names = certificate.names_given(paths, cache_dir)
    if trust_unchanged and not (execution and execution.work_dir):
        raise InputError("--trust-unchanged needs --work-dir, which keeps what earlier scans found.")
    wanted = _wanted(shape, dtype, tensor, expect_rows)
    started, sent = time.monotonic(), retries.requests_sent()
    folder = None if cache_dir is None else os.fspath(cache_dir)
    with manifest.withdrawn_on_failure(folder if update_manifest else None):
        inventory = certificate.take_inventory(names, folder)
        matches, cached = stores.collapse(inventory.matches), None if folder is None else _cached_bank(folder, wanted)
        with start(execution, trust_unchanged) as runner:
            banks = [cached] if cached else find_banks(runner, names, matches, wanted)
            beside = check_companions(runner, banks, [match.file for match in matches])
            mark_repeated_ids(runner, banks, beside, id_column)
            plans = _plan(runner, banks, ScanOptions(None, torn, unit_norm, repeats, padded))
            divided = (packs.by_file if runner.keeps_results else packs.packed)(banks, chunk, runner.shard_size)
            work = [Work(plan.bank, plan.setup, bank_packs) for plan, bank_packs in zip(plans, divided, strict=True)]
            merged = scan_banks(runner, work)
            _check_unchanged(runner, plans)
    results = [judge.judge(plan.bank, total, plan.setup, max_fills) for plan, total in zip(plans, merged, strict=True)]
    report = _report(names, results, work, runner.read_now, started)
    certified = None
    if cache_dir is not None and update_manifest and plans[0].manifest:
        certified = _update_manifest(plans[0].manifest, report, trust_unchanged)
    report.own_outputs, report.file_list = inventory.outputs(), inventory.listed(banks, beside, certified)
    report.storage_requests = retries.requests_sent() - sent + runner.requests
    return report


def _report(
    names: list[str], results: list[BankResult], work: list[Work], tasks_run: Container[str], started: float
) -> BankReport:
    findings = Findings()
    for scanned in work:
        findings.merge(scanned.bank.findings)
    whole = results[0] if len(results) == 1 else judge.totals(" ".join(names[:3]), results)
    read, reused = packs.bytes_by_file((pack for scanned in work for pack in scanned.packs), tasks_run)
    return BankReport(
        **dict(whole),
        scan_seconds=round(time.monotonic() - started, 3),
        bytes_read=read.total(),
        bytes_reused=reused.total(),
        bytes_trusted=sum(size for file, size in reused.items() if not file.has_exact_version),
        findings=findings.listed(),
        finding_counts=findings.counts(),
        banks=results if len(results) > 1 else [],
    )


def _update_manifest(planned: CacheManifest, report: BankReport, trust_unchanged: bool) -> File | None:
    """Certify the manifest or withdraw its certificate, and say so in the report. Return its file if certified."""
    if report.complete and not trust_unchanged:
        manifest.certify(planned, report.rows, report.scan_seconds)
        report.manifest_updated = True
        return storage.stat(planned.file.uri)
    if not report.complete and (current := storage.find(planned.file.path)):
        # Read it again, so that no edit made during the scan is lost.
        report.certificate_withdrawn = manifest.withdraw(manifest.read_manifest(current))
    return None


def _check_counts(chunk: int | None, max_fills: int | None, expect_rows: int | None) -> None:
    for flag, value in (("--shard-rows or --chunk", chunk), ("--max-fills", max_fills), ("--expect-rows", expect_rows)):
        if value is not None and value < 1:
            raise InputError(f"{flag} must be at least 1")


def _wanted(shape: str | Sequence[int] | None, dtype: str | None, tensor: str | None, rows: int | None) -> Wanted:
    wanted = Wanted(_parse_shape(shape), _parse_dtype(dtype), tensor, rows)
    if wanted.shape and not wanted.dtype:
        raise InputError(f"--shape needs --dtype, one of {', '.join(ITEM_BYTES)}")
    return wanted


def _parse_shape(shape: str | Sequence[int] | None) -> tuple[int, ...] | None:
    if shape is None:
        return None
    text = shape if isinstance(shape, str) else ",".join(map(str, shape))
    parts = re.split(r"\s*[,xX]\s*|\s+", text.strip("()[], "))
    if len(parts) < 2 or not all(re.fullmatch(r"[1-9]\d{0,17}", part) for part in parts[parts[0] == "-1" :]):
        raise InputError(f"--shape {text}: give the rows and the width, such as 8000,384. The rows may be -1.")
    return tuple(map(int, parts))


def _parse_dtype(dtype: str | None) -> Dtype | None:
    if dtype is None:
        return None
    name = re.sub(r"^(?:np|numpy|torch)\.", "", dtype.strip().lower())
    name = re.sub(r"^(b?)fp?(?=16$|32$|64$)", r"\1float", {"half": "float16", "double": "float64"}.get(name, name))
    if name not in ITEM_BYTES:
        raise InputError(f"--dtype {dtype}: choose from {', '.join(ITEM_BYTES)}")
    return name


def _cached_bank(folder: str, wanted: Wanted) -> Bank:
    if file := storage.find(path := os.path.join(folder, FEATURES)):
        return npy_bank(file, wanted)
    raise InputError(f"{path}: no such file. For other layouts, give the path without --cache-dir.")


def _plan(runner: Runner, banks: list[Bank], checks: ScanOptions) -> list[_Planned]:
    files = [path for bank in banks if os.path.basename(path := _path_of(bank)) == FEATURES]
    folders = [(folder, storage.absolute(folder)) for folder in map(os.path.dirname, files)]
    destinations.protect(os.path.join(folder, name) for folder, _ in folders for name in (MANIFEST, LENGTHS))
    companions = map_each(runner, "Reading manifests", _beside_features, folders, lambda folder: folder[1])
    beside, plans = dict(zip(files, companions, strict=True)), []
    for bank in banks:
        rows, (promised, lengths) = bank.rows, beside.get(_path_of(bank), (None, None))
        if promised:
            manifest.check_shape(promised, bank)
        if lengths and lengths.size != 4 * rows:
            message = f"{lengths.size:,} bytes, but {rows:,} rows need {4 * rows:,}: no repair ranges can be given"
            bank.findings.warn("lengths_mismatch", message, lengths.path)
            lengths = None
        plans.append(_Planned(bank, replace(checks, lengths=lengths), promised))
    return plans


def _path_of(bank: Bank) -> str:
    return bank.pieces[0].file.path if len(bank.pieces) == 1 else bank.name


def _beside_features(folder: tuple[str, str]) -> tuple[CacheManifest | None, File | None]:
    """Return a cache folder's manifest and lengths file. `folder` is its path as the user spelt it, and in full."""

    def find(name: str) -> File | None:
        file = storage.find(os.path.join(folder[1], name))
        return file and replace(file, path=os.path.join(folder[0], name))

    promise = find(MANIFEST)
    return manifest.read_manifest(promise) if promise else None, find(LENGTHS)


def _listed_again(objects: set[File]) -> set[tuple[str, int, str]]:
    """List again each folder that holds many of the objects.

    Return URIs, sizes and versions. One listing replaces up to a thousand requests for single objects.
    """
    versions = set[tuple[str, int, str]]()
    for folder, count in Counter(os.path.dirname(file.uri) for file in objects).items():
        with suppress(InputError):  # the right to read is not the right to list
            files = storage.list_files(folder, recursive=False) if count >= _WORTH_A_LISTING else []
            versions |= {(file.uri, file.size, file.version) for file in files}
    return versions


def _check_unchanged(runner: Runner, plans: list[_Planned]) -> None:
    read = [
        (plan.bank, file)
        for plan in plans
        for file in (
            *(piece.file for piece in plan.bank.pieces),
            plan.setup.lengths,
            plan.manifest and plan.manifest.file,
        )
        if file
    ]
    listed = _listed_again({file for _, file in read if file.is_remote})
    read = [(bank, file) for bank, file in read if (file.uri, file.size, file.version) not in listed]
    unchanged = map_files(runner, "Checking for changes", storage.unchanged, [file for _, file in read])
    for (bank, file), is_unchanged in zip(read, unchanged, strict=True):
        if not is_unchanged:
            message = "it changed during the scan. Scan again once nothing writes to it."
            bank.findings.error("changed_during_scan", message, file.path)
