"""From the paths that a user names, to banks: which files belong together, and whether any is missing."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import replace
from functools import cache

from inferaudit.bank import file_tasks, formats
from inferaudit.bank.planning import delta_tables, sample_files, saved_datasets, unread
from inferaudit.bank.planning.shards import ShardFile, ShardSeries
from inferaudit.bank.planning.tables import find_tables
from inferaudit.bank.reading import headers
from inferaudit.bank.reading.headers import RAW_ADVICE, FileContents, Wanted
from inferaudit.bank.reading.pieces import ITEM_BYTES, Bank
from inferaudit.errors import InputError
from inferaudit.findings import Finding, Findings
from inferaudit.kinds.bank_suffixes import HIDDEN_DUMP, RAW, WITH_HEADER
from inferaudit.kinds.dump_sidecars import SIDECAR
from inferaudit.runtime import storage
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match, Paths, names

FEATURES, LENGTHS, MANIFEST = "features.f16.npy", "lengths.i32", "manifest.json"
INPUT_SUFFIXES = (*WITH_HEADER, HIDDEN_DUMP, SIDECAR)
_LOOKED_FOR = (
    ".npy, .npz, .safetensors, torch.save, Parquet, Arrow, HDF5, Zarr, Lance and .fbin files of features, "
    f"and hidden dumps (*{HIDDEN_DUMP}, or a named file with PATH{SIDECAR})"
)
_NEVER_RAW = (".json", ".jsonl", ".txt", ".csv", ".tsv", ".md", ".log", ".yaml", ".yml", ".py", ".sh", ".lock")
_OTHER_FORMATS = (".pkl", ".faiss", ".index", ".ibin")


def npy_bank(file: File, wanted: Wanted | None = None) -> Bank:
    """The bank in one .npy file. Whatever is wrong with it is a finding."""
    wanted = wanted or Wanted()
    read = [formats.read_header(file, wanted)]
    _apply_stated_rows(read, wanted)
    [bank] = _assemble(file.path, read, Findings())
    _check_flags_apply(read, [bank], wanted)
    _check_rows(bank, wanted.rows, "--expect-rows")
    return bank


def find_banks(runner: Runner, paths: Paths, matches: list[Match], wanted: Wanted | None = None) -> list[Bank]:
    wanted = wanted or Wanted()
    matches, unfinished = unread.set_unfinished_aside(matches, names(paths))
    saved = saved_datasets.check(runner, matches)
    in_table = delta_tables.check(saved)
    matches = saved.matches
    arrays, dump_paths = _classify(matches, wanted)
    dumps = _dump_banks(runner, dump_paths, {match.file.path: match.file for match in matches})
    contents = file_tasks.read_headers(runner, [match.file for match in arrays], wanted)
    _set_masks_aside(arrays, contents, wanted)
    sample_files.arrange(contents)
    shards = _shard_files(arrays, contents, in_table)
    kept, skipped = [], [*unfinished, *saved.left_out]
    accounted = {path + end for path in dump_paths for end in ("", SIDECAR)}
    for series in find_tables(shards, wanted.rows):
        read, named = [contents[index] for index in series.members], any(shards[i].named for i in series.members)
        if _holds_features(read, named, len(read) == len(contents) and not dumps):
            kept.append((series, read))
        elif read[0].is_table and wanted.tensor is None and not any(header.may_hold_vectors for header in read):
            continue  # texts and ids beside the features: named only if large
        else:
            skipped += map(unread.skipped, read)
        accounted.update(header.file.path for header in read)
    banks = _series_banks(kept, dumps, wanted) + dumps
    if not banks and not saved.lost and not unfinished:
        raise _no_bank_found(paths, matches, contents, wanted)
    _check_flags_apply(contents, banks, wanted)
    for bank in banks:
        _check_rows(bank, wanted.rows, "--expect-rows")
    with_banks = [os.path.join(series.folder, "") for series, _ in kept]
    for folder in sorted({folder or "." for folder, _ in saved.lost}):
        if not any(bank_folder.startswith(os.path.join(folder, "")) for bank_folder in with_banks):
            banks.append(Bank(folder))  # a split with no file left
    banks = banks or [Bank(names(paths)[0])]
    others = [m.file for m in matches if m.file.path not in accounted and m.file.name not in {LENGTHS, MANIFEST}]
    _add_to_nearest(banks, [*skipped, *(lost for _, lost in saved.lost), *unread.unread(runner, others, contents)])
    return banks


def _shard_files(arrays: list[Match], contents: list[FileContents], in_table: dict[str, str]) -> list[ShardFile]:
    """Spell each folder in one way, so that ./d and d hold shards of one bank."""
    shards, spellings = [], dict[str, str]()
    for match, header in zip(arrays, contents, strict=True):
        folder, name = os.path.split(match.file.path)
        folder = spellings.setdefault(os.path.dirname(match.file.uri), folder)
        shards.append(ShardFile(os.path.join(folder, name), _rows(header), match.named, in_table.get(match.file.uri)))
    return shards


def _series_banks(kept: list[tuple[ShardSeries, list[FileContents]]], dumps: list[Bank], wanted: Wanted) -> list[Bank]:
    """Assemble the banks of each series. One that is alone in its folder is named after the folder."""
    in_folder = Counter(series.folder for series, _ in kept)
    in_folder.update(os.path.dirname(dump.name) or "." for dump in dumps)
    banks = []
    for series, read in kept:
        if series.pattern is None:
            name = read[0].file.path
        else:
            name = os.path.join(series.folder, series.pattern) if in_folder[series.folder] > 1 else series.folder
        total = _apply_stated_rows(read, wanted)
        _check_empty_shards(series, read, wanted.rows or total)
        for bank in _assemble(name, read, series.findings):
            _check_rows(bank, total, "--shape")
            banks.append(bank)
    return banks


def _no_bank_found(paths: Paths, matches: list[Match], contents: list[FileContents], wanted: Wanted) -> InputError:
    example = next((f" {header.file.path} was skipped: {header.refusal}" for header in contents), "")
    raw = [match.file for match in matches if formats.suffix(match.file) in RAW]
    if not example and not wanted.shape and raw:
        example = f" {raw[0].path} has no known format. {RAW_ADVICE}"
    return InputError(f"{', '.join(names(paths))}: no feature bank found. Looked for {_LOOKED_FOR}.{example}")


def _classify(matches: list[Match], wanted: Wanted) -> tuple[list[Match], list[str]]:
    """The files that hold arrays, and the paths of hidden dumps."""
    arrays = []
    dumps: dict[str, str] = {}
    # With --shape, a folder or a glob brings in files of an unknown suffix only if it has no likelier ones.
    any_suffix = wanted.shape and not any(formats.suffix(m.file) in (*RAW, ".npy") for m in matches)
    for match in matches:
        file, suffix = match.file, formats.suffix(match.file)
        # What macOS leaves beside each file that it copies, and the copies that HF datasets makes in `map`.
        if not match.named and (file.name.startswith("._") or (file.name.startswith("cache-") and suffix == ".arrow")):
            continue
        if file.path.endswith(SIDECAR if match.named else HIDDEN_DUMP + SIDECAR):
            path = file.path.removesuffix(SIDECAR)
            dumps.setdefault(storage.identity(path), path)
        elif (suffix in WITH_HEADER and not (suffix == ".npy" and match.named)) or formats.is_container(file):
            arrays.append(match)
        elif (suffix == HIDDEN_DUMP and not wanted.shape) or (match.named and not wanted.shape and _has_sidecar(file)):
            dumps.setdefault(storage.identity(file.path), file.path)
        elif match.named and (suffix == ".npy" or headers.is_npy(file)):
            arrays.append(match)
        elif match.named and (suffix in _OTHER_FORMATS or not wanted.shape):
            advice = "" if suffix in _OTHER_FORMATS else f" {RAW_ADVICE}"
            raise InputError(f"{file.path}: not a feature bank. Looked for {_LOOKED_FOR}.{advice}")
        elif match.named or (wanted.shape and suffix in RAW) or (any_suffix and _may_be_raw(file)):
            arrays.append(match)
    return arrays, list(dumps.values())


def _has_sidecar(file: File) -> bool:
    return bool(storage.find(file.path + SIDECAR)) and not headers.is_npy(file)


def _may_be_raw(file: File) -> bool:
    return formats.suffix(file) not in _NEVER_RAW + _OTHER_FORMATS and not file.name.startswith((".", "_"))


def _rows(contents: FileContents) -> int | None:
    return max((piece.rows for piece in contents.pieces.values()), default=None)


def _set_masks_aside(arrays: list[Match], contents: list[FileContents], wanted: Wanted) -> None:
    """Refuse the 8-bit files that a folder brought in along with floats. They are often masks or labels."""
    if wanted.tensor or all(ITEM_BYTES[piece.dtype] == 1 for header in contents for piece in header.pieces.values()):
        return
    for match, header in zip(arrays, contents, strict=True):
        types = {piece.dtype for piece in header.pieces.values()}
        if types and types <= {"int8", "uint8"} - {wanted.dtype} and not match.named:
            reason = f"it holds {min(types)} values. If they are features, name the file, or add --dtype {min(types)}."
            header.refused(reason, no_floats=True, may_hold_vectors=True)


def _apply_stated_rows(read: list[FileContents], wanted: Wanted) -> int | None:
    """Decide whether the rows of --shape are those of each raw file or of all together.

    In the first case describe the files again, and in the second return the total.
    """
    if not wanted.shape or (rows := wanted.shape[0]) < 0 or not all(header.is_raw for header in read):
        return None
    if len(read) > 1 and (rows not in map(_rows, read) or sum(_rows(header) or 0 for header in read) == rows):
        return rows
    read[:] = [headers.raw_rows(header.file, wanted, rows) for header in read]
    return None


def _check_flags_apply(contents: list[FileContents], banks: list[Bank], wanted: Wanted) -> None:
    """Refuse a --shape or --dtype that the headers contradict, instead of ignoring it."""
    if not (banks := [bank for bank in banks if bank.pieces]) or any(header.is_raw for header in contents):
        return
    first, shapes = banks[0].pieces[0], [(bank.rows, *bank.pieces[0].shape) for bank in banks]
    if wanted.dtype and all(bank.pieces[0].dtype != wanted.dtype for bank in banks):
        raise InputError(f"{first.file.path}: the file states {first.dtype}, not {wanted.dtype}. Leave out --dtype.")
    if wanted.shape and not any(wanted.shape in {shape, (-1, *shape[1:])} for shape in shapes):
        stated = ",".join(map(str, shapes[0]))
        raise InputError(f"{banks[0].name}: its header gives the shape {stated}. --shape is for files with no header.")


def _check_rows(bank: Bank, expected: int | None, flag: str) -> None:
    if expected is None or (rows := bank.rows) == expected:
        return
    mismatch = f"it has {rows:,} rows, but {flag} says {expected:,}"
    if rows > expected:
        bank.findings.error("more_rows_than_expected", f"{mismatch}: {rows - expected:,} too many", bank.name)
        return
    lost_within = {"missing_shard", "damaged_header", "unsupported_array", "no_header", "shard_rows_mismatch"}
    bank.missing_rows = expected - rows
    bank.missing_at_end = not {*lost_within, "empty_shard"} & set(bank.findings.error_codes())
    if not bank.missing_at_end:
        which = f"{expected - rows:,} are missing"
    else:
        which = f"rows {rows}:{expected} are missing, if those that it has are the first"
    bank.findings.error("fewer_rows_than_expected", f"{mismatch}: {which}", bank.name)


def _add_to_nearest(banks: list[Bank], findings: list[Finding]) -> None:
    """Count each finding about another file against the bank whose path is most like that file's folder."""

    @cache
    def nearest(folder: str) -> Bank:
        return max(banks, key=lambda bank: len(os.path.commonprefix([folder + "/", bank.name + "/"])))  # noqa: RUF071

    for finding in findings:
        nearest(os.path.dirname(finding.path or "")).findings.add(finding)


