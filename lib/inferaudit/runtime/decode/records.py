"""A shard's JSONL records as polars frames, with an account of every line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.errors import DamagedFile
from inferaudit.findings import EXAMPLES_PER_FILE, Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode import arrays
from inferaudit.runtime.decode.jsonl import MAX_BAD_LINES, Decoded, decode
from inferaudit.runtime.decode.shards import MAX_LINE_BYTES, LineTooLong, Shard, line_blocks

# Input per frame: enough to spread the fixed cost of a polars query, little enough to bound memory.
_FRAME_BYTES, _FRAME_ROWS = 32 * 2**20, 250_000
B = TypeVar("B", bytes, arrays.Items)


@dataclass
class Tally:
    """Line numbers are the shard's own until `merge` makes them absolute."""

    path: str
    lines: int = 0
    read: int = 0
    rejected: int = 0
    findings: Findings = field(default_factory=Findings)
    cut_line: int | None = None
    """A broken last line with no newline. It is rejected, but whether it is damage is for the job to say."""
    given_up: bool = False
    """Whether it has too many bad lines to be read further."""

    @property
    def accepted(self) -> int:
        return self.read - self.rejected

    def merge(self, later: Tally, lines_before: int | None = None) -> None:
        offset = self.lines if lines_before is None else lines_before
        self.findings.merge(later.findings, offset)
        if later.cut_line:
            self.cut_line = offset + later.cut_line
        self.lines += later.lines
        self.read += later.read
        self.rejected += later.rejected

    def damage(self) -> Findings:
        """The findings, with a cut last line among them."""
        findings = Findings()
        findings.merge(self.findings)
        if self.cut_line:
            findings.error("cut_line", "the file ends in the middle of a line", self.path, self.cut_line)
        return findings


def total(path: str, tallies: Iterable[Tally]) -> Tally:
    merged = Tally(path)
    for tally in tallies:
        merged.merge(tally)
    return merged


@dataclass(frozen=True)
class Rule:
    code: str
    broken: pl.Expr
    message: pl.Expr | str


