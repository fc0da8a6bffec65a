"""Objects in S3: one client, patience with the network, and errors that say whose they are."""

from __future__ import annotations

import io
import math
import os
import posixpath
import random
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import cancel

T = TypeVar("T")
_SCHEME = re.compile(r"s3:/+", re.IGNORECASE)  # pathlib leaves one slash of the two
_PARALLEL_REQUESTS = 16
_POLL_SECONDS = 0.05
_CONNECTING = threading.Lock()
# What waiting cannot mend. pyarrow gives an error's kind in its text only.
_REFUSALS = {
    r"NO_SUCH_BUCKET": "no such bucket. Check its name and AWS_ENDPOINT_URL.",
    r"NO_SUCH_KEY|RESOURCE_NOT_FOUND": "no such object. Check the path.",
    r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|UNKNOWN \(HTTP status 40[13]": (
        "access refused. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and the bucket's policy."
    ),
    r"REQUEST_TIME_TOO_SKEWED": "the server refuses this machine's time. Set the clock.",
    r"UNKNOWN \(HTTP status 30[17]": "the bucket is in another region. Set AWS_REGION to it.",
    r"UNKNOWN \(HTTP status 4(?!08|09|29)": (
        "the request was refused. Check the path, AWS_REGION and AWS_ENDPOINT_URL, and renew AWS_SESSION_TOKEN if set."
    ),
}


@dataclass(frozen=True, slots=True)
class _Settings:
    access_key: str | None = field(repr=False)
    secret_key: str | None = field(repr=False)
    session_token: str | None = field(repr=False)
    profile: str | None
    region: str | None
    endpoint: str | None


def is_uri(path: str) -> bool:
    return bool(_SCHEME.match(path))


def normalise(path: str) -> str:
    inner = posixpath.normpath(_SCHEME.sub("/", path, count=1)).lstrip("/")
    if not inner:
        raise InputError(f"{path} names no bucket. Write s3://BUCKET/PATH.")
    return f"s3://{inner}"


def _inner(uri: str) -> str:
    return uri.removeprefix("s3://")


def _variable(*names: str) -> str | None:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), None)


def _settings() -> _Settings:
    key, secret = _variable("AWS_ACCESS_KEY_ID"), _variable("AWS_SECRET_ACCESS_KEY")
    if bool(key) != bool(secret):
        raise InputError("Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.")
    return _Settings(
        key,
        secret,
        _variable("AWS_SESSION_TOKEN") if key else None,
        _variable("AWS_PROFILE"),
        _variable("AWS_REGION", "AWS_DEFAULT_REGION"),
        _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    )


@cache
def _connect(settings: _Settings) -> fs.S3FileSystem:
    """Without keys, the AWS SDK looks for a profile or a role."""
    scheme, _, host = (settings.endpoint or "").rpartition("://")
    if scheme.lower() not in ("", "http", "https"):
        raise InputError("AWS_ENDPOINT_URL must start with http:// or https://.")
    return fs.S3FileSystem(
        access_key=settings.access_key,
        secret_key=settings.secret_key,
        session_token=settings.session_token,
        region=settings.region or ("us-east-1" if host else None),
        scheme=scheme.lower() or "https",
        endpoint_override=host.rstrip("/") or None,
        connect_timeout=5,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),  # ours can be interrupted
        allow_delayed_open=True,  # a small object takes one request
    )


def _system() -> fs.S3FileSystem:
    with _CONNECTING:
        return _connect(_settings())


def _patience() -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(_variable("INFERAUDIT_S3_RETRY_SECONDS") or 30)) < math.inf:
            return seconds
    raise InputError("INFERAUDIT_S3_RETRY_SECONDS must be a number of seconds, 0 or more.")


