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
from inferaudit.runs.settings import identity, label, shown
from inferaudit.split import split_by
from inferaudit.text import shortened

Settings = Mapping[str, Parameter]

LOADS = {"request_rate": "{} req/s", "concurrency": "concurrency {}", "requests_in_flight": "{} in flight"}
_WIDTH = 50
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
    """Name each group by all the settings that differ within its workload or, if that is long, by just enough."""
    for rivals in split_by(groups, lambda group: group.workload):
        settings = [group.key for group in rivals]
        keys = _differing_keys(settings) if len(groups) > 1 else list(settings[0])
        keys = [key for key in keys if key not in LENGTH_KEYS.values()] or keys
        names = [label({key: value for key, value in item.items() if key in keys}) for item in settings]
        if len(set(names)) < len(names) or max(map(len, names)) > _WIDTH:
            names = shortest_names(settings)
        workload = workloads[rivals[0].workload - 1]
        for group, name in zip(rivals, names, strict=True):
            if len(workloads) == 1:
                group.name = name
            else:
                group.name = f"{workload.name}: {name}" if len(rivals) > 1 else workload.name


def config_names(configs: Sequence[tuple[Settings, Sequence[Group]]]) -> list[str]:
    """Name the configs of one workload: in the author's words if a path or a title has any, and else by settings."""
    runs = [run for _, groups in configs for group in groups for run in group.runs]
    if len(configs) < 2 or len(set(authors_names(runs).values())) < 2:
        return shortest_names([settings for settings, _ in configs])
    words = authors_names(runs, with_settings=True)
    users = defaultdict[tuple[str, Hashable], set[int]](set)
    for place, (_, groups) in enumerate(configs):
        for run in (run for group in groups for run in group.runs):
            users[words[run], load_of(run)].add(place)
    shared = {name for (name, _), places in users.items() if len(places) > 1}

    def with_name(settings: Settings, groups: Sequence[Group]) -> Settings:
        names = {words[run] for group in groups for run in group.runs} - shared
        readable = (name for name in names if _is_readable(name))
        name = max(readable, key=lambda name: (len(name), name), default=None)
        return {**settings, VARIANT: name} if name else settings

    named = [with_name(*config) for config in configs]
    is_distinct = len({identity(settings, settings) for settings in named}) == len(named)
    return shortest_names(named if is_distinct else [settings for settings, _ in configs])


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
                value = settings[index].get(key)
                parts[index].append(
                    f"no {key}" if value is None else shown(value) if key == VARIANT else f"{key}={shown(value)}"
                )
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
