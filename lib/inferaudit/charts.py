"""What a job plots, as plain data. A page draws it with Vega-Lite, and adds hovering, zooming and the legend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

# Okabe and Ito's colours, which colour-blind readers can tell apart. INK is that of the text, in either theme.
BLUE, ORANGE, GREEN, PURPLE = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, RED, YELLOW, GREY, INK = "#56b4e9", "#d55e00", "#f0e442", "#9aa3af", "currentColor"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, INK, GREY)
CAUSES = {"mns": BLUE, "mbbt": ORANGE, "both": PURPLE, "kv": RED, "deferred": GREEN, "other": GREY, "unknown": YELLOW}

Value = float | str
"""A number; a name on a `category` axis; or, on a `time` axis, seconds since 1970, which are shown as UTC."""
Details = Mapping[str, object]
"""What hovering shows beside the series and the values, such as the run, load and file. None is left out."""


class Range(Protocol):
    @property
    def low(self) -> float: ...

    @property
    def high(self) -> float: ...


@dataclass(frozen=True)
class Axis:
    title: str
    """With the unit."""
    kind: Literal["number", "log", "category", "time", "elapsed"] = "number"
    """A `number` axis includes zero, or is logarithmic if its values span over 100 times. `time` and `elapsed` zoom."""
    limits: tuple[float, float] | None = None
    order: Sequence[str] = ()
    """Of a `category` axis. By default, names stand in the order of the points."""


@dataclass(frozen=True)
class Point:
    x: Value
    y: Value | None
    """None leaves a gap in a line."""
    details: Details = field(default_factory=dict)
    y_range: Range | None = None
    x_range: Range | None = None
    """Both are drawn as error bars."""
    label: str = ""
    """Written beside the point, where it has room. In a heat map, it is the text of the cell."""
    shade: float = 0
    """In a heat map, from 0 for the worst cell to 1 for the best."""
    x_end: float | None = None
    """Where a bar that starts at `x` ends."""


@dataclass(frozen=True)
class Series:
    name: str
    """The legend has each name once, and hides or shows it in all panels."""
    points: Sequence[Point]
    style: Literal["line", "predicted", "steps", "points", "rings", "bars", "cells", "outlines"] = "line"
    """`predicted` is dashed, with hollow points. `rings` single out points, and `outlines` the `cells` of a heat map.

    `bars` lie along x, from `x` to `x_end`, with a category as y.
    """
    colour: str = BLUE


@dataclass(frozen=True)
class Marker:
    """A dashed line across a panel, at `x` or at `y`. With `x_end` or `y_end`, it is a shaded band."""

    name: str
    x: float | None = None
    y: float | None = None
    x_end: float | None = None
    y_end: float | None = None
    colour: str = RED
    details: Details = field(default_factory=dict)


@dataclass(frozen=True)
class Panel:
    x: Axis
    y: Axis
    series: Sequence[Series]
    markers: Sequence[Marker] = ()
    title: str = ""


@dataclass(frozen=True)
class Chart:
    """Panels with one legend. They stand side by side, or, if their x axes zoom, above each other and zoom together."""

    description: str
    """For screen readers, and for a page without scripts."""
    panels: Sequence[Panel]