def _retried(uri: str, request: Callable[[], T]) -> T:
    """No OSError leaves here, so none can be taken for damage to a file."""
    patience, pause, deadline = _patience(), 0.1, None
    while True:
        cancel.check()
        try:
            return request()
        except FileNotFoundError:
            raise InputError(f"{uri}: no such object. Check the bucket and the path.") from None
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise InputError(f"{uri}: not a usable S3 path ({error})") from None
        except OSError as error:
            # The server's own words may quote a key or a token, so only the kind of error is passed on.
            kind = re.search(r"AWS Error ([A-Z_]+(?: \(HTTP status \d+\))?) during", str(error))
            reason = kind[1] if kind else str(error)
        for pattern, remedy in _REFUSALS.items():
            if re.match(pattern, reason):
                raise InputError(f"{uri}: {remedy}")
        now = time.monotonic()
        deadline = deadline or now + patience
        if now >= deadline:
            raise RunFailed(
                f"{uri}: S3 still failed after {patience:g} s of retries ({reason}). "
                "Check the network and AWS_ENDPOINT_URL, or raise INFERAUDIT_S3_RETRY_SECONDS."
            )
        wake = min(deadline, now + pause * random.uniform(0.5, 1))
        while time.monotonic() < wake:
            cancel.check()
            time.sleep(_POLL_SECONDS)
        pause = min(2 * pause, 4)


def stat(uri: str) -> tuple[int, str] | None:
    """An object's size and version. The ETag tells two writes apart where times, in whole seconds, do not."""

    def request() -> tuple[int, str] | None:
        try:
            source = _system().open_input_file(_inner(uri))
        except FileNotFoundError:
            return None
        _opened(_settings(), uri)[:] = [source]
        metadata = source.metadata()
        return source.size(), (metadata.get("ETag") or metadata["Last-Modified"]).decode().strip('"')

    return _retried(uri, request) if "/" in _inner(uri) else None


def stat_all(uris: Sequence[str]) -> list[tuple[int, str] | None]:
    """A listing has no ETags, so each object takes a request."""
    stop = threading.Event()
    pool = ThreadPoolExecutor(_PARALLEL_REQUESTS, initializer=cancel.watch, initargs=(stop,))
    try:
        found = []
        for future in [pool.submit(stat, uri) for uri in uris]:
            while not wait([future], _POLL_SECONDS).done:
                cancel.check()
            found.append(future.result())
        return found
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def is_folder(uri: str) -> bool:
    kind = _retried(uri, lambda: _system().get_file_info(_inner(uri))).type
    if kind == fs.FileType.NotFound:
        return bool(entries(uri, recursive=False))  # only a listing tells a missing bucket from a missing key
    return bool(kind == fs.FileType.Directory)


def entries(uri: str, recursive: bool) -> list[fs.FileInfo]:
    def request() -> list[fs.FileInfo]:
        try:
            return list(_system().get_file_info(fs.FileSelector(_inner(uri), recursive=recursive)))
        except FileNotFoundError:  # `allow_not_found` would hide a missing bucket as well
            return []

    return _retried(uri, request)


@lru_cache(maxsize=256)
def _opened(settings: _Settings, uri: str) -> list[pa.NativeFile]:
    """A slot for an open object. Opening costs a request, and all it keeps is the size."""
    return []


def read_range(uri: str, start: int, stop: int) -> bytes:
    """If the object has shrunk since it was opened, pyarrow pads the range: check the version after reading."""

    def request() -> bytes:
        slot = _opened(_settings(), uri)
        source = next(iter(slot[:]), None)
        if source is None or source.size() < stop:  # it may have been replaced by a longer one
            source = _system().open_input_file(_inner(uri))
            slot[:] = [source]
        try:
            return bytes(source.read_at(stop - start, start)) if start < min(stop, source.size()) else b""
        except OSError:
            slot.clear()  # opening it again tells whether it is gone
            raise

    return _retried(uri, request)


class Reader(io.RawIOBase):
    """An object as a stream of retried ranges, so that a decompressor outlives a broken connection."""

    def __init__(self, uri: str, size: int) -> None:
        self._uri, self._size, self._at = uri, size, 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._size, self._at + size)
        block = read_range(self._uri, self._at, stop) if self._at < stop else b""
        self._at += len(block)
        return block


def write(uri: str, chunks: Iterable[bytes | pa.Buffer]) -> None:
    if "/" not in _inner(uri):
        raise InputError(f"{uri} is a bucket. Name a file in it.")
    # pyarrow publishes whatever a stream holds when it is dropped, so nothing is opened until all is at hand.
    content = b"".join(chunks)

    def request() -> None:
        with _system().open_output_stream(_inner(uri), compression=None) as sink:
            sink.write(content)

    _retried(uri, request)
    _opened(_settings(), uri).clear()


def delete(uri: str) -> None:
    def request() -> None:
        for info in [_system().get_file_info(_inner(uri)), *entries(uri, recursive=True)]:
            if info.is_file:
                _system().delete_file(info.path)

    _retried(uri, request)
