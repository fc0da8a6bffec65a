"""Each config's acceptance and speed at each load, and its speed-up over the config that is most like it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from inferaudit.acceptance.benchmarked.report import Point
from inferaudit.engines.settings import setting_name
from inferaudit.runs.groups.group import FAULTS, Group
from inferaudit.runs.groups.grouping import Grouping
from inferaudit.runs.groups.variants import VARIANT
from inferaudit.runs.loading.speculation import pooled
from inferaudit.runs.run import Run, Settings
from inferaudit.runs.standings.series import GroupAtLoad, by_config
from inferaudit.split import split_by
from inferaudit.stats.noise import differ

DRAFTS, IS_BASELINE = "drafts", "is_baseline"
_NAMES = ("name", "label", "tag", "path", VARIANT, IS_BASELINE)
_SPEED = "output_throughput"


@dataclass
class MeasuredConfig:
    point: Point
    speeds: list[float]
    """Of the runs that do not mislead."""
    settings: Settings
    """Without names, and without those of speculation."""
    name_words: list[str]


def measure_loads(grouping: Grouping, has_baseline: bool) -> Iterator[list[MeasuredConfig]]:
    """Yield the configs of each workload and load, from the lowest load up, the fastest first."""
    for workload, rivals in grouping.rivals():
        at_loads = [step for steps in by_config(rivals) for step in steps]
        for steps in split_by(sorted(at_loads, key=lambda step: step.load), lambda step: step.load):
            measured = [_measure(step, step.group.config_name, workload.name) for step in steps]
            references = [
                config for config in measured if config.point.role == ("baseline" if has_baseline else "plain")
            ]
            for config in measured:
                if config.point.role == "speculative":
                    _add_speedup(config, references, has_baseline)
            yield sorted(measured, key=lambda config: -(config.point.output_throughput or 0))


def _is_of_speculation(key: str) -> bool:
    return any(word.startswith(("specul", "draft")) or word == "spec" for word in setting_name(key).split("_"))


def _speculates(run: Run) -> bool:
    """A client may print no acceptance, although its server drafts."""
    return run.is_speculative or any(value and _is_of_speculation(key) for key, value in run.settings.items())


def _why_set_aside(group: Group) -> str | None:
    if group.codes.intersection(FAULTS):
        return "its requests failed or came back empty"
    return group.why_in_doubt(_SPEED, ["shared_prefixes"]) if group.median(_SPEED) else "it has no token throughput"


def _measure(step: GroupAtLoad, name: str, workload: str) -> MeasuredConfig:
    group, first = step.group, step.group.runs[0]
    counted, why = pooled([run.speculation for run in group.runs if run.speculation]), _why_set_aside(group)
    speeds = [] if why else [speed for speed in group.sound_values(_SPEED, ["shared_prefixes"]) if speed]
    loads = zip(("request_rate", "concurrency"), step.load, strict=True)
    point = Point(
        config=name or "the only config",
        workload=workload,
        load={key: value for key, value in loads if value < math.inf},
        paths=[run.path for run in group.runs],
        role="baseline" if first.settings.get(IS_BASELINE) else "speculative" if _speculates(first) else "plain",
        drafts=len(counted.survival) or None if counted else None,
        rounds=counted.rounds if counted else None,
        tokens_per_round=counted.tokens_per_round if counted else None,
        survival=list(counted.survival) if counted else [],
        output_throughput=median(speeds) if speeds else None,
        set_aside=why,
    )
    settings = {key: value for key, value in step.config.items() if key not in _NAMES and not _is_of_speculation(key)}
    return MeasuredConfig(point, speeds, settings, re.findall(r"[^\W_]+", str(step.config.get(VARIANT) or "")))


def _differences(config: MeasuredConfig, other: MeasuredConfig) -> list[str]:
    return sorted(
        key for key in {*config.settings, *other.settings} if config.settings.get(key) != other.settings.get(key)
    )


def _add_speedup(config: MeasuredConfig, references: Sequence[MeasuredConfig], is_chosen: bool) -> None:
    """Of equally near references, take the fastest. Another model is a reference only if the user chose it."""
    fitting = [other for other in references if is_chosen or "model" not in _differences(config, other)]
    if not fitting:
        return
    nearest = min(fitting, key=lambda other: (len(_differences(config, other)), -(other.point.output_throughput or 0)))
    point = config.point
    point.against, point.also_differs_in = nearest.point.config, _differences(config, nearest)
    if config.speeds and nearest.speeds:
        point.measured_speedup = median(config.speeds) / median(nearest.speeds)
        point.verdict = "faster" if point.measured_speedup > 1 else "slower"
        if not differ(config.speeds, nearest.speeds):
            point.verdict = "within_noise"
