"""All file access. Every path may be local or s3://."""

from __future__ import annotations

import errno
import hashlib
import io
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from stat import S_ISCHR, S_ISFIFO, S_ISREG
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

from inferaudit.errors import DamagedFile, InputError, RunFailed
from inferaudit.runtime import cancel, scope
from inferaudit.runtime.storage import expansion, listing, overlap, s3

T = TypeVar("T")
BLOCK_BYTES = 4 * 2**20
_LARGEST_READ = 2**30
CODECS = {".gz": "gzip", ".zst": "zstd"}
_COMPRESSED = tuple(CODECS)
_LOCAL = fs.LocalFileSystem()
_WRONG_PATH = {errno.ENOENT, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP}
_WRONG_PATH |= {errno.ENAMETOOLONG, errno.EROFS}


@dataclass(frozen=True, slots=True)
class File:
    """An input as the plan saw it."""

    path: str
    """As the user spelt it, for reports."""
    uri: str
    """Absolute, for workers."""
    size: int
    version: str
    """An object's ETag, or a local file's modification and change times."""
    growing: bool = False
    """Whether a writer may append to it meanwhile. It is read up to `size`."""

    @property
    def has_exact_version(self) -> bool:
        """An ETag changes with the content. A write through a memory map can leave a file's times as they were."""
        return s3.is_uri(self.uri)

    @property
    def codec(self) -> str | None:
        if not self.path.lower().endswith(_COMPRESSED):  # the usual case, and much faster than `splitext`
            return None
        return CODECS.get(os.path.splitext(self.path)[1].lower())

    @property
    def name(self) -> str:
        """The base name without a compression suffix."""
        name = self.path.rpartition("/")[2]
        return os.path.splitext(name)[0] if self.codec else name


Range = tuple[File, int, int]
"""A file, the first byte wanted, and the byte after the last."""


def absolute(path: str) -> str:
    if s3.is_uri(path):
        return s3.normalise(path)
    if "://" in path:
        raise InputError(f"{path}: only local paths and s3:// are supported. Copy the data to one of them.")
    return os.path.abspath(os.path.expanduser(path))


def identity(path: str) -> str:
    """The same for every spelling of a path, and for every link to it."""
    return absolute(path) if s3.is_uri(path) else os.path.realpath(absolute(path))


@contextmanager
def local_errors(subject: str) -> Iterator[None]:
    """Sort local I/O errors into the user's to mend and the infrastructure's."""
    try:
        yield
    except UnicodeError:
        raise InputError(f"{subject}: a file name here is not UTF-8. Rename it.") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _local_error(subject, error) from None


def _local_error(subject: str, error: OSError) -> InputError | RunFailed:
    message = f"{subject}: {os.strerror(error.errno) if error.errno else error}"
    return InputError(message) if error.errno in _WRONG_PATH else RunFailed(message)


@contextmanager
def _access(path: str) -> Iterator[tuple[fs.FileSystem, str]]:
    with local_errors(path):
        yield _LOCAL, absolute(path)


def _local_file(path: str, uri: str, info: os.stat_result) -> File:
    return File(path, path if uri == path else uri, info.st_size, _local_version(info))  # one string, if it serves both


def _local_version(info: os.stat_result) -> str:
    # The change time catches an edit whose modification time was put back, as `cp -p` and `rsync -t` do.
    return f"{info.st_mtime_ns}/{info.st_ctime_ns}"


def _local_stat(path: str) -> os.stat_result | None:
    with _access(path) as (_, inner):
        inner.encode()  # raises UnicodeError for a name that no report could hold
        try:
            return os.stat(inner)
        except (FileNotFoundError, NotADirectoryError):
            return None


def stat(path: str) -> File | None:
    """The regular file at a path. For an input, use `find`."""
    if s3.is_uri(path):
        found = s3.stat(absolute(path))
        return File(path, absolute(path), *found) if found else None
    info = _local_stat(path)
    return _local_file(path, absolute(path), info) if info and S_ISREG(info.st_mode) else None


