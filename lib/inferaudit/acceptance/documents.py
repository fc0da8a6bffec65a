"""The plan: which dumps of the arms belong to one document, and which documents are summarised together."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass
from typing import Literal

from inferaudit.errors import InputError
from inferaudit.runtime.storage import File

Role = Literal["dump", "baseline", "gate"]
DocumentFiles = dict[Role, File]
_GROUP_BYTES, _USUAL_GROUP_DOCUMENTS = 8 * 2**20, 1024


@dataclass
class DocumentGroup:
    """Consecutive documents that one task can summarise. A large document is alone in its group."""

    name: str
    """That of its first document."""
    first: int
    """The number of its first document."""
    documents: list[DocumentFiles]


def groups_of(arms: dict[Role, list[File]]) -> list[DocumentGroup]:
    groups: list[DocumentGroup] = []
    room = 0
    for number, (name, document) in enumerate(sorted(_paired(arms).items())):
        size = sum(file.size for file in document.values())
        # Breaks that depend on the name let the groups after a new document stay as they were, and be reused.
        if not groups or size > room or not zlib.crc32(os.fsencode(name)) % _USUAL_GROUP_DOCUMENTS:
            groups.append(DocumentGroup(name, number, []))
            room = _GROUP_BYTES
        groups[-1].documents.append(document)
        room -= size
    return groups


def _paired(arms: dict[Role, list[File]]) -> dict[str, DocumentFiles]:
    dumps, documents = _by_name(arms["dump"]), dict[str, DocumentFiles]()
    for role, given in arms.items():
        files = dumps if role == "dump" else _by_name(given)
        if len(dumps) == len(files) == 1:
            files = dict(zip(dumps, files.values(), strict=True))
        if not (files.keys() <= dumps.keys() if role == "gate" else files.keys() & dumps.keys()):
            stray = next(file for name, file in files.items() if name not in dumps)
            raise InputError(f"--{role} {stray.path} pairs with no dump. With several files, documents pair by name.")
        for name, file in files.items():
            documents.setdefault(name, {})[role] = file
    return documents


def _by_name(files: list[File]) -> dict[str, File]:
    """Name each document by its path under the folder that the files share."""
    written = [file.uri.rpartition("/")[0] for file in files]
    folders = {folder: os.path.normpath(f"/{folder.lstrip('/')}") for folder in set(written)}
    shared, documents = len(os.path.commonpath(list(folders.values()))), dict[str, File]()
    for folder, file in zip(written, files, strict=True):
        if (other := documents.setdefault(f"{folders[folder][shared:]}/{file.name}", file)) is not file:
            raise InputError(f"{file.path} and {other.path} differ, but name one document. Keep the right one.")
    return documents
