"""Wording helpers that need no terminal library."""

from collections.abc import Iterable
from itertools import takewhile


def printable(text: str) -> str:
    """Names come from users' files: show control characters instead of letting the terminal obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 20) -> str:
    """Name the first few, and count the rest."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shortened(text: str, width: int) -> str:
    """Names differ at their ends as often as at their starts."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[width // 2 - width + 1 :]}"


def number(value: float | None) -> str | None:
    """Write a figure with three significant digits, or as a whole number if it has more."""
    return None if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def common_folder(paths: Iterable[str]) -> str:
    """The longest path or URI that holds them all. Of one path, that is itself."""
    levels = zip(*(path.split("/") for path in paths), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "."