def _check_empty_shards(series: ShardSeries, read: list[FileContents], expected_rows: int | None) -> None:
    """An empty shard between full ones has lost its rows, unless its writer or the row count explains it."""
    rows = [_rows(header) for header in read]
    full = [place for place, count in enumerate(rows) if count]
    explained = series.may_have_empty_shards or sum(filter(None, rows)) == expected_rows
    for place, header in enumerate(read if len(read) > 1 else ()):
        if rows[place] == 0 and full and full[0] < place < full[-1] and not explained:
            message = "this shard has no rows, between others that do. If that is right, confirm it with --expect-rows."
            series.findings.error("empty_shard", message, header.file.path)
        elif rows[place] == 0:
            series.findings.warn("empty_shard", "this shard has no rows", header.file.path)


def _dump_banks(runner: Runner, paths: list[str], listed: dict[str, File]) -> list[Bank]:
    files = [file for path in paths if (file := listed.get(path) or storage.find(path))]
    read = {dump.file.path: dump for dump in map_files(runner, "Reading sidecars", headers.read_hidden_dump, files)}
    return [_dump_bank(path, read.get(path)) for path in paths]


def _dump_bank(path: str, contents: FileContents | None) -> Bank:
    if contents is None:
        bank = Bank(path)
        bank.findings.error("missing_dump", f"the sidecar has no {os.path.basename(path)} beside it", path + SIDECAR)
        return bank
    if contents.refusal:
        raise InputError(f"{path}: {contents.refusal}")
    return _assemble(path, [contents], Findings())[0]


