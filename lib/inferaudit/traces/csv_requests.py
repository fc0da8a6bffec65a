"""The Azure, BurstGPT and Vidur traces. A row is one line, which lets a large file be cut anywhere."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.results.formats.traces import COLUMNS, csv_header, plain_name
from inferaudit.runtime import storage
from inferaudit.runtime.decode.jsonl import MAX_BAD_LINES
from inferaudit.runtime.decode.records import Rule, Tally, accept, blocks, names_where
from inferaudit.runtime.decode.shards import BLOCK_LINES, SMALL_BYTES, Shard, too_long
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import cell_numbers, dates
from inferaudit.traces.values import in_range, nanoseconds, not_negative

# The label of a row that sums up the others.
_TOTALS = "(grand |sub)?totals?|sum|average|avg|mean"
_SAMPLED_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Layout:
    """What a shard cannot tell from its own lines."""

    kind: str
    header_line: int
    separator: str
    names: tuple[str, ...]
    decimal: str | None = None
    day_first: bool | None = None


def survey(files: Sequence[File], kind: str, max_line: int) -> list[Layout | Findings]:
    """Find each file's layout from its start. Read further only while the order of day and month is unknown."""
    shards = [Shard(file, 0, file.size) for file in files]
    contents = zip(files, _small_contents(shards), strict=True)
    surveyed = [_checked_header(file, content, kind) for file, content in contents]
    together = defaultdict(list)
    for n, layout in enumerate(surveyed):
        if isinstance(layout, Layout):
            together[layout, None if shards[n].is_small else n].append(n)
    for (layout, _), own in together.items():
        for n, spelt in zip(own, _spellings([shards[n] for n in own], layout, max_line), strict=True):
            surveyed[n] = spelt
    return surveyed


def _small_contents(shards: Sequence[Shard]) -> Iterator[bytes | None]:
    """Read small shards whole. Gives None for a large or damaged shard, which must be read in blocks."""
    contents = storage.read_many(shard.file for shard in shards if shard.is_small)
    for shard in shards:
        content = next(contents) if shard.is_small else None
        yield content if isinstance(content, bytes) and len(content) <= SMALL_BYTES else None


def _checked_header(file: File, content: bytes | None, kind: str) -> Layout | Findings:
    refusal = Findings()
    try:
        head = next(storage.content_blocks(file), b"") if content is None else content
    except DamagedFile as damage:
        refusal.error("unreadable_file", damage.reason, file.path)
        return refusal
    layout = Layout(*header) if (header := csv_header(head)) else None
    if layout is None or layout.kind != kind:
        refusal.error("missing_field", f"no header names the columns {', '.join(COLUMNS[kind])}", file.path, 1)
    elif twice := [name for name in COLUMNS[kind] if layout.names.count(plain_name(name)) > 1]:
        refusal.error("malformed_line", f"two columns are named {twice[0]}", file.path, layout.header_line)
    else:
        return layout
    return refusal


def _spellings(shards: Sequence[Shard], layout: Layout, max_line: int) -> Iterator[Layout | Findings]:
    """Infer how numbers and dates are written, for small files that share a header or for one large file."""
    marks, orders, open_lines = dict[int, str | None](), dict[int, bool | None](), dict[int, int]()
    is_ambiguous, day_first = dates.column_order(pl.col("time"))
    for rows in _rows(shards, layout, [Tally(shard.file.path) for shard in shards], max_line):
        samples = rows.group_by("source").agg(pl.col("time", "input", "output").head(_SAMPLED_ROWS))
        for source, times, inputs, outputs in samples.iter_rows():
            if source not in marks:
                marks[source] = _decimal_mark(times, inputs + outputs, layout)
        slashed = rows.filter(pl.col("time").str.contains(dates.DAY_AND_MONTH) & (layout.kind == "azure"))
        first = slashed.group_by("source").agg(pl.col("line").filter(is_ambiguous).first(), day_first)
        for source, line, order in first.rows():
            if line is not None:
                open_lines.setdefault(source, line)
            if orders.get(source) is None:
                orders[source] = order
        if len(shards) == 1 and (not orders or orders[0] is not None):
            break
    for source, shard in enumerate(shards):
        if source in open_lines and orders[source] is None:
            (refusal := Findings()).error("ambiguous_date", dates.AMBIGUOUS, shard.file.path, open_lines[source])
            yield refusal
        else:
            yield replace(layout, decimal=marks.get(source), day_first=orders.get(source))


