"""How settings and predicted figures are written, in tables and in plots."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from inferaudit.predict.model.measured import LENGTH_KEYS
from inferaudit.predict.report import Figure, PredictReport, Settings

SETTINGS = {
    "rate": "Rate",
    "concurrency": "Concurrency",
    "requests": "Requests",
    "mns": "MNS",
    "mbbt": "MBBT",
    "kv_tokens": "KV tokens",
    "input_len": "Input length",
    "output_len": "Output length",
}
_NAMED_POINTS = 3
_WITHOUT_VALUE = {"rate": "inf", "concurrency": "none", "kv_tokens": "unknown"} | dict.fromkeys(
    LENGTH_KEYS, "as measured"
)


def setting_value(settings: Settings, key: str) -> str:
    value = getattr(settings, key)
    return _WITHOUT_VALUE[key] if value is None else f"{value:.4g}" if key == "rate" else str(value)


def describe(settings: Settings, keys: Iterable[str]) -> str:
    """Return words such as "rate 6, MNS 64"."""
    names = {key: name if name[1].isupper() else name.lower() for key, name in SETTINGS.items()}
    return ", ".join(f"{names[key]} {setting_value(settings, key)}" for key in keys)


def some_of(points: Sequence[Settings], keys: Sequence[str]) -> str:
    """Name a few points, or count many."""
    if len(points) > _NAMED_POINTS:
        return f"{len(points):,} points, such as {describe(points[0], keys)}"
    return " and at ".join(describe(point, keys) for point in points)


def varying(settings: Sequence[Settings]) -> list[str]:
    return [key for key in SETTINGS if len({getattr(point, key) for point in settings}) > 1]


def load_order(settings: Settings) -> tuple[float, float]:
    """A key that sorts from the lowest load to the highest."""
    return settings.rate or math.inf, settings.concurrency or math.inf


def point_keys(report: PredictReport) -> list[str]:
    """Return the settings that tell the points apart. A search's count of requests only follows its rate."""
    settings = [point.settings for point in report.points]
    keys = varying(settings)
    others = [key for key in keys if key != "requests"]
    return others if len({describe(point, others) for point in settings}) == len(settings) else keys


def figure_name(name: str) -> tuple[str, str]:
    """Return a figure's name and its unit."""
    if name.endswith("_ms"):
        latency, statistic, _ = name.split("_")
        return f"{latency.upper()} {statistic}", "ms"
    return ("Output", "tok/s") if name == "output_throughput" else (name.capitalize(), "req/s")


def number(value: float) -> str:
    """Three significant digits, which is more than a prediction has."""
    return f"{float(f'{value:.3g}'):,.10g}"


def span(figure: Figure | None) -> str | None:
    return f"~{number(ends.low)} to {number(ends.high)}" if figure and (ends := figure.interval) else None


def estimate(figure: Figure | None) -> str:
    return "withheld" if figure is None or figure.value is None else f"~{number(figure.value)}"


def predicted(figure: Figure | None) -> str:
    if figure is None or figure.value is None:
        return "withheld"
    ends = figure.interval
    return f"~{number(figure.value)}" + (f" ({number(ends.low)} to {number(ends.high)})" if ends else "")
