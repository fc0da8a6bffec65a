"""All file access, through pyarrow.fs. Every path may be local or s3://."""

from __future__ import annotations

import errno
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import fs

from inferaudit.errors import DamagedFile, InputError, RunFailed
from inferaudit.runtime import cancel, s3

BLOCK_BYTES = 4 * 2**20
CODECS = {".gz": "gzip", ".zst": "zstd"}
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
        return CODECS.get(os.path.splitext(self.path)[1].lower())

    @property
    def name(self) -> str:
        """The base name without a compression suffix."""
        name = os.path.basename(self.path)
        return os.path.splitext(name)[0] if self.codec else name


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
def _access(path: str) -> Iterator[tuple[fs.FileSystem, str]]:
    """Sort local I/O errors into the user's to mend and the infrastructure's."""
    try:
        yield _LOCAL, absolute(path)
    except UnicodeError:
        raise InputError(f"{path}: a file name here is not UTF-8. Rename it.") from None
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise (InputError if error.errno in _WRONG_PATH else RunFailed)(f"{path}: {reason}") from None


def _file(path: str, info: fs.FileInfo) -> File:
    # The change time catches an edit whose modification time was put back, as `cp -p` and `rsync -t` do.
    return File(path, info.path, info.size, f"{info.mtime_ns}/{os.stat(info.path).st_ctime_ns}")


def find(path: str) -> File | None:
    if s3.is_uri(path):
        found = s3.stat(absolute(path))
        return File(path, absolute(path), *found) if found else None
    with _access(path) as (system, inner):
        info = system.get_file_info(inner)
        return _file(path, info) if info.is_file else None


def is_folder(path: str) -> bool:
    if s3.is_uri(path):
        return s3.is_folder(absolute(path))
    with _access(path) as (system, inner):
        return bool(system.get_file_info(inner).type == fs.FileType.Directory)


def _entries(folder: str, recursive: bool) -> list[fs.FileInfo]:
    if s3.is_uri(folder):
        return s3.entries(absolute(folder), recursive)
    with _access(folder) as (system, inner):
        return list(system.get_file_info(fs.FileSelector(inner, recursive=recursive, allow_not_found=True)))


def list_files(folder: str, recursive: bool = True) -> list[File]:
    """The files under a folder, by path; none if there is no such folder."""
    with _access(folder) as (_, root):
        prefix = len(root.removeprefix("s3://"))
        infos = sorted((info for info in _entries(folder, recursive) if info.is_file), key=lambda info: info.path)
        paths = [os.path.join(folder, info.path[prefix:].lstrip("/")) for info in infos]
        if not s3.is_uri(folder):
            return [_file(path, info) for path, info in zip(paths, infos, strict=True)]
    files, uris = [], [f"s3://{info.path}" for info in infos]
    for path, uri, found in zip(paths, uris, s3.stat_all(uris), strict=True):
        if found is None:
            raise RunFailed(f"{path} vanished while its folder was being listed. Run again once nothing writes there.")
        files.append(File(path, uri, *found))
    return files


def list_names(folder: str) -> list[str]:
    """The names of the files directly under a folder. On S3 this spares `list_files`' request for each."""
    with _access(folder):
        return sorted(info.base_name for info in _entries(folder, recursive=False) if info.is_file)


def list_folders(folder: str) -> list[str]:
    """The names of the folders directly under one."""
    return [info.base_name for info in _entries(folder, recursive=False) if info.type == fs.FileType.Directory]


def unchanged(file: File) -> bool:
    now = find(file.uri)
    if now is None:
        return False
    return (now.size, now.version) == (file.size, file.version) or (file.growing and now.size > file.size)


def require_unchanged(file: File) -> None:
    if not unchanged(file):
        raise RunFailed(f"{file.path} changed while it was being read. Run again once nothing writes to it.")


def read_range(uri: str, start: int, stop: int) -> bytes:
    if s3.is_uri(uri):
        return s3.read_range(absolute(uri), start, stop)
    with _access(uri) as (system, inner), system.open_input_file(inner) as source:
        return bytes(source.read_at(stop - start, start))


def stored_blocks(file: File, start: int, stop: int) -> Iterator[bytes]:
    """A range of the bytes as they are stored."""
    for at in range(start, stop, BLOCK_BYTES):
        cancel.check()
        yield read_range(file.uri, at, min(stop, at + BLOCK_BYTES))


def _decompressed(file: File) -> pa.NativeFile:
    if not s3.is_uri(file.uri):
        return _LOCAL.open_input_stream(file.uri, compression=file.codec)
    # The decompressor asks for little at a time, and each range is a request.
    stored = pa.BufferedInputStream(pa.PythonFile(s3.Reader(file.uri, file.size), mode="r"), BLOCK_BYTES)
    return pa.CompressedInputStream(stored, file.codec)


def content_blocks(file: File) -> Iterator[bytes]:
    """The whole content, decompressed."""
    if not file.codec:
        yield from stored_blocks(file, 0, file.size)
        return
    with _access(file.uri), _decompressed(file) as source:
        try:
            while block := source.read(BLOCK_BYTES):
                cancel.check()
                yield block
        except OSError as error:
            if error.errno:
                raise
            if s3.is_uri(file.uri):
                require_unchanged(file)  # ranges of two versions do not decompress
            raise DamagedFile(file.path, f"the {file.codec} data is cut or corrupt ({error})") from None


def head(file: File, size: int) -> bytes:
    """The start of the content, for telling formats apart."""
    if not file.codec:
        return read_range(file.uri, 0, min(size, file.size))
    return next(content_blocks(file), b"")[:size]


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
