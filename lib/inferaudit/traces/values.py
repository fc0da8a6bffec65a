"""What a trace's values must be, whether they come as JSON or as CSV."""

from __future__ import annotations

import polars as pl

from inferaudit.results.formats.traces import UNIX_NS
from inferaudit.runtime.decode.records import Rule, names_where

# Nanoseconds in an int64 end in the year 2262.
LAST_NS = 9.2e18


def not_negative(values: dict[str, pl.Expr]) -> Rule:
    below = {name: value < 0 for name, value in values.items()}
    return Rule("negative_value", pl.any_horizontal(below.values()), pl.format("{} is negative", names_where(below)))


def in_range(name: str, time: pl.Expr, unit_ns: int) -> Rule:
    message = f"{name} is not finite, or is over {LAST_NS / unit_ns:.2g}: is it in another unit?"
    return Rule("bad_timestamp", time.is_nan() | (time > LAST_NS / unit_ns), message)


def nanoseconds(time: pl.Expr, unit_ns: int) -> pl.Expr:
    """Whole units are scaled as integers, since a float cannot hold an epoch time in nanoseconds."""
    return time.floor().cast(pl.Int64) * unit_ns + ((time - time.floor()) * unit_ns).round().cast(pl.Int64)


def is_unix_time(time: pl.Expr, unit_ns: int) -> pl.Expr:
    return time.is_between(UNIX_NS[0] / unit_ns, UNIX_NS[1] / unit_ns)
