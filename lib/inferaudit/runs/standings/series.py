"""Finds the groups that are one config at several loads."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from inferaudit.engines.settings import role_of, setting_name
from inferaudit.runs.groups.group import Group
from inferaudit.runs.run import Load, Settings
from inferaudit.runs.settings import identity
from inferaudit.split import split_by

_FREE_TEXT = ("name", "label", "tag", "path")
_NUMBER = re.compile(r"([a-z]*)[-_=]?(\d+(?:\.\d+)?|(?<![a-z])inf(?![a-z]))", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class GroupAtLoad:
    group: Group
    load: Load
    config: Settings


@dataclass(frozen=True, eq=False)
class LoadSeries:
    """One config at several request rates or concurrencies."""

    load: Literal["request_rate", "concurrency"]
    key: Settings
    levels: list[GroupAtLoad]
    """From the lowest load to the highest."""


def find_series(rivals: Sequence[Group]) -> list[LoadSeries]:
    return [series for alike in by_config(rivals) for series in _series_of(alike)]


def by_config(rivals: Sequence[Group]) -> list[list[GroupAtLoad]]:
    """Return the groups of each config, at whatever loads it ran."""
    loads = {group: load for group in rivals if (load := _load_of(group))}
    loads_of_text = defaultdict(set)
    for group, load in loads.items():
        for key in _FREE_TEXT:
            loads_of_text[key, group.key.get(key)].add(load)
    levels = []
    for group, load in loads.items():
        config = _config(group)
        # A name that is the same at several loads does not hold the load, whatever numbers are in it.
        config |= {
            key: _without_load(text, load)
            for key in _FREE_TEXT
            if isinstance(text := config.get(key), str) and len(loads_of_text[key, text]) == 1
        }
        levels.append(GroupAtLoad(group, load, config))
    return split_by(levels, lambda level: (*level.config, identity(level.config, level.config)))


def _load_of(group: Group) -> Load | None:
    """Return None for a group that has no one load: `--by` may pool loads, and a ramp or a trace has many."""
    first, *others = {run.load for run in group.runs}
    settings = group.runs[0].settings
    return None if others or settings.get("ramp_up_strategy") or settings.get("request_rate") == "trace" else first


def _config(group: Group) -> Settings:
    return {
        key: value
        for key, value in group.key.items()
        # People give a higher load more requests or a new seed. That does not make it another config.
        if value is not None and role_of(key) not in ("load", "run_length")
        # One GuideLLM sweep runs these strategies in turn.
        if not (key == "strategy" and value in ("synchronous", "throughput", "constant"))
    }


def _without_load(text: str, load: Load) -> str:
    """Make the names `new-qps4` and `new-qps8` equal. The 4 of `tp4` is another setting's, and stays."""
    for match in reversed(list(_NUMBER.finditer(text))):
        if float(match[2]) in load and role_of(match[1]) in ("load", "unknown"):
            return f"{text[: match.start(2)]}*{text[match.end() :]}"
    return text


def _series_of(levels: Sequence[GroupAtLoad]) -> list[LoadSeries]:
    """Vary the rate under one concurrency limit, then the concurrency at one rate, then both together."""
    by_cap = split_by(levels, lambda level: level.load.concurrency)
    by_rate = [alike for alike in by_cap if len({level.load.rate for level in alike}) > 1]
    placed = {level for alike in by_rate for level in alike}
    unplaced = [level for level in levels if level not in placed or level.load.rate == math.inf]
    by_concurrency = [
        alike
        for alike in split_by(unplaced, lambda level: level.load.rate)
        if len({level.load.concurrency for level in alike}) > 1 and not placed.issuperset(alike)
    ]
    placed.update(level for alike in by_concurrency for level in alike)
    rest = _in_order(level for level in levels if level not in placed)
    caps = [level.load.concurrency for level in rest]
    together = [rest] if len({level.load.rate for level in rest}) > 1 and caps == sorted(caps) else []
    return [
        *(LoadSeries("request_rate", _key(alike, "concurrency"), _in_order(alike)) for alike in by_rate),
        *(LoadSeries("concurrency", _key(alike, "request_rate"), _in_order(alike)) for alike in by_concurrency),
        *(LoadSeries("request_rate", alike[0].config, alike) for alike in together),
    ]


def _key(levels: Sequence[GroupAtLoad], fixed: str) -> Settings:
    stated = levels[0].group.key.items()
    return levels[0].config | {key: value for key, value in stated if setting_name(key) == fixed and value is not None}


def _in_order(levels: Iterable[GroupAtLoad]) -> list[GroupAtLoad]:
    return sorted(levels, key=lambda level: level.load)
