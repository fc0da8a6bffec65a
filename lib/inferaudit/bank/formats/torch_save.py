"""What `torch.save` writes: a pickle that describes tensors, and the storages that hold their values."""

from __future__ import annotations

import io
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from inferaudit.bank.formats import pickles
from inferaudit.bank.formats.access import Undecodable
from inferaudit.bank.formats.arrays import Array, Read, bytes_of, describe
from inferaudit.bank.formats.npz import ZIP_MAGIC, member_offset
from inferaudit.bank.formats.pickles import Call, Reference
from inferaudit.bank.reading.headers import FileContents, Wanted
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.seekable import opened

NAME = "a file of torch.save"
_OLD_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # pickled; the format before torch 1.6
_MAX_PICKLE_BYTES = 2**27
_STORAGE_TYPES = {
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "Char": "int8",
    "Byte": "uint8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Bool": "bool",
}
_ITEM_BYTES = {name: 2 if name == "bfloat16" else np.dtype(name).itemsize for name in _STORAGE_TYPES.values()}
_ITEM_BYTES |= {"uint16": 2, "uint32": 4, "uint64": 8}
_LEAST_KEYED_VECTORS = 16
_Storages = dict[str, tuple[int, int]]
"""By key: the offset and the size in bytes."""
_Other = str | list[Any]
"""A description of something that cannot be read, or a list of whole numbers or texts, such as ids."""
_Path = tuple[str | int, ...]
"""The way to a value. Only an index in a list is an int."""


