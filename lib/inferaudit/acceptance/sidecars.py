"""The sidecars that `replay` writes beside its dumps: finding them, and holding each dump to its own."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from inferaudit.acceptance.report import Dump
from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.kinds.dump_sidecars import SIDECAR, OfDrafts
from inferaudit.models import Foreign
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_document
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.record_files import RECORD_SUFFIXES, record_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import JSONL, Match, Paths, expand, names

_COMPRESSIONS = ("", *storage.CODECS)
_COMPRESSION = re.compile(f"({'|'.join(map(re.escape, storage.CODECS))})$", re.IGNORECASE)


class _Recipe(Foreign):
    k: int | None = None


class _Sidecar(OfDrafts):
    made_with: _Recipe | None = None


@dataclass(frozen=True)
class ArmFiles:
    """The files of one arm."""

    dumps: list[File]
    may_have_sidecar: list[File]
    unpaired_sidecars: list[File]


@dataclass
class SidecarCheck:
    """What the sidecar of the dump at `path` says, and what is wrong with either."""

    path: str
    n_rows: int | None = None
    k: int | None = None
    draft_cost: float | None = None
    findings: Findings = field(default_factory=Findings)


def list_arm(runner: Runner, paths: Paths, matches: list[Match]) -> ArmFiles:
    """List the dumps that `paths` name, and the sidecars that they would name if every dump were there."""
    sidecars = {_dump_name(match.file.uri): match.file for match in matches if _is_sidecar(match.file)}
    dumps = record_files(runner, [match for match in matches if not _is_sidecar(match.file)], "drafts")
    # A folder's listing has every sidecar. Beside other files, a task must look.
    all_listed = all(map(storage.is_folder, names(paths)))
    present = {_dump_name(dump.uri) for dump in dumps}
    unpaired = [file for name, file in sidecars.items() if name not in present and name.lower().endswith(JSONL)]
    if not dumps and not unpaired:
        raise InputError(f"{', '.join(names(paths)[:3]) or 'DUMP'}: no .jsonl dump")
    return ArmFiles(dumps, [dump for dump in dumps if not all_listed or _dump_name(dump.uri) in sidecars], unpaired)


def matches_of(paths: Paths) -> list[Match]:
    """A path that matches nothing is refused, unless it has sidecars: then its dumps are reported as missing."""
    try:
        matches, gone = expand(paths, RECORD_SUFFIXES), []
    except InputError:
        gone = [path for path in names(paths) if not _matching(path) and _sidecars_matching(path)]
        if not gone:
            raise
        matches = expand([path for path in names(paths) if path not in gone], RECORD_SUFFIXES)
    named = {match.file.path for match in matches if match.named}
    unlisted = [path for path in names(paths) if path not in named and not storage.is_folder(path)]
    return matches + [match for path in unlisted for match in _sidecars_matching(path)]


def _matching(pattern: str) -> list[Match]:
    with suppress(InputError):
        return expand(pattern)
    return []


def _sidecars_matching(pattern: str) -> list[Match]:
    return [match for match in _matching(f"{_COMPRESSION.sub('', pattern)}{SIDECAR}*") if _is_sidecar(match.file)]


def _is_sidecar(file: File) -> bool:
    return file.name.endswith(SIDECAR)


def _dump_name(path: str) -> str:
    """The path that `replay` wrote a dump to, given that dump or its sidecar. Either may have been compressed since."""
    return _COMPRESSION.sub("", _COMPRESSION.sub("", path).removesuffix(SIDECAR))


def check(runner: Runner, listing: ArmFiles, findings: Findings) -> list[SidecarCheck]:
    """Hold each dump to the size in its sidecar, and report the sidecars whose dump is gone."""
    checked: list[SidecarCheck] = []
    for function, files in ((_check_dump, listing.may_have_sidecar), (_check_unpaired, listing.unpaired_sidecars)):
        checked += filter(None, map_files(runner, "Checking sidecars", function, files) if files else ())
    for sidecar in checked:
        findings.merge(sidecar.findings)
    return checked


def _check_dump(dump: File) -> SidecarCheck | None:
    names_tried = dict.fromkeys((_dump_name(dump.uri), dump.uri))
    if not (file := _first_found(name + SIDECAR + end for name in names_tried for end in _COMPRESSIONS)):
        return None
    checked = SidecarCheck(dump.path)
    try:
        sidecar = read_document(file).validate(_Sidecar)
    except DamagedFile as damage:
        checked.findings.error("unreadable_sidecar", damage.reason, file.path, damage.line)
        return checked
    checked.n_rows, checked.draft_cost = sidecar.n_rows, sidecar.draft_cost
    checked.k = sidecar.made_with.k if sidecar.made_with else None
    if sidecar.n_bytes is not None and (dump.codec or dump.size != sidecar.n_bytes):
        with suppress(DamagedFile):  # reading the rows reports it, with the line
            if problem := _size_problem(dump, sidecar):
                checked.findings.error("sidecar_mismatch", problem, dump.path)
    return checked


def _size_problem(dump: File, sidecar: _Sidecar) -> str | None:
    """Compression, encoding, blank lines, line ends and added spaces change a dump's size, but not its rows."""
    size = text = spaces = rows = 0
    for block in storage.content_blocks(dump):
        size += len(block)
        text += len(block) - block.count(b"\r") - block.count(b"\n")
        spaces += block.count(b" ")
        rows += block.count(b"}")
    if sidecar.n_bytes in (size, text + rows, text - spaces + rows):
        return None
    if sidecar.n_rows not in (None, rows):
        return _rows_problem(rows, sidecar.n_rows)
    return f"the dump has {size:,} bytes, but its sidecar says {sidecar.n_bytes:,}: it was edited or replaced"


def _rows_problem(rows: int, expected: int | None) -> str:
    return f"the dump has {rows:,} rows, but its sidecar says {expected:,}"


def _check_unpaired(file: File) -> SidecarCheck | None:
    """The dump may be there after all, under a compression suffix that a glob did not match."""
    if _first_found(_dump_name(file.uri) + end for end in _COMPRESSIONS):
        return None
    with suppress(DamagedFile):
        sidecar = read_document(file).validate(_Sidecar)
        if sidecar.n_rows is None and sidecar.n_bytes is None:
            return None
    checked = SidecarCheck(_dump_name(file.path))
    message = "the dump of this sidecar is gone. To go on without that document, delete the sidecar"
    checked.findings.error("missing_dump", message, file.path)
    return checked


def _first_found(uris: Iterable[str]) -> File | None:
    return next(filter(None, map(storage.stat, uris)), None)


def check_rows(checked: Iterable[SidecarCheck], dumps: Sequence[Dump], k: int, findings: Findings) -> None:
    """Once the dumps are read, hold those of the right size to their sidecars' row count and K."""
    rows = {dump.path: dump.records_read for dump in dumps if not dump.records_rejected}
    for sidecar in checked:
        if sidecar.path not in rows or sidecar.findings.totals:
            continue
        if sidecar.n_rows not in (None, rows[sidecar.path]):
            findings.error("sidecar_mismatch", _rows_problem(rows[sidecar.path], sidecar.n_rows), sidecar.path)
        elif sidecar.k not in (None, k):
            findings.error("sidecar_mismatch", f"K is {k}, but the dump's sidecar says {sidecar.k}", sidecar.path)


def measured_draft_cost(checked: Iterable[SidecarCheck]) -> float | None:
    costs = [sidecar.draft_cost for sidecar in checked if sidecar.draft_cost is not None]
    return statistics.median(costs) if costs else None
