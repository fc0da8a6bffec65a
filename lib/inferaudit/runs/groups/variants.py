"""Keeps apart the runs that no known setting does. Runs are repeats only if nothing that describes them differs."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from statistics import median

from inferaudit.engines.settings import role_of
from inferaudit.results.parameters import Parameter
from inferaudit.runs.groups.group import MISLEADING
from inferaudit.runs.groups.known_words import deployment_words
from inferaudit.runs.groups.name_words import distinguishing_words
from inferaudit.runs.groups.named_settings import path_parts
from inferaudit.runs.run import Load, Run
from inferaudit.runs.settings import add_setting, identity, varying
from inferaudit.split import grouped, split_by

VARIANT = "variant"
_TITLES = ("heading", "caption")
_ID_KEY = re.compile(r"(.*\.)?((run|job|test|benchmark|experiment|result)_)?(id|uuid|hash|index|idx|no|number)")
# How far the medians of two names may differ, if they are to be one config.
_AGREEMENT = {"output_throughput": 1.05, "request_throughput": 1.05, "tpot_p50_ms": 1.1}
_CACHE_AGREEMENT = 1.02

Values = Mapping[Run, Parameter]


def add_variants(runs: Sequence[Run]) -> None:
    """Add to the runs' settings the columns, names and servers that tell their configs apart, and no others."""
    columns = _unused_columns(runs)
    texts = {key: cells for key, cells in columns.items() if any(isinstance(cell, str) for cell in cells.values())}
    for key, cells in texts.items():
        _add_name(runs, key, _cells_as_names(cells))
    _add_name(runs, VARIANT, _overruled(runs, authors_names(runs)))
    for key in (key for key in columns if key not in texts):
        _add_if_needed(runs, key, columns[key], _is_setting)
    _add_if_needed(runs, "server", {run: server_of(run) for run in runs}, _has_several)


def server_of(run: Run) -> str | None:
    """Return a digest of all the arguments of a run's server, if its log or its command has them."""
    return (run.server and run.server.setup.arguments_digest) or run.server_id


def _unused_columns(runs: Sequence[Run]) -> dict[str, dict[Run, Parameter]]:
    """Return the described keys that differ. Those with few values come first: they are the likeliest settings."""
    columns = defaultdict[str, dict[Run, Parameter]](dict)
    for run in runs:
        for key, value in run.described.items():
            if key not in run.settings and key not in _TITLES and role_of(key) == "unknown":
                columns[key][run] = value
    counts = {key: len({values.get(run) for run in runs}) for key, values in columns.items()}
    keys = [key for key in columns if counts[key] > 1 and not _ID_KEY.fullmatch(key)]
    return {key: columns[key] for key in sorted(keys, key=lambda key: (counts[key], key))}


def _cells_as_names(cells: Values) -> dict[Run, str]:
    """Keep a column's whole cells, unless they also hold a load, a date or a repeat's number."""
    words = distinguishing_words({run: [str(cell)] for run, cell in cells.items()}, with_settings=True)
    is_whole = len(set(words.values())) == len(set(cells.values()))
    return {run: str(cell) for run, cell in cells.items()} if is_whole else words


def authors_names(runs: Sequence[Run], *, with_settings: bool = False) -> dict[Run, str]:
    """Return the words of each run's path and titles that set it apart."""
    names, paths = dict[Run, str](), path_parts(runs)
    for named in split_by(runs, lambda run: run.name):
        titles = ({run: str(run.described.get(key, "")).split(" / ") for run in named} for key in _TITLES)
        kinds = [
            distinguishing_words(kind, with_settings=with_settings)
            for kind in ({run: paths[run] for run in named}, *titles)
        ]
        names |= {run: ": ".join(filter(None, (words[run] for words in kinds))) for run in named}
    return names


def _overruled(runs: Sequence[Run], names: dict[Run, str]) -> dict[Run, str]:
    """Reduce the names to their GPUs, engines and precisions, if the user's labels name the configs or repeats."""
    labelled = {key for run in runs for key, origin in run.sources.items() if origin == "label"}
    naming = {key for key in labelled if role_of(key) in ("unknown", "hardware")} - {"gpus", "price_per_hour"}
    if any(role_of(key) == "repetition" for key in labelled) or naming & {*varying(runs)}:
        return {run: deployment_words(name) for run, name in names.items()}
    return names


def _configs(runs: Sequence[Run]) -> list[list[Run]]:
    """Split the runs by their settings so far, whatever their load."""
    keys = [key for key in varying(runs) if role_of(key) not in ("load", "run_length")]
    return split_by(runs, lambda run: identity(run.settings, keys))


