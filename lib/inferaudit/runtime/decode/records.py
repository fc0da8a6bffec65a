"""A shard's JSONL records as polars frames, with an account of every line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.errors import DamagedFile
from inferaudit.findings import EXAMPLES_PER_FILE, Findings
from inferaudit.runtime import storage
from inferaudit.runtime.decode import arrays, joined
from inferaudit.runtime.decode.jsonl import MAX_BAD_LINES, Decoded, decode
from inferaudit.runtime.decode.rows import BadLine
from inferaudit.runtime.decode.shards import MAX_LINE_BYTES, LineTooLong, Shard, line_blocks

# Input per frame: enough to spread the fixed cost of a polars query, little enough to bound memory.
_FRAME_BYTES, _FRAME_ROWS = 32 * 2**20, 250_000
B = TypeVar("B", bytes, arrays.Items)


@dataclass(slots=True)
class Tally:
    """Counts one file's lines, records and findings. Line numbers are a shard's until `merge` makes them absolute."""

    path: str
    lines: int = 0
    read: int = 0
    rejected: int = 0
    findings: Findings = field(default_factory=Findings)
    cut_line: int | None = None
    """A broken last line with no newline. It is rejected, but whether it is damage is for the job to say."""
    given_up: bool = False
    """Whether it has too many bad lines to be read further."""

    def reject(self, bad: BadLine) -> None:
        self.read += 1
        self.rejected += 1
        if bad.code == "cut_line":
            self.cut_line = bad.line
        else:
            self.findings.error(bad.code, bad.reason, self.path, bad.line)

    def give_up(self) -> None:
        message = f"bad lines are over the limit of {MAX_BAD_LINES:,} by here, so the file is not read in full"
        self.findings.error("too_many_bad_lines", message, self.path, self.lines)
        self.given_up = True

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
    """Add a unique `row`: the line, or the position in a JSON array, whose records may share a line."""
    source_column: str = "source"
    """Set it if the records themselves have a key `source`. It works only for one shard at a time."""

    def frames(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[pl.DataFrame]:
        return _gathered(self._pack_tables(shards, tallies), self.frame_bytes)

    def _pack_tables(self, shards: Sequence[Shard], tallies: Sequence[Tally]) -> Iterator[tuple[pa.Table, int]]:
        for is_small, run in groupby(range(len(shards)), lambda source: len(shards) > 1 and shards[source].is_small):
            if not is_small:
                yield from self._one_by_one(run, shards, tallies)
                continue
            for group in joined.groups({source: shards[source].file for source in run}, self.max_line):
                if isinstance(group, int):
                    yield from self._one_by_one([group], shards, tallies)
                elif (table := self._together(group, tallies)) is None:
                    yield from self._one_by_one([part.source for part in group], shards, tallies)
                else:
                    yield table, sum(len(part.block) for part in group)

    def _together(self, parts: list[joined.FilePart], tallies: Sequence[Tally]) -> pa.Table | None:
        """Decode the parts as one block. Return None if their bad lines together exceed the limit for one file."""
        decoded = decode(b"".join(part.block for part in parts), self.schema, 1, self.max_line, self.max_nesting)
        if len(decoded.bad) > MAX_BAD_LINES:
            return None
        table, rows, bad_lines = joined.traced(parts, decoded)
        for part, count in zip(parts, rows, strict=True):
            tallies[part.source].lines += part.file_lines
            tallies[part.source].read += count
        for source, bad in bad_lines:
            tallies[source].reject(bad)
        return table if self.with_row else table.drop_columns("row")

    def _one_by_one(
        self, sources: Iterable[int], shards: Sequence[Shard], tallies: Sequence[Tally]
    ) -> Iterator[tuple[pa.Table, int]]:
        """Yield each block's records, and the block's size in bytes."""
        for source in sources:
            tally = tallies[source]
            for decoded, size in _decoded(shards[source], self.schema, tally, self.max_line, self.max_nesting):
                table = decoded.table
                tally.lines += decoded.lines
                tally.read += len(table)
                for bad in decoded.bad:
                    tally.reject(bad)
                if "row" not in table.column_names:
                    table = table.append_column("row", table["line"])
                table = table.append_column(self.source_column, pa.array(np.full(len(table), source, np.int32)))
                yield table if self.with_row else table.drop_columns("row"), size


def blocks(shard: Shard, tally: Tally, max_line: int) -> Iterator[bytes]:
    """Yield a shard's lines in blocks, until damage or a limit, which becomes a finding. The caller counts them."""
    return _within_limits(line_blocks(shard, max_line), shard, tally)


