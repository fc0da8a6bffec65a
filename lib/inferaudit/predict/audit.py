"""Predicting a server from its benchmark results: load, fit, search and forecast."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from inferaudit import sweeps
from inferaudit.engines.accepted import least_mbbt
from inferaudit.engines.limits import flag_of
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.predict import plan
from inferaudit.predict.inputs import order
from inferaudit.predict.inputs.coverage import UNCOVERED
from inferaudit.predict.inputs.scan import MeasuredServer, load_inputs
from inferaudit.predict.inputs.tries import Tries, base_setting, checked, default_loads, grid, rounded
from inferaudit.predict.model.fitting import Fitted, fit
from inferaudit.predict.model.measured import MAX_REQUESTS, KnownRequests, MeasuredRun, Setting
from inferaudit.predict.points import held_out, search
from inferaudit.predict.points.forecast import forecast
from inferaudit.predict.report import (
    FIGURES,
    Check,
    Fit,
    HeldOutRun,
    Point,
    PredictReport,
    Search,
    TracePrefixes,
    judged_figures,
)
from inferaudit.results.slo import Slo, slo_from
from inferaudit.runs.options import Options
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import Runner, start
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage.inputs import PathName

R = TypeVar("R")
_AROUND_HIGHEST = (0.25, 0.5, 0.75, 1, 1.25)


@entry_point
def predict_server(
    paths: Sequence[PathName] | PathName,
    *,
    tries: Mapping[str, Any] | None = None,
    slo: Mapping[str, float] | None = None,
    mns: int | None = None,
    mbbt: int | None = None,
    kv_tokens: int | None = None,
    moe: bool | None = None,
    trace: PathName | None = None,
    trace_name: str | None = None,
    trace_columns: Mapping[str, str] | None = None,
    plan_sweep: PathName | None = None,
    serve_cmd: str | None = None,
    bench_cmd: str | None = None,
    columns: Mapping[str, str] | None = None,
    label: Mapping[str, Any] | None = None,
    label_from: Sequence[str] | None = None,
    labels_file: PathName | None = None,
    allow_keys: Sequence[str] | None = None,
    execution: Execution | None = None,
) -> PredictReport:
    """Predict the server that gave the results in `paths`. Each argument is the flag of the same name.

    `tries` is `--try`, such as `{"rate": [2, 4], "mns": 64}`. `slo` is milliseconds, such as `{"ttft_p99": 500}`.
    `moe=False` is `--dense`, and `trace_columns` is `--trace-column`.
    """
    tried, objectives, findings = checked(tries or {}), slo_from(slo), Findings()
    limits = {"mns": mns, "mbbt": mbbt, "kv_tokens": kv_tokens}
    _check_flags(limits, trace, trace_name, trace_columns)
    folder = _claim_sweep_folder(plan_sweep, bool(objectives), bool(serve_cmd or bench_cmd))
    if objectives:
        search.check_size(tried)
    options = Options().reading(columns, label, label_from, labels_file, allow_keys)
    with start(execution) as runner:
        inputs = load_inputs(runner, paths, options, limits, findings, moe)
        inputs = order.ordered(inputs, tried, searching=bool(objectives))
        if folder is not None:
            _check_sweep_server(inputs, serve_cmd)
        requests, prefixes = None, None
        if trace is not None:
            requests, prefixes = _read_trace(runner, trace, trace_name, trace_columns, inputs, tried)
        fitted, held_out_runs, searched, points = _predict(
            runner, inputs, tried, objectives, requests, serve_cmd, findings
        )
    sweep = None
    if folder is not None and searched and objectives:
        sweep = plan.plan_sweep(inputs, fitted, searched, requests, objectives, folder, serve_cmd, bench_cmd)
        if not sweep:
            findings.warn("no_sweep_planned", "no rate was found that meets the SLO, so there is nothing to confirm")
    return PredictReport(
        slo=objectives,
        fit=_summary(fitted, _figure_names(objectives)),
        points=points,
        held_out=held_out_runs,
        widening=dict(fitted.widening),
        model=inputs.model,
        engine=inputs.engine,
        uncovered=[code for code in UNCOVERED if code in findings.counts()],
        trace=None if trace is None else os.fspath(trace),
        trace_prefixes=prefixes,
        sources=inputs.sources,
        skipped=inputs.skipped,
        search=searched,
        next_run=plan.next_run(inputs, _asked_points(searched, points, tried), requests),
        plan=sweep,
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _check_flags(
    limits: Mapping[str, int | None], trace: PathName | None, name: str | None, columns: Mapping[str, str] | None
) -> None:
    for key, value in limits.items():
        if value is not None and value < 1:
            raise InputError(f"{flag_of(key)} must be at least 1")
    if name is not None and trace is None:
        raise InputError("--trace-name goes with --trace STORE")
    if columns and trace is None:
        raise InputError("--trace-column goes with --trace FILE")


def _check_sweep_server(inputs: MeasuredServer, serve_cmd: str | None) -> None:
    if inputs.engine != "vllm":
        raise InputError(f"--plan-sweep writes a vLLM sweep, and the server is {inputs.engine}")
    sweeps.check_server(inputs.version, serve_cmd)


def _read_trace(
    runner: Runner,
    trace: PathName,
    name: str | None,
    columns: Mapping[str, str] | None,
    inputs: MeasuredServer,
    tries: Tries,
) -> tuple[KnownRequests, TracePrefixes]:
    """Return the trace's requests, with their prefix hits at each cache size that was measured or is tried."""
    from inferaudit.predict.inputs.trace import first_requests, with_hits

    most = max(tries.get("requests", [MAX_REQUESTS]))
    sizes = [*tries.get("kv_tokens", ()), *(run.setting.kv_tokens for run in inputs.runs)]
    return with_hits(first_requests(runner, trace, name, columns, most), inputs.runs[0], sizes)


