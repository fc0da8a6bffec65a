"""Which runs served the same model the same kind of requests. Only those are rivals."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, TypeVar

from inferaudit.engines.settings import role_of
from inferaudit.runs.groups.group import Group
from inferaudit.runs.groups.known_words import base_model
from inferaudit.runs.groups.repetitions import numbers_of
from inferaudit.runs.report import Workload
from inferaudit.runs.run import Load, Run
from inferaudit.runs.settings import identity, varying
from inferaudit.split import split_by

Item = TypeVar("Item")

LENGTH_KEYS = {"input": "prompt_tokens", "output": "answer_tokens"}
"""The settings that we derive from measured lengths."""
# Mean lengths within the first factor are one workload, and beyond the second are two. Between, sample size decides.
_LEAST_FACTOR, _SURE_FACTOR = 1.2, 1.9
_MANY_REQUESTS = 30


class _Length(NamedTuple):
    tokens: float
    requests: int
    """How many the mean rests on. 1 where failures may have taken the long or the short ones."""
    place: int


def add_length_settings(runs: Sequence[Run]) -> None:
    """Give runs `prompt_tokens` or `answer_tokens`, if only their lengths tell apart runs that look like repeats."""
    for side, key in LENGTH_KEYS.items():
        if any(key in run.settings for run in runs):
            continue
        # Ignore `name`: one build may have run only one of the workloads.
        keys = [other for other in varying(runs) if other != "name"]
        alike = split_by(runs, lambda run, keys=keys: identity(run.settings, keys))  # type: ignore[misc]
        if not any(_holds_several_workloads(bucket, side) for bucket in alike if len(bucket) > 1):
            continue
        for of_model in split_by(runs, lambda run: base_model(run.settings["model"])):
            for members in _by_length(of_model, lambda run: [run], side):
                if (tokens := mean_length(members, side)) is not None:
                    for run in members:
                        run.settings[key] = round(tokens)


def add_requests_in_flight(runs: Sequence[Run]) -> None:
    """Where a table states no load, tell its loads apart by Little's law: the rate times the mean latency."""
    in_flight = {
        run: rate * latency / 1000
        for run in runs
        if run.load == Load() and run.summary.traits.is_users_table
        if (rate := run.figures.get("request_throughput")) and (latency := run.figures.get("e2e_mean_ms"))
    }
    order = sorted(in_flight, key=in_flight.__getitem__)
    cuts = [n for n, (low, high) in enumerate(pairwise(order), 1) if in_flight[high] > _SURE_FACTOR * in_flight[low]]
    for start, end in pairwise([0, *cuts, len(order)]) if cuts else ():
        for run in order[start:end]:
            run.settings["requests_in_flight"] = max(1, round(in_flight[order[end - 1]]))


def _holds_several_workloads(runs: Sequence[Run], side: str) -> bool:
    """Whether the runs' lengths form several clusters, unless they are numbered repeats, whose prompts may differ."""
    are_numbered = len(set(numbers_of(runs) or ())) == len(runs)
    return not are_numbered and len(_by_length(runs, lambda run: [run], side)) > 1


def assign_workloads(groups: Sequence[Group], chosen: Collection[str]) -> list[Workload]:
    """Set each group's `workload`. A setting in `chosen` is what the user compares, so it keeps no groups apart."""
    keys = [key for key in groups[0].key if key not in chosen and role_of(key) == "workload"]
    # An offline benchmark has no server, and no latency to keep down.
    parts = split_by(groups, lambda group: group.runs[0].summary.traits.is_offline)
    for key in keys:
        parts = [part for whole in parts for part in _by_setting(whole, key)]
    for side in LENGTH_KEYS:
        parts = [part for whole in parts for part in _by_length(whole, lambda group: group.runs, side)]
    places, workloads = {group: place for place, group in enumerate(groups)}, []
    for number, part in enumerate(sorted(parts, key=lambda part: min(map(places.__getitem__, part))), 1):
        runs = [run for group in part for run in group.runs]
        models = {str(model) for run in runs if (model := run.settings["model"]) is not None}
        settings = {key: value for group in part for key in keys if (value := group.key[key]) is not None}
        model = min(sorted(models), key=len) if len(set(map(base_model, models))) == 1 else None
        if model and "model" in settings:  # not the name of whichever quantisation came last
            settings["model"] = model
        for group in part:
            group.workload = number
        workloads.append(
            Workload(
                number=number,
                model=model,
                input_tokens_per_request=mean_length(runs, "input"),
                output_tokens_per_request=mean_length(runs, "output"),
                settings=settings,
            )
        )
    return workloads


def _by_setting(groups: list[Group], key: str) -> list[list[Group]]:
    """Split groups by a setting, if they have two values of it. A missing one alone splits nothing: tools differ."""

    def value(group: Group) -> Hashable:
        return base_model(group.key[key]) if key.endswith("model") and group.key[key] else group.key[key]

    return [groups] if len(set(map(value, groups)) - {None}) < 2 else split_by(groups, value)


def mean_length(runs: Sequence[Run], side: str) -> float | None:
    """Return the mean tokens per request. A broken run's answers are left out, since they were cut short."""
    lengths = [
        tokens / run.summary.completed
        for run in runs
        if run.summary.completed and (tokens := getattr(run.summary, f"{side}_tokens"))
        if side == "input" or not run.is_broken
    ]
    return fmean(lengths) if lengths else None


def _by_length(items: Sequence[Item], runs_of: Callable[[Item], Sequence[Run]], side: str) -> list[list[Item]]:
    """Cluster items by mean length. Unknown lengths join the cluster, if there is only one."""
    lengths, unknown = [], []
    for place, item in enumerate(items):
        if (tokens := mean_length(runs := runs_of(item), side)) is None:
            unknown.append(item)
        else:
            requests = max(1 if run.has_finding("high_failure_rate") else run.summary.completed or 1 for run in runs)
            lengths.append(_Length(tokens, requests, place))
    if len(clusters := _clusters(sorted(lengths))) < 2:
        return [list(items)]
    parts = [[items[place] for place in sorted(length.place for length in cluster)] for cluster in clusters]
    return [*parts, unknown] if unknown else parts


def _clusters(lengths: list[_Length]) -> list[list[_Length]]:
    """Cut sorted lengths where neighbours differ. Small steps may still add up: then cut at the widest one."""
    cuts = [place for place, pair in enumerate(pairwise(lengths), 1) if _differ(*pair)]
    pending, clusters = [lengths[a:b] for a, b in pairwise([0, *cuts, len(lengths)]) if lengths], []
    while pending:
        if len(part := pending.pop()) > 2 and _differ(part[0], part[-1], slack=_LEAST_FACTOR):
            steps = [
                (round(b.tokens / a.tokens, 2), -abs(2 * n - len(part)), n)
                for n, (a, b) in enumerate(pairwise(part), 1)
            ]
            pending += part[: max(steps)[2]], part[max(steps)[2] :]
        else:
            clusters.append(part)
    return sorted(clusters)


def _differ(shorter: _Length, longer: _Length, slack: float = 1) -> bool:
    """Whether two mean lengths are over three standard errors apart, taking the deviation to equal the mean."""
    by_chance = math.exp(3 * math.sqrt(1 / shorter.requests + 1 / longer.requests))
    if min(shorter.requests, longer.requests) >= _MANY_REQUESTS and 0 in (shorter.tokens % 1, longer.tokens % 1):
        by_chance = 1  # a whole mean is a fixed length, which chance does not move
    return longer.tokens > shorter.tokens * slack * min(max(by_chance, _LEAST_FACTOR), _SURE_FACTOR)
