"""Banks with one file for each vector, or for each sample: the states of one text, with its token ids."""

from __future__ import annotations

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from inferaudit.bank.checks.faults import TOKEN_MISMATCH
from inferaudit.bank.reading.headers import FileContents
from inferaudit.bank.reading.pieces import MAX_ROW_BYTES, Bank, StoredArray

TOKEN_IDS = ("token_ids", "input_ids", "tokens")
_STATES = re.compile(r"hidden|state|activation|^hs$", re.IGNORECASE)


def names_states(name: str) -> bool:
    return bool(_STATES.search(name))


def arrange(contents: Sequence[FileContents]) -> None:
    """Before files are grouped: set masks aside, and take files of one vector each for one row."""
    flat: defaultdict[tuple[str, str], list[FileContents]] = defaultdict(list)
    for header in contents:
        if ids := _token_ids(header):  # floats in the shape of the ids are a mask or weights
            header.pieces = {
                name: piece for name, piece in header.pieces.items() if _axes(piece) != ids
            } or header.pieces
        others = [name for name in header.shapes if name not in header.pieces and name not in _token_names(header)]
        _check_id_count(header, others)
        for name, piece in header.pieces.items():
            if beside := [other for other in others if header.shapes[other] == (piece.rows,)]:
                header.pieces[name] = replace(piece, beside=tuple(beside))
            if piece.rows > 1 and not piece.shape and not header.is_table:
                flat[os.path.dirname(header.file.uri), name].append(header)
    for (_, name), files in flat.items():
        [(_, alike)] = Counter(header.pieces[name].rows for header in files).most_common(1)
        for header in files if alike > max(1, len(files) / 2) else ():
            piece = header.pieces[name]
            if piece.rows * piece.row_bytes <= MAX_ROW_BYTES:
                header.pieces[name] = replace(piece, rows=1, width=piece.rows, shape=(piece.rows,))


def find_samples(bank: Bank, tensor: str, shards: Sequence[FileContents]) -> None:
    """Mark the pieces whose rows are samples of any length, and those that do not fit their token ids."""
    pieces = bank.pieces
    if any(piece.vectors for piece in pieces):  # in a small shard, the lists may be equally long by chance
        bank.pieces = [_as_varying(piece) for piece in pieces]
    elif _are_samples(pieces) and not any(shard.is_table for shard in shards):
        bank.pieces = [replace(piece, vectors=piece.width // piece.shape[-1]) for piece in pieces]
    _check_tokens(bank, tensor, {shard.file.path: ids for shard in shards if (ids := _token_ids(shard))})


def _as_varying(piece: StoredArray) -> StoredArray:
    if piece.vectors or len(piece.shape) != 1:
        return piece
    return replace(piece, width=1, shape=(1,), vectors=piece.width)


def _are_samples(pieces: list[StoredArray]) -> bool:
    """True for [1, tokens, width], and for [layers or batch, tokens, width] where the tokens vary between files."""
    if not pieces or any(len(piece.shape) < 2 for piece in pieces):
        return False
    if all(piece.rows == 1 for piece in pieces):
        return True
    if len({piece.shape for piece in pieces}) == 1:
        return False
    # The last batch may be short. In [tokens, layers, width] it is the first axis that varies.
    full = pieces[:-1] if len(pieces) > 2 or pieces[-1].shape[0] > pieces[-1].rows else pieces
    return len({piece.rows for piece in full}) == 1 and pieces[-1].rows <= pieces[0].rows


def _check_id_count(contents: FileContents, others: list[str]) -> None:
    rows = {piece.rows for piece in contents.pieces.values() if piece.shape}
    for name in {"id", "ids"}.intersection(others) if rows else ():
        if len(shape := contents.shapes[name]) == 1 and shape[0] not in {1, *rows}:
            message = f"it has {shape[0]:,} ids, but {max(rows):,} rows of vectors"
            contents.findings.error("companion_mismatch", message, contents.file.path)


def _token_names(contents: FileContents) -> tuple[str, ...]:
    has_states = not contents.is_table and any(map(names_states, contents.pieces))
    return (*TOKEN_IDS, "ids") if has_states else TOKEN_IDS


def _token_ids(contents: FileContents) -> tuple[int, ...] | None:
    """Return the shape of a file's token ids. None for a table, whose ids the scan compares row by row."""
    shapes = {} if contents.is_table else contents.shapes
    return next((shapes[name] for name in _token_names(contents) if name in shapes), None)


def _axes(piece: StoredArray) -> tuple[int, ...]:
    return piece.rows, *piece.shape


def fits_tokens(states: tuple[int, ...], ids: tuple[int, ...]) -> bool:
    """Whether an array has a vector for each token id or, beside a batch of texts, for each text."""
    axes = states[:-1]
    if len(ids) == 1:
        return ids[0] in axes
    return axes in {ids[:1], (math.prod(ids),)} or (ids[-1] in axes and ids[0] in (1, *axes))


def _check_tokens(bank: Bank, tensor: str, ids: dict[str, tuple[int, ...]]) -> None:
    fits = {
        place: fits_tokens(_axes(piece), ids[piece.file.path])
        for place, piece in enumerate(bank.pieces)
        if piece.file.path in ids and piece.shape and piece.rows * piece.width > piece.shape[-1]
    }
    # One shape for texts of every length is pooled, such as one vector for each layer.
    is_pooled = len(set(map(_axes, bank.pieces))) == 1 < len(set(ids.values()))
    if 2 * sum(fits.values()) < len(fits) and (is_pooled or not names_states(tensor)):
        return
    for place in (place for place, fit in fits.items() if not fit):
        piece = bank.pieces[place]
        message = f"it has {ids[piece.file.path][-1]:,} token ids, but states of shape {list(_axes(piece))}"
        bank.findings.error("token_mismatch", message, piece.file.path)
        bank.pieces[place] = replace(piece, marked=((0, piece.rows, int(TOKEN_MISMATCH)),))