class _Refused(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Tensor:
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In values."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * _ITEM_BYTES[self.dtype]

    @property
    def extent(self) -> int:
        """The bytes from its first value to the end of its last."""
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * _ITEM_BYTES[self.dtype] if self.size else 0

    @property
    def is_contiguous(self) -> bool:
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        return not self.size or all(n == 1 or stride == math.prod(self.shape[at + 1 :]) for at, (n, stride) in axes)


@dataclass(frozen=True, slots=True)
class _Joined:
    """Tensors one after another. One that is not contiguous is held in memory while it is read."""

    tensors: tuple[_Tensor, ...]
    unit_bytes: int

    @contextmanager
    def open(self, file: File) -> Iterator[Read]:
        starts = [0, *accumulate(tensor.size for tensor in self.tensors)]
        stream = opened(file)

        def stored(offset: int, size: int) -> bytes:
            stream.seek(offset)
            return stream.read(size)

        @lru_cache(maxsize=1)
        def strided(tensor: _Tensor) -> Any:
            item = _ITEM_BYTES[tensor.dtype]
            strides = [stride * item for stride in tensor.strides]
            return np.ndarray(tensor.shape, f"u{item}", stored(tensor.offset, tensor.extent), strides=strides)

        def read(start: int, stop: int) -> bytes:
            parts = []
            while start < stop:
                at = bisect_right(starts, start) - 1
                tensor, first, end = self.tensors[at], start - starts[at], min(stop, starts[at + 1]) - starts[at]
                is_plain = tensor.is_contiguous
                parts.append(
                    stored(tensor.offset + first, end - first) if is_plain else bytes_of(strided(tensor), first, end)
                )
                start = starts[at] + end
            return b"".join(parts)

        with stream:
            yield read


def is_torch(file: File) -> bool:
    head = storage.read_range(file.uri, 0, min(file.size, 32))
    return head.startswith(ZIP_MAGIC) or _OLD_MAGIC in head


def read_header(file: File, wanted: Wanted) -> FileContents:
    contents = FileContents(file)
    try:
        values = _by_name(file)
    except _Refused as error:
        reason = f"{error}. Save the features as tensors, with torch.save."
        return contents.refused(reason, no_floats=True, may_hold_vectors=True)
    contents.shapes = {name: (len(value),) for name, value in values.items() if isinstance(value, list)}
    arrays = {name: value for name, value in values.items() if isinstance(value, Array)}
    return describe(contents, arrays, {name: value for name, value in values.items() if isinstance(value, str)}, wanted)


def read_ids(file: File, name: str) -> Any:
    if not isinstance(ids := _by_name(file)[name], Array):
        return ids
    size = ids.shape[0] * _ITEM_BYTES[ids.dtype]
    if isinstance(ids.place, int):
        return np.frombuffer(storage.read_range(file.uri, ids.place, ids.place + size), ids.dtype)
    with ids.place.open(file) as read:
        return np.frombuffer(read(0, size), ids.dtype)


def _by_name(file: File) -> dict[str, Array | _Other]:
    with opened(file) as stream:
        saved, storages = _read_zip(stream) if stream.read(4) == ZIP_MAGIC else _read_old(stream, file.size)
    lists: dict[str, dict[_Path, _Tensor]] = defaultdict(dict)
    by_name: dict[str, Array | _Other] = {}
    for path, value in _walk(saved, (), storages, set()):
        name = ".".join(part for part in path if isinstance(part, str))
        if isinstance(value, _Tensor):
            lists[name][path] = value
        elif isinstance(value, str) or not _in_list(path):
            by_name[name] = value
    for name, tensors in lists.items():
        if name not in by_name and (joined := _join(list(tensors.values()), _in_list(next(iter(tensors))))):
            by_name[name] = joined
        else:
            by_name |= {".".join(map(str, path)): _array([tensor], tensor.shape) for path, tensor in tensors.items()}
    return by_name


def _in_list(path: _Path) -> bool:
    return any(isinstance(part, int) for part in path)


def _read_zip(stream: IO[bytes]) -> tuple[Any, _Storages]:
    with ZipFile(stream) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "data.pkl" not in members:
            raise _Refused("it is a zip archive that torch did not write")
        if members["data.pkl"].file_size > _MAX_PICKLE_BYTES:
            raise _Refused(f"its pickle is over the limit of {_MAX_PICKLE_BYTES:,} bytes")
        if "byteorder" in members and archive.read(members["byteorder"]) == b"big":
            raise _Refused("it was saved on a big-endian machine")
        data = {name.removeprefix("data/"): member for name, member in members.items() if name.startswith("data/")}
        if any(member.compress_type != ZIP_STORED for member in data.values()):
            raise _Refused("its archive was compressed")
        saved = pickles.parse(io.BytesIO(archive.read(members["data.pkl"])))
        return saved, {key: (member_offset(stream, member), member.file_size) for key, member in data.items()}


def _read_old(stream: IO[bytes], file_bytes: int) -> tuple[Any, _Storages]:
    """Read the format before torch 1.6: five pickles, then each storage after its number of values."""
    stream.seek(0)
    if _OLD_MAGIC not in (head := stream.read(32)):
        raise _Refused("it is a plain pickle") if head.startswith(b"\x80") else Undecodable("its start is wrong")
    stream.seek(0)
    references: list[Reference] = []
    _magic, _version, _machine, saved, keys = (pickles.parse(stream, references) for _ in range(5))
    types = {reference.key[2]: _dtype(reference) for reference in references if reference.key[0] == "storage"}
    storages, at = {}, stream.tell()
    for key in keys:
        if types[key] not in _ITEM_BYTES:
            raise _Refused(f"it holds {types[key]} values")
        stream.seek(at)
        size = int.from_bytes(stream.read(8), "little") * _ITEM_BYTES[types[key]]
        storages[key], at = (at + 8, size), at + 8 + size
        if at > file_bytes:
            raise Undecodable("it ends before its tensors do")
    return saved, storages


def _dtype(reference: Reference) -> str:
    kind = reference.key[1].removesuffix("Storage")
    return _STORAGE_TYPES.get(kind, str(kind)[:20])


def _tensor(call: Call, storages: _Storages) -> _Tensor | str:
    reference, first, shape, strides = call.arguments[:4]
    dtype = call.arguments[6] if call.name.endswith("v3") else _dtype(reference)
    if dtype not in _ITEM_BYTES:
        return str(dtype)[:20]
    if reference.key[2] not in storages:
        raise Undecodable("the values of a tensor are missing")
    (offset, size), skipped = storages[reference.key[2]], first * _ITEM_BYTES[dtype]
    tensor = _Tensor(dtype, offset + skipped, tuple(shape), tuple(strides))
    if not all(isinstance(n, int) and n >= 0 for n in (first, *shape, *strides)):
        raise Undecodable("the shape of a tensor is not valid")
    if tensor.size and skipped + tensor.extent > size:
        raise Undecodable("a tensor is larger than its storage")
    return tensor


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Call) and value.name in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")


