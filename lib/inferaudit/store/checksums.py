"""Checksums. They add no column, so that commits with and without them can be queried together."""

from __future__ import annotations

import hashlib
import re

_SEAL = b"inferaudit-sha256:"
_UNSEALED = _SEAL + b"0" * 64
CONTENTS_KEY = "inferaudit-contents"
SEAL_METADATA = {"checksum": _UNSEALED.decode()}


def file_name(stem: str, data: bytes) -> str:
    """A data file's name holds its checksum, and the commit lists that name."""
    return f"{stem}-sha256-{hashlib.sha256(data).hexdigest()}.parquet"


def in_name(file: str) -> str | None:
    found = re.search(r"-sha256-([0-9a-f]{64})\.parquet$", file)
    return found[1] if found else None


def seal(commit: bytes) -> bytes:
    """Fill in the checksum in a commit's metadata: that of the file with zeros in its place."""
    start, view = commit.rindex(_UNSEALED) + len(_SEAL), memoryview(commit)
    return b"".join([view[:start], hashlib.sha256(commit).hexdigest().encode(), view[start + 64 :]])


def is_sealed(commit: bytes) -> bool:
    """Either mark is enough, so that damage to one does not pass for a commit without a checksum."""
    return _SEAL in commit or CONTENTS_KEY.encode() in commit


def seal_holds(commit: bytes) -> bool:
    before, _, after = commit.rpartition(_SEAL)
    return hashlib.sha256(before + _UNSEALED + after[64:]).hexdigest().encode() == after[:64]
