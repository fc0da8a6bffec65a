"""What a job's plots are drawn with. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from inferaudit.text import printable, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from inferaudit.stats.intervals import Interval

BLUE, ORANGE, GREEN, PURPLE = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, RED, YELLOW, GREY = "#56b4e9", "#d55e00", "#f0e442", "#9aa3af"
# These three change with the page's theme: text, grid lines and background. Use "black" or "white" on a coloured area.
INK, GRID, PAPER = "#1c2330", "#e2e7ee", "#fffffe"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, INK, GREY)
MARKERS = "osD^vPX*"
CAUSES = {"mns": BLUE, "mbbt": ORANGE, "both": PURPLE, "kv": RED, "deferred": GREEN, "other": GREY, "unknown": YELLOW}


class Canvas:
    """An empty figure, for a wide screen or for a phone."""

    def __init__(self, narrow: bool) -> None:
        from matplotlib.figure import Figure

        self.narrow, self.figure = narrow, Figure(layout="constrained")

    def panels(self, rows: int = 1, columns: int = 1, height: float = 3.6, **options: Any) -> list[Axes]:
        """`height` is the whole figure's, in inches. On a phone, the columns are stacked."""
        if self.narrow:
            rows, columns, height = rows * columns, 1, height * (0.8 * columns if columns > 1 else 1)
        self.figure.set_size_inches(3.8 if self.narrow else 10, height)
        return list(self.figure.subplots(rows, columns, squeeze=False, **options).flat)

    def legend(self, columns: int, **options: Any) -> None:
        self.figure.legend(loc="outside upper center", ncols=min(columns, 2) if self.narrow else columns, **options)

    def label(self, name: str) -> str:
        """A name from a user's file, short enough to leave room for the plot."""
        return shortened(printable(name), 18 if self.narrow else 36)


def errors(values: Sequence[float], intervals: Sequence[Interval | None]) -> list[list[float]]:
    """For `errorbar`: the distances down and up."""
    pairs = list(zip(values, intervals, strict=True))
    return [[max(0, v - i.low) if i else 0 for v, i in pairs], [max(0, i.high - v) if i else 0 for v, i in pairs]]


def plain_log(axis: Any) -> None:
    """Log ticks without mathtext, which is off so that names are never read as formulas."""
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_formatter("")
