"""Short names for workloads, groups and curves, made of the settings in which they differ."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from inferaudit.engines.settings import setting_name
from inferaudit.redaction import holds_digest
from inferaudit.results.parameters import Parameter
from inferaudit.runs.groups.group import Group
from inferaudit.runs.groups.variants import VARIANT, authors_names, load_of
from inferaudit.runs.groups.workloads import LENGTH_KEYS
from inferaudit.runs.report import Workload
from inferaudit.runs.run import Run
from inferaudit.runs.settings import identity, label, shown
from inferaudit.runs.standings.series import GroupAtLoad, by_config
from inferaudit.split import split_by
from inferaudit.text import shortened

Settings = Mapping[str, Parameter]

LOADS = {"request_rate": "{} req/s", "concurrency": "concurrency {}", "requests_in_flight": "{} in flight"}
_WIDTH = 50
# These follow from other settings, so they name a group only if nothing else does.
_DERIVED = (*LENGTH_KEYS.values(), "price_per_hour")
_FIRST = ("name", VARIANT, "engine", "date", "tag", "model", "format", "mns", "mbbt", "request_rate", "concurrency")


def load_name(load: dict[str, float]) -> str:
    return ", ".join(LOADS[name].format(f"{value:g}") for name, value in load.items()) or "no stated load"


def name_workloads(workloads: Sequence[Workload]) -> None:
    for workload in workloads:
        lengths = (workload.input_tokens_per_request, workload.output_tokens_per_request)
        tokens = " ".join(f"{n:.0f} {side}" for n, side in zip(lengths, ("in", "out"), strict=True) if n is not None)
        model = shortened(workload.model.rpartition("/")[2], 40) if workload.model else ""
        workload.name = ", ".join(filter(None, (model, tokens)))
    for alike in split_by(workloads, lambda workload: workload.name):
        for workload, name in zip(alike, shortest_names([workload.settings for workload in alike]), strict=True):
            workload.name = ", ".join(filter(None, (workload.name, name))) or "unknown workload"
    uses = Counter(workload.name for workload in workloads)
    for workload in workloads:
        if uses[workload.name] > 1:
            workload.name += f" ({workload.number})"


def name_groups(groups: Sequence[Group], workloads: Sequence[Workload]) -> None:
    """Name each group by its config and, where they differ, its workload and its load."""
    for rivals in split_by(groups, lambda group: group.workload):
        names = _names_by_config(rivals) or _names([group.key for group in rivals])
        if len(groups) == 1:  # nothing differs, so all its settings name it
            key = groups[0].key
            names = _full_names([key], list(key)) or ["" if key else label(key)]
        workload = workloads[rivals[0].workload - 1]
        for group, name in zip(rivals, names, strict=True):
            if len(workloads) == 1:
                group.name = name
            else:
                group.name = f"{workload.name}: {name}" if len(rivals) > 1 else workload.name


def _names_by_config(rivals: Sequence[Group]) -> list[str] | None:
    """Set each group's `config_name`, and return it with the load. None if that does not tell the groups apart."""
    configs = by_config(rivals)
    loads = {}
    for levels, name in zip(configs, _config_names(configs), strict=True):
        for level in levels:
            level.group.config_name = name
            loads[level.group] = {key: value for key, value in level.group.key.items() if _is_load(key, value, level)}
    if len(loads) < len(rivals):  # a ramp, or a group that pools loads
        return None
    names = joined_names([group.config_name for group in rivals], [loads[group] for group in rivals])
    return names if len(set(names)) == len(names) else None


def _is_load(key: str, value: Parameter, level: GroupAtLoad) -> bool:
    return value is not None and key not in level.config


def joined_names(config_names: Sequence[str], loads: Sequence[Settings]) -> list[str]:
    """Follow each config's name with the load, if the loads differ."""
    keys = sorted({key for load in loads for key in load})
    distinct = {identity(load, keys): load for load in loads}
    load_names = dict(zip(distinct, _names(list(distinct.values())), strict=True))
    return [
        ", ".join(filter(None, (name, load_names[identity(load, keys)])))
        for name, load in zip(config_names, loads, strict=True)
    ]


