"""Sorts a set of runs into groups of repeats, and the groups into workloads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from inferaudit.findings import Findings
from inferaudit.runs.groups.group import Group
from inferaudit.runs.groups.misleading import check_against_others
from inferaudit.runs.groups.names import name_groups, name_workloads
from inferaudit.runs.groups.repeats import check_equal_work, check_repeats
from inferaudit.runs.groups.workloads import LENGTH_KEYS, assign_workloads
from inferaudit.runs.loading.copies import each_once
from inferaudit.runs.report import Workload
from inferaudit.runs.run import Run
from inferaudit.runs.settings import identity, is_inferred, label, setting, varying
from inferaudit.split import split_by


@dataclass
class Grouping:
    keys: list[str]
    groups: list[Group]
    workloads: list[Workload]

    def rivals(self) -> list[tuple[Workload, list[Group]]]:
        """Return each workload with its groups."""
        by_number = {groups[0].workload: groups for groups in split_by(self.groups, lambda group: group.workload)}
        return [(workload, by_number[workload.number]) for workload in self.workloads]


def group_runs(runs: Sequence[Run], findings: Findings, by: Sequence[str] = (), also: Collection[str] = ()) -> Grouping:
    """Group by the keys `by`, or else by all that vary, and by those in `also`. Add the runs' findings to `findings`.

    A key in `by` or `also` is what the user compares, so it keeps no groups from being rivals.
    """
    keys = list(dict.fromkeys([*(by or varying(runs)), *also]))
    keys = [key for key in keys if key in by or key in also or not _only_names_sides(runs, key, also)]
    groups = []
    for alike in split_by(runs, lambda run: identity({key: setting(run, key) for key in keys}, keys)):
        key = {name: setting(alike[0], name) for name in keys}
        groups.append(Group(key, each_once(alike, findings), label(key)))
    groups.sort(key=lambda group: identity(group.key, keys))
    for finding in (finding for group in groups for run in group.runs for finding in run.findings):
        findings.add(finding)
    grouping = Grouping(keys, groups, assign_workloads(groups, {*by, *also} - set(LENGTH_KEYS.values())))
    name_workloads(grouping.workloads)
    name_groups(groups, grouping.workloads)
    for workload, rivals in grouping.rivals():
        check_against_others(rivals, findings)
        who = f"the runs of {workload.name}" if len(grouping.workloads) > 1 else "the runs"
        check_equal_work([run for group in rivals for run in group.runs], who, findings)
        for group in rivals:
            check_repeats(group, findings)
            if len(rivals) > 1:  # results do not always record their workload, so "repeats" may be different tests
                check_equal_work(group.runs, f"the repeats of {group.name}", findings)
    return grouping


def _only_names_sides(runs: Sequence[Run], key: str, sides: Collection[str]) -> bool:
    """Whether a key that we inferred has other values on each side of a gate, and would leave no run a partner."""
    if not sides or not is_inferred(runs, key):
        return False
    pairs = {(run.settings.get(key), *(setting(run, side) for side in sides)) for run in runs}
    return len(pairs) == len({pair[0] for pair in pairs})
