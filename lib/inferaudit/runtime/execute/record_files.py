"""Which of the files that a folder or a glob brought in hold a job's records."""

from __future__ import annotations

import json
from collections.abc import Sequence

from inferaudit.errors import DamagedFile
from inferaudit.runtime import storage
from inferaudit.runtime.decode import arrays
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import JSONL, Match

RECORD_SUFFIXES = (*JSONL, ".json")


def record_files(runner: Runner, matches: Sequence[Match], key: str) -> list[File]:
    """Return every file that was named. Of the others: JSONL, and JSON whose first record has `key`."""
    unsure = [m.file for m in matches if not m.named and m.file.name.lower().endswith(".json")]
    has_key = dict(zip(unsure, map_files(runner, "Recognising files", _has_key, unsure, key), strict=True))
    return [m.file for m in matches if m.named or m.file.name.lower().endswith(JSONL) or has_key.get(m.file)]


def _has_key(file: File, key: str) -> bool:
    try:
        text = arrays.as_lines(storage.head(file, 2**20)).lstrip().split(b"\n", 1)[0]
        first = json.loads(text)
    except (ValueError, RecursionError):
        return f'"{key}"'.encode() in text
    except DamagedFile:  # it may hold records, and its job reports the damage
        return True
    return isinstance(first, dict) and key in first