def _walk(value: Any, path: _Path, storages: _Storages, seen: set[int]) -> Iterator[tuple[_Path, _Tensor | _Other]]:
    """Yield each tensor, each list of ids, and anything else that may hold vectors."""
    if _is_tensor(value):
        yield path, _tensor(value, storages)
    elif what := _unreadable(value):
        yield path, what
    elif isinstance(value, list) and value and all(isinstance(item, int | str) for item in value):
        yield path, value
    elif isinstance(value, Call | dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for step, child in _children(value):
            yield from _walk(child, path + step, storages, seen)


def _unreadable(value: Any) -> str | None:
    match value:
        case Reference(key=("storage", *_)):
            return "a storage without a shape"
        case Call(name=name) if name.startswith(("_rebuild_sparse", "_rebuild_qtensor", "_rebuild_nested")):
            return "a sparse, quantized or nested tensor"
        case (
            Call(name="_reconstruct", state=(_, shape, Call(arguments=(str(kind), *_)), *_))
            | Call(name="_frombuffer", arguments=(_, Call(arguments=(str(kind), *_)), shape, *_))
        ) if kind.startswith("f") and shape:
            return "a NumPy array"
        case [list([float(), float(), *_]), *_]:
            return "lists of Python floats"
    return None


def _children(value: Any) -> list[tuple[_Path, Any]]:
    if isinstance(value, Call):
        if value.name.startswith("_rebuild_parameter"):
            return [((), value.arguments[0])]
        if value.name.startswith("_rebuild_from_type"):  # a subclass of Tensor
            return [((), Call(value.arguments[0], value.arguments[2]))]
        # transformers' outputs hold each tensor as an item, an attribute and an argument.
        parts = [value.items] if value.items else [value.state, value.elements, value.arguments]
        return [((), part) for part in parts]
    if isinstance(value, list):
        return [((index,), child) for index, child in enumerate(value)]
    if isinstance(value, tuple):  # its members are different things, such as layers
        return [((str(index),), child) for index, child in enumerate(value)]
    shapes = {child.arguments[2] if _is_tensor(child) else () for child in value.values()}
    if len(value) >= _LEAST_KEYED_VECTORS and len(shapes) == 1 and len(shapes.pop()) == 1:  # a vector for each id
        return _children(list(value.values()))
    return [
        ((str(key) if isinstance(key, str | int) else str(at),), child) for at, (key, child) in enumerate(value.items())
    ]


def _join(tensors: list[_Tensor], in_list: bool) -> Array | None:
    """Make one array of a list of vectors, batches or samples. None if they do not fit together."""
    first, shapes = tensors[0], [tensor.shape for tensor in tensors]
    if not in_list:
        return _array(tensors, first.shape) if len(tensors) == 1 else None
    if all(len(shape) == 3 and shape[0] == 1 for shape in shapes):
        shapes = [shape[1:] for shape in shapes]
    # Vectors have a usual width. Tensors of one axis that have none hold a number for each token.
    if 2 * max(Counter(shapes).values()) > len(shapes) or not all(shapes):
        shapes = [(1, *shape) if len(shape) < 2 else shape for shape in shapes]
    if len({(tensor.dtype, shape[1:]) for tensor, shape in zip(tensors, shapes, strict=True)}) > 1:
        return None
    return _array(tensors, (sum(shape[0] for shape in shapes), *shapes[0][1:]))


def _array(tensors: list[_Tensor], shape: tuple[int, ...]) -> Array:
    if len(tensors) == 1 and tensors[0].is_contiguous:
        return Array(shape, tensors[0].dtype, tensors[0].offset)
    unit = max((tensor.size for tensor in tensors if not tensor.is_contiguous), default=1)
    return Array(shape, tensors[0].dtype, _Joined(tuple(tensors), unit))