def _config_names(configs: Sequence[Sequence[GroupAtLoad]]) -> list[str]:
    """Name one workload's configs by their settings if those are few and known, or else in the author's words."""
    settings = [levels[0].config for levels in configs]
    keys = _differing_keys(settings)
    by_settings = None if VARIANT in keys else _full_names(settings, keys)
    return by_settings or _in_authors_words(configs) or _names(settings)


def _names(settings: Sequence[Settings]) -> list[str]:
    """Name each item by all the settings that differ or, if that is long, by just enough. A single one has no name."""
    return _full_names(settings, _differing_keys(settings)) or shortest_names(settings)


def _full_names(settings: Sequence[Settings], keys: Sequence[str]) -> list[str] | None:
    """Name each item by all of `keys`. None if there are no keys, or the names would be long or alike."""
    keys = [key for key in keys if key not in _DERIVED] or keys
    names = [_full_name({key: item.get(key) for key in (*item, *keys) if key in keys}) for item in settings]
    return names if keys and len(set(names)) == len(names) and max(map(len, names)) <= _WIDTH else None


def _full_name(settings: Settings) -> str:
    parts = [_name_part(key, value) for key, value in settings.items() if value is not None]
    return ", ".join(parts) or label(settings)


def _name_part(key: str, value: Parameter) -> str:
    if value is None:
        return f"no {key}"
    return shown(value) if key == VARIANT else f"{key}={shown(value)}"


def _in_authors_words(configs: Sequence[Sequence[GroupAtLoad]]) -> list[str] | None:
    """Name the configs of one workload by the words in their paths and titles. None if those do not tell them apart."""
    runs_by_config = [[run for level in levels for run in level.group.runs] for levels in configs]
    all_runs = [run for runs in runs_by_config for run in runs]
    if len(configs) < 2 or len(set(authors_names(all_runs).values())) < 2:
        return None
    words = authors_names(all_runs, with_settings=True)
    users = defaultdict[tuple[str, Hashable], set[int]](set)
    for place, runs in enumerate(runs_by_config):
        for run in runs:
            users[words[run], load_of(run)].add(place)
    shared = {name for (name, _), places in users.items() if len(places) > 1}

    def with_name(settings: Settings, runs: Sequence[Run]) -> Settings:
        readable = filter(_is_readable, {words[run] for run in runs} - shared)
        name = max(readable, key=lambda name: (len(name), name), default=None)
        return {**settings, VARIANT: name} if name else settings

    named = [with_name(levels[0].config, runs) for levels, runs in zip(configs, runs_by_config, strict=True)]
    is_distinct = len({identity(settings, settings) for settings in named}) == len(named)
    return shortest_names(named) if is_distinct else None


def _is_readable(name: str) -> bool:
    return len(name) <= _WIDTH and any(map(str.isalpha, name)) and not holds_digest(name)


def shortest_names(settings: Sequence[Settings]) -> list[str]:
    """Name each item by just enough of its settings to tell it from the others. A single item's name is empty."""
    parts: list[list[str]] = [[] for _ in settings]
    alike = [list(range(len(settings)))]
    for key in _differing_keys(settings):
        values, still_alike = [identity(item, [key]) for item in settings], []
        for same in alike:
            by_value = split_by(same, values.__getitem__)
            for index in same if len(by_value) > 1 else ():
                parts[index].append(_name_part(key, settings[index].get(key)))
            still_alike += [indexes for indexes in by_value if len(indexes) > 1]
        alike = still_alike
    # A missing setting is worth naming only where nothing else is.
    names = [", ".join([part for part in words if not part.startswith("no ")] or words[:1]) for words in parts]
    return names if len(set(names)) == len(names) else [", ".join(words) for words in parts]


def _differing_keys(settings: Sequence[Settings]) -> list[str]:
    """Return the keys whose values differ: first those that are no digests, then those that people sweep."""

    def rank(key: str) -> tuple[bool, bool, int, int]:
        is_hidden, name = any(holds_digest(shown(item.get(key))) for item in settings), setting_name(key)
        return key in LENGTH_KEYS.values(), is_hidden, _FIRST.index(name) if name in _FIRST else len(_FIRST), len(key)

    keys = dict.fromkeys(key for item in settings for key in item)
    return sorted((key for key in keys if len({identity(item, [key]) for item in settings}) > 1), key=rank)
