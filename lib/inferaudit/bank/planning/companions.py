"""Ids, metadata and other embeddings of the same items must have the rows and the shards that the vectors have.

Files belong together if their paths differ only in words that say what they hold: `corpus_emb_0` and `corpus_ids_0`
do, and `queries_emb_0` is another matter.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from inferaudit.bank import file_tasks, formats
from inferaudit.bank.planning import beside
from inferaudit.bank.planning.beside import SideFile
from inferaudit.bank.planning.sample_files import fits_tokens
from inferaudit.bank.reading.pieces import Bank
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.text import listed

_IDS = {"id", "ids", "docid", "docids", "uids", "uuids"}
_METADATA = {"meta", "metadata"}
_TOKENS = {"token", "tokens", "input"}
_SIDE = _IDS | _METADATA | _TOKENS | {"label", "labels", "caption", "captions", "text", "texts"}
_KINDS = _SIDE | {
    *("emb", "embs", "embed", "embeds", "embedding", "embeddings", "vec", "vecs", "vector", "vectors"),
    *("feat", "feats", "features", "hidden", "state", "states", "hs", "img", "image", "audio", "video"),
    *("shard", "part", "chunk", "data"),
}
# With these beside them, several rows of vectors may belong to one id.
_GROUPINGS = {"offsets", "lengths", "lens", "doclens", "indptr"}
_NO_SHARD_NUMBER = re.compile(r"(?<![a-z])(?:b?f|fp|b?float|u?int|layer[-_]?)\d+|[-_]of[-_]\d+")
_Number = tuple[int, ...]


@dataclass
class _Files:
    """Files of one folder whose names differ only in their numbers."""

    folder: str
    stem: str
    bank: Bank | None
    shards: dict[_Number, SideFile] = field(default_factory=dict)

    @property
    def words(self) -> set[str]:
        return _kind_words(self.folder, self.stem)

    @property
    def subject(self) -> frozenset[str]:
        return frozenset(_words(_NO_SHARD_NUMBER.sub("", self.folder.lower())) | self.words) - _KINDS

    @property
    def rows(self) -> int:
        return sum(listing.shape[0] for listing in self.shards.values() if listing.shape)

    @property
    def name(self) -> str:
        first = self.shards[min(self.shards)].file.path
        return first if len(self.shards) == 1 else f"the series that starts with {first}"

    @property
    def lists_rows(self) -> bool:
        """Whether the name promises an entry for each row. Labels may name classes, and meta.txt may be prose."""
        is_prose = formats.suffix(next(iter(self.shards.values())).file) == ".txt"
        return bool(self.words & (_IDS if is_prose else _IDS | _METADATA))

    @property
    def has_tokens(self) -> bool:
        return not self.bank and bool(self.words & _TOKENS)


def check_companions(runner: Runner, banks: Sequence[Bank], files: Sequence[File]) -> list[list[list[SideFile]]]:
    """Add a finding to each bank that disagrees with a companion. Return, for each, the listings of its rows."""
    read = {piece.file.uri for bank in banks for piece in bank.pieces}
    others = [file for file in files if file.uri not in read]
    sides = [file for file in others if _is_side_file(file)]
    if not sides and len(banks) == 1:
        return [[]]
    grouped = {os.path.dirname(file.uri) for file in files if _words(file.name) & _GROUPINGS}
    kin: defaultdict[frozenset[str], list[_Files]] = defaultdict(list)
    in_folder: defaultdict[str, list[_Files]] = defaultdict(list)
    for bank in banks:
        for shard_set in _group([SideFile(piece.file, (piece.rows, *piece.shape)) for piece in bank.pieces], bank):
            kin[shard_set.subject].append(shard_set)
            in_folder[shard_set.folder].append(shard_set)
    for alike in kin.values():
        longest = max(alike, key=lambda other: (len(other.shards), other.rows))
        for shard_set in alike:
            if shard_set.bank is longest.bank or shard_set.name == longest.name:
                continue
            if _shards_pair_up(shard_set, longest):
                _compare(shard_set, longest)
            elif shard_set.bank and shard_set.stem != longest.stem and longest.rows / 2 < shard_set.rows < longest.rows:
                message = f"it has {shard_set.rows:,} rows, and there are {longest.rows:,} in {longest.name}"
                shard_set.bank.findings.warn("unequal_companions", message, shard_set.bank.name)
    matched: defaultdict[tuple[int, str], list[SideFile]] = defaultdict(list)
    for side in _group(file_tasks.describe(runner, sides), None):
        # A bare ids.npy belongs to the only bank in its folder, whatever that is called.
        alone = in_folder[side.folder] if len(in_folder[side.folder]) == 1 and side.words <= _KINDS else []
        vectors = kin.get(side.subject, alone)
        matching = [candidate for candidate in vectors if not _difference(candidate, side)]
        lists_rows = side.lists_rows and side.folder not in grouped
        for shard_set in vectors:
            if shard_set in matching:
                matched[id(shard_set.bank), side.stem] += [side.shards[number] for number in sorted(side.shards)]
            elif _shards_pair_up(shard_set, side) or (
                lists_rows and _row_count_is_wrong(shard_set, side, bool(matching))
            ):
                _compare(shard_set, side)
    by_bank: defaultdict[int, list[list[SideFile]]] = defaultdict(list)
    for (bank_id, stem), listings in sorted(matched.items(), key=lambda item: item[0][1]):
        if not _words(stem) & _TOKENS:
            by_bank[bank_id].append(listings)
    return [by_bank[id(bank)] for bank in banks]


def holds_ids(file: File) -> bool:
    """Whether its name says that it is a list of ids, and not of another thing's, as `cluster_ids` is."""
    words = _kind_words(os.path.dirname(file.uri), _stem(file)[0])
    return bool(words & _IDS) and words - _KINDS <= {"corpus", "query", "queries", "passage", "sample", "train", "test"}


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+\d*|\d+", text.lower()))


