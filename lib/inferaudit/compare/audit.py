"""Comparing benchmark runs, from files or from a store."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from inferaudit.compare import judge
from inferaudit.compare.capacity.cost import add_costs
from inferaudit.compare.capacity.fleet.sizing import size_fleets
from inferaudit.compare.capacity.fleet.windows import DEFAULT_WINDOW_S, add_up, by_second
from inferaudit.compare.gate.gaps import assign_gaps
from inferaudit.compare.gate.judge import judge_gate
from inferaudit.compare.gate.rules import Rules, figure_limits
from inferaudit.compare.history.trends import last_two_builds
from inferaudit.compare.report import CompareReport
from inferaudit.compare.selection import Where, known_key, matching, stored_values
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.results.parameters import Parameter
from inferaudit.results.slo import Slo, slo_from
from inferaudit.runs.groups.grouping import Grouping, group_runs
from inferaudit.runs.load import load_runs, require_runs
from inferaudit.runs.options import Options
from inferaudit.runs.report import Gap, describe_gaps
from inferaudit.runs.run import Run, RunSet
from inferaudit.runs.standings.ranking import rank_workloads
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage.inputs import PathName

Settings = Mapping[str, Parameter]


@entry_point
def compare_runs(
    store: PathName | None = None,
    *,
    paths: Sequence[PathName] | PathName = (),
    by: Sequence[str] = (),
    where: Where | None = None,
    slo: Mapping[str, float] | None = None,
    target_rate: float | None = None,
    replica_hour_price: float | None = None,
    trace: PathName | None = None,
    trace_name: str | None = None,
    trace_columns: Mapping[str, str] | None = None,
    window: int | None = None,
    baseline: Settings | Literal["previous"] | None = None,
    candidate: Settings | None = None,
    max_regression: float | None = None,
    max_regression_by_figure: Mapping[str, float] | None = None,
    significant_only: bool = False,
    columns: Mapping[str, str] | None = None,
    label: Mapping[str, Any] | None = None,
    label_from: Sequence[str] | None = None,
    labels_file: PathName | None = None,
    allow_keys: Sequence[str] | None = None,
    execution: Execution | None = None,
) -> CompareReport:
    """Compare the runs of a `store`, or those in `paths`. Each argument is the flag of the same name.

    `slo` is milliseconds by latency, such as `{"ttft_p99": 500}`. Regressions are fractions: 0.05 is 5%.
    """
    objectives, limits = slo_from(slo), figure_limits(max_regression_by_figure or {})
    _check_gate(bool(baseline), bool(candidate), max_regression, bool(limits), significant_only)
    _check_capacity(objectives, target_rate, replica_hour_price)
    _check_trace(objectives, trace, trace_name, trace_columns, window)
    if (store is None) == (not paths):
        raise InputError("Give either result files and folders (inferaudit compare results) or a --store.")
    options = Options(slo=objectives).reading(columns, label, label_from, labels_file, allow_keys)
    with start(execution) as runner:
        run_set = load_runs(runner, paths if store is None else store, options, must_be_store=store is not None)
        require_runs(run_set)
        loaded = None
        if trace is not None:
            from inferaudit.traces.load import load_trace

            loaded = load_trace(runner, trace, trace_name, trace_columns, by_second, add_up)
    findings = _findings(run_set)
    try:
        selected, gaps = matching(where or {}, run_set.runs, run_set.gaps)
        base, judged = _sides(baseline, candidate or {}, selected, gaps)
        keys = [known_key("--by", key, selected) for key in ([by] if isinstance(by, str) else by)]
        grouping = group_runs(selected, findings, keys, [*base, *judged])
        rules = Rules(base, judged, max_regression, limits, significant_only)
        gate = _gate_fields(grouping, rules, objectives, gaps, findings)
    except InputError as error:
        raise InputError(" ".join(filter(None, (str(error), *_what_is_absent(run_set))))) from None
    curves, excluded = rank_workloads(grouping, objectives)
    add_costs(curves, grouping.groups, target_rate, replica_hour_price)
    window_s = window or DEFAULT_WINDOW_S
    return CompareReport(
        **_input_fields(run_set, selected, grouping.keys),
        **judge.ranking_fields(grouping, excluded, objectives),
        **gate,
        slo=objectives,
        curves=curves,
        target_rate=target_rate,
        replica_hour_price=replica_hour_price,
        trace=size_fleets(loaded, window_s, curves, grouping, replica_hour_price) if loaded else None,
        gaps=gaps,
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _input_fields(run_set: RunSet, selected: Sequence[Run], keys: list[str]) -> dict[str, Any]:
    """Return the report's fields that say what was read, and how."""
    return {
        "store": run_set.subject,
        "by": keys,
        "traces_left_out": run_set.traces,
        "sources": {key: sorted({run.sources[key] for run in selected if key in run.sources}) for key in keys},
        "guessed_columns": {run.path: run.guessed_columns for run in selected if run.guessed_columns},
        "skipped": run_set.skipped_files(),
    }


