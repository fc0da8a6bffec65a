"""What one file says of the arrays in it: its header, its sidecar, or the shape that the user gave."""

from __future__ import annotations

import io
import math
import re
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from tokenize import TokenError
from typing import Annotated, Any

import numpy as np
from numpy.lib import format as npy
from pydantic import Field, TypeAdapter, ValidationError

from inferaudit.bank.reading.pieces import ITEM_BYTES, MAX_ROW_BYTES, MAX_SAMPLE_BYTES, Dtype, StoredArray
from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.kinds.dump_sidecars import SIDECAR, OfHiddens
from inferaudit.models import Foreign, explain
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_document
from inferaudit.runtime.storage import File
from inferaudit.stats.arithmetic import ceil_div
from inferaudit.text import listed

RAW_ADVICE = "If it is a raw memory map, give --shape ROWS,WIDTH and --dtype (ROWS may be -1)."
MAX_NPY_HEADER_BYTES = 2**14
MAX_SAFETENSORS_HEADER_BYTES = 100_000_000
MAX_ARRAY_BYTES = 2**62
_DTYPES: dict[str, Dtype] = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_SAFETENSORS_TYPES = {**_DTYPES, "i8": "int8", "u8": "uint8", "i16": "int16", "u16": "uint16"}
_HOLDS_BFLOAT16 = ("uint16", "int16", "void16")
_Count = Annotated[int, Field(ge=0)]
_WARNING_FILTERS = threading.Lock()


@dataclass(frozen=True, slots=True)
class Wanted:
    """What the user said of the files: --shape, --dtype, --tensor and --expect-rows."""

    shape: tuple[int, ...] | None = None
    """The rows may be -1."""
    dtype: Dtype | None = None
    tensor: str | None = None
    rows: int | None = None


@dataclass(slots=True)
class FileContents:
    file: File
    pieces: dict[str, StoredArray] = field(default_factory=dict)
    """By tensor name. The one array of any other format has the name ""."""
    findings: Findings = field(default_factory=Findings)
    refusal: str | None = None
    """Why an undamaged file cannot be scanned, and the remedy."""
    no_floats: bool = False
    """Whether that is because it holds something else, such as labels."""
    may_hold_vectors: bool = False
    """Whether that something else may be vectors after all, such as small integers or pickled objects."""
    is_table: bool = False
    is_raw: bool = False
    """Whether it has no header."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Of every array or column, such as ids, even in a refused file. 0 stands for a length that is not stated."""
    integers: dict[str, tuple[StoredArray, str]] = field(default_factory=dict)
    """The arrays with one whole number to a row, which may be ids: their bytes, and their type as NumPy spells it."""

    def damaged(self, reason: str) -> FileContents:
        self.pieces.clear()
        self.findings.error("damaged_header", reason, self.file.path)
        return self

    def refused(self, reason: str, no_floats: bool = False, may_hold_vectors: bool = False) -> FileContents:
        self.pieces.clear()
        self.refusal, self.no_floats, self.may_hold_vectors = reason, no_floats, may_hold_vectors
        return self

    def add(self, name: str, offset: int, shape: Sequence[int], dtype: Dtype, big_endian: bool = False) -> None:
        rows, width = shape[0] if shape else 1, math.prod(shape[1:])
        row_bytes, array = width * ITEM_BYTES[dtype], f"tensor {name!r}" if name else "the array"
        if rows and not width:
            self.refused(f"the rows of {array} hold no values. Check the shape that it was saved with.")
        elif row_bytes > (limit := MAX_SAMPLE_BYTES if len(shape) > 2 else MAX_ROW_BYTES):
            self.refused(f"a row of {array} is over the limit of {limit:,} bytes. Save it with shorter rows.")
        elif offset + rows * row_bytes > MAX_ARRAY_BYTES:
            self.refused(f"{array} is said to be over the limit of 2^62 bytes. Check what wrote its shape.")
        elif not self.refusal:
            self.pieces[name] = StoredArray(self.file, offset, rows, max(1, width), dtype, big_endian, tuple(shape[1:]))

    def expect_size(self, size: int, exact: bool = False) -> FileContents:
        path, actual = self.file.path, self.file.size
        if self.refusal:
            return self
        if actual < size:
            self.findings.error("cut_file", f"the file has {actual:,} of the {size:,} bytes that its shape needs", path)
        elif actual > size and exact:
            self.findings.error("size_mismatch", f"the file has {actual:,} bytes, but its shape needs {size:,}", path)
        elif actual - size >= (row_bytes := min((p.row_bytes for p in self.pieces.values()), default=math.inf)):
            message = (
                f"{actual - size:,} bytes, enough for {(actual - size) // row_bytes:,} more rows, follow the rows that "
                "the header states. Readers will not see them: rewrite the header with the true row count."
            )
            self.findings.error("stale_header", message, path)
        elif actual > size:
            self.findings.warn("trailing_bytes", f"{actual - size:,} bytes follow the data, and are not scanned", path)
        return self


