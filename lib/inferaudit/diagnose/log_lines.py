"""A server log's lines, and what stands before the message: worker, rank and time."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from inferaudit.runtime import storage
from inferaudit.runtime.shards import Shard, line_blocks

# vLLM prints no year. This one has a 29 February.
NO_YEAR = 2000
TEXT, PREFIX = pl.col("text"), pl.col("prefix")
_COLOUR = r"(?:\x1b|\\u001b|\^\[|#033)\[[0-9;]*[mK]"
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
QUOTED = PREFIX.str.contains(r"Receive|prompt[:=]")


def line_frames(shard: Shard, first_line: int) -> Iterator[pl.DataFrame]:
    """`line` and `text`, without colour codes."""
    for block in line_blocks(shard):
        text = pl.Series("text", [block.decode("utf-8", "replace")]).str.split("\n").explode(empty_as_null=False)
        if block.endswith(b"\n"):
            text = text.head(-1)
        frame = text.str.replace_all(_COLOUR, "").to_frame()
        yield frame.with_columns(line=pl.int_range(first_line, first_line + len(text), dtype=pl.Int64))
        first_line += len(text)
    storage.require_unchanged(shard.file)


def with_origin(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `worker`, `rank`, `engines` and `time` from `prefix`. A second's lines share one, so each is read once."""
    tags = PREFIX.str.strip_prefix("\ufeff").str.replace_all(_LEVEL, "").str.extract_all(_WORKER)
    stamp = PREFIX.str.extract_all(_TIME).list.last()  # the engine's own, after any wrapper's
    dated = pl.when(stamp.str.len_bytes() > 14).then(stamp).otherwise(f"{NO_YEAR}-" + stamp)
    time = dated.str.replace_many(["/", "T"], ["-", " "]).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
    origins = (
        rows.lazy()
        .select(PREFIX.unique())
        .with_columns(
            worker=tags.list.eval(pl.element().str.strip_chars("[]|: \t")).list.join(" ").str.head(200),
            rank=PREFIX.str.extract(r"(?:Engine |EngineCore_|[ _]DP)(\d{1,6})\b").cast(pl.Int32).fill_null(0),
            engines=PREFIX.str.extract(r"\b(\d{1,6}) Engines Aggregated").cast(pl.Int32),
            time=time.dt.epoch("s").cast(pl.Float64),
        )
    )
    return rows.lazy().join(origins, on="prefix", how="left", maintain_order="left").collect(engine="in-memory")
