"""The names and units of the figures that runs are compared by."""

from __future__ import annotations

from collections.abc import Callable, Sequence

_RATES = {
    "request_throughput": ("request throughput", "req/s"),
    "output_throughput": ("output throughput", "tok/s"),
    "goodput": ("goodput", "req/s"),
}


def name(figure: str) -> str:
    return _RATES[figure][0] if figure in _RATES else figure.removesuffix("_ms").replace("_", " ")


def most_known(known: Callable[[str], int], figures: Sequence[str]) -> str | None:
    """Return the first of the figures that is known most often, or None if none is known at all."""
    return max(filter(known, figures), key=known, default=None)


def number(value: float | None) -> str | None:
    return None if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def unit(figure: str) -> str:
    return _RATES[figure][1] if figure in _RATES else "ms"