def _within_limits(source: Iterator[B], shard: Shard, tally: Tally) -> Iterator[B]:
    try:
        for block in source:
            if tally.given_up and isinstance(block, bytes):
                tally.lines += block.count(b"\n")  # the next shard's line numbers rest on it
                continue
            yield block
            if tally.rejected > MAX_BAD_LINES:
                tally.give_up()
                if shard.file.codec or not isinstance(block, bytes):
                    break
    except DamagedFile as damage:
        code = "line_too_long" if isinstance(damage, LineTooLong) else "unreadable_file"
        tally.findings.error(code, damage.reason, tally.path, damage.line or tally.lines + 1)
    storage.require_unchanged(shard.file)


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
    """Decode items, with each one's `row` in the array and `line` in the file. `lines` is the last item's line."""
    decoded = decode(items.block, schema, items.first, max_line, max_nesting)
    lines = pa.array(items.lines[decoded.table["line"].to_numpy() - items.first], pa.int64())
    bad = [replace(bad, line=int(items.lines[bad.line - items.first])) for bad in decoded.bad]
    table = decoded.table.drop_columns("line").append_column("line", lines).append_column("row", decoded.table["line"])
    return Decoded(table, bad, int(items.lines.max(initial=0)))


def _gathered(decoded: Iterable[tuple[pa.Table, int]], frame_bytes: int) -> Iterator[pl.DataFrame]:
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


def flag(frame: pl.DataFrame, rules: Sequence[Rule], tallies: Sequence[Tally]) -> pl.Series:
    """Return which rows break a rule. Each is a finding in the tally of its `source`."""
    broken = _broken(frame, rules)
    for rule, mask in zip(rules, broken, strict=True):
        if not mask.any():
            continue
        rows = frame.filter(mask)
        message = pl.lit(rule.message) if isinstance(rule.message, str) else rule.message
        examples = rows.filter(pl.int_range(pl.len()).over("source") < EXAMPLES_PER_FILE)
        for source, line, text in examples.select("source", "line", message.alias("message")).rows():
            tallies[source].findings.error(rule.code, text, tallies[source].path, line)
        for source, count in rows.group_by("source").len().filter(pl.col("len") > EXAMPLES_PER_FILE).rows():
            tallies[source].findings.totals["error", rule.code] += count - EXAMPLES_PER_FILE
    return broken.select(pl.any_horizontal(pl.all())).to_series()


def accept(frame: pl.DataFrame, rules: Sequence[Rule], tallies: Sequence[Tally]) -> pl.DataFrame:
    """Return the rows that break no rule. The others are rejected, with findings."""
    broken = flag(frame, rules, tallies)
    if not broken.any():
        return frame
    for source, count in frame["source"].filter(broken).value_counts().rows():
        tallies[source].rejected += count
    return frame.filter(~broken)


def names_where(tests: dict[str, pl.Expr]) -> pl.Expr:
    """List, for a message, the names of the tests that are true in each row."""
    named = (pl.when(test).then(pl.lit(name)) for name, test in tests.items())
    return pl.concat_str(named, separator=", ", ignore_nulls=True)


def required(columns: Iterable[str]) -> Rule:
    absent = {name: pl.col(name).is_null() for name in columns}
    return Rule("missing_field", pl.any_horizontal(absent.values()), pl.format("missing {}", names_where(absent)))
