"""The groups that missing runs may belong to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from inferaudit.results.formats import vllm
from inferaudit.results.parameters import Parameter
from inferaudit.runs.groups.group import Group
from inferaudit.runs.report import Gap
from inferaudit.runs.settings import identity
from inferaudit.runtime import storage


def assign_gaps(gaps: Sequence[Gap], groups: Sequence[Group], baseline: Mapping[str, Parameter]) -> dict[str, str]:
    """Mark the baseline's gaps, and map each other group's label to a missing file that may be its own.

    A missing run's group is known only from its --run-id, or from the other runs in its sweep folder.
    """
    lost: dict[str, str] = {}
    by_folder: dict[tuple[Parameter, str], dict[str, Group]] = {}
    for group in groups if gaps else ():
        for run in group.runs:
            by_folder.setdefault((run.name, os.path.dirname(run.path)), {})[group.label] = group
    wanted = identity(baseline, baseline)
    for gap in gaps:
        folder, file = os.path.split(gap.path)
        in_sweep = vllm.is_run_file(storage.plain_name(file.replace(".failure", "")))
        beside = list(by_folder.get((gap.name, folder), {}).values()) if in_sweep else []
        named = [group for group in groups if group.key.get("name", gap.name) == gap.name]
        by_name = baseline == {"name": gap.name}
        gap.of_baseline = by_name or bool(
            baseline and beside and all(identity(g.key, baseline) == wanted for g in beside)
        )
        for group in () if gap.of_baseline else beside or named:
            lost.setdefault(group.label, gap.path)
    return lost
