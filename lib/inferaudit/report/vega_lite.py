"""Turns a Chart into Vega-Lite specifications. Users' text goes only into their data, never into an expression."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from inferaudit.charts import INK, Axis, Chart, Details, Marker, Panel, Point, Series, Value
from inferaudit.text import printable

Spec = dict[str, Any]
_ZOOMING = ("time", "elapsed")
_LOG_FROM_SPREAD = 100
_MOST_POINTS_WITH_DOTS, _LABEL_ROOM = 60, 0.07
_AXIS_STYLE = {
    **dict.fromkeys(("labelColor", "titleColor", "gridColor", "domainColor", "tickColor"), INK),
    "gridOpacity": 0.12,
    "domainOpacity": 0.5,
    "tickOpacity": 0.5,
    "labelFontSize": 12,
    "titleFontSize": 12,
    "titleFontWeight": 400,
    "labelOverlap": "greedy",
    "labelSeparation": 6,
}
_CLOCK = {"date": "%d %b", "hours": "%H:%M", "minutes": "%H:%M", "seconds": "%H:%M:%S", "milliseconds": "%M:%S.%L"}
_CONFIG = {"background": None, "font": "system-ui, sans-serif", "view": {"stroke": None}, "axis": _AXIS_STYLE}
# The marks of each style. Those with tooltips come last, so that the pointer finds them.
_DOT = {"type": "point", "filled": True, "size": 70, "opacity": 1}
_LINE = {"type": "line", "invalid": "break-paths-filter-domains"}
_MARKS: dict[str, list[Spec]] = {
    "line": [_LINE, _DOT],
    "predicted": [_LINE | {"strokeDash": [6, 4]}, _DOT | {"filled": False, "fill": "transparent"}],
    "steps": [_LINE | {"interpolate": "step-after", "strokeWidth": 1.5}, _DOT | {"opacity": 0}],
    "points": [_DOT],
    "rings": [{"type": "point", "size": 380, "strokeWidth": 2.5, "opacity": 1}],
    "bars": [{"type": "bar"}],
    "cells": [{"type": "rect"}],
    "outlines": [{"type": "rect", "filled": False, "strokeWidth": 4}],
}


def specs_of(chart: Chart) -> list[Spec]:
    """One specification for each panel, or one for all if they zoom together. The page sets their widths."""
    panels = [panel for panel in chart.panels if any(series.points for series in panel.series)]
    together = [panels] if all(panel.x.kind in _ZOOMING for panel in panels) else [[panel] for panel in panels]
    return [_stacked(stack) for stack in together if stack]


def legend_of(chart: Chart) -> dict[str, tuple[str, str]]:
    """The colour and the style of each name."""
    legend: dict[str, tuple[str, str]] = {}
    for panel in chart.panels:
        for series in (series for series in panel.series if series.points):
            legend.setdefault(printable(series.name), (series.colour, series.style))
        for marker in panel.markers:
            legend.setdefault(printable(marker.name), (marker.colour, "band" if _is_band(marker) else "rule"))
    return legend


def _stacked(panels: Sequence[Panel]) -> Spec:
    views = [_view(panel, len(panels), is_last=panel is panels[-1]) for panel in panels]
    if panels[0].x.kind in _ZOOMING:
        zoom = {"name": "zoom", "select": {"type": "interval", "encodings": ["x"]}, "bind": "scales"}
        for view in views:
            view["layer"][-1]["params"] = [zoom]
    names = [str(point.y) for series in panels[0].series for point in series.points if isinstance(point.y, str)]
    return {
        "vconcat": views,
        "resolve": {"scale": {"x": "shared"}},
        "params": [{"name": "hidden", "value": []}],
        "config": _CONFIG,
        "usermeta": {"longest_name": max(map(len, names), default=0), "zooms": panels[0].x.kind in _ZOOMING},
    }


def _view(panel: Panel, stacked: int, is_last: bool) -> Spec:
    x, y = _channel(panel, "x"), _channel(panel, "y")
    if not is_last:
        x["axis"]["title"] = None
    drawn = [series for series in panel.series if series.points]
    layers = [*_marker_layers(panel, x, y), *(layer for each in drawn for layer in _layers(each, panel, x, y))]
    if labels := list(_labels(panel)):
        is_map = panel.series[0].style == "cells"
        text = {"type": "text", "color": INK, "fontSize": 12, "dy": 0 if is_map else -15, "lineBreak": "\n"}
        layers.append(_layer(labels, text, {"x": x, "y": y, "text": {"field": "label"}}))
    row_height = 48 if panel.series[0].style == "cells" else 26
    height = row_height * len(y["scale"]["domain"]) if panel.y.kind == "category" else 280 if stacked == 1 else 130
    title = {
        "text": printable(panel.title),
        "anchor": "start",
        "color": INK,
        "fontSize": 13,
        "limit": {"expr": "width"},
    }
    return {"layer": layers, "height": height, **({"title": title} if panel.title else {})}


def _channel(panel: Panel, side: str) -> Spec:
    axis: Axis = getattr(panel, side)
    values = [
        value for series in panel.series for point in series.points if (value := getattr(point, side)) is not None
    ]
    drawn: Spec = {"field": side, "axis": {"title": printable(axis.title)}}
    if axis.kind == "category":
        names = list(dict.fromkeys(map(printable, map(str, (*axis.order, *values)))))
        drawn["axis"] |= {"labelAngle": 0, "labelOverlap": side == "x" and "greedy"}
        return drawn | {"type": "ordinal", "scale": {"type": "band", "domain": names, "paddingInner": 0.1}}
    if axis.kind == "time":
        drawn["axis"]["format"] = _CLOCK
        return drawn | {"type": "temporal", "scale": {"type": "utc"}}
    values += [value for marker in panel.markers if (value := getattr(marker, side)) is not None]
    least, greatest = min(values, default=0), max(values, default=0)
    is_wide = axis.kind == "number" and not axis.limits and 0 < _LOG_FROM_SPREAD * least < greatest
    scale: Spec = {"type": "log"} if axis.kind == "log" or is_wide else {"zero": True}
    scale |= {"domain": axis.limits, "zero": False} if axis.limits else {}
    drawn["axis"] |= {"format": ",~r" if greatest < 10**6 else "~s", "tickCount": 5}
    return drawn | {"type": "quantitative", "scale": scale}


def _layers(series: Series, panel: Panel, x: Spec, y: Spec) -> Iterator[Spec]:
    rows = [_row(point, series.name, panel) for point in series.points]
    for side, channel in (("x", x), ("y", y)):
        is_log = channel["scale"].get("type") == "log"
        ranged = [
            row | {side: row[side] if is_log and bounds.low <= 0 else bounds.low, "end": bounds.high, "tip": None}
            for row, point in zip(rows, series.points, strict=True)
            if (bounds := getattr(point, f"{side}_range")) and point.y is not None
        ]
        if ranged:
            bar = {"type": "rule", "color": series.colour, "opacity": 0.6}
            yield _layer(ranged, bar, {"x": x, "y": y, f"{side}2": {"field": "end"}})
    *lines, last = ({"color": series.colour, "clip": panel.x.kind in _ZOOMING} | mark for mark in _MARKS[series.style])
    for line in lines:  # `order` keeps the points as they are given, since a curve may turn back
        path = [{key: row[key] for key in ("series", "x", "y")} | {"order": n} for n, row in enumerate(rows)]
        yield _layer(path, line, {"x": x, "y": y, "order": {"field": "order"}})
    encoding = {"x": x, "y": y, "tooltip": {"field": "series"}}
    if series.style == "bars":
        encoding["x2"] = {"field": "end"}
    if series.style == "cells":
        encoding["opacity"] = {"field": "shade", "type": "quantitative", "legend": None}
        encoding["opacity"]["scale"] = {"domain": [0, 1], "range": [0.06, 0.65]}
    if lines and len(rows) > _MOST_POINTS_WITH_DOTS:
        last["opacity"] = 0
    yield _layer([row for row in rows if row["y"] is not None], last, encoding)


def _row(point: Point, name: str, panel: Panel) -> Spec:
    values = {panel.x.title: _written(point.x, panel.x), panel.y.title: _written(point.y, panel.y)}
    row = {"series": printable(name), "x": _placed(point.x, panel.x), "y": _placed(point.y, panel.y)}
    if point.x_end is not None:
        row["end"], values[panel.x.title] = _placed(point.x_end, panel.x), None
    if bounds := point.y_range:
        values[panel.y.title] = f"{values[panel.y.title]} ({_number(bounds.low)} to {_number(bounds.high)})"
    return row | {"shade": point.shade, "tip": _tooltip({**point.details, **values})}


def _marker_layers(panel: Panel, x: Spec, y: Spec) -> Iterator[Spec]:
    """Markers that look alike share a layer, since a timeline may have hundreds."""
    alike: dict[tuple[str, bool, str], list[Spec]] = {}
    for marker in panel.markers:
        side = "y" if marker.x is None else "x"
        axis, start, end = getattr(panel, side), getattr(marker, side), getattr(marker, f"{side}_end")
        where = " to ".join(str(_written(value, axis)) for value in (start, end) if value is not None)
        row: Spec = {"series": printable(marker.name), side: _placed(start, axis), "end": _placed(end, axis)}
        row["tip"] = _tooltip({axis.title: where, **marker.details})
        alike.setdefault((side, _is_band(marker), marker.colour), []).append(row)
    for (side, is_band, colour), rows in alike.items():
        mark = {"type": "rect", "opacity": 0.25} if is_band else {"type": "rule", "strokeDash": [5, 3], "size": 2}
        encoding = {side: x if side == "x" else y, "tooltip": {"field": "series"}}
        encoding |= {f"{side}2": {"field": "end"}} if is_band else {}
        yield _layer(rows, mark | {"color": colour, "clip": panel.x.kind in _ZOOMING}, encoding)


def _is_band(marker: Marker) -> bool:
    return marker.x_end is not None or marker.y_end is not None


def _labels(panel: Panel) -> Iterator[Spec]:
    """Of labels that would cover each other, the first is kept."""
    labelled = [(series, point) for series in panel.series for point in series.points if point.label]
    xs, ys = (_positions(panel, side, [getattr(point, side) for _, point in labelled]) for side in "xy")
    taken: list[tuple[float, float]] = []
    for (series, point), left, top in zip(labelled, xs, ys, strict=True):
        width = _LABEL_ROOM * max(1, len(point.label) / 3)
        if series.style == "cells" or all(abs(left - a) > width or abs(top - b) > _LABEL_ROOM for a, b in taken):
            taken.append((left, top))
            label = "\n".join(map(printable, point.label.split("\n")))
            yield _row(point, series.name, panel) | {"label": label, "tip": None}


def _positions(panel: Panel, side: str, values: Sequence[Any]) -> list[float]:
    """About where the values stand along an axis, from 0 to 1."""
    scale = _channel(panel, side)["scale"]
    if getattr(panel, side).kind == "category":
        return [scale["domain"].index(printable(str(value))) / len(scale["domain"]) for value in values]
    is_log = scale.get("type") == "log"
    places = [math.log(max(value, 1e-9)) if is_log else value for value in values]
    extent = max(places, default=0) - (min(places, default=0) if is_log else 0)
    return [place / (extent or 1) for place in places]


def _layer(rows: Sequence[Spec], mark: Spec, encoding: Spec) -> Spec:
    shown = {"filter": "indexof(hidden, datum.series) < 0"}
    return {"data": {"values": rows}, "transform": [shown], "mark": mark, "encoding": encoding}


def _placed(value: Value | None, axis: Axis) -> Value | None:
    if value is None or axis.kind == "category":
        return None if value is None else printable(str(value))
    return round(1000 * float(value)) if axis.kind == "time" else float(f"{value:.9g}")


def _written(value: Value | None, axis: Axis) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return f"{datetime.fromtimestamp(value, UTC):%d %b %H:%M:%S}" if axis.kind == "time" else _number(value)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _tooltip(details: Details) -> list[tuple[str, str]]:
    shown = ((name, value) for name, value in details.items() if value is not None and name)
    return [
        (printable(name), printable(_number(value) if isinstance(value, float) else str(value)))
        for name, value in shown
    ]
