"""The cells of a trace in CSV. A row is one line, which lets a large file be cut anywhere."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from inferaudit.runtime import storage
from inferaudit.runtime.decode.jsonl import MAX_BAD_LINES
from inferaudit.runtime.decode.records import Rule, Tally, accept, blocks
from inferaudit.runtime.decode.shards import BLOCK_LINES, SMALL_BYTES, Shard, too_long
from inferaudit.traces.layout import Layout

# The label of a row that sums up the others.
_TOTALS = "(grand |sub)?totals?|sum|average|avg|mean"


def small_contents(shards: Sequence[Shard]) -> Iterator[bytes | None]:
    """Read small shards whole. Gives None for a large or damaged shard, which must be read in blocks."""
    contents = storage.read_many(shard.file for shard in shards if shard.is_small)
    for shard in shards:
        content = next(contents) if shard.is_small else None
        yield content if isinstance(content, bytes) and len(content) <= SMALL_BYTES else None


def _lines(shards: Sequence[Shard], tallies: Sequence[Tally], max_line: int) -> Iterator[pl.DataFrame]:
    """Yield frames of `source`, `line` and `text`, about a block each. Small files share a frame."""
    waiting: list[tuple[int, bytes, int]] = []
    size = lines = 0
    for source, (shard, content) in enumerate(zip(shards, small_contents(shards), strict=True)):
        # Only `blocks` applies the limits of a compressed file, and gives up on one that has too many bad lines.
        is_whole = content is not None and len(content) <= max_line and content.count(b"\n") <= MAX_BAD_LINES
        for block in filter(None, [content] if is_whole else blocks(shard, tallies[source], max_line)):
            waiting.append((source, text := block.removesuffix(b"\n"), count := text.count(b"\n") + 1))
            size, lines = size + len(block), lines + count
            if not is_whole or size >= storage.BLOCK_BYTES or lines >= BLOCK_LINES:
                yield _numbered(waiting, tallies)
                waiting, size, lines = [], 0, 0
    if waiting:
        yield _numbered(waiting, tallies)


def _numbered(parts: Sequence[tuple[int, bytes, int]], tallies: Sequence[Tally]) -> pl.DataFrame:
    """Number the lines. Each part has a source, its next lines and their count."""
    sources, texts, counts = zip(*parts, strict=True)
    firsts = np.array([tallies[source].lines + 1 for source in sources]) - (np.cumsum(counts) - counts)
    for source, _, count in parts:
        tallies[source].lines += count
    text = pl.Series([b"\n".join(texts).decode(errors="replace")]).str.split("\n")[0]
    lines = np.arange(len(text)) + np.repeat(firsts, counts)
    return pl.DataFrame({"source": np.repeat(np.array(sources, np.int32), counts), "line": lines, "text": text})


def rows(shards: Sequence[Shard], layout: Layout, tallies: Sequence[Tally], max_line: int) -> Iterator[pl.DataFrame]:
    """The rows below the header that fit it, as `source`, `line` and the text of each column of the layout."""
    text, cells, separator = pl.col("text"), pl.col("cells"), re.escape(layout.separator)
    places = {role: layout.names.index(source) for role, source in layout.columns.sources.items()}
    width = max(place for place, name in enumerate(layout.names, 1) if name)
    overlong = Rule("line_too_long", text.str.len_bytes() > max_line, too_long(max_line))
    unclosed = Rule(
        "malformed_line", text.str.count_matches('"', literal=True) % 2 == 1, "a quote is not closed on its line"
    )
    misfit = Rule(
        "malformed_line",
        (cells.list.len() < width)
        | cells.list.slice(len(layout.names)).list.join("").str.contains(rf'[^\s"{separator}]'),
        pl.format(f"the row has {{}} cells, and the header {width}", cells.list.len()),
    )
    untimed = ~cells.list.get(places["time"], null_on_oob=True).str.contains("[0-9]").fill_null(False)
    is_total = untimed & text.str.contains(rf'(?i)(^|{separator})[\s"]*({_TOTALS})[\s":]*({separator}|$)')
    for lines in _lines(shards, tallies, max_line):
        frame = lines.filter(pl.col("line") > layout.header_line, text.str.contains(rf'[^\s"{separator}]'))
        frame = accept(frame, [overlong], tallies)
        if frame["text"].str.contains('"', literal=True).any():
            split = (text + layout.separator).str.extract_all(rf'(?:"[^"]*"|[^"{separator}])*{separator}')
            frame = accept(frame, [unclosed], tallies)
        else:
            split = text.str.split(layout.separator)
        frame = accept(frame.with_columns(cells=split).filter(~is_total), [misfit], tallies)
        if frame.height:
            around = f'" \t\r\xa0{layout.separator}'
            chosen = {role: cells.list.get(place).str.strip_chars(around) for role, place in places.items()}
            yield frame.select("source", "line", row="line", **chosen)
