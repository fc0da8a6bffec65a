"""Before a table is read in shards: find its columns, and how it writes numbers and times."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from inferaudit.findings import Findings
from inferaudit.results.formats.traces import OWN, UNIT_NS, TraceColumns
from inferaudit.results.sources import Limits
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import cell_numbers, dates
from inferaudit.traces import table_requests
from inferaudit.traces.csv_requests import small_contents
from inferaudit.traces.layout import Layout, layout_of, refusal
from inferaudit.traces.values import is_unix_time

_SAMPLED_ROWS = 1000


def survey(files: Sequence[File], kind: str, limits: Limits, columns: TraceColumns | None) -> list[Layout | Findings]:
    """Find each file's layout from its start. Read further only while the order of day and month is unknown."""
    shards = [Shard(file, 0, file.size) for file in files]
    contents = zip(files, small_contents(shards), strict=True)
    surveyed = [layout_of(file, content, kind, columns) for file, content in contents]
    together = defaultdict(list)
    for n, layout in enumerate(surveyed):
        if isinstance(layout, Layout):
            together[layout, None if shards[n].is_small else n].append(n)
    for (layout, _), alike in together.items():
        for n, spelt in zip(alike, _spellings([shards[n] for n in alike], layout, limits), strict=True):
            surveyed[n] = spelt
    return surveyed


def _spellings(shards: Sequence[Shard], layout: Layout, limits: Limits) -> Iterator[Layout | Findings]:
    """Infer how numbers and dates are written, for small files that share a header or for one large file."""
    spelt, orders, open_lines = dict[int, Layout](), dict[int, bool | None](), dict[int, int]()
    is_ambiguous, day_first = dates.column_order(pl.col("time"))
    sampled = [role for role in ("time", "input_tokens", "output_tokens") if role in layout.columns.sources]
    for rows in table_requests.rows(shards, layout, [Tally(shard.file.path) for shard in shards], limits):
        for source, times, *counts in rows.group_by("source").agg(pl.col(sampled).head(_SAMPLED_ROWS)).iter_rows():
            if source not in spelt:
                spelt[source] = _as_sampled(layout, times, [cell for column in counts for cell in column])
        dated = [source for source, of_source in spelt.items() if of_source.columns.unit == "date"]
        slashed = rows.filter(pl.col("source").is_in(dated), pl.col("time").str.contains(dates.DAY_AND_MONTH))
        first = slashed.group_by("source").agg(pl.col("line").filter(is_ambiguous).first(), day_first)
        for source, line, order in first.rows():
            if line is not None:
                open_lines.setdefault(source, line)
            if orders.get(source) is None:
                orders[source] = order
        if len(shards) == 1 and spelt and (not orders or orders[0] is not None):
            break
    for source, shard in enumerate(shards):
        if source in open_lines and orders[source] is None:
            yield refusal("ambiguous_date", dates.AMBIGUOUS, shard.file, open_lines[source])
        elif source in spelt and not spelt[source].columns.unit:
            yield refusal("bad_timestamp", _no_unit(str(layout.columns.time)), shard.file, layout.header_line + 1)
        else:
            yield replace(spelt.get(source, layout), day_first=orders.get(source))


def _no_unit(name: str) -> str:
    return (
        f"nothing shows the unit of {name}, whose values are neither dates nor Unix times: "
        f"write --column {shlex.quote(f'time_s={name}')}, or time_ms, time_us or time_ns"
    )


def _as_sampled(layout: Layout, times: list[str], counts: list[str]) -> Layout:
    """Add the decimal mark and the unit of the times, as far as the first rows show them."""
    is_dated = layout.kind == OWN and sum(":" in time for time in times) > len(times) / 2
    unit = "date" if is_dated else layout.columns.unit
    layout = replace(layout, decimal=_decimal_mark([] if unit == "date" else times, counts, layout))
    if not unit:
        numbers = cell_numbers.number_column(pl.lit(pl.Series(times)), layout.decimal).drop_nulls()
        fits = pl.select((is_unix_time(numbers, ns).mean() == 1).alias(name) for name, ns in UNIT_NS.items())
        unit = next((name for name in UNIT_NS if fits[name][0]), None)
        layout = replace(layout, is_unix_time=True)
    return replace(layout, columns=replace(layout.columns, unit=unit))


def _decimal_mark(times: list[str], counts: list[str], layout: Layout) -> str | None:
    marks = cell_numbers.decimal_marks(times)
    if layout.separator == ",":  # here a count of 4.500 is a mistake, not a sign of another convention
        return "," if marks == {","} else "."
    marks = marks or cell_numbers.marks_from_counts(counts)
    return marks.pop() if len(marks) == 1 else None
