"""Read a server log's lines, and parse their prefixes: worker, rank and time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.errors import DamagedFile
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import BLOCK_LINES, SMALL_BYTES, Shard, line_blocks
from inferaudit.runtime.text import dates
from inferaudit.runtime.text.spaces import plain_space_bytes
from inferaudit.telemetry.logs import pasted

# Large frames spread the fixed cost of a query. Lines are limited too, because even short ones take memory.
_FRAME_BYTES, _BYTES_PER_LINE = 8 * 2**20, 32
TEXT, PREFIX = pl.col("text"), pl.col("prefix")
_COLOUR = r"(?:\x1b|\\u001b|\^\[|#033)\[[0-9;]*[mK]"
_COLOUR_STARTS = b"\x1b\\^#"
# Match only known worker prefixes. Otherwise a line number or a request id would make each line its own engine.
_WORKER = (
    r"^\s*[A-Za-z][\w.-]*\s+\|"  # docker compose
    r"|^[A-Za-z][\w.-]*\d[\w.-]*:?\s"
    r"|\[pod/[^\]\s]+\]"  # kubectl --prefix
    r"|\[[A-Za-z][\w/-]*(?: \d+)?\]"
    r"|\([A-Za-z][\w:.#/-]* pid=\d+(?:, ip=[\d.]+)?\)"  # a Ray actor
)
# vLLM labels its own processes as Ray labels actors, but they all belong to one server.
_VLLM_PROCESS = r"\((?:(?i:APIServer)|\w*EngineCore|DPCoordinator|Worker(?:_|\b)|VllmWorker|RayWorker|raylet)[^()]*\)"
# The journal's or syslog's time, host and process. The host tells servers apart, as a service's name does in compose.
_JOURNAL = r"^(?:[A-Z][a-z]{2} [ \d]?\d [\d:.]{8,}|\d{4}-\d\d-\d\dT\S+|\[ *\d+\.\d+\]) (\S+) [\w.@-]+\[\d+\]: "
_LEVEL = r"(?i)\[(?:info|debug|warn|warning|error|stdout|stderr)\]"
STAMP = r"(?:\d{4}[-/])?\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d"
# A server that logs requests also logs whatever a prompt quotes.
_QUOTED = PREFIX.str.contains(r"Receive|prompt[:=]")


@dataclass(slots=True)
class _Part:
    """Whole lines of one file."""

    source: int
    block: bytes
    first_line: int
    lines: int


@dataclass(frozen=True)
class LogLines:
    """For `scan`: the `text` of each line that matches the pattern `wanted`, without colour codes."""

    wanted: str = ""
    reports_damage: bool = False
    """Every pass over a log stops at damage, but only one should report it."""

    def frames(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
        parts, size = [], 0
        for source, block in self._blocks(shards, tallies):
            parts.append(part := _Part(source, block, tallies[source].lines + 1, _count_lines(block)))
            tallies[source].lines += part.lines
            if (size := size + len(block) + _BYTES_PER_LINE * part.lines) >= _FRAME_BYTES:
                yield self._frame(parts)
                parts, size = [], 0
        if parts:
            yield self._frame(parts)

    def _blocks(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[tuple[int, bytes]]:
        for is_small, run in groupby(range(len(shards)), lambda source: shards[source].is_small):
            sources = list(run)
            contents: Iterable[object] = [None] * len(sources)
            if is_small:
                contents = storage.read_many([shards[source].file for source in sources])
            for source, content in zip(sources, contents, strict=True):
                if isinstance(content, bytes) and len(content) <= SMALL_BYTES and content.count(b"\n") <= BLOCK_LINES:
                    content = plain_space_bytes(content)
                    content = pasted.repaired(content) if pasted.looks_pasted(content) else content
                    blocks: Iterable[bytes] = [content] if content else []
                elif _was_pasted(file := shards[source].file):  # a record may span shards, so the first reads it all
                    blocks = [] if shards[source].start else [pasted.repaired(_whole(file))]
                else:
                    blocks = self._until_damage(shards[source], tallies[source])
                for block in blocks:
                    yield source, block

    def _until_damage(self, shard: Shard, tally: Tally) -> Iterator[bytes]:
        try:
            yield from map(plain_space_bytes, line_blocks(shard))
            storage.require_unchanged(shard.file)
        except DamagedFile as damage:
            if self.reports_damage:
                tally.findings.error("unreadable_file", damage.reason, tally.path, tally.lines + 1)

    def _frame(self, parts: list[_Part]) -> pl.DataFrame:
        block = b"".join(part.block if part.block.endswith(b"\n") else part.block + b"\n" for part in parts)
        if not block.isascii():
            block = block.decode("utf-8", "replace").encode()
        whole = _pieces(block, np.array([len(block)]))
        # Search the whole block first, which usually avoids a search of each line.
        if self.wanted and not whole.str.contains(self.wanted).item():
            return pl.DataFrame()
        text = _pieces(block, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1)
        if any(byte in block for byte in _COLOUR_STARTS) and whole.str.contains(_COLOUR).item():
            text = text.str.replace_all(_COLOUR, "")
        sources, firsts, counts = np.array([(part.source, part.first_line, part.lines) for part in parts]).T
        line = np.arange(len(text)) + (firsts - (counts.cumsum() - counts)).repeat(counts)
        frame = pl.DataFrame({"text": text, "line": line, "source": sources.astype(np.int32).repeat(counts)})
        return frame.filter(TEXT.str.contains(self.wanted)) if self.wanted else frame


def _count_lines(block: bytes) -> int:
    """numpy counts several times as fast as `bytes.count`, and lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n"))) + 1


