"""Runs over time: which build is the latest, and how each config's figures moved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from statistics import fmean

from inferaudit.compare.report import Axes, Trend, TrendPoint
from inferaudit.errors import InputError
from inferaudit.results.parameters import Parameter
from inferaudit.runs.groups.group import Group
from inferaudit.runs.report import Gap
from inferaudit.runs.run import Run
from inferaudit.runs.settings import identity, label, setting, shown
from inferaudit.split import grouped


def build_key(runs: Sequence[Run]) -> str:
    """Return the key that tells builds apart: the name if the runs have several, and otherwise the date."""
    return "name" if len({run.settings["name"] for run in runs} - {None}) > 1 else "date"


def last_two_builds(runs: Sequence[Run], gaps: Sequence[Gap]) -> tuple[str, Parameter, Parameter]:
    """Return the key that tells builds apart, its value in the build before the latest, and in the latest."""
    key = build_key(runs)
    builds = _by_build(runs, key)
    if None in builds:
        raise InputError(
            f"--baseline previous: {builds[None][0].path} has no {key}, so its build is unknown. "
            "Ingest each build under its own --run-id, or leave such runs out with --where."
        )
    if len(builds) < 2:
        raise InputError("--baseline previous needs runs of two builds: two names (--run-id), or two days.")
    before, latest = _last_two(builds)
    last_ingest = max(filter(None, (run.ingested for run in runs)), default=None)
    for gap in gaps if key == "name" else ():
        if gap.name not in builds and gap.ingested and last_ingest and gap.ingested > last_ingest:
            raise InputError(f"--baseline previous: the latest build, {gap.name}, has no usable run: see {gap.path}")
    return key, before, latest


def _last_two(builds: Mapping[Parameter, Sequence[Run]]) -> list[Parameter]:
    """Order builds by their runs' dates or, unless each has one, by their commits, whose ids rise with time."""
    ends = {
        build: max((run.date.isoformat() for run in runs if run.date), default="") for build, runs in builds.items()
    }
    if not all(ends.values()):
        ends = {build: max(run.commit_id for run in runs) for build, runs in builds.items()}
    last = sorted(ends, key=ends.__getitem__)[-3:]
    if len({ends[build] for build in last}) < len(last):
        raise InputError(
            "--baseline previous: the runs' dates do not show which two builds are the latest. "
            "Name them with --baseline and --candidate."
        )
    return last[-2:]


def _by_build(runs: Sequence[Run], key: str) -> dict[Parameter, list[Run]]:
    return grouped(runs, lambda run: setting(run, key))


def trends(groups: Sequence[Group], axes: Axes) -> list[Trend]:
    """Return one trend for each config that was measured on several days."""
    key = build_key([run for group in groups for run in group.runs])
    others = [other for other in groups[0].key if other not in ("name", "date")]
    configs: dict[object, tuple[Group, list[Run]]] = {}
    for group in groups:
        config = configs.setdefault((group.workload, identity(group.key, others)), (group, []))
        config[1].extend(run for run in group.runs if run.date)
    config_trends = []
    for group, runs in configs.values():
        points = [_point(build, of_build, axes) for build, of_build in _by_build(runs, key).items()]
        if len({point.date.date() for point in points}) > 1:
            config_key = {other: group.key[other] for other in others}
            config_trends.append(
                Trend(
                    label=label(config_key),
                    name=_without_build(group),
                    key=config_key,
                    points=sorted(points, key=lambda point: point.date),
                )
            )
    return config_trends


def _point(build: Parameter, runs: Sequence[Run], axes: Axes) -> TrendPoint:
    figures = {}
    for figure in filter(None, (axes.throughput, axes.latency)):
        known = [value for run in runs if (value := run.figures.get(figure)) is not None]
        figures[figure] = fmean(known) if len(known) == len(runs) else None
    dates: list[datetime] = [run.date for run in runs if run.date]
    return TrendPoint(build=shown(build), date=max(dates), repeats=len(runs), figures=figures)


def _without_build(group: Group) -> str:
    name = group.name
    for key in ("name", "date"):
        part = f"{key}={shown(group.key.get(key))}"
        name = name.replace(f"{part}, ", "").removesuffix(part)
    return name.rstrip(":, ") or "all runs"