def _gate_fields(
    grouping: Grouping, rules: Rules, slo: Slo | None, gaps: Sequence[Gap], findings: Findings
) -> dict[str, Any]:
    """Compare the groups with their baselines, if there are any, and return the report's fields on that."""
    lost = assign_gaps(gaps, grouping.groups, rules.baseline)
    limits_each_request = bool(slo and slo.limits())
    comparisons, passed = (
        judge_gate(grouping.groups, rules, limits_each_request, gaps, lost, findings) if rules.baseline else ([], None)
    )
    return {
        "baseline": rules.baseline or None,
        "candidate": rules.candidate or None,
        "max_regression": rules.limit,
        "max_regression_by_figure": rules.limits,
        "significant_only": rules.significant_only,
        "comparisons": comparisons,
        "passed": passed,
    }


def _check_gate(baseline: bool, candidate: bool, limit: float | None, by_figure: bool, significant_only: bool) -> None:
    gated = limit is not None or by_figure
    if (gated or candidate) and not baseline:
        flag = "--max-regression" if gated else "--candidate"
        raise InputError(f"{flag} needs a baseline, such as --baseline name=before")
    if limit is not None and not 0 <= limit < math.inf:
        raise InputError("--max-regression must be finite and not negative")
    if significant_only and not gated:
        raise InputError("--significant-only needs a limit, such as --max-regression 5%")


def _check_capacity(slo: Slo | None, target_rate: float | None, price: float | None) -> None:
    for flag, value in (("--target-rate", target_rate), ("--replica-hour-price", price)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{flag} must be finite and above 0")
    if target_rate and not slo:
        raise InputError("--target-rate needs the SLO that a replica must meet, such as --slo ttft_p99=1000")


def _check_trace(
    slo: Slo | None, trace: PathName | None, name: str | None, columns: Mapping[str, str] | None, window: int | None
) -> None:
    if trace is None and (name is not None or columns or window is not None):
        raise InputError("--trace-name, --trace-column and --window need a --trace")
    if trace is not None and not slo:
        raise InputError("--trace needs the SLO that a replica must meet, such as --slo ttft_p99=1000")
    if window is not None and (not isinstance(window, int) or window < 1):
        raise InputError("--window must be a whole number of seconds, and at least 1")


def _findings(run_set: RunSet) -> Findings:
    """Report damage as warnings: the answer rests on the other runs, and a gate fails on the gap."""
    findings = run_set.findings.as_warnings()
    for gap in (gap for gap in run_set.gaps if gap.cause):
        findings.warn(gap.code, gap.message, gap.path, gap.line)
    return findings


def _what_is_absent(run_set: RunSet) -> list[str]:
    """Describe the gaps and copies, since the runs that a flag asks for may be among them."""
    copies = [f"{copy} is a copy of {original}, and counts once." for copy, original in run_set.copies[:1]]
    return [describe_gaps(run_set.gaps), *copies]


def _sides(
    baseline: Settings | str | None, candidate: Settings, runs: Sequence[Run], gaps: Sequence[Gap]
) -> tuple[dict[str, Parameter], dict[str, Parameter]]:
    """Return the settings that pick the baseline's runs, and those that pick the candidate's."""
    judged = stored_values("--candidate", candidate, runs)
    if not isinstance(baseline, str):
        return stored_values("--baseline", baseline or {}, runs), judged
    if baseline != "previous":
        raise InputError(f"--baseline takes KEY=VALUE, such as name=before, or the word previous, not {baseline!r}")
    key, before, latest = last_two_builds(runs, gaps)
    if judged.setdefault(key, latest) != latest:
        raise InputError(f"--baseline previous judges the latest build, {latest}. For another, name both builds.")
    return {key: before}, judged
