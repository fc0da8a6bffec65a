"""Lance datasets, through the lance library. The newest version is read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

from inferaudit.bank.formats.access import Undecodable, decoding, library
from inferaudit.bank.planning.sample_files import TOKEN_IDS, names_states
from inferaudit.bank.planning.unread import hides_vectors
from inferaudit.bank.reading import columns
from inferaudit.bank.reading.headers import FileContents, Wanted, choose
from inferaudit.bank.reading.pieces import Block, RowSpan, StoredArray
from inferaudit.errors import InputError
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.storage import File, cloud, s3_client

NAME = "a Lance dataset"
_BLOCK_BYTES = 8 * 2**20


def _root(file: File) -> str:
    """Return the dataset's folder, given one of its manifests."""
    return os.path.dirname(os.path.dirname(file.uri))


def _open(file: File, version: int | None = None) -> Any:
    if cloud.is_uri(file.uri):  # Lance has a client of its own, to which we can hand only S3's settings
        raise InputError(f"{file.path}: {NAME} is read only from local paths and s3://. Copy it to one of them.")
    options = s3_client.object_store_options() if file.is_remote else None
    return library("lance", file.path).dataset(_root(file), version=version, storage_options=options)


@dataclass(frozen=True, slots=True)
class _Column:
    name: str
    token_ids: str | None
    version: int
    starts: tuple[int, ...]
    """The first row of each fragment, then the number of rows."""
    files: tuple[File, ...]
    """So that a resumed run reuses no result from before a file was restored."""

    def edges(self, piece: StoredArray, step: int) -> Sequence[int]:
        return range(step, piece.rows + 1, step)

    def tables(self, dataset: Any, file: File, start: int, stop: int, rows: int) -> Iterator[tuple[int, Any]]:
        """Yield a range in tables of at most `rows`, each with its first row. Skip what cannot be decoded."""
        names = [self.name, self.token_ids] if self.token_ids else [self.name]
        for fragment, (first, end) in zip(dataset.get_fragments(), pairwise(self.starts), strict=True):
            for row in range(max(start, first), min(stop, end), rows):
                cancel.check()
                try:
                    with decoding():
                        table = fragment.to_table(names, offset=row - first, limit=min(rows, stop - row))
                        table.validate(full=True)
                except Undecodable:
                    storage.stat(file.uri)  # raises if it is the storage that fails
                else:
                    yield row, table

    def blocks(self, spans: Sequence[RowSpan]) -> Iterator[tuple[int, Block]]:
        piece = spans[0].piece
        rows = max(1, _BLOCK_BYTES // piece.usual_row_bytes)
        with suppress(Undecodable):
            with decoding():
                dataset = _open(piece.file, self.version)
            for index, span in enumerate(spans):
                for row, table in self.tables(dataset, piece.file, span.start, span.stop, rows):
                    array, *ids = (column.combine_chunks() for column in table.columns)
                    tokens = columns.axis_lengths(ids[0])[-1] if ids else None
                    yield index, columns.block_of(row, array, piece, tokens)


def read_header(file: File, wanted: Wanted) -> FileContents:
    contents, dataset = FileContents(file, is_table=True), _open(file)
    fragments = dataset.get_fragments()
    starts = (0, *accumulate(fragment.metadata.num_rows for fragment in fragments))
    present = {
        stored.uri.rpartition("/data/")[2]: stored
        for stored in storage.list_files(_root(file))
        if "/data/" in stored.uri
    }
    listed = [data_file.path for fragment in fragments for data_file in fragment.data_files()]
    for name in (name for name in listed if name not in present):
        message = "it is missing, though the Lance dataset lists it"
        contents.findings.error("missing_file", message, os.path.join(file.path, "data", name))
    files = tuple(present[name] for name in listed if name in present)
    total, schema = starts[-1], dataset.schema
    lists = {field.name: nesting for field in schema if (nesting := columns.list_levels(field.type))[0]}
    contents.shapes = columns.shapes_of(schema, total)
    tokens = next((name for name in TOKEN_IDS if name in lists), None)
    chosen = choose(contents, {name: (held, True) for name, (_, held) in lists.items()}, wanted, "list column")
    contents.may_hold_vectors |= not chosen and wanted.tensor is None and hides_vectors(schema)
    for name, dtype in chosen.items():
        levels = lists[name][0]
        token_ids = tokens if len(levels) > 1 and names_states(name) else None
        column = _Column(name, token_ids, dataset.version, starts, files)
        sample = column.tables(dataset, file, 0, total, columns.SAMPLE_ROWS)
        shape, vectors = columns.row_shape(levels, ((row, table[name].combine_chunks()) for row, table in sample))
        contents.add(name, 0, (total, *shape), dtype)
        if name in contents.pieces:
            contents.pieces[name] = replace(contents.pieces[name], reader=column, vectors=vectors)
    return contents


def read_ids(file: File, name: str) -> Any:
    return _open(file).to_table([name]).column(0)
