"""What is at a path, and whether it is still as the plan saw it."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from stat import S_ISCHR, S_ISDIR, S_ISFIFO, S_ISREG

from inferaudit.errors import InputError, RunFailed
from inferaudit.redaction import without_credentials
from inferaudit.runtime.storage import objects

CODECS = {".gz": "gzip", ".zst": "zstd"}
_COMPRESSED = tuple(CODECS)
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
    """An object's ETag, generation or hash, or a local file's modification and change times."""
    growing: bool = False
    """Whether a writer may append to it meanwhile. It is read up to `size`."""
    inode: int = field(default=0, compare=False)
    """A local file's inode, which checkpoint names include. It is not in `version`: nodes may number it differently."""

    @property
    def is_remote(self) -> bool:
        return objects.is_uri(self.uri)

    @property
    def has_exact_version(self) -> bool:
        """Whether any edit changes the version. True of objects; a write through a memory map can leave no trace."""
        return self.is_remote

    @property
    def codec(self) -> str | None:
        return CODECS.get(os.path.splitext(self.path)[1].lower())

    @property
    def name(self) -> str:
        """The base name without a compression suffix."""
        return plain_name(self.path.rpartition("/")[2])


def plain_name(path: str) -> str:
    """Remove a compression suffix."""
    return os.path.splitext(path)[0] if path.lower().endswith(_COMPRESSED) else path


def absolute(path: str) -> str:
    if objects.is_uri(path):
        return objects.normalise(path)
    if "://" in path:
        supported = "only local paths and s3://, gs://, az:// and hf:// are supported"
        raise InputError(f"{without_credentials(path)}: {supported}. Copy the data to one of them.")
    return os.path.abspath(os.path.expanduser(path))


def identity(path: str) -> str:
    """The same for every spelling of a path, and for every link to it."""
    return absolute(path) if objects.is_uri(path) else os.path.realpath(absolute(path))


@contextmanager
def local_errors(subject: str) -> Iterator[None]:
    """Turn a local I/O error into InputError if the user can mend it, and into RunFailed otherwise."""
    try:
        yield
    except UnicodeError:
        raise InputError(f"{subject}: a file name here is not UTF-8. Rename it.") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise local_error(subject, error) from None


def local_error(subject: str, error: OSError) -> InputError | RunFailed:
    message = f"{subject}: {os.strerror(error.errno) if error.errno else error}"
    return InputError(message) if error.errno in _WRONG_PATH else RunFailed(message)


def local_file(path: str, uri: str, info: os.stat_result) -> File:
    return File(path, uri, info.st_size, local_version(info), inode=info.st_ino)


def local_version(info: os.stat_result) -> str:
    # The change time catches an edit whose modification time was put back, as `cp -p` and `rsync -t` do.
    return f"{info.st_mtime_ns}/{info.st_ctime_ns}"


def local_stat(path: str) -> os.stat_result | None:
    inner = absolute(path)
    with local_errors(path):
        inner.encode()  # raises UnicodeError for a name that no report could hold
        try:
            return os.stat(inner)
        except (FileNotFoundError, NotADirectoryError):
            return None


def stat(path: str) -> File | None:
    """The regular file at a path. For an input, use `find`."""
    if objects.is_uri(path):
        state = objects.store(path).stat(absolute(path))
        return File(path, absolute(path), *state) if state else None
    info = local_stat(path)
    return local_file(path, absolute(path), info) if info and S_ISREG(info.st_mode) else None


def file_id(path: str) -> object | None:
    """The same for every name of a file, hard links included. None if nothing is there."""
    if objects.is_uri(path):
        return absolute(path) if stat(path) else None
    try:
        info = os.stat(absolute(path))
    except OSError:
        return None
    return info.st_dev, info.st_ino


def is_stream(path: str) -> bool:
    """Whether it is a pipe or a device, such as /dev/null."""
    info = None if objects.is_uri(path) else local_stat(path)
    return info is not None and (S_ISFIFO(info.st_mode) or S_ISCHR(info.st_mode))


def is_folder(path: str) -> bool:
    if objects.is_uri(path):
        return objects.store(path).is_folder(absolute(path))
    return (info := local_stat(path)) is not None and S_ISDIR(info.st_mode)


def is_as_planned(file: File, size: int, version: str) -> bool:
    return (size == file.size and version == file.version) or (file.growing and size > file.size)


def changed(file: File) -> RunFailed:
    return RunFailed(f"{file.path} changed while it was being read. Run again once nothing writes to it.")


def unchanged(file: File) -> bool:
    if file.is_remote:
        return (state := objects.store(file.uri).stat(file.uri)) is not None and is_as_planned(file, *state)
    try:
        info = os.stat(file.uri)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise local_error(file.path, error) from None
    return is_as_planned(file, info.st_size, local_version(info))
