"""Comparing the runs of a store."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence

from inferaudit.benchmarks.parameters import Parameter
from inferaudit.benchmarks.slo import slo_from
from inferaudit.compare import gate, judge
from inferaudit.compare.from_store import load_store
from inferaudit.compare.gaps import assign_gaps
from inferaudit.compare.report import CompareReport, describe_gaps
from inferaudit.compare.runs import grouped, known_keys, normalise_keys, varying
from inferaudit.errors import InputError
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.scope import entry_point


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
    loaded = load_store(store, objectives, execution)
    everything, gaps, findings = loaded.runs, loaded.gaps, loaded.findings
    given = normalise_keys(baseline or {})
    try:
        if not everything:
            raise InputError(f"{os.fspath(store)} holds no benchmark runs. Traces are not compared.")
        base = {k: gate.stored_value(k, given[k], everything) for k in known_keys("--baseline", given, everything)}
    except InputError as error:
        raise InputError(f"{error} {describe_gaps(gaps)}".rstrip()) from None
    keys = known_keys("--by", [by] if isinstance(by, str) else by, everything) or varying(everything)
    keys += [key for key in base if key not in keys]

    repeats = grouped(everything, keys, findings)
    runs = [run for members in repeats for run in members]
    for finding in {id(finding): finding for run in runs for finding in run.findings}.values():
        findings.add(finding)
    judge.check_equal_work(runs, "the runs", findings)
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
        traces_left_out=loaded.traces_left_out,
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
