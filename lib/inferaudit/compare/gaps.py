"""Runs that the store is known to lack, and the groups that they may belong to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

import polars as pl

from inferaudit.benchmarks import vllm
from inferaudit.benchmarks.parameters import Parameter
from inferaudit.compare.loaded import StoredRun
from inferaudit.compare.report import Gap, Group
from inferaudit.compare.runs import identity
from inferaudit.store.read import Snapshot
from inferaudit.store.tables import GAP_PREFIX


def known_gaps(store: Snapshot, runs: Sequence[StoredRun]) -> list[Gap]:
    is_gap = pl.col("artifact_id").str.starts_with(GAP_PREFIX) | (pl.col("code") == "sweep_failure")
    names = store.current.filter(table_name="findings").select("commit_id", "artifact_id", "name").unique()
    rows = store.table("findings").filter(is_gap, pl.col("code") != "rejected_trace")
    stored = {(run.settings["name"], run.path) for run in runs}
    return [
        Gap(**{name: row[name] for name in ("code", "message", "path", "line", "name")})
        for row in rows.join(names, on=["commit_id", "artifact_id"]).sort("path", "line").iter_rows(named=True)
        # A sweep that is resumed leaves the failure file beside the new result.
        if row["code"] != "sweep_failure" or (row["name"], row["path"].replace(".failure.json", ".json")) not in stored
    ]


def assign_gaps(
    gaps: Sequence[Gap],
    groups: Sequence[Group],
    members: Sequence[Sequence[StoredRun]],
    baseline: Mapping[str, Parameter],
) -> dict[str, str]:
    """Mark the baseline's gaps, and map each other group's label to a missing file that may be its own.

    A missing run's group is known only from its --run-id, or from the other runs in its sweep folder.
    """
    lost: dict[str, str] = {}
    by_folder: dict[tuple[Parameter, str], dict[str, Group]] = {}
    for group, runs in zip(groups, members, strict=True):
        for run in runs:
            by_folder.setdefault((run.settings["name"], os.path.dirname(run.path or "")), {})[group.label] = group
    wanted = identity(baseline, baseline)
    for gap in gaps:
        folder, file = os.path.split(gap.path)
        in_sweep = vllm.is_run_file(file.replace(".failure", "").removesuffix(".gz").removesuffix(".zst"))
        beside = list(by_folder.get((gap.name, folder), {}).values()) if in_sweep else []
        named = [group for group in groups if group.key.get("name", gap.name) == gap.name]
        by_name = baseline == {"name": gap.name}
        gap.of_baseline = by_name or bool(
            baseline and beside and all(identity(g.key, baseline) == wanted for g in beside)
        )
        for group in () if gap.of_baseline else beside or named:
            lost.setdefault(group.label, gap.path)
    return lost
