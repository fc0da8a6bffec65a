"""Draws a Plot as inline SVG, whose neutral colours follow the page's light or dark theme."""

from __future__ import annotations

import io
import re
import warnings
from typing import Any

from inferaudit.plots import GRID, INK, PAPER, Canvas
from inferaudit.view import Plot

_VARIABLES = {INK: "var(--ink)", GRID: "var(--rule)", PAPER: "var(--paper)"}
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), "none"),
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": GRID,
    "legend.frameon": False,
}


def svg_of(plot: Plot, narrow: bool) -> str:
    import matplotlib

    # The two drawings of a plot must not share ids, since one of them is hidden.
    sized: dict[Any, Any] = {"font.size": 9 if narrow else 10, "svg.hashsalt": f"inferaudit-{narrow}"}
    with matplotlib.rc_context(_STYLE | sized), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # the browser draws the text, in its own fonts
        plot.draw(canvas := Canvas(narrow))
        buffer = io.StringIO()
        canvas.figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return re.sub("<[^>]*>", _themed, buffer.getvalue()[buffer.getvalue().index("<svg") :])


def _themed(tag: re.Match[str]) -> str:
    return re.sub("|".join(_VARIABLES), lambda colour: _VARIABLES[colour[0]], tag[0])
