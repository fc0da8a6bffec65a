"""The Azure, BurstGPT and Vidur traces. A row is one line, which lets a large file be cut anywhere."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.ingest import trace_cells
from inferaudit.ingest.trace_values import in_range, nanoseconds, not_negative
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import Rule, Tally, accept, blocks, names_where
from inferaudit.runtime.decode.shards import Shard, too_long
from inferaudit.runtime.storage import File

# The time, input and output columns.
COLUMNS = {
    "azure": ("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
    "burstgpt": ("Timestamp", "Request tokens", "Response tokens"),
    "vidur": ("arrived_at", "num_prefill_tokens", "num_decode_tokens"),
}
# The label of a row that sums up the others.
_TOTALS = "(grand |sub)?totals?|sum|average|avg|mean"
_HEADER_WITHIN_LINES, _SAMPLED_ROWS, _HEAD_BYTES = 30, 1000, 2**16


@dataclass(frozen=True, slots=True)
class Layout:
    """What a shard cannot tell from its own lines."""

    kind: str
    header_line: int
    separator: str
    names: tuple[str, ...]
    decimal: str | None = None
    day_first: bool | None = None


def sniff(head: bytes) -> str | None:
    layout = _header(head)
    return layout.kind if layout else None


def _plain(name: str) -> str:
    return re.sub(r"[\s_\"-]", "", name).lower()


def _header(head: bytes) -> Layout | None:
    lines = re.split(r"\r*\n|\r", head[:_HEAD_BYTES].decode("utf-8-sig", "replace"), maxsplit=_HEADER_WITHIN_LINES)
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1):
        for separator in ",;\t|" if "tokens" in line.lower() and not line.startswith("{") else "":
            names = tuple(map(_plain, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
            for kind, columns in COLUMNS.items():
                if set(map(_plain, columns)) <= set(names):
                    return Layout(kind, number, separator, names)
    return None


def survey(file: File, kind: str, max_line: int) -> Layout | Findings:
    """Reads the start of the file, and further only while the order of day and month is open."""
    refusal = Findings()
    try:
        head = next(storage.content_blocks(file), b"")[:_HEAD_BYTES]
        layout = _header(head)
        if layout is None or layout.kind != kind:
            refusal.error("missing_field", f"no header names the columns {', '.join(COLUMNS[kind])}", file.path, 1)
        elif twice := [name for name in COLUMNS[kind] if layout.names.count(_plain(name)) > 1]:
            refusal.error("malformed_line", f"two columns are named {twice[0]}", file.path, layout.header_line)
        elif b"\r" in head.strip() and b"\n" not in head.strip():
            refusal.error("malformed_line", "lines end in CR alone: save the file with LF or CRLF", file.path, 1)
        else:
            return _spelling(file, layout, max_line, refusal)
    except DamagedFile as damage:
        refusal.error("unreadable_file", damage.reason, file.path)
    return refusal


def _spelling(file: File, layout: Layout, max_line: int, refusal: Findings) -> Layout | Findings:
    open_line = None
    for index, rows in enumerate(_rows(Shard(file, 0, file.size), layout, 0, Tally(file.path), max_line)):
        if index == 0:
            layout = replace(layout, decimal=_decimal_mark(rows.head(_SAMPLED_ROWS), layout))
        slashed = rows.filter(pl.col("time").str.contains(trace_cells.EITHER_ORDER))
        if layout.kind != "azure" or (slashed.is_empty() and open_line is None):
            return layout
        if (order := trace_cells.day_first(slashed["time"])) is not None:
            return replace(layout, day_first=order)
        open_line = open_line or slashed["line"][0]
    if open_line is None:
        return layout
    message = "no date in the file shows whether the day or the month comes first: save dates as YYYY-MM-DD"
    refusal.error("ambiguous_date", message, file.path, open_line)
    return refusal


def _decimal_mark(rows: pl.DataFrame, layout: Layout) -> str | None:
    times = [] if layout.kind == "azure" else rows["time"].to_list()
    if layout.separator == ",":  # here a count of 4.500 is a mistake, not a sign of another convention
        return trace_cells.decimal_mark(times, []) or "."
    return trace_cells.decimal_mark(times, [*rows["input"], *rows["output"]])


def _rows(shard: Shard, layout: Layout, lines_before: int, tally: Tally, max_line: int) -> Iterator[pl.DataFrame]:
    """The rows below the header that fit it, as `line` and the text of `time`, `input` and `output`."""
    text, cells, separator = pl.col("text"), pl.col("cells"), re.escape(layout.separator)
    places = [layout.names.index(_plain(name)) for name in COLUMNS[layout.kind]]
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
    for block in blocks(shard, tally, max_line):
        lines = pl.Series("text", [block.decode(errors="replace").removesuffix("\n")]).str.split("\n")[0]
        frame = pl.DataFrame({"text": lines}).with_columns(line=pl.int_range(pl.len()) + tally.lines + 1)
        tally.lines += frame.height
        frame = frame.filter(
            pl.col("line") + lines_before > layout.header_line, text.str.contains(rf'[^\s"{separator}]')
        )
        frame = accept(frame, [overlong], tally)
        if b'"' in block:
            split = (text + layout.separator).str.extract_all(rf'(?:"[^"]*"|[^"{separator}])*{separator}')
            frame = accept(frame, [unclosed], tally)
        else:
            split = text.str.split(layout.separator)
        frame = accept(frame.with_columns(cells=split).filter(~is_total), [misfit], tally)
        if frame.height:
            chosen = (cells.list.get(place).str.strip_chars(f'" \t\r\xa0{layout.separator}') for place in places)
            yield frame.select("line", **dict(zip(("time", "input", "output"), chosen, strict=True)))


def requests(shard: Shard, layout: Layout, lines_before: int, tally: Tally, max_line: int) -> Iterator[pl.DataFrame]:
    """The sound rows, as `line`, `row`, `input_tokens`, `output_tokens` and `scheduled_ns`."""
    for rows in _rows(shard, layout, lines_before, tally, max_line):
        yield _values(rows, layout, tally)


def _values(rows: pl.DataFrame, layout: Layout, tally: Tally) -> pl.DataFrame:
    dated = layout.kind == "azure"
    names = dict(zip(("time", "input", "output"), COLUMNS[layout.kind], strict=True))
    cells = ("input", "output") if dated else tuple(names)
    rows = rows.with_columns(trace_cells.number(pl.col(cell), layout.decimal).alias(names[cell]) for cell in cells)
    time, inputs, outputs = map(pl.col, names.values())
    either = {
        names[cell]: pl.col(names[cell]).is_null() & pl.col(cell).str.contains(trace_cells.EITHER_MARK)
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
        rows = rows.with_columns(trace_cells.epoch_ns(rows["time"], layout.day_first).alias(names["time"]))
        rules.append(
            Rule("bad_timestamp", time.is_null(), "TIMESTAMP should be a date and time, as 2023-11-16 18:17:03")
        )
    else:
        rules.append(in_range(names["time"], time, 10**9))
    untimed = f"{names['time']} is empty: if this row holds totals, label it Total or delete it"
    rows = accept(rows, [Rule("missing_field", pl.col("time") == "", untimed)], tally)
    return accept(rows, rules, tally).select(
        "line",
        row="line",
        input_tokens=inputs.cast(pl.Int64),
        output_tokens=outputs.cast(pl.Int64),
        scheduled_ns=time if dated else nanoseconds(time, 10**9),
        success=outputs > 0 if layout.kind == "burstgpt" else None,  # its failures have no response tokens
    )