def compressed(file: File, unrelated: bool = False) -> FileContents:
    reason = "a compressed file cannot be read by row ranges. Decompress it first."
    return FileContents(file).refused(reason, unrelated, may_hold_vectors=True)


def choose(contents: FileContents, arrays: dict[str, tuple[str, bool]], wanted: Wanted, noun: str) -> dict[str, Dtype]:
    """Pick the arrays that hold features, given the type of each and whether it has more than one axis.

    Floats come first, because 8-bit integers beside them are often masks. If there is none, the file is refused.
    """
    if wanted.tensor is not None:
        if wanted.tensor not in arrays:
            hint = f"It has: {listed(arrays)}." if any(arrays) else "Leave out --tensor."
            contents.refused(f"it has no {noun} named {wanted.tensor!r}. {hint}", no_floats=True)
            return {}
        arrays = {wanted.tensor: arrays[wanted.tensor]}
    usable: dict[str, Dtype] = {}
    for name, (held, is_matrix) in arrays.items():
        dtype = "bfloat16" if wanted.dtype == "bfloat16" and held in _HOLDS_BFLOAT16 else held
        if dtype in ITEM_BYTES and (is_matrix or held in _DTYPES.values()):
            usable[name] = dtype
    chosen = {name: dtype for name, dtype in usable.items() if ITEM_BYTES[dtype] > 1 or dtype == wanted.dtype} or usable
    if not chosen:
        types = {held for held, _ in arrays.values()}
        remedy = "Features are floats, or int8 or uint8 with two or more axes."
        if types & set(_HOLDS_BFLOAT16) and wanted.dtype != "bfloat16":
            remedy = "If they are the bits of bfloat16, add --dtype bfloat16."
        held = f"{listed(sorted(types))} values" if types else f"no {noun}"
        may_be_bits = any(kind in _HOLDS_BFLOAT16 and is_matrix for kind, is_matrix in arrays.values())
        contents.refused(f"it holds {held}. {remedy}", no_floats=True, may_hold_vectors=may_be_bits)
    for name in sorted(usable.keys() - chosen.keys()) if not contents.is_table else ():
        message = f"the {usable[name]} {noun} {name!r} was not read. If it holds features, pick it with --tensor."
        contents.findings.warn("skipped_tensor", message, contents.file.path)
    return chosen


def is_npy(file: File) -> bool:
    return storage.read_range(file.uri, 0, min(file.size, len(npy.MAGIC_PREFIX))) == npy.MAGIC_PREFIX


def read_raw(file: File, wanted: Wanted) -> FileContents:
    """Describe a file with no header. It has as many rows as its size gives, counting a last one that is cut."""
    assert wanted.shape and wanted.dtype
    row_bytes = math.prod(wanted.shape[1:]) * ITEM_BYTES[wanted.dtype]
    return raw_rows(file, wanted, ceil_div(file.size, row_bytes))


