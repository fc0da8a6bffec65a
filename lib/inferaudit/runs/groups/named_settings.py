"""The loads, lengths and models that only the names of files and folders state."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from inferaudit.engines.settings import setting_name
from inferaudit.results.parameters import Parameter
from inferaudit.runs.groups.known_words import model_in, whole_model
from inferaudit.runs.groups.name_words import label_of, pieces_of
from inferaudit.runs.run import Run
from inferaudit.runs.settings import add_setting, stated
from inferaudit.split import split_by

_SUFFIXES = re.compile(r"(\.(jsonl?|ndjson|csv|tsv|txt|log|out|md|parquet|gz|zst|bz2|xz))+$", re.IGNORECASE)
_NAMED = ("request_rate", "concurrency", "isl", "osl", "tp", "pp", "dp")
_OTHER_RATE = re.compile(r"(hit|accept\w*|error|drop|learning)[-_ ]?rate", re.IGNORECASE)
# `c1` to `c4` may be four configs. A sweep of concurrency goes further.
_LEAST_TOP_CONCURRENCY = 8


def path_parts(runs: Sequence[Run]) -> dict[Run, list[str]]:
    """Return each run's folders and its file's stem, without the folders that all runs of its `name` share."""
    parts = {}
    for named in split_by(runs, lambda run: run.name):
        folders = {run.path: os.path.dirname(run.path).split("/") for run in named}
        levels = zip(*folders.values(), strict=False)
        shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
        for run in named:
            parts[run] = [*folders[run.path][shared:], _SUFFIXES.sub("", os.path.basename(run.path))]
    return parts


def add_named_settings(runs: Sequence[Run]) -> None:
    """Give each run what its path states and it lacks, if the paths differ in it."""
    in_paths = defaultdict[str, dict[Run, Parameter]](dict)
    for run, parts in path_parts(runs).items():
        for part in parts:
            for name, value in _settings_in(part):
                in_paths[name][run] = value
    models = {str(model) for run in runs if (model := run.settings["model"])}
    wholes = {named: whole_model(str(named), models) for named in set(in_paths["model"].values())}
    in_paths["model"] = {run: wholes[named] for run, named in in_paths["model"].items()}
    for name, tokens in (("isl", "input_tokens"), ("osl", "output_tokens")):  # measured lengths say more
        in_paths[name] = {run: value for run, value in in_paths[name].items() if not getattr(run.summary, tokens)}
    as_concurrency = in_paths.pop("c", {})
    if max(map(float, map(str, as_concurrency.values())), default=0) >= _LEAST_TOP_CONCURRENCY:
        unloaded = {run: value for run, value in as_concurrency.items() if run.load.rate == math.inf}
        in_paths["concurrency"] = unloaded | in_paths["concurrency"]
    for name, values in in_paths.items():
        if len({values.get(run) for run in runs}) > 1:
            key = next((key for run in runs for key in run.sources if setting_name(key) == name), name)
            for run, value in values.items():
                # A config file may hold the default of a whole sweep.
                if not (known := stated(run, name)) or known[1] == "description":
                    add_setting(run, key, value, "path")


def _settings_in(part: str) -> Iterator[tuple[str, Parameter]]:
    pieces = pieces_of(_OTHER_RATE.sub("", part))
    for place, piece in enumerate(pieces):
        if any(piece.values) and (name := setting_name(label_of(pieces, place))) in (*_NAMED, "c"):
            yield name, int(value) if (value := piece.values[0]).is_integer() else value
    if model := model_in(part):
        yield "model", model
