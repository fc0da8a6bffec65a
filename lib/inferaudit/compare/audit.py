"""Comparing the runs of a store."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence

import polars as pl

from inferaudit.benchmarks.parameters import Parameter
from inferaudit.benchmarks.slo import slo_from
from inferaudit.compare import gate, judge
from inferaudit.compare.gaps import assign_gaps, known_gaps
from inferaudit.compare.old_runs import screen_old_runs
from inferaudit.compare.report import CompareReport, describe_gaps
from inferaudit.compare.runs import StoredRun, grouped, known_keys, normalise_keys, stored_runs, varying
from inferaudit.compare.scan import recompute_goodput
from inferaudit.errors import InputError
from inferaudit.findings import Finding, Findings
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import claim_work_dir, start
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import destinations
from inferaudit.store.read import Snapshot, snapshot


@entry_point
def compare_runs(
    store: str | os.PathLike[str],
    *,
    by: Sequence[str] = (),
    slo: Mapping[str, float] | None = None,
    baseline: Mapping[str, Parameter] | None = None,
    max_regression: float | None = None,
    execution: Execution | None = None,
) -> CompareReport:
    """`slo` is milliseconds by latency, such as `{"ttft": 500}`. `max_regression` is a fraction: 0.05 is 5%."""
    objectives = slo_from(slo)
    if max_regression is not None and not baseline:
        raise InputError("--max-regression needs a baseline, such as --baseline name=before")
    if max_regression is not None and not 0 <= max_regression < math.inf:
        raise InputError("--max-regression must be finite and not negative")
    claim_work_dir(execution)
    current = snapshot(store)
    rows = screen_old_runs(current.table("runs"), current)
    everything = stored_runs(current, rows.filter(pl.col("trace").is_null()))
    gaps = known_gaps(current, everything)
    destinations.protect([*rows["path"], *(gap.path for gap in gaps)])
    given = normalise_keys(baseline or {})
    try:
        if not everything:
            raise InputError(f"{os.fspath(store)} holds no benchmark runs. Traces are not compared.")
        base = {k: gate.stored_value(k, given[k], everything) for k in known_keys("--baseline", given, everything)}
    except InputError as error:
        raise InputError(f"{error} {describe_gaps(gaps)}".rstrip()) from None
    keys = known_keys("--by", [by] if isinstance(by, str) else by, everything) or varying(everything)
    keys += [key for key in base if key not in keys]

    findings = Findings()
    repeats = grouped(everything, keys, findings)
    runs = [run for members in repeats for run in members]
    _carry_findings(current, runs, findings)
    judge.check_equal_work(runs, "the runs", findings)
    if objectives:
        with start(execution) as runner:
            recompute_goodput(current, runs, objectives, runner, findings)
    groups = [judge.summarise(members, keys, objectives, findings) for members in repeats]
    if len(groups) > 1:  # results do not always record their workload, so "repeats" may be different tests
        for group, members in zip(groups, repeats, strict=True):
            judge.check_equal_work(members, f"the repeats of {group.label}", findings)

    axes = judge.choose_axes(groups, objectives)
    judge.mark_front(groups, axes)
    ranked, figure = judge.rank(groups, axes, objectives)
    if ranked:
        ranked[0].best = True
    lost = assign_gaps(gaps, groups, repeats, base)
    for gap in gaps:
        findings.warn(gap.code, gap.message, gap.path, gap.line)
    lacking = [gap for gap in gaps if not gap.of_baseline]
    comparisons = (
        gate.against_baseline(groups, base, max_regression, bool(objectives), lacking, lost, findings) if base else []
    )
    return CompareReport(
        store=os.fspath(store),
        by=keys,
        slo=objectives,
        runs=len(runs),
        traces_left_out=rows.height - len(everything),
        axes=axes,
        best=ranked[0].label if ranked else None,
        best_by=figure if ranked else None,
        too_close_to_call=judge.too_close(ranked, figure),
        groups=groups,
        baseline=base or None,
        max_regression=max_regression,
        comparisons=comparisons,
        passed=None if max_regression is None else not lacking and all(pair.verdict == "pass" for pair in comparisons),
        gaps=gaps,
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _carry_findings(store: Snapshot, runs: Sequence[StoredRun], findings: Findings) -> None:
    """Repeat the findings of `ingest` for these runs, once each, even if a run is stored under several names."""
    for copy, original in store.copies:
        findings.warn(
            "duplicate_run", f"this is a copy of a run stored from {original.path}, and counts once", copy.path
        )
    commits = {run.run_id: run.commit_id for run in runs}
    files = {(run.artifact_id, run.commit_id) for run in runs}
    for row in store.table("findings").iter_rows(named=True):
        of_file = row["run_id"] is None and (row["artifact_id"], row["commit_id"]) in files
        if of_file or commits.get(row["run_id"]) == row["commit_id"]:
            findings.add(Finding.model_validate({name: row[name] for name in Finding.model_fields}))