def file_id(path: str) -> object | None:
    """The same for every name of a file, hard links included. None if nothing is there."""
    if s3.is_uri(path):
        return absolute(path) if stat(path) else None
    try:
        info = os.stat(absolute(path))
    except OSError:
        return None
    return info.st_dev, info.st_ino


def is_stream(path: str) -> bool:
    """Whether it is a pipe or a device, such as /dev/null."""
    info = None if s3.is_uri(path) else _local_stat(path)
    return info is not None and (S_ISFIFO(info.st_mode) or S_ISCHR(info.st_mode))


def find(path: str) -> File | None:
    """An input. Refuses a broken link, and a file that an output would replace. A pipe or `-` is copied to disk."""
    run, source = scope.current(), "/dev/stdin" if path == "-" else path
    if run and run.existing and (claimed := run.existing.get(file_id(source))):
        claimed.refuse_input(path)
    if s3.is_uri(path):
        return stat(path)
    if run and (path == "-" or _is_pipe(path)):
        return _spooled(path, run)
    if (file := stat(path)) is None and os.path.islink(uri := absolute(path)) and not os.path.exists(uri):
        raise InputError(f"{path}: {broken_link(path)}")
    return file


def broken_link(path: str) -> str:
    return f"a link to {os.readlink(absolute(path))}, which is missing. Restore it, or remove the link."


def _is_pipe(path: str) -> bool:
    """A file that is named by its descriptor counts too, because a worker could not open that name."""
    if (info := _local_stat(path)) is None:
        return False
    by_descriptor = path == "/dev/stdin" or re.fullmatch(r"(/dev|/proc/self)/fd/\d+", path) is not None
    return S_ISFIFO(info.st_mode) or by_descriptor


def _spooled(path: str, run: scope.Scope) -> File:
    """A pipe can be read only once, and jobs read by ranges."""
    standard = path in ("-", "/dev/stdin", "/dev/fd/0")
    if (key := "-" if standard else absolute(path)) not in run.pipes:
        copy = os.path.join(run.cleanup.enter_context(scope.temporary_folder()), os.path.basename(path))
        with (
            local_errors(f"Copying {path} to {copy}"),
            nullcontext(sys.stdin.buffer) if standard else open(key, "rb") as source,
            open(copy, "wb") as sink,
        ):
            shutil.copyfileobj(source, sink)
        run.pipes[key] = _local_file(path, copy, os.stat(copy))
    return replace(run.pipes[key], path=path)


def is_folder(path: str) -> bool:
    if s3.is_uri(path):
        return s3.is_folder(absolute(path))
    with _access(path) as (system, inner):
        return bool(system.get_file_info(inner).type == fs.FileType.Directory)


def listed(entry: listing.Entry) -> File:
    """An input that a local folder or a glob brought in."""
    assert entry.stat is not None
    _check_listed(entry.path, (entry.stat.st_dev, entry.stat.st_ino))
    return _local_file(entry.path, entry.uri, entry.stat)


def _check_listed(path: str, key: object) -> None:
    if (run := scope.current()) and (claimed := run.existing.get(key)):
        claimed.refuse_input(path, listed=True)


def list_files(folder: str, recursive: bool = True) -> list[File]:
    """Each file under a folder once, by path; none if there is no such folder. Refuses a broken link, unless hidden."""
    if s3.is_uri(folder):
        files = list_objects(folder, recursive)
        return [listed_object(file) for file in files]
    with _access(folder) as (_, root):
        entries = list((listing.walk if recursive else listing.children)(listing.top(folder, root)))
    for entry in entries:
        if entry.stat is None and "/." not in f"/{entry.path[len(folder) :]}":
            raise InputError(f"{entry.path}: {broken_link(entry.path)}")
    return [listed(entry) for entry in listing.once_each([entry for entry in entries if entry.is_file])]


def listed_object(file: File) -> File:
    """An input that an S3 folder or glob brought in."""
    _check_listed(file.path, file.uri)
    return file