def raw_rows(file: File, wanted: Wanted, rows: int) -> FileContents:
    assert wanted.shape and wanted.dtype
    contents = FileContents(file, is_raw=True)
    contents.add("", 0, (rows, *wanted.shape[1:]), wanted.dtype)
    return contents.expect_size(rows * math.prod(wanted.shape[1:]) * ITEM_BYTES[wanted.dtype], exact=True)


def read_bin(file: File, wanted: Wanted, dtype: Dtype) -> FileContents:
    """Read the header of DiskANN and the big-ann benchmarks: the rows and the width, as two uint32."""
    contents, head = FileContents(file), storage.read_range(file.uri, 0, min(file.size, 8))
    if len(head) < 8:
        return contents.damaged("the file is too short for a header")
    rows, width = np.frombuffer(head, "<u4").tolist()
    if (not width and file.size > 8) or width * ITEM_BYTES[dtype] > MAX_ROW_BYTES:
        if wanted.shape:
            return read_raw(file, wanted)
        return contents.damaged(
            f"the header gives a width of {width:,}. If the file has none, give --shape and --dtype."
        )
    if choose(contents, {"": (dtype, True)}, wanted, "tensor"):
        contents.add("", 8, (rows, width), dtype)
    return contents.expect_size(8 + rows * width * ITEM_BYTES[dtype])