def _predict(
    runner: Runner,
    inputs: MeasuredServer,
    tries: Tries,
    slo: Slo | None,
    trace: KnownRequests | None,
    serve_cmd: str | None,
    findings: Findings,
) -> tuple[Fitted, list[HeldOutRun], Search | None, list[Point]]:
    """Fit the model, search for the highest rate if there is an SLO, and predict each point."""
    base_run = inputs.runs[0]
    plan.require_two_prompt_lengths(inputs, tries.get("input_len", ()))
    base = base_setting(base_run, trace, tries)
    least = least_mbbt(sweeps.arguments_under(serve_cmd, inputs.server_arguments), base.mbbt)
    settings = grid(base, tries or default_loads(base, base_run), least, findings)
    fitted, held_out_runs = _fit_and_validate(runner, inputs.runs, _figure_names(slo))
    searched = None
    if slo:
        benchmark = search.benchmark_like(base_run, base, trace)
        met = [run.setting for run in inputs.runs if search.may_have_met(run, slo)]
        configs = search.configs_to_search(base, tries, settings, least, met)
        searches = [_task(str(config), search.capacity, fitted, config, slo, benchmark) for config in configs]
        capacities = runner.map("Searching", searches)
        searched = Search(configs=capacities, recommended=search.recommend(capacities))
        settings = settings if tries else _around_highest(searched, configs, benchmark) or settings
    forecasts = [_task(str(setting), forecast, fitted, setting, slo, trace) for setting in settings]
    return fitted, held_out_runs, searched, runner.map("Predicting", forecasts)


def _fit_and_validate(runner: Runner, runs: list[MeasuredRun], names: list[str]) -> tuple[Fitted, list[HeldOutRun]]:
    """Fit all the runs. Then predict some from the others, and size the intervals by those errors."""
    [fitted] = runner.map("Fitting", [_task("the fit", fit, runs)])
    checks = [_task(left_out[0].path, held_out.predict, runs, left_out, names) for left_out in held_out.choose(runs)]
    refits = runner.map("Predicting runs from the others", checks) if checks else []
    return replace(fitted, widening=held_out.widening(refits, names)), [run for refit in refits for run in refit]


def _figure_names(slo: Slo | None) -> list[str]:
    return list(dict.fromkeys([*FIGURES, *judged_figures(slo)]))


def _asked_points(searched: Search | None, points: list[Point], tries: Tries) -> list[Point]:
    """Return the points that the user asked about. Without --try, a search's other points only illustrate it."""
    best = [searched.best.point] if searched and searched.best else []
    return [*best, *points] if tries or not best else best


def _task(label: str, function: Callable[..., R], *arguments: Any) -> Task[R]:
    """Wrap a computation that reads no file, and counts as one unit of progress."""
    return Task(label, function, arguments, size=1, files=0, cpu_bound=True)


def _summary(fitted: Fitted, names: Sequence[str]) -> Fit:
    """Add to each run's check the named figures that it lacks, which are those of the SLO."""
    runs = []
    for check, replayed in zip(fitted.summary.runs, fitted.runs, strict=True):
        figures = {
            name: Check(measured=replayed.run.figures[name], replayed=math.exp(fmean(draws)))
            for name, *draws in zip(replayed.names, *replayed.draws, strict=True)
            if name in names
        }
        runs.append(check.model_copy(update={"figures": figures | check.figures}))
    return fitted.summary.model_copy(update={"runs": runs})


def _claim_sweep_folder(folder: PathName | None, has_slo: bool, has_commands: bool) -> str | None:
    if folder is None:
        if has_commands:
            raise InputError("--serve-cmd and --bench-cmd go with --plan-sweep DIR")
        return None
    sweeps.claim_folder(os.fspath(folder), (sweeps.SERVE_PARAMS, sweeps.BENCH_PARAMS))
    if not has_slo:
        raise InputError("--plan-sweep confirms the highest rate within an SLO. Give one, such as --slo ttft_p99=1000.")
    return os.fspath(folder)


def _around_highest(searched: Search, configs: Sequence[Setting], benchmark: search.Benchmark) -> list[Setting]:
    """Return a curve for the recommended config, and one for the current."""
    return [
        benchmark.at(configs[index], rounded(rate * factor))
        for index in dict.fromkeys([searched.recommended or 0, 0])
        if (rate := searched.configs[index].expected_rate)
        for factor in _AROUND_HIGHEST
    ]
