"""What to measure next: the one run that would help most, and the sweep that would confirm a search."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, pstdev

from inferaudit import sweeps
from inferaudit.engines.accepted import vllm_words
from inferaudit.errors import InputError
from inferaudit.predict.inputs.scan import MeasuredServer
from inferaudit.predict.inputs.tries import SERVER_KEYS, rounded, served_rate
from inferaudit.predict.model.fitting import Fitted, as_settings
from inferaudit.predict.model.measured import KnownRequests, MeasuredRun, Setting
from inferaudit.predict.points.forecast import saturated_rate
from inferaudit.predict.report import Capacity, NextRun, Point, Search, Settings, SweepPlan
from inferaudit.predict.views.wording import describe
from inferaudit.redaction import is_digest
from inferaudit.results.metric import percentile_rank
from inferaudit.results.slo import Slo
from inferaudit.runtime import storage

_ALL_LATENCIES = ("--percentile-metrics", "ttft,tpot,itl,e2el")
_WIDE_SPAN, _BUSY_BATCH = 3, 16
_LEAST_REQUESTS = 30
_OTHER_PROMPTS = 1.3
_OVERLOAD_LONGER = 4
"""If the search's own runs met the SLO even under overload, only longer ones can show it."""
_ABOVE = 1.2
"""The sweep's last rate, over the expected one. It should fail, which shows that the limit was found."""


def next_run(inputs: MeasuredServer, points: Sequence[Point], trace: KnownRequests | None) -> NextRun:
    base = inputs.runs[0]
    setting, reason, is_point = _most_useful(inputs.runs, points)
    if setting.rate < math.inf or setting.concurrency:  # in a burst, the count of requests is the load
        setting = replace(setting, requests=max(setting.requests, _LEAST_REQUESTS))
    if not any(name.startswith("e2e_") for name in base.figures):
        reason += " Keep --percentile-metrics: without E2E figures, the spread of answer lengths is a guess."
    elif not base.requests:
        reason += " Keep --save-detailed: it gives each request's lengths."
    settings = as_settings(setting)
    server = _server(settings, base)
    changed = server != _server(as_settings(base.setting), base)
    if changed and inputs.engine != "vllm":
        reason += f" Start the server with its own flags for {describe(settings, SERVER_KEYS)}."
    return NextRun(
        reason=reason,
        settings=settings,
        serve_flags=shlex.join(vllm_words(server)) if changed and inputs.engine == "vllm" else None,
        command=_bench_command(inputs, setting, trace if is_point else None),
    )


def _bench_command(inputs: MeasuredServer, setting: Setting, trace: KnownRequests | None) -> str:
    words = [*_workload(inputs, setting, trace), "--request-rate", f"{setting.rate:g}"]
    words += ["--max-concurrency", str(setting.concurrency)] if setting.concurrency else []
    words += ["--num-prompts", str(setting.requests), *_ALL_LATENCIES, "--save-result", "--save-detailed"]
    # A result does not state its server's limits unless they are put in.
    words += ["--metadata", f"max_num_seqs={setting.mns}", f"max_num_batched_tokens={setting.mbbt}"]
    return shlex.join(words)


def require_two_prompt_lengths(inputs: MeasuredServer, tried: Sequence[int]) -> None:
    """Refuse other prompt lengths if only one was measured: the costs of a token and a request are then mixed."""
    measured = [run.prompt_tokens for run in inputs.runs]
    if not tried or max(measured) > _OTHER_PROMPTS * min(measured):
        return
    usual = round(measured[0])
    farthest = max(tried, key=lambda length: abs(math.log(length / usual)))
    length = farthest if max(farthest / usual, usual / farthest) > _OTHER_PROMPTS else 2 * usual
    command = _bench_command(inputs, replace(inputs.runs[0].setting, input_len=length), None)
    raise InputError(
        f"--try input_len needs runs at two prompt lengths, and all of these have about {usual:,} tokens. "
        f"Make this run, and give predict both: {command}"
    )