def _kind_words(folder: str, stem: str) -> set[str]:
    """The words of a name, and those of a folder such as ids/ that says what its files hold."""
    above = _words(os.path.basename(folder))
    return _words(stem) | (above if above <= _SIDE else set())


def _stem(file: File) -> tuple[str, _Number]:
    name = _NO_SHARD_NUMBER.sub("", os.path.splitext(file.name)[0].lower())
    return re.sub(r"\d+", " ", name), tuple(map(int, re.findall(r"\d+", name)))


def _is_side_file(file: File) -> bool:
    if formats.suffix(file) not in beside.SUFFIXES or file.codec or file.name.startswith((".", "_")):
        return False
    return bool(_kind_words(os.path.dirname(file.uri), _stem(file)[0]) & _SIDE)


def _group(listings: list[SideFile], bank: Bank | None) -> list[_Files]:
    groups: dict[tuple[str, str, str], _Files] = {}
    for listing in listings:
        folder, (stem, number) = os.path.dirname(listing.file.uri), _stem(listing.file)
        group = groups.setdefault((folder, stem, formats.suffix(listing.file)), _Files(folder, stem, bank))
        group.shards[number] = listing
    return [group for group in groups.values() if any(listing.shape for listing in group.shards.values())]


def _agree(vectors: _Files, other: _Files, number: _Number) -> bool:
    ours, theirs = vectors.shards[number].shape, other.shards[number].shape
    if not ours or not theirs:
        return False
    return fits_tokens(ours, theirs) if other.has_tokens else ours[0] == theirs[0]


def _shards_pair_up(vectors: _Files, other: _Files) -> bool:
    """Whether at least half of the shards that both have are equally long, which shows that they list one thing."""
    shared = vectors.shards.keys() & other.shards.keys() - {()}
    return 2 * sum(_agree(vectors, other, number) for number in shared) >= len(shared) > 0


def _row_count_is_wrong(vectors: _Files, listing: _Files, fits_others: bool) -> bool:
    """Tell whether a different row count is a fault.

    It is none if the list has an entry for each file, or for each text of several rows.
    """
    if listing.rows == len(vectors.shards) > 1:
        return False
    return not fits_others or listing.rows / 2 < vectors.rows < listing.rows


def _difference(vectors: _Files, other: _Files) -> str | None:
    ours, theirs = vectors.shards, other.shards
    if ours.keys() != theirs.keys() and vectors.rows == other.rows:
        return None  # the same rows, cut in another way
    if not (shared := sorted(ours.keys() & theirs.keys())):
        return f"it has {vectors.rows:,} rows, but there are {other.rows:,} in {other.name}"
    if lost := sorted(theirs.keys() - ours.keys()):
        return f"it has no shard to go with {listed((theirs[number].file.path for number in lost), 3)}"
    if lost := sorted(ours.keys() - theirs.keys()):
        return f"no shard of {other.name} goes with {listed((ours[number].file.path for number in lost), 3)}"
    for number in shared:
        if not _agree(vectors, other, number):
            our_shard, their_shard = ours[number], theirs[number]
            has = f"has {their_shard.shape[-1 if other.has_tokens else 0]:,}" if their_shard.shape else "cannot be read"
            return f"{our_shard.file.path} has {(our_shard.shape or [0])[0]:,} rows, but {their_shard.file.path} {has}"
    return None


def _compare(vectors: _Files, other: _Files) -> None:
    if vectors.bank and (difference := _difference(vectors, other)):
        message = f"{difference}. Write the missing rows again or, if the files are unrelated, name the bank's alone."
        vectors.bank.findings.error("companion_mismatch", message, vectors.bank.name)
