"""Dividing a bank's rows among tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import accumulate

from inferaudit.bank.file_tasks import Pack, label_of
from inferaudit.bank.formats import stores
from inferaudit.bank.reading.pieces import Bank, RowSpan, StoredArray
from inferaudit.bank.scan import ROWS_AT_ONCE
from inferaudit.runtime.decode.shards import OPENING_BYTES
from inferaudit.runtime.storage import File

# Past this, tasks grow instead of multiplying, so that the plan's memory does not depend on the bank's size.
_MAX_TASKS = 2**14
# A task on S3 waits for a request at its start and at its end, which takes longer than checking one shard.
_SHARDS_OF_REMOTE_TASK = 16


def packed(banks: Sequence[Bank], chunk: int | None, shard_size: int) -> list[list[Pack]]:
    """Divide each bank into few tasks, putting small files together."""
    least_bytes = sum(_size(piece) for bank in banks for piece in bank.pieces) // _MAX_TASKS
    return [_packs(bank, chunk, max(shard_size, least_bytes), least_bytes) for bank in banks]


def by_file(banks: Sequence[Bank], chunk: int | None, shard_size: int) -> list[list[Pack]]:
    """Divide each bank into tasks of one file each, so that a change to one file leaves the others' tasks alone."""
    return [
        [(span,) for piece in bank.pieces for span in _spans(piece, chunk, shard_size, _size(piece) // _MAX_TASKS)]
        for bank in banks
    ]


def edges(packs: Iterable[Pack]) -> list[int]:
    """The number, in the bank, of each pack's first row, and then the number of rows."""
    return list(accumulate((sum(span.stop - span.start for span in pack) for pack in packs), initial=0))


def bytes_by_file(packs: Iterable[Pack], computed: Container[str]) -> tuple[Counter[File], Counter[File]]:
    """Divide each file's size into what this run read and what it reused. `computed` has the labels of tasks."""
    read, whole = Counter[File](), Counter[File]()
    for pack in packs:
        was_read = label_of(pack) in computed
        for span in pack:
            whole[span.piece.file] += span.size
            read[span.piece.file] += span.size * was_read
    sizes = Counter({file: decoded if stores.is_store(file) else file.size for file, decoded in whole.items()})
    read = Counter({file: size * read[file] // whole[file] for file, size in sizes.items()})
    return read, sizes - read


def _size(piece: StoredArray) -> int:
    return piece.present_rows * piece.row_bytes


def _packs(bank: Bank, chunk: int | None, task_bytes: int, least_bytes: int) -> list[Pack]:
    packs: list[list[RowSpan]] = []
    room = rows = 0
    for piece in bank.pieces:
        for span in _spans(piece, chunk, task_bytes, least_bytes):
            room, rows = room - span.size - OPENING_BYTES, rows + span.stop - span.start
            if room < 0 or rows > min(chunk or ROWS_AT_ONCE, ROWS_AT_ONCE):
                packs.append([])
                room, rows = task_bytes - span.size, span.stop - span.start
            packs[-1].append(span)
    return [tuple(pack) for pack in packs]


def _spans(piece: StoredArray, chunk: int | None, task_bytes: int, least_bytes: int) -> Iterator[RowSpan]:
    """Cut a piece into spans for one task each. The last also takes all the rows past the end of a cut file.

    A column is cut only between row groups, which decode as one.
    """
    shards = _SHARDS_OF_REMOTE_TASK if piece.file.is_remote and not piece.column else 1
    step = max(1, chunk or shards * task_bytes // piece.usual_row_bytes, least_bytes // piece.usual_row_bytes)
    start = 0
    cuts = piece.reader.edges(piece, step) if piece.reader else range(step, piece.present_rows + 1, step)
    for cut in piece.column.starts if piece.column else cuts:
        if cut - start >= step:
            yield RowSpan(piece, start, cut)
            start = cut
    if start < piece.rows:
        yield RowSpan(piece, start, piece.rows)
