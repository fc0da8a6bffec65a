"""Which store holds a path that is not local."""

from __future__ import annotations

import re
from typing import Protocol

from inferaudit.errors import InputError
from inferaudit.redaction import without_credentials
from inferaudit.runtime.storage import cloud, s3

# A `?` alone is a wildcard, and a later `@` is a revision on the Hub.
_CREDENTIAL = re.compile(
    r"^\w+:/+[^/]*(@|:.*@)|[?&][\w-]*(sig|signature|token|key|credential|secret|password)=", re.IGNORECASE
)


class ObjectStore(Protocol):
    def stat(self, uri: str) -> s3.ObjectState | None: ...

    def is_folder(self, uri: str) -> bool: ...

    def list_folder(self, uri: str, recursive: bool) -> tuple[dict[str, s3.ObjectState], list[str]]: ...

    def get(self, uri: str, start: int, stop: int) -> tuple[bytes, s3.ObjectState | None]: ...


def is_uri(path: str) -> bool:
    return s3.is_uri(path) or cloud.is_uri(path)


def store(path: str) -> ObjectStore:
    if s3.is_uri(path):
        return s3
    return cloud


def normalise(path: str) -> str:
    """Refuses a URL that holds a credential, since paths go into reports, logs and checkpoints."""
    if _CREDENTIAL.search(cloud.AZURE_ACCOUNT.sub("", path)):
        advice = "Set AWS_PROFILE or the AWS keys." if s3.is_uri(path) else cloud.sign_in_advice(path)
        shown = without_credentials(re.sub(":/+", "://", path, count=1))
        raise InputError(f"{shown}: take the credential out of the URL, since reports repeat paths. {advice}")
    return s3.normalise(path) if s3.is_uri(path) else cloud.normalise(path)


def require_writable(path: str, flag: str = "") -> None:
    uri = normalise(path) if is_uri(path) else path
    if cloud.is_uri(uri):
        subject = f"{flag} {path}".strip()
        raise InputError(f"Cannot write {subject}: this store is only read. Name a local path or s3://.")