@lru_cache(maxsize=64)
def _parse_npy(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse what follows the magic string. Most shards of a bank have the same header, so results are cached."""
    # Version 3 differs from 2 only in the encoding of field names, which an array of floats does not have.
    read = npy.read_array_header_1_0 if header[0] == 1 else npy.read_array_header_2_0
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
        return read(io.BytesIO(header[2:]), max_header_size=MAX_NPY_HEADER_BYTES)


def read_npy(file: File, wanted: Wanted) -> FileContents:
    contents = FileContents(file)
    head = storage.read_range(file.uri, 0, min(file.size, MAX_NPY_HEADER_BYTES))
    if not npy.MAGIC_PREFIX.startswith(head[: len(npy.MAGIC_PREFIX)]):
        contents.is_raw = True
        return contents.refused(f"it has no .npy header. {RAW_ADVICE}")
    try:
        if (version := npy.read_magic(io.BytesIO(head))) not in {(1, 0), (2, 0), (3, 0)}:
            return contents.damaged(f"unknown .npy version {version[0]}.{version[1]}")
        text_start = npy.MAGIC_LEN + (2 if version == (1, 0) else 4)
        start = text_start + int.from_bytes(head[npy.MAGIC_LEN : text_start], "little")
        shape, fortran_order, dtype = _parse_npy(head[len(npy.MAGIC_PREFIX) : start])
    except (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError, MemoryError) as error:
        return contents.damaged(f"the .npy header is cut, damaged or too long ({str(error)[:120]})")
    if min(shape, default=0) < 0:
        return contents.damaged("the .npy header has a negative shape")
    contents.shapes[""] = (*shape, 0) if dtype.hasobject or dtype.names else shape
    if dtype.hasobject or dtype.names:
        held = "pickled objects" if dtype.hasobject else "structured records"
        reason = f"it holds {held}. Save the features as float16, float32 or float64."
        return contents.refused(reason, no_floats=True, may_hold_vectors=True)
    if not (known := choose(contents, {"": (dtype.name, len(shape) > 1)}, wanted, "tensor").get("")):
        return contents
    if fortran_order and 0 not in shape and sum(length > 1 for length in shape) > 1:
        reason = "the array is in Fortran order. Save numpy.ascontiguousarray(array) instead."
        return contents.refused(reason, no_floats=dtype.itemsize == 1, may_hold_vectors=True)
    contents.add("", start, shape, known, dtype.str.startswith(">"))
    return contents.expect_size(start + math.prod(shape) * dtype.itemsize)


class _Tensor(Foreign):
    dtype: str
    shape: Annotated[list[_Count], Field(max_length=64)]
    data_offsets: Annotated[list[_Count], Field(min_length=2, max_length=2)]


_HEADER, _TENSORS = TypeAdapter(dict[str, Any]), TypeAdapter(dict[str, _Tensor])
_METADATA: TypeAdapter[dict[str, str] | None] = TypeAdapter(dict[str, str] | None)
_TYPE_WITH_BITS = re.compile(r"BOOL|(?:BF|[FIUC])(4|6|8|16|32|64)(?:_\w+)?")


def read_safetensors(file: File, wanted: Wanted) -> FileContents:
    contents = FileContents(file)
    start = 8 + int.from_bytes(storage.read_range(file.uri, 0, min(file.size, 8)), "little")
    if start > file.size:
        return contents.damaged("the safetensors header is cut or damaged: it would end after the file does")
    if start - 8 > MAX_SAFETENSORS_HEADER_BYTES:
        return contents.damaged(f"the safetensors header is over the limit of {MAX_SAFETENSORS_HEADER_BYTES:,} bytes")
    try:
        header = _HEADER.validate_json(storage.read_range(file.uri, 8, start))
        _METADATA.validate_python(header.pop("__metadata__", None))
        tensors = _TENSORS.validate_python(header)
    except ValidationError as error:
        return contents.damaged(f"the safetensors header is damaged ({explain(error)[:120]})")
    contents.shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    held = {
        name: (_SAFETENSORS_TYPES.get(t.dtype.lower(), t.dtype[:20]), len(t.shape) > 1) for name, t in tensors.items()
    }
    chosen, end = choose(contents, held, wanted, "tensor"), 0
    for name, tensor in sorted(tensors.items(), key=lambda item: item[1].data_offsets):
        first, last = tensor.data_offsets
        if first != end or last < first:
            return contents.damaged(f"tensor {name!r} does not start where the one before it ends")
        end = last
        if len(tensor.shape) == 1 and tensor.dtype in {"I32", "U32", "I64", "U64"}:
            size = int(tensor.dtype[1:]) // 8
            piece = StoredArray(file, start + first, tensor.shape[0], size, "uint8")
            contents.integers[name] = piece, f"<{tensor.dtype[0].lower()}{size}"
        if not (bits := _TYPE_WITH_BITS.fullmatch(tensor.dtype)):
            return contents.damaged(f"tensor {name!r} has a type that safetensors does not know")
        if 8 * (last - first) != math.prod(tensor.shape) * int(bits[1] or 8):
            return contents.damaged(f"the shape of tensor {name!r} disagrees with its offsets")
        if dtype := chosen.get(name):
            contents.add(name, start + first, tensor.shape, dtype)
        elif wanted.tensor in {None, name} and not tensor.dtype.startswith(("I", "U", "BOOL")):
            contents.refused(f"tensor {name!r} is {tensor.dtype[:20]!r}. Save the features as F16, BF16, F32 or F64.")
    return contents.expect_size(start + end, exact=True)


def read_hidden_dump(file: File) -> FileContents:
    if file.codec:
        return compressed(file)
    contents = FileContents(file)
    if not (sidecar := storage.find(file.path + SIDECAR)):
        message = f"there is no {file.name}{SIDECAR}, so the dump was not finished and its shape is unknown"
        contents.findings.error("missing_sidecar", message, file.path)
        return contents
    try:
        document = read_document(sidecar)
        meta = document.validate(OfHiddens)
    except DamagedFile as error:
        contents.findings.error("damaged_sidecar", error.reason, error.path, error.line)
        return contents
    dtype = _DTYPES[meta.dtype]
    contents.add("", 0, (meta.n_tokens, meta.n_embd), dtype)
    if contents.refusal:
        return contents
    if meta.bg is not None and len(meta.bg) != meta.n_tokens + 1:
        message = f"bg has {len(meta.bg):,} entries, but n_tokens + 1 is {meta.n_tokens + 1:,}"
        contents.findings.error("damaged_sidecar", message, sidecar.path, document.line_of(["bg"]))
    return contents.expect_size(meta.size, exact=True)
