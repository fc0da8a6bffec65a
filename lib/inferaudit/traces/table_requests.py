"""The requests of a trace that is a table: Azure's, BurstGPT's, Vidur's, or the user's own in CSV or JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import polars as pl

from inferaudit.results.formats.traces import OWN, UNIT_NS
from inferaudit.results.sources import Limits
from inferaudit.runtime.decode.records import Rule, Tally, accept, names_where
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.text import cell_numbers, dates
from inferaudit.traces import csv_requests, json_requests
from inferaudit.traces.layout import Layout
from inferaudit.traces.values import in_range, is_unix_time, nanoseconds, not_negative

_LENGTHS = ("input_tokens", "output_tokens")
_NO_VALUE = ["", "null", "none", "nan", "n/a", "na"]
# A quoted id may hold any character. CSV doubles the quotes.
_BLOCK_ID = r""""+[^"]+"+|'[^']+'|[^\s,;|\[\]()"']+"""
_NOT_BLOCK_IDS = r"[{…]|\.\.\.|\b(null|None|nan|NaN)\b|^\[.*[^\]]$"


def rows(shards: Sequence[Shard], layout: Layout, tallies: Sequence[Tally], limits: Limits) -> Iterator[pl.DataFrame]:
    """Yield `source`, `line`, `row` and the text of each column of the layout."""
    if layout.header_line:
        return csv_requests.rows(shards, layout, tallies, limits.max_line_bytes)
    return json_requests.rows(shards, layout, tallies, limits)


def requests(
    shards: Sequence[Shard], layout: Layout, tallies: Sequence[Tally], limits: Limits
) -> Iterator[pl.DataFrame]:
    """Yield the valid rows, as `source`, `line`, `row`, `input_tokens`, `output_tokens`, `scheduled_ns` and `success`.

    They have a `session` and `hash_ids` if the layout does.
    """
    for cells in rows(shards, layout, tallies, limits):
        yield _values(cells, layout, tallies)


def _values(cells: pl.DataFrame, layout: Layout, tallies: Sequence[Tally]) -> pl.DataFrame:
    names, unit_ns = layout.columns.sources, UNIT_NS.get(layout.columns.unit or "")
    numeric = [role for role in names if role in _LENGTHS or (role == "time" and unit_ns)]
    optional = [role for role in names if role in ("session", "block_ids") or (role, layout.kind) == (_LENGTHS[1], OWN)]
    cells = cells.with_columns(
        pl.when(~pl.col(role).str.head(5).str.to_lowercase().is_in(_NO_VALUE)).then(role) for role in optional
    ).with_columns(cell_numbers.number_column(pl.col(role), layout.decimal).alias(f"{role}_read") for role in numeric)
    rules, time = _number_rules({role: names[role] for role in numeric}), pl.col("time_read")
    if unit_ns is None:
        cells = cells.with_columns(time_read=dates.epoch_ns(cells["time"], layout.day_first))
        message = f"{names['time']} should be a date and time, as 2023-11-16 18:17:03"
        rules.append(Rule("bad_timestamp", time.is_null(), message))
    elif layout.is_unix_time:
        message = f"{names['time']} is not a Unix time, as the first rows' are: state its unit, as in --column time_s="
        rules.append(Rule("bad_timestamp", ~is_unix_time(time, unit_ns), message + names["time"]))
    else:
        rules.append(in_range(names["time"], time, unit_ns))
    extras = {"session": pl.col("session")} if "session" in names else {}
    if "block_ids" in names:
        message = f"{names['block_ids']} should be a whole list of numbers or strings"
        rules.append(Rule("wrong_type", pl.col("block_ids").str.contains(_NOT_BLOCK_IDS), message))
        extras["hash_ids"] = _block_ids(pl.col("block_ids"))
    advice = "is empty: if this row holds totals, label it Total or delete it" if layout.header_line else "is missing"
    cells = accept(cells, [Rule("missing_field", pl.col("time") == "", f"{names['time']} {advice}")], tallies)
    outputs = (pl.col("output_tokens_read") if "output_tokens" in names else pl.lit(None)).cast(pl.Int64)
    return accept(cells, rules, tallies).select(
        "source",
        "line",
        "row",
        input_tokens=pl.col("input_tokens_read").cast(pl.Int64),
        output_tokens=outputs,
        scheduled_ns=nanoseconds(time, unit_ns) if unit_ns else time,
        success=outputs > 0 if layout.kind == "burstgpt" else None,  # its failures have no response tokens
        **extras,
    )


def _number_rules(names: dict[str, str]) -> list[Rule]:
    either, text, broken, numbers = {}, {}, {}, {}
    for role, name in names.items():
        numbers[name] = number = pl.col(f"{role}_read")
        has_either_mark = pl.col(role).str.contains(cell_numbers.EITHER_MARK)
        either[name], text[name] = number.is_null() & has_either_mark, number.is_null() & ~has_either_mark
        if role in _LENGTHS:
            broken[name] = (number % 1 != 0) | (number >= 2**53)
    rules = [
        Rule(code, pl.any_horizontal(tests.values()), pl.format(message, names_where(tests)))
        for code, tests, message in (
            ("ambiguous_number", either, "the mark in {} could be for decimals or thousands: save without grouping"),
            ("wrong_type", text, "{} should be a number"),
            ("wrong_type", broken, "{} should be a whole number of tokens"),
        )
    ]
    return [*rules, not_negative(numbers)]


def _block_ids(cell: pl.Expr) -> pl.Expr:
    """Split a list into its ids. One that is not an unsigned 64-bit number is hashed to one."""
    block_id = pl.element().str.strip_chars("\"'")
    return cell.str.extract_all(_BLOCK_ID).list.eval(
        pl.coalesce(block_id.cast(pl.UInt64, strict=False), block_id.hash())
    )