def _decimal_mark(times: list[str], counts: list[str], layout: Layout) -> str | None:
    marks = set() if layout.kind == "azure" else cell_numbers.decimal_marks(times)
    if layout.separator == ",":  # here a count of 4.500 is a mistake, not a sign of another convention
        return "," if marks == {","} else "."
    marks = marks or cell_numbers.marks_from_counts(counts)
    return marks.pop() if len(marks) == 1 else None


def _lines(shards: Sequence[Shard], tallies: Sequence[Tally], max_line: int) -> Iterator[pl.DataFrame]:
    """Yield frames of `source`, `line` and `text`, about a block each. Small files share a frame."""
    waiting: list[tuple[int, bytes, int]] = []
    size = lines = 0
    for source, (shard, content) in enumerate(zip(shards, _small_contents(shards), strict=True)):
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


def _rows(shards: Sequence[Shard], layout: Layout, tallies: Sequence[Tally], max_line: int) -> Iterator[pl.DataFrame]:
    """The rows below the header that fit it, as `source`, `line` and the text of `time`, `input` and `output`."""
    text, cells, separator = pl.col("text"), pl.col("cells"), re.escape(layout.separator)
    places = [layout.names.index(plain_name(name)) for name in COLUMNS[layout.kind]]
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
    untimed = ~cells.list.get(places[0], null_on_oob=True).str.contains("[0-9]").fill_null(False)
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
            chosen = (cells.list.get(place).str.strip_chars(f'" \t\r\xa0{layout.separator}') for place in places)
            yield frame.select("source", "line", **dict(zip(("time", "input", "output"), chosen, strict=True)))


def requests(
    shards: Sequence[Shard], layout: Layout, tallies: Sequence[Tally], max_line: int
) -> Iterator[pl.DataFrame]:
    """Return the valid rows, as `source`, `line`, `row`, `input_tokens`, `output_tokens` and `scheduled_ns`."""
    for rows in _rows(shards, layout, tallies, max_line):
        yield _values(rows, layout, tallies)


def _values(rows: pl.DataFrame, layout: Layout, tallies: Sequence[Tally]) -> pl.DataFrame:
    dated = layout.kind == "azure"
    names = dict(zip(("time", "input", "output"), COLUMNS[layout.kind], strict=True))
    cells = ("input", "output") if dated else tuple(names)
    rows = rows.with_columns(
        cell_numbers.number_column(pl.col(cell), layout.decimal).alias(names[cell]) for cell in cells
    )
    time, inputs, outputs = map(pl.col, names.values())
    either = {
        names[cell]: pl.col(names[cell]).is_null() & pl.col(cell).str.contains(cell_numbers.EITHER_MARK)
        for cell in cells
    }
    text = {name: pl.col(name).is_null() & ~test for name, test in either.items()}
    broken = {name: (pl.col(name) % 1 != 0) | (pl.col(name) >= 2**53) for name in COLUMNS[layout.kind][1:]}
    rules = [
        Rule(code, pl.any_horizontal(tests.values()), pl.format(message, names_where(tests)))
        for code, tests, message in (
            ("ambiguous_number", either, "the mark in {} could be for decimals or thousands: save without grouping"),
            ("wrong_type", text, "{} should be a number"),
            ("wrong_type", broken, "{} should be a whole number of tokens"),
        )
    ]
    rules.append(not_negative({name: pl.col(name) for name in either}))
    if dated:
        rows = rows.with_columns(dates.epoch_ns(rows["time"], layout.day_first).alias(names["time"]))
        rules.append(
            Rule("bad_timestamp", time.is_null(), "TIMESTAMP should be a date and time, as 2023-11-16 18:17:03")
        )
    else:
        rules.append(in_range(names["time"], time, 10**9))
    untimed = f"{names['time']} is empty: if this row holds totals, label it Total or delete it"
    rows = accept(rows, [Rule("missing_field", pl.col("time") == "", untimed)], tallies)
    return accept(rows, rules, tallies).select(
        "source",
        "line",
        row="line",
        input_tokens=inputs.cast(pl.Int64),
        output_tokens=outputs.cast(pl.Int64),
        scheduled_ns=time if dated else nanoseconds(time, 10**9),
        success=outputs > 0 if layout.kind == "burstgpt" else None,  # its failures have no response tokens
    )
