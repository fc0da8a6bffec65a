"""Tell from the start of a file whether it can be read as a log."""

from __future__ import annotations

import re

from inferaudit.runtime.decode.utf16 import is_utf16
from inferaudit.runtime.storage import File

CR_ENDINGS = "lines end in CR alone: save the file with LF or CRLF"


def has_cr_endings(head: bytes) -> bool:
    return b"\n" not in head.rstrip() and head.count(b"\r") > 1


def is_binary(file: File, head: bytes) -> bool:
    """Recognise files such as model weights by lone NUL bytes. A damaged log has only long runs of them."""
    if not head.strip(b"\0"):
        return ".log" not in file.name.lower()
    return b"\0" in head and not is_utf16(head) and b"\0" in re.sub(rb"\x00{16,}", b"", head).rstrip(b"\0")
