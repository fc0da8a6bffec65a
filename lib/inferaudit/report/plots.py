"""Plots as inline SVG, in Okabe and Ito's colours, which colour-blind readers can tell apart."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inferaudit.intervals import Interval
from inferaudit.text import printable, shortened

BLUE, ORANGE, GREEN, PURPLE, SKY, RED, YELLOW = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
)
INK, GREY = "#1c2330", "#9aa3af"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, INK, GREY)
MARKERS = "osD^vPX*"
CAUSES = {"mns": BLUE, "mbbt": ORANGE, "both": PURPLE, "kv": RED, "deferred": GREEN, "other": GREY, "unknown": YELLOW}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "inferaudit",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9edf2",
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # the browser draws the text, in its own fonts
        yield


def canvas(rows: int = 1, columns: int = 1, height: float = 3.6, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((10, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def svg(figure: Figure) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return buffer.getvalue()[buffer.getvalue().index("<svg") :]


def label(name: str, width: int = 36) -> str:
    return shortened(printable(name), width)


def errors(values: Sequence[float], intervals: Sequence[Interval | None]) -> list[list[float]]:
    """For `errorbar`: the distances down and up."""
    pairs = list(zip(values, intervals, strict=True))
    return [[max(0, v - i.low) if i else 0 for v, i in pairs], [max(0, i.high - v) if i else 0 for v, i in pairs]]


def plain_log(axis: Any) -> None:
    """Log ticks without mathtext, which is off so that names are never read as formulas."""
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_formatter("")
