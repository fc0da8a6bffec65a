"""From the paths that a user names, to banks: which files belong together, and whether any is missing."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from inferaudit.bank import headers
from inferaudit.bank.headers import SIDECAR, Contents
from inferaudit.bank.pieces import Bank
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match, Paths, expand, names

_DUMP = ".hiddens"
_LOOKED_FOR = f".npy or .safetensors files of floats, and hidden dumps (*{_DUMP}, or a named file with PATH{SIDECAR})"
# The digits of a type (f16, bf16, int8) and the N of "-of-N" are no shard numbers.
_DIGITS = re.compile(r"(?<![a-z])(?:b?f|fp|b?float|u?int|[iu])(?:8|16|32|64)(?!\d)|[-_]of[-_]\d+|(\d+)", re.IGNORECASE)
_TOTAL = re.compile(r"\*[-_]of[-_](\d+)", re.IGNORECASE)
_LOOKS_NUMBERED = re.compile(r"(?:^|[-_.]|shard|part|chunk)\*(?:[-_]of[-_]\d+|\.\w+$)", re.IGNORECASE)


@dataclass
class _Series:
    """The files of one folder whose names differ only in a number, or a file on its own."""

    pattern: str
    matches: list[Match]
    numbers: list[int] = field(default_factory=list)
    """Ascending, one for each file. Empty for a file on its own."""

    @property
    def folder(self) -> str:
        return os.path.dirname(self.matches[0].file.path) or "."


def npy_bank(file: File) -> Bank:
    """The bank in one .npy file. Whatever is wrong with it is a finding."""
    return _assemble(file.path, [headers.read_npy(file)], Findings())[0]


def list_inputs(paths: Paths) -> list[Match]:
    return expand(paths, (".npy", ".safetensors", _DUMP, SIDECAR))


def find_banks(runner: Runner, paths: Paths, matches: list[Match]) -> list[Bank]:
    arrays, dump_paths = _classify(matches)
    dumps = _dump_banks(runner, dump_paths, {match.file.path: match.file for match in matches})
    every_series, skipped = list(_series(arrays)), Findings()
    files = [match.file for series in every_series for match in series.matches]
    found = iter(list(map_files(runner, "Reading headers", headers.read_header, files)))
    read = [(series, list(islice(found, len(series.matches)))) for series in every_series]
    read = [(series, contents) for series, contents in read if _holds_features(series, contents, skipped)]
    in_folder = Counter(series.folder for series, _ in read)
    in_folder.update(os.path.dirname(dump.name) or "." for dump in dumps)
    banks = []
    for series, contents in read:
        if not series.numbers:
            name = contents[0].file.path
        else:
            name = os.path.join(series.folder, series.pattern) if in_folder[series.folder] > 1 else series.folder
        banks += _assemble(name, contents, _check_numbers(series))
    if not (banks := banks + dumps):
        example = "".join(f" {finding.path} was {finding.message}" for finding in skipped.listed()[:1])
        raise InputError(f"{', '.join(names(paths))}: no feature bank found. Looked for {_LOOKED_FOR}.{example}")
    banks[0].findings.merge(skipped)
    return banks


def _suffix(file: File) -> str:
    return os.path.splitext(file.name)[1].lower()


def _classify(matches: list[Match]) -> tuple[list[Match], list[str]]:
    """The files that have a header, and the paths of hidden dumps."""
    arrays = []
    dumps: dict[str, str] = {}
    for match in matches:
        file, suffix = match.file, _suffix(match.file)
        if not match.named and file.name.startswith("._"):  # what macOS leaves beside each file that it copies
            continue
        if file.path.endswith(SIDECAR if match.named else _DUMP + SIDECAR):
            path = file.path.removesuffix(SIDECAR)
            dumps.setdefault(storage.identity(path), path)
        elif suffix == ".safetensors" or (suffix == ".npy" and not match.named):
            arrays.append(match)
        elif suffix == _DUMP or (match.named and storage.find(file.path + SIDECAR) and not headers.is_npy(file)):
            dumps.setdefault(storage.identity(file.path), file.path)
        elif match.named and (suffix == ".npy" or headers.is_npy(file)):
            arrays.append(match)
        elif suffix == ".npz" and match.named:
            raise InputError(f"{file.path}: an .npz archive cannot be read by row ranges. Unzip it first.")
        elif match.named:
            raise InputError(f"{file.path}: not a feature bank. Looked for {_LOOKED_FOR}.")
    return arrays, list(dumps.values())


def _dump_banks(runner: Runner, paths: list[str], listed: dict[str, File]) -> list[Bank]:
    files = [file for path in paths if (file := listed.get(path) or storage.find(path))]
    read = {own.file.path: own for own in map_files(runner, "Reading sidecars", headers.read_hidden_dump, files)}
    return [_dump_bank(path, read.get(path)) for path in paths]


def _dump_bank(path: str, contents: Contents | None) -> Bank:
    if contents is None:
        bank = Bank(path)
        bank.findings.error("missing_dump", f"the sidecar has no {os.path.basename(path)} beside it", path + SIDECAR)
        return bank
    if contents.refusal:
        raise InputError(f"{path}: {contents.refusal}")
    return _assemble(path, [contents], Findings())[0]


def _series(matches: list[Match]) -> Iterator[_Series]:
    alike: defaultdict[tuple[str, str], list[tuple[Match, list[re.Match[str]]]]] = defaultdict(list)
    for match in matches:
        name = match.file.name
        skeleton = _DIGITS.sub(lambda digits: "/" if digits[1] else digits[0], name)
        numbers = [digits for digits in _DIGITS.finditer(name) if digits[1]]
        alike[os.path.dirname(match.file.uri), skeleton].append((match, numbers))
    for files in alike.values():
        if not (places := range(len(files[0][1]))):
            yield from (_Series(match.file.name, [match]) for match, _ in files)
            continue
        # The last number that varies counts the shards; any before it (a layer, a rank) tells banks apart.
        place = max(places, key=lambda at: (len({numbers[at][0] for _, numbers in files}) > 1, at))
        by_pattern: dict[str, _Series] = {}
        for match, numbers in sorted(files, key=lambda file: [int(digits[0]) for digits in file[1]]):
            number = numbers[place]
            pattern = f"{number.string[: number.start()]}*{number.string[number.end() :]}"
            series = by_pattern.setdefault(pattern, _Series(pattern, []))
            series.matches.append(match)
            series.numbers.append(int(number[0]))
        for series in by_pattern.values():
            if len(series.matches) == 1 and (series.matches[0].named or not _LOOKS_NUMBERED.search(series.pattern)):
                series.numbers.clear()
            yield series


def _holds_features(series: _Series, contents: list[Contents], skipped: Findings) -> bool:
    """False for an unrelated series, such as labels. Raises InputError if none of its files can be scanned."""
    if all(one.no_floats for one in contents) and not any(match.named for match in series.matches):
        for one in contents:
            skipped.warn("skipped_file", f"skipped: {one.refusal}", one.file.path)
        return False
    if all(one.refusal for one in contents):
        raise InputError(f"{contents[0].file.path}: {contents[0].refusal}")
    return True


def _check_numbers(series: _Series) -> Findings:
    findings = Findings()
    if not series.numbers:
        return findings
    where = os.path.join(series.folder, series.pattern)
    total = int(stated[1]) if (stated := _TOTAL.search(series.pattern)) else None

    def missing(start: int, stop: int) -> None:
        if start < stop:
            which = f"shard {start} is" if stop == start + 1 else f"shards {start} to {stop - 1} are"
            hint = ". If the file is no shard, name it on its own." if len(series.numbers) == 1 else ""
            findings.error("missing_shard", f"{which} missing{hint}", where)

    first = min(series.numbers[0], 1)
    # With a stated total, a lost shard 0 shows as a missing last shard.
    if series.numbers[0] == 1 and total is None:
        findings.warn("shards_start_at_1", "the shards start at 1: if there was a shard 0, it is missing", where)
    expected = first
    for number, match in zip(series.numbers, series.matches, strict=True):
        if number < expected:
            findings.error("repeated_shard", f"another file is also shard {number}", match.file.path)
        elif total is not None and number >= first + total:
            findings.error("extra_shard", f"shard {number} is beyond the {total} that the names state", match.file.path)
        missing(expected, number if total is None else min(number, first + total))
        expected = number + 1
    if total is not None:
        missing(expected, first + total)
    return findings


def _assemble(name: str, shards: list[Contents], findings: Findings) -> list[Bank]:
    """Make one bank for each tensor name. What is wrong with a file counts against every bank of its series."""
    for shard in shards:
        findings.merge(shard.findings)
        if shard.refusal:
            findings.error("unsupported_array", shard.refusal, shard.file.path)
    tensors = Counter(tensor for shard in shards for tensor in shard.pieces)
    # A checkpoint is split by tensor, not by row, so that each name is in one file only.
    split_by_row = max(tensors.values(), default=0) > 1
    banks = []
    for tensor in sorted(tensors) or [""]:
        bank = Bank(f"{name}:{tensor}" if len(tensors) > 1 else name)
        bank.findings.merge(findings)
        for shard in shards:
            if tensor in shard.pieces:
                bank.pieces.append(shard.pieces[tensor])
            elif shard.pieces and split_by_row:
                bank.findings.error("missing_tensor", f"this shard has no float tensor {tensor!r}", shard.file.path)
        # An empty shard may have any width and type.
        bank.pieces = [piece for piece in bank.pieces if piece.rows] or bank.pieces[:1]
        _check_alike(bank)
        banks.append(bank)
    return banks


def _check_alike(bank: Bank) -> None:
    for piece in bank.pieces[1:]:
        first = bank.pieces[0]
        if (piece.width, piece.dtype) != (first.width, first.dtype):
            message = (
                f"rows of {piece.width:,} {piece.dtype} values, "
                f"but {first.file.name} has rows of {first.width:,} {first.dtype} values"
            )
            bank.findings.error("unequal_shards", message, piece.file.path)