def _most_useful(runs: Sequence[MeasuredRun], points: Sequence[Point]) -> tuple[Setting, str, bool]:
    """Return a setting, why it helps, and whether it is one of the points."""
    base = runs[0]
    if far := [point for point in points if point.warnings.keys() & {"far_from_measured", "other_lengths"}]:
        return _farthest(far, runs), "Measure the flagged point that is farthest from your runs.", True
    lightest = min(runs, key=_batch)
    if max(map(_batch, runs)) > _WIDE_SPAN * _batch(lightest):
        runnable = [point for point in points if not point.withheld_because] or points
        return _farthest(runnable, runs), "Measure the point that is farthest from your runs.", True
    saturated = not lightest.setting.concurrency and served_rate(lightest) < 0.8 * lightest.setting.rate
    if saturated or _batch(lightest) >= min(_BUSY_BATCH, base.setting.mns / 2):
        rate = rounded(served_rate(lightest) / 4, 2)
        light = replace(base.setting, rate=rate, concurrency=None, requests=min(base.setting.requests, 100))
        return light, "Measure a low load: busy runs alone hide the latency of an idle server.", False
    heavy = replace(base.setting, rate=math.inf, concurrency=None, requests=max(base.setting.requests, 200))
    return heavy, "Measure a high load: light runs alone do not show what a large batch costs.", False


def _batch(run: MeasuredRun) -> float:
    """Return the mean number of decoding requests, by Little's law."""
    tpot_ms = run.figures.get("tpot_mean_ms") or run.figures.get("tpot_p50_ms", 0)
    return served_rate(run) * run.answer_tokens * tpot_ms / 1000


def _farthest(points: Sequence[Point], runs: Sequence[MeasuredRun]) -> Setting:
    burst_rate = 4 * max(map(served_rate, runs))

    def place(setting: Setting) -> list[float]:
        load = burst_rate if setting.rate == math.inf else setting.rate, setting.concurrency or setting.requests
        lengths = setting.input_len or runs[0].prompt_tokens, setting.output_len or runs[0].answer_tokens
        return [math.log(value) for value in (*load, *lengths, setting.mns, setting.mbbt, setting.kv_tokens or 1)]

    measured = [
        place(replace(run.setting, input_len=round(run.prompt_tokens), output_len=round(run.answer_tokens)))
        for run in runs
    ]
    return max(map(_setting, points), key=lambda setting: min(math.dist(place(setting), other) for other in measured))


def _setting(point: Point) -> Setting:
    return replace(Setting(**point.settings.model_dump()), rate=point.settings.rate or math.inf)


def _server(settings: Settings, base: MeasuredRun) -> dict[str, int]:
    arguments = {"max_num_seqs": settings.mns, "max_num_batched_tokens": settings.mbbt}
    if settings.kv_tokens and settings.kv_tokens != base.setting.kv_tokens:
        arguments["num_gpu_blocks_override"] = settings.kv_tokens // base.block_size
    return arguments


def _model(inputs: MeasuredServer) -> str:
    return inputs.model if inputs.model and not is_digest(inputs.model) else "MODEL"


def _workload(inputs: MeasuredServer, setting: Setting, trace: KnownRequests | None) -> list[str]:
    """Return a benchmark of random prompts with the measured lengths, since a result does not name its dataset."""
    run = inputs.runs[0]
    means, spread = [run.prompt_tokens, run.answer_tokens], 0.0
    if requests := trace or run.requests:
        lengths = requests.prompt_tokens, requests.answer_tokens
        means = [fmean(tokens) for tokens in lengths]
        # vLLM draws both lengths evenly from the mean, plus or minus this share of it.
        spread = min(0.9, *(math.sqrt(3) * pstdev(tokens) / fmean(tokens) for tokens in lengths))
    words = ["vllm", "bench", "serve", "--model", _model(inputs)]
    if inputs.client_settings.get("backend") == "openai-chat":
        words += "--backend", "openai-chat", "--endpoint", "/v1/chat/completions"
    words += (
        "--dataset-name",
        "random",
        "--random-input-len",
        f"{setting.input_len or means[0]:.0f}",
        "--random-output-len",
        f"{setting.output_len or means[1]:.0f}",
    )
    words += ["--random-range-ratio", f"{spread:.1f}"] if spread >= 0.05 else []
    words += ["--burstiness", f"{run.burstiness:g}"] if run.burstiness != 1 else []
    return [*words, "--ignore-eos"]


