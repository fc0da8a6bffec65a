"""Short names for groups, made of the settings in which they differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from inferaudit.benchmarks.setting_names import setting_name
from inferaudit.compare.report import Group, Workload, shown
from inferaudit.compare.runs import identity, label
from inferaudit.compare.workloads import LENGTH_KEYS
from inferaudit.redaction import is_digest

_WIDTH = 50
_FIRST = ("name", "date", "tag", "model", "format", "mns", "mbbt", "request_rate", "concurrency")


def name_groups(groups: Sequence[Group], workloads: Sequence[Workload]) -> None:
    rivals = defaultdict(list)
    for group in groups:
        rivals[group.workload].append(group)
    for workload in workloads:
        own = rivals[workload.number]
        keys = sorted(_differing(own, list(own[0].key)), key=lambda key: _preference(key, own))
        keys = [key for key in keys if key not in LENGTH_KEYS.values()] or keys
        if len(groups) == 1:
            keys = list(own[0].key)
        names = [label({key: value for key, value in group.key.items() if key in keys}) for group in own]
        if len(set(names)) < len(own) or max(map(len, names)) > _WIDTH:
            names = _shortest_names(own, keys + [key for key in own[0].key if key not in keys])
        for group, name in zip(own, names, strict=True):
            if len(workloads) == 1:
                group.name = name
            else:
                group.name = f"{workload.name}: {name}" if own[1:] else workload.name


def _differing(groups: Sequence[Group], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if len({identity(group.key, [key]) for group in groups}) > 1]


def _preference(key: str, groups: Sequence[Group]) -> tuple[bool, int, int]:
    """Prefer what a reader can read, then what people sweep, then short keys."""
    hidden = any(is_digest(shown(group.key[key])) for group in groups)
    return hidden, _FIRST.index(name) if (name := setting_name(key)) in _FIRST else len(_FIRST), len(key)


def _shortest_names(groups: Sequence[Group], keys: Sequence[str]) -> list[str]:
    """Take keys in turn, and name one only where it tells a group from others that still share its name."""
    parts: dict[str, list[str]] = {group.label: [] for group in groups}
    alike = [list(groups)]
    for key in keys:
        apart = []
        for same in alike:
            by_value = defaultdict(list)
            for group in same:
                by_value[identity(group.key, [key])].append(group)
            for group in same if len(by_value) > 1 else ():
                value = group.key[key]
                parts[group.label].append(f"no {key}" if value is None else f"{key}={shown(value)}")
            apart += [still for still in by_value.values() if still[1:]]
        alike = apart
    # A missing setting is worth naming only where nothing else is.
    names = [", ".join([p for p in own if not p.startswith("no ")] or own[:1]) for own in parts.values()]
    return names if len(set(names)) == len(names) else [", ".join(own) for own in parts.values()]
