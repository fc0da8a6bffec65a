"""Sort series by the engine that they describe."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from inferaudit.telemetry.metrics.names import SCRAPED, EngineName, Measure
from inferaudit.telemetry.metrics.series import TimeSeries

# These labels split one engine's metric into parts.
_PARTS = ("reason", "mode", "priority", "position")
_RANKS = ("engine", "dp_rank")
# Only these labels reach an output, because others may hold anything.
_SHOWN = ("instance", "pod", "endpoint_url", "model_name", "engine_type", "tp_rank", "pp_rank", "ReplicaId", "legend")
_PLAIN = re.compile(r"[\w./:\[\] -]{1,120}")


@dataclass
class EngineSeries:
    engine: EngineName
    labels: dict[str, str]
    series: dict[Measure, list[TimeSeries]] = field(default_factory=dict)
    worker: str = ""
    """Tells it from the other engines of the same rank."""

    @property
    def rank(self) -> int:
        ranks = (self.labels.get(key, "") for key in _RANKS)
        return next((int(rank) for rank in ranks if re.fullmatch("[0-9]{1,9}", rank)), 0)

    def shown(self, label: str) -> str | None:
        """Return a label's value if it is plain text. An address loses its scheme, credentials and query."""
        value = self.labels.get(label, "")
        if "://" in value:
            value = value.partition("://")[2].rpartition("@")[2].partition("/")[0].partition("?")[0]
        return value if _PLAIN.fullmatch(value) else None


def by_engine(series: Iterable[TimeSeries], main: tuple[Measure, ...] = ("waiting",)) -> list[EngineSeries]:
    """Each set of labels on a `main` measure is one engine. Other metrics go to the engines that share their labels."""
    grouped: dict[tuple[EngineName, frozenset[tuple[str, str]]], EngineSeries] = {}
    for metric in series:
        if metric.name in SCRAPED and not metric.labels.get("priority"):  # the total has an empty priority
            engine, measure = SCRAPED[metric.name]
            labels = {key: value for key, value in metric.labels.items() if key not in _PARTS}
            group = grouped.setdefault((engine, frozenset(labels.items())), EngineSeries(engine, labels))
            group.series.setdefault(measure, []).append(metric)
    engines = [group for group in grouped.values() if group.series.keys() & main]
    for group in grouped.values():
        if not group.series.keys() & main:
            _attach(group, engines)
    _name(engines)
    return engines


def _attach(other: EngineSeries, engines: list[EngineSeries]) -> None:
    """Add metrics with other labels. A setting may hold for many engines, but a measurement is one engine's."""
    fitting = [
        engine
        for engine in engines
        if engine.engine == other.engine
        and all(other.labels.get(key, value) == value for key, value in engine.labels.items())
    ]
    for measure, series in other.series.items():
        if len(fitting) == 1 or measure in ("cache_config", "kv_tokens"):
            for engine in fitting:
                engine.series.setdefault(measure, series)


def _name(engines: list[EngineSeries]) -> None:
    differing = [label for label in _SHOWN if len({engine.shown(label) for engine in engines}) > 1]
    for engine in engines:
        values = ((label, engine.shown(label)) for label in differing)
        engine.worker = ", ".join(f"{k} {v}" if k.endswith("_rank") else v for k, v in values if v)
    counts = Counter((engine.worker, engine.rank) for engine in engines)
    numbers: dict[tuple[str, int], int] = defaultdict(int)
    for engine in engines:
        if counts[key := (engine.worker, engine.rank)] > 1:
            numbers[key] += 1
            engine.worker = f"{engine.worker}, server {numbers[key]}".removeprefix(", ")