@dataclass(frozen=True)
class JsonLines:
    """For `scan`: the records that decode, with `source` and `line`. The others go to their file's tally."""

    schema: pa.Schema
    max_line: int = MAX_LINE_BYTES
    max_nesting: int | None = None
    frame_bytes: int = _FRAME_BYTES
    with_row: bool = False
    """An array's records may share a line. This adds a `row` that none shares: the line, or the place in the array."""

    def frames(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
        tables = (
            (table.append_column("source", pa.array(np.full(len(table), source, np.int32))), size)
            for source, (shard, tally) in enumerate(zip(shards, tallies, strict=True))
            for table, size in _tables(shard, self.schema, tally, self.max_line, self.max_nesting, self.with_row)
        )
        return _gathered(tables, self.frame_bytes)


def frames(
    shard: Shard,
    schema: pa.Schema,
    tally: Tally,
    max_line: int = MAX_LINE_BYTES,
    max_nesting: int | None = None,
    frame_bytes: int = _FRAME_BYTES,
    with_row: bool = False,
) -> Iterator[pl.DataFrame]:
    """The records that decode, with their `line`. The others go to the tally.

    An array's records may share a line. `with_row` adds a `row` that none shares: the line, or the place in the array.
    """
    return _gathered(_tables(shard, schema, tally, max_line, max_nesting, with_row), frame_bytes)


def pack_frames(pack: Sequence[Shard], schema: pa.Schema, tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
    """As `frames`, for several shards at once. `source` is the index of a record's shard."""
    return JsonLines(schema).frames(pack, tallies)


def blocks(shard: Shard, tally: Tally, max_line: int) -> Iterator[bytes]:
    """A shard's lines, up to damage or a limit, which becomes a finding. The caller adds each block to the tally."""
    return _within_limits(line_blocks(shard, max_line), shard, tally)


def _within_limits(source: Iterator[B], shard: Shard, tally: Tally) -> Iterator[B]:
    try:
        for block in source:
            if tally.given_up and isinstance(block, bytes):
                tally.lines += block.count(b"\n")  # the next shard's line numbers rest on it
                continue
            yield block
            if tally.rejected > MAX_BAD_LINES:
                message = f"bad lines are over the limit of {MAX_BAD_LINES:,} by here, so the file is not read in full"
                tally.findings.error("too_many_bad_lines", message, tally.path, tally.lines)
                tally.given_up = True
                if shard.file.codec or not isinstance(block, bytes):
                    break
    except DamagedFile as damage:
        code = "line_too_long" if isinstance(damage, LineTooLong) else "unreadable_file"
        tally.findings.error(code, damage.reason, tally.path, damage.line or tally.lines + 1)
    storage.require_unchanged(shard.file)


def _tables(
    shard: Shard, schema: pa.Schema, tally: Tally, max_line: int, max_nesting: int | None, with_row: bool = False
) -> Iterator[tuple[pa.Table, int]]:
    """Each block's records, and its size."""
    for decoded, size in _decoded(shard, schema, tally, max_line, max_nesting):
        tally.lines += decoded.lines
        tally.read += decoded.table.num_rows + len(decoded.bad)
        tally.rejected += len(decoded.bad)
        for bad in decoded.bad:
            if bad.code == "cut_line":
                tally.cut_line = bad.line
            else:
                tally.findings.error(bad.code, bad.reason, tally.path, bad.line)
        table = decoded.table
        if "row" not in table.column_names:
            table = table.append_column("row", table["line"])
        yield table if with_row else table.drop_columns("row"), size


def _decoded(
    shard: Shard, schema: pa.Schema, tally: Tally, max_line: int, max_nesting: int | None
) -> Iterator[tuple[Decoded, int]]:
    if not arrays.holds_array(shard.file):
        for block in blocks(shard, tally, max_line):
            yield decode(block, schema, tally.lines + 1, max_line, max_nesting), len(block)
    elif shard.start == 0:  # an array cannot be entered midway, so its first shard reads it all
        for items in _within_limits(arrays.items(shard.file, max_line), shard, tally):
            decoded = _decode_items(items, schema, max_line, max_nesting)
            yield replace(decoded, lines=decoded.lines - tally.lines), len(items.block)


def decode_head(head: bytes, schema: pa.Schema) -> Decoded:
    """The records at the start of a file."""
    items = arrays.first_items(head)
    return _decode_items(items, schema, MAX_LINE_BYTES, None) if items else decode(head, schema)


def _decode_items(items: arrays.Items, schema: pa.Schema, max_line: int, max_nesting: int | None) -> Decoded:
    """With each item's `row` in the array and `line` in the file. `lines` is the line of the last."""
    decoded = decode(items.block, schema, items.first, max_line, max_nesting)
    lines = pa.array(items.lines[decoded.table["line"].to_numpy() - items.first], pa.int64())
    bad = [replace(bad, line=int(items.lines[bad.line - items.first])) for bad in decoded.bad]
    table = decoded.table.rename_columns({"line": "row"}).append_column("line", lines)
    return Decoded(table, bad, int(items.lines.max(initial=0)))


def _gathered(decoded: Iterable[tuple[pa.Table, int]], frame_bytes: int = _FRAME_BYTES) -> Iterator[pl.DataFrame]:
    tables, gathered, rows = [], 0, 0
    for table, size in decoded:
        tables.append(table)
        gathered, rows = gathered + size, rows + len(table)
        if gathered > frame_bytes or rows > _FRAME_ROWS:
            yield pl.DataFrame(pa.concat_tables(tables))
            tables, gathered, rows = [], 0, 0
    if tables:
        yield pl.DataFrame(pa.concat_tables(tables))


def _broken(frame: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
    return frame.lazy().select(rule.broken.fill_null(False).alias(str(n)) for n, rule in enumerate(rules)).collect()


def flag(frame: pl.DataFrame, rules: Sequence[Rule], tally: Tally) -> pl.Series:
    """Record a finding for each row that breaks a rule, and return which rows did."""
    broken = _broken(frame, rules)
    for rule, mask in zip(rules, broken, strict=True):
        if count := int(mask.sum()):
            message = pl.lit(rule.message) if isinstance(rule.message, str) else rule.message
            examples = frame.filter(mask).head(EXAMPLES_PER_FILE).select("line", message.alias("message"))
            for line, text in examples.rows():
                tally.findings.error(rule.code, text, tally.path, line)
            tally.findings.totals["error", rule.code] += count - examples.height
    return broken.select(pl.any_horizontal(pl.all())).to_series()


def accept(frame: pl.DataFrame, rules: Sequence[Rule], tally: Tally) -> pl.DataFrame:
    """The rows that break no rule. The others are rejected, with findings."""
    broken = flag(frame, rules, tally)
    tally.rejected += int(broken.sum())
    return frame.filter(~broken) if broken.any() else frame


def accept_pack(frame: pl.DataFrame, rules: Sequence[Rule], tallies: Sequence[Tally]) -> pl.DataFrame:
    """As `accept`, for a frame of `pack_frames` and rules that look at one row."""
    broken = _broken(frame, rules).select(pl.any_horizontal(pl.all())).to_series()
    for (source,), rows in frame.filter(broken).partition_by("source", as_dict=True).items():
        accept(rows, rules, tallies[source])
    return frame.filter(~broken) if broken.any() else frame


def names_where(tests: dict[str, pl.Expr]) -> pl.Expr:
    """For a message: the names of the tests that hold in a row."""
    named = (pl.when(test).then(pl.lit(name)) for name, test in tests.items())
    return pl.concat_str(named, separator=", ", ignore_nulls=True)


def required(columns: Iterable[str]) -> Rule:
    absent = {name: pl.col(name).is_null() for name in columns}
    return Rule("missing_field", pl.any_horizontal(absent.values()), pl.format("missing {}", names_where(absent)))
