"""The files that a report vouches for, and whether a bank still consists of them."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from inferaudit.bank.formats import stores
from inferaudit.bank.planning.beside import SideFile
from inferaudit.bank.planning.layout import FEATURES, INPUT_SUFFIXES, LENGTHS, MANIFEST
from inferaudit.bank.reading.pieces import Bank
from inferaudit.bank.report import BankReport, Check, ListedFile
from inferaudit.errors import InputError
from inferaudit.kinds.bank_suffixes import HIDDEN_DUMP, WITH_HEADER
from inferaudit.kinds.dump_sidecars import SIDECAR
from inferaudit.runtime import scope, storage
from inferaudit.runtime.decode.documents import read_document
from inferaudit.runtime.storage import File, inputs, overlap, retries
from inferaudit.runtime.storage.inputs import Match, PathName, Paths


@dataclass
class Inventory:
    """A bank's files, named from the folder that holds them all, so that the spelling of its path does not matter."""

    matches: list[Match]
    files: dict[str, File]
    """By name. They are the matches, and what a scan reads beside them."""
    root: str

    def name_of(self, path: str) -> str:
        return storage.identity(path).removeprefix(self.root)

    @cached_property
    def _inode(self) -> int:
        with suppress(OSError):
            return os.stat(self.root).st_ino
        return 0

    def version_of(self, file: File) -> str:
        """Add the folder's inode to a local file's version.

        Where times are in whole seconds, two banks can otherwise look the same.
        """
        return file.version if file.is_remote else f"{file.version}/{self._inode}"

    def outputs(self) -> list[str]:
        """Name the outputs that this run writes inside the bank's folder. A name that ends in a slash is a folder."""
        with scope.opened() as run:
            places = [f"{output.real}/{name}/" for output in run.destinations for name in output.owned]
            places += [output.real for output in run.destinations if not output.is_folder]
        return [place.removeprefix(self.root) for place in places if place.startswith(self.root)]

    def without(self, outputs: Sequence[str]) -> dict[str, File]:
        folders = tuple(name for name in outputs if name.endswith("/"))
        return {name: file for name, file in self.files.items() if name not in outputs and not name.startswith(folders)}

    def listed(self, banks: list[Bank], beside: list[list[list[SideFile]]], rewritten: File | None) -> list[ListedFile]:
        """List the files for the report. `rewritten` is the new version of a manifest that the scan certified."""
        rows = {
            listing.file.uri: listing.shape[0]
            for bank in beside
            for series in bank
            for listing in series
            if listing.shape
        }
        rows |= {piece.file.uri: piece.rows for bank in banks for piece in bank.pieces}
        files = self.without(self.outputs())
        if rewritten:
            files |= {name: rewritten for name, file in files.items() if file.uri == rewritten.uri}
        return [
            ListedFile(name=name, size=file.size, version=self.version_of(file), rows=rows.get(file.uri))
            for name, file in sorted(files.items())
        ]


def names_given(paths: Paths, cache_dir: PathName | None) -> list[str]:
    if (cache_dir is None) != bool(names := inputs.names(paths)):
        raise InputError("Give either --cache-dir DIR or the paths of banks.")
    return names


def take_inventory(names: list[str], cache_dir: str | None, missing_ok: bool = False) -> Inventory:
    """List a bank, and read nothing. A scan does this first, so that any later write shows as a change."""
    matches = inputs.expand(names, INPUT_SUFFIXES, missing_ok=missing_ok)
    files = {match.file.uri: match.file for match in matches}
    named = {match.file.path for match in matches if match.named}
    whole = {storage.absolute(name) for name in names if name not in named and storage.is_folder(name)}
    folders = {absolute if (absolute := storage.absolute(name)) in whole else _folder_above(name) for name in names}
    if cache_dir is None:
        listed = tuple(os.path.join(folder, "") for folder in whole)
        beside = _beside([match for match in matches if not match.file.uri.startswith(listed)])
    else:
        folders = {storage.absolute(cache_dir)}
        beside = _existing([os.path.join(cache_dir, name) for name in (FEATURES, LENGTHS, MANIFEST)])
    files = {file.uri: file for file in beside} | files
    real = {os.path.join(folder, ""): os.path.join(storage.identity(folder), "") for folder in sorted(folders)}
    root = os.path.commonprefix(list(real.values()))  # noqa: RUF071
    root = root[: root.rfind("/") + 1]

    def name_of(uri: str) -> str:
        folder = uri[: uri.rfind("/") + 1]
        while folder and folder not in real:
            folder = folder[: folder.rfind("/", 0, -1) + 1]
        return (real.get(folder, "") + uri[len(folder) :]).removeprefix(root)

    return Inventory(matches, {name_of(uri): file for uri, file in files.items()}, root)


