"""A step stream may be JSONL or Parquet. Recognise the Parquet, and count what is in both forms once."""

from __future__ import annotations

import os
from collections.abc import Mapping

from inferaudit.runtime import storage
from inferaudit.runtime.decode import parquet
from inferaudit.runtime.decode.shards import is_parquet
from inferaudit.runtime.storage import File
from inferaudit.telemetry.step_records import StreamHeader

_STEP_KEYS, _HEADER_KEYS = ("step_index", "submit_mono_ns"), ("record_type", "schema")


def parquet_head(file: File) -> bytes:
    """Return enough of a Parquet stream, as JSONL, to recognise it. Nothing for other tables. Raises DamagedFile."""
    names = set(parquet.column_names(file))
    if not (names.issuperset(_STEP_KEYS) or names.issuperset(_HEADER_KEYS)):
        return b""
    return parquet.head_as_lines(file, [*_STEP_KEYS, *_HEADER_KEYS, *StreamHeader.model_fields])


def second_forms(streams: Mapping[File, StreamHeader | None]) -> dict[File, File]:
    """Map each Parquet file that repeats a JSONL stream, by its stem or its recorder's id and part, to that stream.

    The JSONL is the one to read: it is the original, and may have grown since it was converted.
    """

    def keys(file: File) -> list[object]:
        header, stem = streams[file], os.path.splitext(storage.plain_name(file.uri))[0]
        return [stem, (header.stream_id, header.part, header.wall_ns)] if header and header.stream_id else [stem]

    originals = {key: file for file in streams if not is_parquet(file) for key in keys(file)}
    return {file: originals[key] for file in streams if is_parquet(file) for key in keys(file) if key in originals}