@lru_cache(maxsize=64)
def _was_pasted(file: storage.File) -> bool:
    if file.codec or file.size > pasted.MAX_BYTES:
        return False
    return pasted.looks_pasted(plain_space_bytes(storage.head(file, SMALL_BYTES)))


def _whole(file: storage.File) -> bytes:
    return plain_space_bytes(b"".join(storage.content_blocks(file)))


def _pieces(block: bytes, ends: NDArray[np.int64]) -> pl.Series:
    """Split a block into strings without copying it."""
    return pl.Series(pa.LargeStringArray.from_buffers(len(ends), pa.py_buffer(np.append(0, ends)), pa.py_buffer(block)))


def with_origin(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `worker`, `rank`, `engines` and `time` from `prefix`. Prefixes repeat, so each is parsed once."""
    tags = PREFIX.str.strip_prefix("\ufeff").str.replace(_JOURNAL, "${1} | ")
    tags = tags.str.replace_all(_LEVEL, "").str.replace_all(_VLLM_PROCESS, "()").str.extract_all(_WORKER)
    stamp = PREFIX.str.extract_all(STAMP).list.last()  # the engine's own, after any wrapper's
    time = dates.log_time(stamp)
    opens = rows["prefix"].ne_missing(rows["prefix"].shift())
    run = opens.cum_sum() - 1
    origins = (
        rows.select(PREFIX.filter(opens))
        .lazy()
        .with_columns(
            quoted=_QUOTED,
            worker=tags.list.eval(pl.element().str.strip_chars("()[]|: \t")).list.join(" ").str.head(200),
            rank=PREFIX.str.extract(r"(?:Engine |EngineCore_|[ _]DP)(\d{1,6})\b").cast(pl.Int32).fill_null(0),
            engines=PREFIX.str.extract(r"\b(\d{1,6}) Engines Aggregated").cast(pl.Int32),
            time=time.dt.epoch("s").cast(pl.Float64),
        )
    )
    by_row = origins.collect(engine="in-memory").drop("prefix")[run.to_numpy()]
    return rows.hstack(by_row).filter(~pl.col("quoted"))
