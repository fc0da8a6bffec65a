"""Numbers and dates in a CSV trace, in the spellings that spreadsheets save."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import polars as pl

from inferaudit.ingest.trace_values import LAST_NS

EITHER_MARK = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"
EITHER_ORDER = r"^([0-9]{1,2})[/-]([0-9]{1,2})[/-][0-9]{2}"
# Any time from 2001 on has ten digits in seconds, and thirteen in milliseconds.
_UNIX = r"^(?<seconds>[1-8][0-9]{9})(?<milliseconds>[0-9]{3})?(?:[.,](?<fraction>[0-9]+))?$"
_MOMENT = (
    r"(?i)^(?<day>.+?),?[T\s]+(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9])(?:[.,](?<fraction>[0-9]+))?)?\s*(?<half>[AP]M)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<zone_hour>[0-9]{2}):?(?<zone_minute>[0-9]{2})?)?$"
)


def decimal_mark(times: Iterable[str], counts: Iterable[str]) -> str | None:
    """Infer the decimal mark from a cell that can be read in only one way."""
    for whole, cells in ((False, times), (True, counts)):
        for cell in cells:
            if not (found := re.search(r"([.,])([0-9]+)$", cell)):
                continue
            other = "," if found[1] == "." else "."
            if not re.match(EITHER_MARK, cell):
                return other if cell.count(found[1]) > 1 else found[1]
            if whole and int(found[2]):  # no count has a fraction
                return other
    return None


def number(cell: pl.Expr, decimal: str | None) -> pl.Expr:
    """Parse numbers. Text that is not a number, or is ambiguous, becomes null."""
    if decimal is None:
        cell, decimal = pl.when(~cell.str.contains(EITHER_MARK)).then(cell.str.replace(",", ".", literal=True)), "."
    group = r"[.'’\s]" if decimal == "," else r"[,'’\s]"  # noqa: RUF001
    grouped = cell.str.contains(rf"^-?[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+([{decimal}][0-9]*)?$")
    plain = pl.when(grouped).then(cell.str.replace_all(group, "")).otherwise(cell)
    return plain.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)


def day_first(cells: pl.Expr) -> pl.Expr:
    """Tell whether dates such as 16/11/2023 start with the day, from the first unambiguous one."""
    one, two = (cells.str.extract(EITHER_ORDER, group).cast(pl.Int64) > 12 for group in (1, 2))
    return one.filter(one != two).first()


def epoch_ns(cells: pl.Series, day_leads: bool | None) -> pl.Series:
    """Parse dates with times, and Unix times. Anything else becomes null. A time without a zone is UTC."""
    parts = cells.str.extract_groups(_MOMENT).struct.unnest()
    days = {day: _midnight_ns(day, day_leads) for day in parts["day"].drop_nulls().unique()}
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half = pl.col("half").str.to_uppercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "PM"))
    zone = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (60 * zone_hour + zone_minute)
    fraction = pl.col("fraction").str.pad_end(9, "0").str.head(9).cast(pl.Int64).fill_null(0)
    midnight = pl.col("day").replace_strict(days, default=None, return_dtype=pl.Int64)
    dated = parts.select(midnight + ((60 * hour + minute - zone) * 60 + second) * 10**9 + fraction).to_series()
    return dated.fill_null(_unix_ns(cells)) if dated.has_nulls() else dated


def _unix_ns(cells: pl.Series) -> pl.Series:
    seconds, milliseconds, fraction = cells.str.extract_groups(_UNIX).struct.unnest()
    digits = seconds + milliseconds.fill_null("") + fraction.fill_null("")
    return digits.str.pad_end(19, "0").str.head(19).cast(pl.Int64)


def _midnight_ns(day: str, day_leads: bool | None) -> int | None:
    spellings = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"]
    if day_leads or "." in day:  # nobody puts the month first with dots
        spellings = ["%d %m %Y", "%d %m %y", *spellings]
    elif day_leads is not None:
        spellings = ["%m %d %Y", "%m %d %y", *spellings]
    words = " ".join(re.findall(r"\w+", day))
    for spelling in spellings:
        with suppress(ValueError):
            midnight = int(datetime.strptime(words, spelling).replace(tzinfo=UTC).timestamp()) * 10**9
            return midnight if 0 <= midnight < LAST_NS else None
    return None