def plan_sweep(
    inputs: MeasuredServer,
    fitted: Fitted,
    search: Search,
    trace: KnownRequests | None,
    slo: Slo,
    folder: str,
    serve_cmd: str | None,
    bench_cmd: str | None,
) -> SweepPlan | None:
    """Write the recommended config, beside the current one if it differs, at rates around the highest of each."""
    if not (best := search.best) or not best.expected_rate:
        return None
    base, chosen = inputs.runs[0], [search.configs[0], best] if search.recommended else [best]
    servers = [_server(config.point.settings, base) for config in chosen]
    configs = servers[:1] if servers[0] == servers[-1] else servers
    chosen = chosen[-len(configs) :]
    # The recommended config's rates overload the current one, which needs rates of its own to be given a capacity.
    rates = sorted({rate for config in chosen for rate in _rates_to_hold(config)})
    rates.append(rounded(_ABOVE * rates[-1]))
    # One count for all rates, so that `compare` takes them as one workload.
    load = {"num_prompts": best.point.settings.requests * (_OVERLOAD_LONGER if best.bounded_by == "overload" else 1)}
    if concurrency := best.point.settings.concurrency:
        load["max_concurrency"] = concurrency
    loads: list[dict[str, float]] = [{"request_rate": rate, **load} for rate in rates]
    most_served = [saturated_rate(fitted, _setting(config.point), trace) for config in chosen]
    seconds = sum(load["num_prompts"] / min(rate, most) for rate in rates for most in most_served)

    bench = _sweep_bench_command(inputs, best.point, trace, slo, bench_cmd)
    serve = sweeps.serve_command(serve_cmd, _model(inputs), inputs.server_arguments)
    root = storage.absolute(folder)  # the commands then work from any folder
    limits = (f"{name.removesuffix('_ms')}={ms:.10g}" for name, ms in (slo.limits() | slo.statistics).items())
    audit = ["inferaudit", "compare", os.path.join(root, "results"), *(w for limit in limits for w in ("--slo", limit))]
    return SweepPlan(
        serve_params=os.path.join(root, sweeps.SERVE_PARAMS),
        bench_params=os.path.join(root, sweeps.BENCH_PARAMS),
        configs=configs,
        loads=loads,
        command=sweeps.write_sweep(root, serve, bench, configs, loads, inputs.version),
        audit_command=shlex.join(audit),
        example_load=not bench_cmd,
        example_server=not serve_cmd,
        minutes=math.ceil(sweeps.REPETITIONS * seconds / 60),
    )


def _sweep_bench_command(
    inputs: MeasuredServer, point: Point, trace: KnownRequests | None, slo: Slo, bench_cmd: str | None
) -> str:
    """Return the user's benchmark or one like the point's, made to save what the SLO is judged by."""
    bench = _without_concurrency(bench_cmd) if bench_cmd else shlex.join(_workload(inputs, _setting(point), trace))
    bench += "" if "--save-detailed" in bench else " --save-detailed"
    ranks = {rank for name in slo.statistics if (rank := percentile_rank(name))} - {50, 99}
    if ranks:  # the last of a repeated flag counts
        bench += f" --metric-percentiles {','.join(f'{rank:g}' for rank in sorted({*ranks, 99}))}"
    return bench


def _rates_to_hold(config: Capacity) -> list[float]:
    """Return its expected rate, and its cautious one unless that is nearly the same."""
    expected, cautious = config.expected_rate, config.cautious_rate
    if not expected:
        return []
    return [cautious, expected] if cautious and cautious < 0.95 * expected else [expected]


def _without_concurrency(bench_cmd: str) -> str:
    """Remove --max-concurrency. The search's limit, if it had one, is among the sweep's parameters."""
    return re.sub(r"\s+--max[-_]concurrency(?:=|\s+)\S+", "", bench_cmd)
