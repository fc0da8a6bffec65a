"""A server log's lines, and what stands before the message: worker, rank and time."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.runtime import storage
from inferaudit.runtime.decode.shards import Shard, line_blocks
from inferaudit.runtime.storage import File

HEAD_BYTES = 2**16
"""How much of a file is read to tell what it is."""
CR_ENDINGS = "lines end in CR alone: save the file with LF or CRLF"
# vLLM prints no year. This one has a 29 February.
NO_YEAR = 2000
TEXT, PREFIX = pl.col("text"), pl.col("prefix")
_COLOUR = r"(?:\x1b|\\u001b|\^\[|#033)\[[0-9;]*[mK]"
_COLOUR_STARTS = b"\x1b\\^#"
# Only shapes that name a worker count, or a line number or a request id would make an engine of every line.
_WORKER = (
    r"^\s*[A-Za-z][\w.-]*\s+\|"  # docker compose
    r"|^[A-Za-z][\w.-]*\d[\w.-]*:?\s"
    r"|\[pod/[^\]\s]+\]"  # kubectl --prefix
    r"|\[[A-Za-z][\w/-]*(?: \d+)?\]"
)
_LEVEL = r"(?i)\[(?:info|debug|warn|warning|error|stdout|stderr)\]"
_TIME = r"(?:\d{4}[-/])?\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d"
# A server that logs requests also logs whatever a prompt quotes.
_QUOTED = PREFIX.str.contains(r"Receive|prompt[:=]")


def has_cr_endings(head: bytes) -> bool:
    return b"\n" not in head.rstrip() and head.count(b"\r") > 1


def is_binary(file: File, head: bytes) -> bool:
    """A folder may hold model weights too. A log with a hole has long runs of NUL bytes, and no lone ones."""
    if not head.strip(b"\0"):
        return ".log" not in file.name.lower()
    return b"\0" in re.sub(rb"\x00{16,}", b"", head).rstrip(b"\0")


def line_frames(shard: Shard, first_line: int, wanted: str = "") -> Iterator[tuple[int, pl.DataFrame]]:
    """For each block, how many lines it has, and the `line` and `text` of those that match, without colour codes."""
    for block in line_blocks(shard):
        if not block.isascii():
            block = block.decode("utf-8", "replace").encode()
        newlines = np.frombuffer(block, np.uint8)[:-1] == ord("\n")
        count, whole = int(np.count_nonzero(newlines)) + 1, _pieces(block, np.array([len(block)]))
        # One search of the whole block usually saves one for each line.
        if wanted and not whole.str.contains(wanted).item():
            yield count, pl.DataFrame()
        else:
            text = _pieces(block, np.append(np.flatnonzero(newlines) + 1, len(block)))
            if any(byte in block for byte in _COLOUR_STARTS) and whole.str.contains(_COLOUR).item():
                text = text.str.replace_all(_COLOUR, "")
            frame = pl.DataFrame({"text": text, "line": np.arange(first_line, first_line + count)})
            yield count, frame.filter(TEXT.str.contains(wanted)) if wanted else frame
        first_line += count
    storage.require_unchanged(shard.file)


def _pieces(block: bytes, ends: NDArray[np.int64]) -> pl.Series:
    """Strings that share the block's memory."""
    return pl.Series(pa.LargeStringArray.from_buffers(len(ends), pa.py_buffer(np.append(0, ends)), pa.py_buffer(block)))


def with_origin(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `worker`, `rank`, `engines` and `time` from `prefix`. A second's lines share one, so each is read once."""
    tags = PREFIX.str.strip_prefix("\ufeff").str.replace_all(_LEVEL, "").str.extract_all(_WORKER)
    stamp = PREFIX.str.extract_all(_TIME).list.last()  # the engine's own, after any wrapper's
    dated = pl.when(stamp.str.len_bytes() > 14).then(stamp).otherwise(f"{NO_YEAR}-" + stamp)
    time = dated.str.replace_many(["/", "T"], ["-", " "]).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
    opens = rows["prefix"].ne_missing(rows["prefix"].shift())
    run = opens.cum_sum() - 1
    origins = (
        rows.select(PREFIX.filter(opens))
        .lazy()
        .with_columns(
            quoted=_QUOTED,
            worker=tags.list.eval(pl.element().str.strip_chars("[]|: \t")).list.join(" ").str.head(200),
            rank=PREFIX.str.extract(r"(?:Engine |EngineCore_|[ _]DP)(\d{1,6})\b").cast(pl.Int32).fill_null(0),
            engines=PREFIX.str.extract(r"\b(\d{1,6}) Engines Aggregated").cast(pl.Int32),
            time=time.dt.epoch("s").cast(pl.Float64),
        )
    )
    found = origins.collect(engine="in-memory").drop("prefix")[run.to_numpy()]
    return rows.hstack(found).filter(~pl.col("quoted"))