def list_objects(folder: str, recursive: bool = True) -> list[File]:
    prefix = len(absolute(folder).removeprefix("s3://"))
    keys = sorted(info.path for info in s3.entries(absolute(folder), recursive) if info.is_file)
    files, uris = [], [f"s3://{key}" for key in keys]
    for key, uri, found in zip(keys, uris, s3.stat_all(uris), strict=True):
        path = os.path.join(folder, key[prefix:].lstrip("/"))
        if found is None:
            raise RunFailed(f"{path} vanished while its folder was being listed. Run again once nothing writes there.")
        files.append(File(path, uri, *found))
    return files


def _names(folder: str, of_folders: bool) -> list[str]:
    if s3.is_uri(folder):
        return sorted(info.base_name for info in s3.entries(absolute(folder), False) if info.is_file != of_folders)
    with _access(folder) as (_, root):
        if os.path.islink(root) and not os.path.exists(root):
            raise InputError(f"{folder}: {broken_link(folder)}")
        entries = listing.children(listing.top(folder, root))
    return [os.path.basename(entry.path) for entry in entries if entry.is_folder == of_folders]


def list_names(folder: str) -> list[str]:
    """The names of the files directly under a folder, broken links included. On S3 this takes no request for each."""
    return _names(folder, of_folders=False)


def list_folders(folder: str) -> list[str]:
    """The names of the folders directly under one."""
    return _names(folder, of_folders=True)


def _is_as_planned(file: File, size: int, version: str) -> bool:
    return (size == file.size and version == file.version) or (file.growing and size > file.size)


def _changed(file: File) -> RunFailed:
    return RunFailed(f"{file.path} changed while it was being read. Run again once nothing writes to it.")


def unchanged(file: File) -> bool:
    if s3.is_uri(file.uri):
        return (found := s3.stat(file.uri)) is not None and _is_as_planned(file, *found)
    try:
        info = os.stat(file.uri)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise _local_error(file.path, error) from None
    return _is_as_planned(file, info.st_size, _local_version(info))


def require_unchanged(file: File) -> None:
    if not unchanged(file):
        raise _changed(file)


def _read_local(uri: str, start: int, stop: int) -> tuple[bytes, os.stat_result]:
    """A range, and the file's state once it was read."""
    try:
        descriptor = os.open(uri, os.O_RDONLY)
        try:
            parts = []
            while start < stop and (part := os.pread(descriptor, min(stop - start, _LARGEST_READ), start)):
                parts.append(part)
                start += len(part)
            return b"".join(parts), os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _local_error(uri, error) from None


def read_range(uri: str, start: int, stop: int) -> bytes:
    if s3.is_uri(uri):
        return s3.read_range(absolute(uri), start, stop)
    return _read_local(uri if uri.startswith("/") else absolute(uri), start, stop)[0]


def _each(read: Callable[[Range], T], ranges: Iterable[Range]) -> Iterator[T]:
    for remote, run in groupby(ranges, lambda wanted: s3.is_uri(wanted[0].uri)):
        if remote:
            yield from overlap.in_order(read, run, lambda wanted: wanted[2] - wanted[1])
        else:
            for wanted in run:
                cancel.check()
                yield read(wanted)


def read_ranges(requests: Iterable[Range]) -> Iterator[bytes]:
    """The stored bytes of each range, in order, with several requests in flight on S3.

    `requests` is consumed ahead of the results. Check afterwards that the files are unchanged.
    """
    return _each(lambda wanted: read_range(wanted[0].uri, wanted[1], min(wanted[2], wanted[0].size)), requests)


def _read_whole(wanted: Range) -> tuple[File, bytes | InputError]:
    file = wanted[0]
    try:
        if s3.is_uri(file.uri):
            stored = s3.read_range(file.uri, 0, file.size)
            require_unchanged(file)
        else:
            stored, info = _read_local(file.uri, 0, file.size)
            if not _is_as_planned(file, info.st_size, _local_version(info)):
                raise _changed(file)
    except InputError as error:
        return file, error
    return file, stored


