"""Objects in S3: listing, reading, writing and deleting them."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime.storage import overlap
from inferaudit.runtime.storage.s3_client import Client, client, retried

_SCHEME = re.compile(r"s3a?:/+", re.IGNORECASE)  # pathlib leaves one slash of the two
PART_BYTES = 8 * 2**20
MAX_PARTS = 10_000
_PART_SIZE = "INFERAUDIT_S3_PART_MIB"


class ObjectState(NamedTuple):
    size: int
    etag: str
    """Tells apart two writes within one second, which S3's times cannot."""


def is_uri(path: str) -> bool:
    return bool(_SCHEME.match(path))


def normalise(path: str) -> str:
    inner = posixpath.normpath(_SCHEME.sub("/", path, count=1)).lstrip("/")
    if not inner:
        raise InputError(f"{path} names no bucket. Write s3://BUCKET/PATH.")
    return f"s3://{inner}"


def _address(uri: str) -> dict[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _state(size: int, response: dict[str, Any]) -> ObjectState:
    return ObjectState(size, response["ETag"].strip('"'))


def stat(uri: str) -> ObjectState | None:
    def request(s3: Client) -> ObjectState | None:
        try:
            response = s3.head_object(**_address(uri))
        except s3.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                return None
            raise
        return _state(response["ContentLength"], response)

    return retried(uri, request) if _address(uri)["Key"] else None


def _list_page(uri: str, **options: Any) -> dict[str, Any]:
    bucket, key = _address(uri).values()
    return dict(retried(uri, lambda s3: s3.list_objects_v2(Bucket=bucket, Prefix=key and f"{key}/", **options)))


def is_folder(uri: str) -> bool:
    return "Contents" in _list_page(uri, MaxKeys=1) or not _address(uri)["Key"]


def list_folder(uri: str, recursive: bool) -> tuple[dict[str, ObjectState], list[str]]:
    """The objects under a folder by relative name and, unless `recursive`, its subfolders."""
    start = len(key) + 1 if (key := _address(uri)["Key"]) else 0
    objects, folders, options = {}, [], {} if recursive else {"Delimiter": "/"}
    while True:
        page = _list_page(uri, **options)
        for item in page.get("Contents", ()):
            if not item["Key"].endswith("/"):  # consoles mark a folder with such an object
                objects[item["Key"][start:]] = _state(item["Size"], item)
        folders += [name for item in page.get("CommonPrefixes", ()) if (name := item["Prefix"][start:-1])]
        if not page.get("IsTruncated"):
            return objects, folders
        options["ContinuationToken"] = page["NextContinuationToken"]


def get(uri: str, start: int, stop: int) -> tuple[bytes, ObjectState | None]:
    """Read a range that is not empty. Also return the object's state, or None if the object ends before `start`."""

    def request(s3: Client) -> tuple[bytes, ObjectState | None]:
        try:
            response = s3.get_object(**_address(uri), Range=f"bytes={start}-{stop - 1}")
        except s3.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 416:
                return b"", None
            raise
        with closing(response["Body"]) as body:
            content = body.read()
        if "ContentRange" not in response:  # a server may answer with the whole object
            return content[start:stop], _state(len(content), response)
        return content, _state(int(response["ContentRange"].rpartition("/")[2]), response)

    return retried(uri, request)


def _part_bytes() -> int:
    if not (mib := os.environ.get(_PART_SIZE)):
        return PART_BYTES
    if not (mib.isdecimal() and 5 <= int(mib) <= 5120):
        raise InputError(f"{_PART_SIZE} must be a whole number from 5 to 5120.")
    return int(mib) * 2**20


def _parts(chunks: Iterable[bytes | pa.Buffer], size: int) -> Iterator[bytes]:
    """Regroup chunks into the parts of an upload. There is at least one. R2 refuses parts of unequal size."""
    part = bytearray()
    for chunk in chunks:
        rest = memoryview(chunk)
        while (room := size - len(part)) < len(rest):
            part += rest[:room]
            yield bytes(part)
            part, rest = bytearray(), rest[room:]
        part += rest
    yield bytes(part)


def write(uri: str, chunks: Iterable[bytes | pa.Buffer]) -> None:
    """Upload a small object in one request, and a large one as a multipart upload, a few parts at a time."""
    if not _address(uri)["Key"]:
        raise InputError(f"{uri} is a bucket. Name a file in it.")
    parts = _parts(chunks, _part_bytes())
    first, second = next(parts), next(parts, None)
    if second is None:
        retried(uri, lambda s3: s3.put_object(**_address(uri), Body=first))
    else:
        _upload(uri, chain((first, second), parts))


def _upload(uri: str, parts: Iterable[bytes]) -> None:
    started = retried(uri, lambda s3: s3.create_multipart_upload(**_address(uri)))
    upload = {**_address(uri), "UploadId": started["UploadId"]}

    def send(numbered: tuple[int, bytes]) -> dict[str, Any]:
        number, part = numbered
        if number > MAX_PARTS:
            raise RunFailed(f"{uri} needs more than the {MAX_PARTS:,} parts that S3 allows. Raise {_PART_SIZE}")
        response = retried(uri, lambda s3: s3.upload_part(**upload, PartNumber=number, Body=part))
        return {"PartNumber": number, "ETag": response["ETag"]}

    try:
        # S3 may keep, and bill for, a part that is still in flight when its upload is aborted.
        sent = list(overlap.in_order(send, enumerate(parts, 1), lambda part: len(part[1]), wait_on_failure=True))
        retried(uri, lambda s3: s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": sent}))
    except BaseException:
        with suppress(Exception):  # one attempt, even after Ctrl-C; the first error is the one to report
            client().abort_multipart_upload(**upload)
        raise


def delete(uri: str) -> None:
    """Every object under a folder, or else the one object."""

    def remove(target: str) -> None:
        retried(target, lambda s3: s3.delete_object(**_address(target)))

    targets = [f"{uri}/{name}" for name in list_folder(uri, recursive=True)[0]] or [uri]
    for _ in overlap.in_order(remove, [target for target in targets if _address(target)["Key"]], lambda _: 0):
        pass
