"""HDF5, through h5py."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from inferaudit.bank.formats.access import library
from inferaudit.bank.formats.arrays import Array, Read, describe
from inferaudit.bank.formats.chunks import Bands, bands_of
from inferaudit.bank.reading.headers import FileContents, Wanted
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.seekable import opened

NAME = "HDF5"


@contextmanager
def _root(file: File) -> Iterator[Any]:
    with opened(file) as stream, library("h5py", file.path).File(stream, "r") as root:
        yield root


@dataclass(frozen=True, slots=True)
class _Dataset:
    name: str
    bands: Bands

    @property
    def unit_bytes(self) -> int:
        return self.bands.size

    @contextmanager
    def open(self, file: File) -> Iterator[Read]:
        with _root(file) as root:
            yield self.bands.reader(root[self.name])


def read_header(file: File, wanted: Wanted) -> FileContents:
    h5py, arrays, unread = library("h5py", file.path), {}, {}
    with _root(file) as root:
        links: dict[str, Any] = {}
        root.visititems_links(links.__setitem__)
        for name, link in links.items():
            if isinstance(link, h5py.ExternalLink):
                unread[name] = "a link to another file"
            elif isinstance(link, h5py.HardLink) and isinstance(dataset := root[name], h5py.Dataset) and dataset.shape:
                if what := _unreadable(h5py, dataset):
                    unread[name] = what
                else:
                    arrays[name] = Array(
                        dataset.shape, dataset.dtype.name, _place(h5py, dataset), dataset.dtype.str.startswith(">")
                    )
    return describe(FileContents(file), arrays, unread, wanted)


def _unreadable(h5py: Any, dataset: Any) -> str | None:
    """Say why a dataset that may hold vectors cannot be read."""
    dtype, settings = dataset.dtype, dataset.id.get_create_plist()
    if getattr(h5py.check_vlen_dtype(dtype), "kind", "") == "f":
        return "rows of varying length"
    if any(dtype[name].shape and dtype[name].base.kind == "f" for name in dtype.names or ()) or dtype.shape:
        return "structured records"
    if dtype.kind != "f" and dataset.ndim < 2:
        return None
    if dataset.is_virtual or dataset.external:
        return "its values are in other files"
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    return None if all(map(h5py.h5z.filter_avail, filters)) else "its compression needs a plugin in HDF5_PLUGIN_PATH"


def _place(h5py: Any, dataset: Any) -> int | _Dataset:
    if dataset.dtype.kind not in "fiu":
        return _Dataset(dataset.name, Bands(1))
    if dataset.chunks:
        corners: list[tuple[int, ...]] = []
        dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
        stored = (tuple(at // size for at, size in zip(corner, dataset.chunks, strict=True)) for corner in corners)
        return _Dataset(dataset.name, bands_of(dataset, dataset.chunks, stored, dataset.fillvalue))
    is_plain = dataset.id.get_storage_size() and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    offset = dataset.id.get_offset() if is_plain else None
    return _Dataset(dataset.name, Bands(1)) if offset is None else int(offset)


def read_ids(file: File, name: str) -> Any:
    with _root(file) as root:
        return root[name][:]
