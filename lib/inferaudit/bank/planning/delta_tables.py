"""Believing a Delta table's log: a file that it lists must be there, and any other is not read."""

from __future__ import annotations

import os
from collections import defaultdict

from inferaudit.bank.formats import delta_log
from inferaudit.bank.formats.access import Undecodable
from inferaudit.bank.planning.saved_datasets import DatasetFiles
from inferaudit.findings import Finding
from inferaudit.kinds.bank_suffixes import DELTA_LOG
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match


def check(checked: DatasetFiles) -> dict[str, str]:
    """Keep only the files that are in their tables, oldest first. Return each one's table, by its URI."""
    logs: defaultdict[str, list[File]] = defaultdict(list)
    for match in checked.matches:
        top, is_log, _ = match.file.uri.rpartition(f"/{DELTA_LOG}/")
        if is_log:
            logs[top].append(match.file)
    tables: dict[str, str] = {}
    for top, log in logs.items():
        folder = log[0].path.rpartition(f"{DELTA_LOG}/")[0].rstrip("/") or "."
        present = {m.file.uri[len(top) + 1 :]: m for m in checked.matches if _belongs(m, top)}
        checked.matches = [match for match in checked.matches if not _belongs(match, top)]
        live = _live_matches(folder, log, present, checked)
        checked.matches += live
        tables |= {match.file.uri: folder for match in live}
    return tables


def _belongs(match: Match, top: str) -> bool:
    uri = match.file.uri
    return uri.startswith(f"{top}/") and (uri.endswith(".parquet") or uri.startswith(f"{top}/{DELTA_LOG}/"))


def _live_matches(folder: str, log: list[File], present: dict[str, Match], checked: DatasetFiles) -> list[Match]:
    def fault(code: str, message: str, name: str) -> None:
        path = os.path.join(folder, name)
        checked.lost.append((folder, Finding(code=code, severity="error", message=message, path=path)))

    try:
        read = delta_log.read_log(folder, log)
    except Undecodable as error:
        fault("damaged_file_list", f"the Delta log cannot be read, so no file of the table was ({error})", DELTA_LOG)
        return []
    sizes = read.sizes
    for name, size in sizes.items():
        if name not in present:
            fault("missing_file", "it is missing, though the Delta log lists it", name)
        elif (actual := present[name].file.size) != size:
            fault("size_mismatch", f"the file has {actual:,} bytes, but the Delta log says {size:,}", name)
    for name in sorted(present.keys() - sizes.keys()):
        if read.ever_named is not None and not name.startswith("_") and os.path.basename(name) not in read.ever_named:
            fault("unfinished_write", "no commit of the Delta log names it. Write its rows again, or vacuum it.", name)
    if not sizes:
        fault("no_rows", "the Delta table has no rows", DELTA_LOG)
    return [present[name] for name in sizes if name in present]
