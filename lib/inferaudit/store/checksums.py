"""Checksums. They add no column, so that commits with and without them can be queried together."""

from __future__ import annotations

import hashlib
import re

_MARKER = b"inferaudit-sha256:"
_BLANK = _MARKER + b"0" * 64
CONTENTS_KEY = "inferaudit-contents"
BLANK_METADATA = {"checksum": _BLANK.decode()}


def file_name(stem: str, data: bytes) -> str:
    """Name a data file with its checksum, so that the commit which lists the name also records the checksum."""
    return f"{stem}-sha256-{hashlib.sha256(data).hexdigest()}.parquet"


def in_name(file: str) -> str | None:
    match = re.search(r"-sha256-([0-9a-f]{64})\.parquet$", file)
    return match[1] if match else None


def add_checksum(commit: bytes) -> bytes:
    """Write a commit's checksum into its metadata. It is computed with zeros in the checksum's place."""
    start, view = commit.rindex(_BLANK) + len(_MARKER), memoryview(commit)
    return b"".join([view[:start], hashlib.sha256(commit).hexdigest().encode(), view[start + 64 :]])


def has_checksum(commit: bytes) -> bool:
    """Tell whether a commit has a checksum. Either of two markers counts, in case one is damaged."""
    return _MARKER in commit or CONTENTS_KEY.encode() in commit


def matches_checksum(commit: bytes) -> bool:
    before, _, after = commit.rpartition(_MARKER)
    return hashlib.sha256(before + _BLANK + after[64:]).hexdigest().encode() == after[:64]
