"""Which format a file has, and the reader of its header."""

from __future__ import annotations

import os
from typing import Any, Protocol

from inferaudit.bank.formats import hdf5, npz, stores, torch_save, zarr_store
from inferaudit.bank.formats.access import Undecodable, decoding
from inferaudit.bank.reading import headers
from inferaudit.bank.reading.headers import FileContents, Wanted
from inferaudit.kinds.bank_suffixes import ARROW, BIN_TYPES, HDF5, PARQUET, TORCH
from inferaudit.runtime.storage import File


def suffix(file: File) -> str:
    return os.path.splitext(file.name)[1].lower()


class _Container(Protocol):
    """A module that reads a format of named arrays or columns."""

    NAME: str

    def read_header(self, file: File, wanted: Wanted) -> FileContents: ...

    def read_ids(self, file: File, name: str) -> Any: ...


def _container(file: File) -> _Container | None:
    kind = "" if file.codec else suffix(file)
    if stores.is_lance(file):
        from inferaudit.bank.formats import lance_table

        return lance_table
    if stores.is_zarr(file):
        return zarr_store
    if kind in TORCH or (kind == ".bin" and torch_save.is_torch(file)):
        return torch_save
    if kind in HDF5:
        return hdf5
    return npz if kind == ".npz" else None


def is_container(file: File) -> bool:
    return _container(file) is not None


def read_ids(file: File, name: str) -> Any:
    """Read a container's whole array or column of one axis."""
    container = _container(file)
    assert container
    return container.read_ids(file, name)


def read_header(file: File, wanted: Wanted, check_sums: bool = True) -> FileContents:
    """Read what a file says of its arrays. With `check_sums`, an .npz archive is read whole."""
    if container := _container(file):
        try:
            with decoding():
                contents = container.read_header(file, wanted)
        except Undecodable as error:
            return FileContents(file).damaged(
                f"it cannot be opened as {container.NAME}: it is cut or damaged ({error})"
            )
        if container is npz and check_sums and contents.pieces:
            npz.check_sums(contents)
        return contents
    kind = suffix(file)
    if file.codec:
        return headers.compressed(file, unrelated=kind in PARQUET + ARROW)
    if kind in PARQUET + ARROW:
        from inferaudit.bank.reading.columns import read_table

        return read_table(file, wanted, kind in PARQUET)
    if kind == ".safetensors":
        return headers.read_safetensors(file, wanted)
    if kind in BIN_TYPES:
        return headers.read_bin(file, wanted, BIN_TYPES[kind])
    if wanted.shape and not headers.is_npy(file):
        return headers.read_raw(file, wanted)
    return headers.read_npy(file, wanted)