def _holds_features(contents: list[FileContents], named: bool, is_alone: bool) -> bool:
    """False for an unrelated series, such as labels. Raises InputError if none of its files can be scanned."""
    if all(header.no_floats for header in contents) and not named:
        return False
    # A file with no header may have lost it, which must not cost the other banks their report.
    if all(header.refusal for header in contents) and (is_alone or not all(header.is_raw for header in contents)):
        raise InputError(f"{contents[0].file.path}: {contents[0].refusal}")
    return True


def _assemble(name: str, shards: list[FileContents], findings: Findings) -> list[Bank]:
    """Make one bank for each tensor name. What is wrong with a file counts against every bank of its series."""
    for shard in shards:
        findings.merge(shard.findings)
        if shard.refusal:
            findings.error("no_header" if shard.is_raw else "unsupported_array", shard.refusal, shard.file.path)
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
        _share_shape(bank)
        sample_files.find_samples(bank, tensor or os.path.basename(name), shards)
        _check_alike(bank)
        banks.append(bank)
    return banks


def _share_shape(bank: Bank) -> None:
    """Give a column in which every row is null the shape of the other shards."""
    if known := next((piece for piece in bank.pieces if piece.shape), None):
        bank.pieces = [
            replace(piece, width=known.width, shape=known.shape, vectors=known.vectors)
            if piece.column and not piece.shape
            else piece
            for piece in bank.pieces
        ]


def _check_alike(bank: Bank) -> None:
    for piece in bank.pieces[1:]:
        first = bank.pieces[0]
        if (piece.vector_width, piece.dtype) != (first.vector_width, first.dtype):
            message = (
                f"rows of {piece.vector_width:,} {piece.dtype} values, "
                f"but {first.file.name} has rows of {first.vector_width:,} {first.dtype} values"
            )
            bank.findings.error("unequal_shards", message, piece.file.path)