def read_many(files: Iterable[File]) -> Iterator[bytes | InputError]:
    """The whole content of each small file, decompressed and in order, with several requests in flight on S3.

    A file that cannot be opened, is damaged or expands too far gives its error in its place. One that has changed
    raises RunFailed, so there is no need for `require_unchanged`.
    """
    for file, content in _each(_read_whole, ((file, 0, file.size) for file in files)):
        if file.codec and isinstance(content, bytes):
            try:
                content = b"".join(expansion.bounded(file, _decompressed(file, pa.BufferReader(content))))
            except DamagedFile as error:
                content = error
        yield content


def stored_blocks(file: File, start: int, stop: int) -> Iterator[bytes]:
    """A range of the bytes as they are stored. On S3 it reads ahead."""
    return read_ranges((file, at, min(stop, at + BLOCK_BYTES)) for at in range(start, stop, BLOCK_BYTES))


def _decompressed(file: File, stored: pa.NativeFile, block_bytes: int = 2**18) -> Iterator[bytes]:
    with local_errors(file.path), pa.CompressedInputStream(stored, file.codec) as source:
        try:
            while block := source.read(block_bytes):
                cancel.check()
                yield block
        except OSError as error:
            if error.errno:
                raise
            if s3.is_uri(file.uri):
                require_unchanged(file)  # ranges of two versions do not decompress
            raise DamagedFile(file.path, f"the {file.codec} data is cut or corrupt ({error})") from None


def content_blocks(file: File) -> Iterator[bytes]:
    """The whole content, decompressed."""
    if not file.codec:
        return stored_blocks(file, 0, file.size)
    return _decompressed(file, _as_stream(stored_blocks(file, 0, file.size)), BLOCK_BYTES)


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block = blocks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if not (part := self._block.read(size)):
            self._block = io.BytesIO(next(self._blocks, b""))
            part = self._block.read(size)
        return part


def _as_stream(blocks: Iterator[bytes]) -> pa.NativeFile:
    return pa.PythonFile(_BlockReader(blocks), mode="r")


def head(file: File, size: int) -> bytes:
    """The start of the content, for telling formats apart."""
    if not file.codec:
        return read_range(file.uri, 0, min(size, file.size))
    step = max(size, 2**16)  # no reading ahead: the first range is nearly always enough
    stored = (read_range(file.uri, at, min(file.size, at + step)) for at in range(0, file.size, step))
    return next(_decompressed(file, _as_stream(stored), size), b"")


def sha256(file: File) -> str:
    digest = hashlib.sha256()
    for block in stored_blocks(file, 0, file.size):
        digest.update(block)
    require_unchanged(file)
    return digest.hexdigest()


def write(path: str, chunks: Iterable[bytes | pa.Buffer]) -> None:
    """Write a file that appears whole or not at all, making its folder if need be."""
    if s3.is_uri(path):
        s3.write(absolute(path), chunks)
        return
    if is_stream(path):
        with _access(path) as (_, inner), open(inner, "wb") as stream:
            stream.writelines(chunks)
        return
    with _access(path) as (system, inner):
        inner = os.path.realpath(inner)  # write through a link, not over it
        folder = os.path.dirname(inner)
        if os.path.exists(inner) and not os.path.isfile(inner):
            raise InputError(f"{path} is not a regular file. Name a file to write.")
        system.create_dir(folder)
        partial = f"{folder}/.{uuid.uuid4().hex}.partial"
        try:
            with system.open_output_stream(partial, compression=None) as sink:
                for chunk in chunks:
                    sink.write(chunk)
            system.move(partial, inner)
        finally:
            with suppress(OSError):
                system.delete_file(partial)


def delete(path: str) -> None:
    """A file or a folder that this run wrote, if it is there."""
    if s3.is_uri(path):
        s3.delete(absolute(path))
        return
    with _access(path) as (system, inner), suppress(FileNotFoundError):
        system.delete_dir(inner) if os.path.isdir(inner) else system.delete_file(inner)
