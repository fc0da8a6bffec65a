"""The names and units of the figures that runs are compared by."""

from __future__ import annotations

_RATES = {
    "request_throughput": ("request throughput", "req/s"),
    "output_throughput": ("output throughput", "tok/s"),
    "goodput": ("goodput", "req/s"),
}


def name(figure: str) -> str:
    return _RATES[figure][0] if figure in _RATES else figure.removesuffix("_ms").replace("_", " ")


def unit(figure: str) -> str:
    return _RATES[figure][1] if figure in _RATES else "ms"
