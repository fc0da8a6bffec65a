"""A cache folder's manifest: what it promises, and the certificate that a trainer looks for."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from inferaudit.bank.reading.pieces import Bank
from inferaudit.errors import DamagedFile, InputError, RunFailed
from inferaudit.models import as_number
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import Document, read_document
from inferaudit.runtime.scope import signals_deferred
from inferaudit.runtime.storage import File

_VERIFIED_BY = "full_bank_zero_row_scan"
_CERTIFICATE = ("completeness_verified_by", "completeness_scan_seconds")


@dataclass(frozen=True)
class CacheManifest:
    file: File
    document: Document


def read_manifest(file: File) -> CacheManifest:
    document = read_document(file)
    if not isinstance(document.value, dict):
        raise DamagedFile(file.path, "the manifest should be a JSON object", document.line)
    return CacheManifest(file, document)


def check_shape(manifest: CacheManifest, bank: Bank) -> None:
    if not bank.pieces:
        return
    document, piece = manifest.document, bank.pieces[0]
    for key, actual, noun in (("text_count", piece.rows, "rows"), ("hidden_size", piece.width, "values a row")):
        stated = as_number(document.value.get(key))
        if stated is not None and (stated != actual or isinstance(stated, bool)):
            shown = f"{stated:,}" if type(stated) is int else "not a whole number"
            message = f"{key} is {shown}, but the bank has {actual:,} {noun}"
            bank.findings.error("shape_mismatch", message, document.path, document.line_of([key]))


def certify(manifest: CacheManifest, rows: int, seconds: float) -> None:
    proof = dict(zip(_CERTIFICATE, (_VERIFIED_BY, seconds), strict=True))
    _write(manifest, manifest.document.value | {"complete": True, "encoded_rows": rows} | proof)


def withdraw(manifest: CacheManifest) -> bool:
    """Set `complete: false`, the only value that a trainer refuses. Return whether the manifest changed."""
    before = manifest.document.value
    after = {key: value for key, value in before.items() if key not in _CERTIFICATE} | {"complete": False}
    if after != before or before["complete"] is not False:
        _write(manifest, after)
    return before.get("complete") is not False


@contextmanager
def withdrawn_on_failure(cache_dir: str | None) -> Iterator[None]:
    """A scan that gives no verdict takes back our earlier certificate. Any other manifest stays as it is."""
    try:
        yield
    except BaseException:
        with signals_deferred(), suppress(InputError, RunFailed):
            if cache_dir is not None and (file := storage.find(f"{cache_dir.rstrip('/')}/manifest.json")):
                current = read_manifest(file)
                if current.document.value.get("completeness_verified_by") == _VERIFIED_BY:
                    withdraw(current)
        raise


def _write(manifest: CacheManifest, value: dict[str, object]) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    storage.write(manifest.file.uri, [text.encode(errors="backslashreplace")])
