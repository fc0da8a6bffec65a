"""Inputs are UTF-8. PowerShell's `>` and Excel write UTF-16, which gets a message that says so."""

import codecs

UTF_16 = "the file is UTF-16: save it as UTF-8"


def is_utf16(head: bytes) -> bool:
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and b"\0" in head[2:4]
