"""Names each group of a stock sweep by its limits, and by whatever else was swept or differs."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.engines.settings import role_of
from inferaudit.findings import Findings
from inferaudit.regime.steps.grid import Config
from inferaudit.results.formats.known import is_added_setting
from inferaudit.runs.groups.group import Group
from inferaudit.runs.groups.grouping import Grouping
from inferaudit.runs.run import Run, Settings
from inferaudit.split import split_by

# Ignore these keys when they restate MNS and MBBT. Otherwise no two configs differ in only one limit.
_MAY_RESTATE_LIMITS = ("label", "tag", "cuda_graph_max_bs")
# Mean lengths within this ratio count as one workload.
_SAME_LENGTH_RATIO = 1.1


def configs_of(grouping: Grouping, findings: Findings) -> dict[Group, Config]:
    """Return the groups in order of their limits. No two have the same config."""
    parameters = {group: _parameters(group) for group in grouping.groups}
    for key in _MAY_RESTATE_LIMITS:
        without = {group: {k: v for k, v in settings.items() if k != key} for group, settings in parameters.items()}
        alike = split_by(grouping.groups, lambda group, key=key: group.key.get(key))  # type: ignore[misc]
        restates = key in grouping.keys and all(len(set(map(_limits, groups))) == 1 for groups in alike)
        if restates and len(set(_configs(without).values())) == len(without):
            parameters = without
    _separate_workloads(grouping, parameters, findings)
    configs = _configs(parameters)
    return dict(sorted(configs.items(), key=lambda item: (item[1].mns or 0, item[1].mbbt or 0, item[1].id)))


def _limits(group: Group) -> tuple[int | None, int | None]:
    return group.runs[0].mns, group.runs[0].mbbt


def _configs(parameters: dict[Group, Settings]) -> dict[Group, Config]:
    return {group: Config(*_limits(group), tuple(sorted(settings.items()))) for group, settings in parameters.items()}


def _parameters(group: Group) -> Settings:
    run = group.runs[0]
    settings = group.key | {key: run.settings[key] for key in run.sources if _was_added(run, key)}
    return {
        "output_tokens" if key == "answer_tokens" else key: value
        for key, value in settings.items()
        # SGLang's -1, for no limit, stays a setting.
        if role_of(key) != "repetition"
        and (role_of(key) != "limit" or (value is not None and value not in _limits(group)))
    }


def _was_added(run: Run, key: str) -> bool:
    """Whether the user put a setting there, by a sweep, a label or a path. It is then shown even if it never varies."""
    if key not in run.summary.parameters or run.sources[key] in ("log", "assumed"):
        return False
    return key in run.origins or (is_added_setting(run.summary.format, key) and not run.identity().is_printed)


def _separate_workloads(grouping: Grouping, parameters: dict[Group, Settings], findings: Findings) -> None:
    """Add the mean lengths where nothing else tells two workloads apart, since most clients save no such setting."""
    for side, key in (("input", "prompt_tokens"), ("output", "output_tokens")):
        lengths = {w.number: round(getattr(w, f"{side}_tokens_per_request") or 0) for w in grouping.workloads}
        mixed = [sorted({lengths[group.workload] for group in groups}) for groups in _mixed_loads(parameters)]
        if any(tokens[-1] > _SAME_LENGTH_RATIO * tokens[0] for tokens in mixed):
            for group, settings in parameters.items():
                settings[key] = lengths[group.workload] or None
        stated = sorted({length for settings in parameters.values() if type(length := settings.get(key)) is int})
        if len(stated) > 1 and stated[-1] > _SAME_LENGTH_RATIO * stated[0]:
            run = max(parameters, key=lambda group: lengths[group.workload]).runs[0]
            message = f"mean {key} of {stated[0]} and {stated[-1]} are different workloads, and are not compared"
            findings.warn("workloads_differ", message, run.path, run.line)
    if _mixed_loads(parameters):
        for group, settings in parameters.items():
            settings["workload_number"] = group.workload


def _mixed_loads(parameters: dict[Group, Settings]) -> list[Sequence[Group]]:
    """Return the sets of groups that differ only in limits and tuning, and yet served several workloads."""

    def load(group: Group) -> object:
        return frozenset(item for item in parameters[group].items() if role_of(item[0]) != "tuning")

    return [groups for groups in split_by(parameters, load) if len({group.workload for group in groups}) > 1]