def _add_name(runs: Sequence[Run], key: str, given: Mapping[Run, str]) -> None:
    """Add names as a setting: whole where they tell runs apart, and elsewhere only their GPU, engine and precision."""
    if len({given.get(run) for run in runs}) < 2 or any(run.sources.get(key) == "label" for run in runs):
        return
    configs, names = _configs(runs), {run: given.get(run, "") for run in runs}
    # Where every server had the same arguments, the author changed something else, and the names say what.
    if len({server_of(run) for run in runs} - {None}) > 1:
        servers = {name: set(map(server_of, named)) for name, named in grouped(runs, names.__getitem__).items()}
        for alike in configs:
            names |= _one_name_for_each_server(alike, names, servers)
    known = {run: deployment_words(name, only_hardware=bool(server_of(run))) for run, name in names.items()}
    needed = {
        names[run]
        for alike in configs
        for part in split_by(alike, known.__getitem__)
        if _names_configs(part, names)
        for run in part
    }
    values = {run: name if name in needed else known[run] for run, name in names.items()}
    if key != VARIANT and len(set(values.values())) > 1:
        values = names  # a column that matters at all is kept as written
    if len(set(values.values())) > 1:
        for run in (run for run in runs if values[run]):
            add_setting(run, key, values[run], "description" if key != VARIANT else "name")


def _names_configs(runs: Sequence[Run], values: Values) -> bool:
    """Whether the values name configs. Those that go one to one with the loads, such as `light`, name loads."""
    names = {values.get(run) for run in runs}
    pairs, loads = {(values.get(run), load_of(run)) for run in runs}, set(map(load_of, runs))
    return len(names) > 1 and not len(names) == len(pairs) == len(loads)


def load_of(run: Run) -> Hashable:
    return run.load, run.settings.get("requests_in_flight")


def _one_name_for_each_server(
    runs: Sequence[Run], names: Mapping[Run, str], servers: Mapping[str, set[str | None]]
) -> dict[Run, str]:
    """Two names are one config if their servers had the same arguments and hardware, and their figures agree.

    Names that were each tried with several `servers` stand for something else, such as a build or a variable.
    """
    merged: dict[Run, str] = {}
    for same in split_by(runs, lambda run: (server_of(run), deployment_words(names[run], only_hardware=True))):
        by_name = grouped(same, names.__getitem__)
        crossed = [
            load for name, named in by_name.items() if len(servers[name]) > 1 for load in set(map(load_of, named))
        ]
        if server_of(same[0]) and len(crossed) == len(set(crossed)) and _agree(list(by_name.values())):
            merged |= dict.fromkeys(same, min(by_name, key=lambda name: (len(name), name)))
    return merged


def _agree(sets: Sequence[Sequence[Run]]) -> bool:
    """Whether sets of runs have about the same KV cache, and the same figures at each load."""
    caches = [size for runs in sets for run in runs if run.server and (size := run.server.setup.kv_tokens)]
    medians = defaultdict[tuple[Load, str], list[float]](list)
    for runs in sets:
        sound = (run for run in runs if not run.is_broken and not run.has_finding(*MISLEADING))
        for load, repeats in grouped(sound, lambda run: run.load).items():
            for figure in _AGREEMENT:
                if values := [run.figures[figure] for run in repeats if figure in run.figures]:
                    medians[load, figure].append(median(values))
    return max(caches, default=0) <= _CACHE_AGREEMENT * min(caches, default=math.inf) and all(
        max(values) <= _AGREEMENT[figure] * min(values) for (_, figure), values in medians.items()
    )


def _add_if_needed(
    runs: Sequence[Run], key: str, values: Values, splits: Callable[[Sequence[Run], Values], bool]
) -> None:
    if len(set(values.values())) > 1 and any(splits(alike, values) for alike in _configs(runs)):
        for run, value in values.items():
            add_setting(run, key, value, "description")


def _is_setting(runs: Sequence[Run], values: Values) -> bool:
    """Whether a numeric column is a setting, and not an outcome.

    It is one if each value occurs at several loads, or if runs at one load differ in it and are not numbered repeats.
    """
    by_value = split_by(runs, values.get)
    if len(by_value) > 1 and all(len(set(map(load_of, same))) > 1 for same in by_value):
        return True
    return any(
        _has_several(repeats, values) and len({run.repetition for run in repeats} - {None}) < len(repeats)
        for repeats in split_by(runs, load_of)
    )


def _has_several(runs: Sequence[Run], values: Values) -> bool:
    return len({values.get(run) for run in runs} - {None}) > 1