def _folder_above(name: str) -> str:
    """The folder of a file, or the one in which a glob starts."""
    return storage.absolute(inputs.split_glob(name)[0] or ".")


def _beside(matches: list[Match]) -> list[File]:
    """Find the files that a scan also reads though no path names them, such as sidecars and chunks."""
    paths, folders = set[str](), set[str]()
    for match in matches:
        path = match.file.path
        if stores.is_zarr(match.file):
            folders.add(os.path.dirname(match.file.uri))
        elif stores.is_lance(match.file):
            folders.add(os.path.dirname(os.path.dirname(match.file.uri)))
        elif os.path.basename(path) == FEATURES:
            paths.update(os.path.join(os.path.dirname(path), name) for name in (LENGTHS, MANIFEST))
        elif path.endswith(SIDECAR):
            paths.add(path.removesuffix(SIDECAR))
        elif path.endswith(HIDDEN_DUMP) or (match.named and not path.endswith(WITH_HEADER)):
            paths.add(path + SIDECAR)
    return [*_existing(sorted(paths)), *(file for folder in sorted(folders) for file in storage.list_files(folder))]


def _existing(paths: Sequence[str]) -> list[File]:
    return list(filter(None, overlap.each(storage.stat, paths, any("://" in path for path in paths))))


@scope.entry_point
def check_bank(
    paths: Paths = (), report: PathName | BankReport = "", *, cache_dir: PathName | None = None
) -> BankReport:
    """List a bank, and compare it with the `report` of an earlier scan. It reads no row and writes nothing.

    `complete` is true only if that scan passed and no file was added, removed or changed since. `check` has the rest.
    """
    started, sent = time.monotonic(), retries.requests_sent()
    names, folder = names_given(paths, cache_dir), None if cache_dir is None else os.fspath(cache_dir)
    path = None if isinstance(report, BankReport) else os.fspath(report)
    saved = report if isinstance(report, BankReport) else _read_report(os.fspath(report))
    inventory = take_inventory(names, folder, missing_ok=True)
    check = Check(report=path, passed=saved.complete, has_file_list=bool(saved.file_list))
    if saved.file_list:
        before = {file.name: (file.size, file.version) for file in saved.file_list}
        outputs = [*saved.own_outputs, *inventory.outputs(), *([inventory.name_of(path)] if path else [])]
        now = inventory.files
        check.added = sorted(inventory.without(outputs).keys() - before.keys())
        check.removed = sorted(before.keys() - now.keys())
        check.changed = [
            name for name in before if name in now and (now[name].size, inventory.version_of(now[name])) != before[name]
        ]
        check.exact = all(file.has_exact_version for file in now.values())
    of_this_run = {
        "bank": " ".join(names[:3]) or folder,
        "complete": check.passed and check.has_file_list and not (check.added or check.removed or check.changed),
        "scan_seconds": round(time.monotonic() - started, 3),
        "storage_requests": retries.requests_sent() - sent,
    }
    counts = {name: getattr(saved, name) for name, field in BankReport.model_fields.items() if field.is_required()}
    return BankReport(**counts | of_this_run | {"findings": [], "finding_counts": {}}, check=check)


def require_bank(paths: Paths = (), report: PathName | BankReport = "", *, cache_dir: PathName | None = None) -> None:
    """As `check_bank`, but raise InputError unless the bank is still the one that passed."""
    from inferaudit.bank.view import changes, check_answer

    result = check_bank(paths, report, cache_dir=cache_dir)
    if result.check and not result.complete:
        raise InputError("\n".join([f"{result.bank}: {check_answer(result.check)}", *changes(result.check)]))


def _read_report(path: str) -> BankReport:
    advice = 'Give the report that "inferaudit bank PATH --output REPORT" wrote.'
    if not path or not (file := storage.find(path)):
        raise InputError(f"{path or 'The report'}: no such file. {advice}")
    document = read_document(file)
    if not isinstance(document.value, dict) or document.value.get("schema") != "inferaudit-bank-v1":
        raise InputError(f"{path}: not a report of inferaudit bank. {advice}")
    return document.validate(BankReport)
