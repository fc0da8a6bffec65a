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
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.predict import plan
from inferaudit.predict.inputs import order
from inferaudit.predict.inputs.coverage import UNCOVERED
from inferaudit.predict.inputs.scan import load_inputs
from inferaudit.predict.inputs.tries import base_setting, checked, default_loads, grid, rounded
from inferaudit.predict.model.fitting import Fitted, fit
from inferaudit.predict.model.measured import MAX_REQUESTS, Setting
from inferaudit.predict.points import held_out, search
from inferaudit.predict.points.forecast import forecast
from inferaudit.predict.report import FIGURES, Check, Fit, PredictReport, Search, judged_figures
from inferaudit.results.slo import slo_from
from inferaudit.runs.options import Options
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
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
    for flag, value in (("--mns", mns), ("--mbbt", mbbt), ("--kv-tokens", kv_tokens)):
        if value is not None and value < 1:
            raise InputError(f"{flag} must be at least 1")
    if trace_name is not None and trace is None:
        raise InputError("--trace-name goes with --trace STORE")
    if trace_columns and trace is None:
        raise InputError("--trace-column goes with --trace FILE")
    folder = _claim_sweep_folder(plan_sweep, bool(objectives), bool(serve_cmd or bench_cmd))
    if objectives:
        search.check_size(tried)
    options = Options().reading(columns, label, label_from, labels_file, allow_keys)

    with start(execution) as runner:
        limits = {"mns": mns, "mbbt": mbbt, "kv_tokens": kv_tokens}
        inputs = load_inputs(runner, paths, options, limits, findings, moe)
        inputs = order.ordered(inputs, tried, searching=bool(objectives))
        if folder is not None and inputs.engine != "vllm":
            raise InputError(f"--plan-sweep writes a vLLM sweep, and the server is {inputs.engine}")
        if folder is not None:
            sweeps.check_server(inputs.version, serve_cmd)
        run, requests, prefixes = inputs.runs[0], None, None
        if trace is not None:
            from inferaudit.predict.inputs.trace import first_requests, with_hits

            most = max(tried.get("requests", [MAX_REQUESTS]))
            sizes = [*tried.get("kv_tokens", ()), *(each.setting.kv_tokens for each in inputs.runs)]
            requests, prefixes = with_hits(first_requests(runner, trace, trace_name, trace_columns, most), run, sizes)
        plan.require_two_prompt_lengths(inputs, tried.get("input_len", ()))
        base = base_setting(run, requests, tried)
        least = least_mbbt(sweeps.arguments_under(serve_cmd, inputs.server_arguments), base.mbbt)
        settings = grid(base, tried or default_loads(base, run), least, findings)
        [fitted] = runner.map("Fitting", [_task("the fit", fit, inputs.runs)])
        names = list(dict.fromkeys([*FIGURES, *judged_figures(objectives)]))
        left_out = held_out.choose(inputs.runs)
        checks = [_task(each[0].path, held_out.predict, inputs.runs, each, names) for each in left_out]
        refits = runner.map("Predicting runs from the others", checks) if checks else []
        fitted = replace(fitted, widening=held_out.widening(refits, names))

        found, benchmark = None, search.benchmark_like(run, base, requests)
        if objectives:
            met = [each.setting for each in inputs.runs if search.may_have_met(each, objectives)]
            configs = search.configs_to_search(base, tried, settings, least, met)
            searches = [_task(str(each), search.capacity, fitted, each, objectives, benchmark) for each in configs]
            capacities = runner.map("Searching", searches)
            found = Search(configs=capacities, recommended=search.recommend(capacities))
            settings = settings if tried else _around_highest(found, configs, benchmark) or settings
        forecasts = [_task(str(each), forecast, fitted, each, objectives, requests) for each in settings]
        points = runner.map("Predicting", forecasts)

    best = [found.best.point] if found and found.best else []
    sweep, asked = None, [*best, *points] if tried or not best else best
    if folder is not None and found and objectives:
        sweep = plan.plan_sweep(inputs, fitted, found, requests, objectives, folder, serve_cmd, bench_cmd)
        if not sweep:
            findings.warn("no_sweep_planned", "no rate was found that meets the SLO, so there is nothing to confirm")
    return PredictReport(
        slo=objectives,
        fit=_summary(fitted, names),
        points=points,
        held_out=[each for refit in refits for each in refit],
        widening=dict(fitted.widening),
        model=inputs.model,
        engine=inputs.engine,
        uncovered=[code for code in UNCOVERED if code in findings.counts()],
        trace=None if trace is None else os.fspath(trace),
        trace_prefixes=prefixes,
        sources=inputs.sources,
        skipped=inputs.skipped,
        search=found,
        next_run=plan.next_run(inputs, asked, requests),
        plan=sweep,
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _task(label: str, function: Callable[..., R], *arguments: Any) -> Task[R]:
    """It reads no file, and counts as one unit of progress."""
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


def _around_highest(found: Search, configs: Sequence[Setting], benchmark: search.Benchmark) -> list[Setting]:
    """Return a curve for the recommended config, and one for the current."""
    return [
        benchmark.at(configs[index], rounded(rate * factor))
        for index in dict.fromkeys([found.recommended or 0, 0])
        if (rate := found.configs[index].expected_rate)
        for factor in _AROUND_HIGHEST
    ]
