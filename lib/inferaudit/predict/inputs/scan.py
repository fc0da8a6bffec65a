"""From the files that the user named, to measured runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inferaudit.base_report import SkippedFile
from inferaudit.engines import versions
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.predict.inputs import client_runs, coverage, prefixes
from inferaudit.predict.inputs.experts import find_experts
from inferaudit.predict.inputs.servers import ServerSettings, settle, stated_settings
from inferaudit.predict.inputs.steps import MORE_COLUMNS, RecordedSteps, read_steps
from inferaudit.predict.inputs_report import Evidence, RunSources
from inferaudit.predict.model.measured import MAX_REQUESTS, MeasuredRun, Setting
from inferaudit.results.parameters import Parameter, model_key
from inferaudit.runs.load import load_runs, require_runs
from inferaudit.runs.loading.copies import each_once
from inferaudit.runs.options import Options
from inferaudit.runs.run import Run, RunSet
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage.inputs import Paths


@dataclass(frozen=True)
class MeasuredServer:
    runs: list[MeasuredRun]
    """In the order of the given paths, then by path. The first is the base run."""
    model: str | None
    engine: str
    server_arguments: dict[str, Any]
    """From the base run's log, by their snake_case names. Empty without one."""
    client_settings: dict[str, Parameter]
    """What the base run's result and labels state, such as `backend` and `burstiness`."""
    sources: list[RunSources]
    """One for each run."""
    skipped: list[SkippedFile]
    version: str | None = None
    """Of the base run's server, where its log or its steps state it."""


def load_inputs(
    runner: Runner,
    paths: Paths,
    options: Options,
    flags: Mapping[str, int | None],
    findings: Findings,
    moe: bool | None = None,
) -> MeasuredServer:
    """`flags` has the values of --mns, --mbbt and --kv-tokens. Raises InputError if no run can be used."""
    run_set = load_runs(runner, paths, replace(options, keep="successes", step_columns=MORE_COLUMNS, looks_beside=True))
    require_runs(run_set)
    findings.merge(run_set.findings)
    findings.merge(run_set.stream_findings.as_warnings())  # a run is of use without its steps
    usable = _usable(run_set, findings)
    model, steps = _only_model(usable), read_steps(runner, usable, run_set.streams, findings)
    coverage.warn_of_different_servers(usable, findings)
    scraped = prefixes.read_scraped_shares(runner, usable, run_set.metrics)
    runs, sources, experts = [], [], find_experts(usable, moe)
    for run, settings in zip(usable, settle(usable, flags, findings), strict=True):
        recorded = steps.get(run)
        coverage.warn_of_uncovered(run, findings)
        _warn_of_timed_arrivals(run, findings)
        cached = prefixes.find_cached_share(run, recorded, scraped.get(run))
        prefixes.warn_of_hits(run, cached, findings)
        measured = _measured(run, settings, recorded, experts, cached)
        runs.append(measured)
        _require_room(measured, settings)
        sources.append(
            RunSources(
                path=run.path,
                line=run.line or 1,
                detailed=bool(measured.requests),
                settings=settings,
                has_experts=experts,
                cached_share=cached,
                date=run.date,
            )
        )
    base = usable[0]
    return MeasuredServer(
        runs=runs,
        model=model,
        engine=coverage.engine_of(base),
        server_arguments=dict(base.server.setup.arguments) if base.server else {},
        client_settings=base.summary.parameters,
        sources=sources,
        skipped=run_set.skipped_files(),
        version=versions.plain(str(stated_settings(base).get("engine_version"))),
    )


def _warn_of_timed_arrivals(run: Run, findings: Findings) -> None:
    if rate := client_runs.timed_rate(run):
        message = f"its rate is saved as inf, but it sent {rate:.3g} requests a second, as from a timed trace"
        findings.warn("timed_arrivals", f"{message}: it is replayed at its own times", run.path, run.line)


def _usable(run_set: RunSet, findings: Findings) -> list[Run]:
    runs = each_once(run_set.runs, findings)
    reasons = {run: why for run in runs if (why := client_runs.why_unusable(run))}
    for run in runs:
        for finding in run.findings:
            findings.add(finding)
        if run in reasons:
            findings.warn("run_left_out", f"the run is left out: {reasons[run]}", run.path, run.line)
        elif (run.summary.completed or 0) > MAX_REQUESTS:
            raise InputError(
                f"{run.path}: the run has {run.summary.completed:,} requests, and predict replays at most "
                f"{MAX_REQUESTS:,}. Give it a shorter run."
            )
    if not (usable := [run for run in runs if run not in reasons]):
        examples = {why: run for run, why in reversed(list(reasons.items())[:3])}
        listed = " ".join(f"{run.path}:{run.line or 1}: {why}." for why, run in reversed(examples.items()))
        raise InputError(f"No run can be used. {listed}")
    left_out = {gap.path: gap.message for gap in run_set.gaps} | {run.path: why for run, why in reasons.items()}
    left_out |= {copy: f"this is a copy of {original}, and is counted once" for copy, original in run_set.copies}
    used = {run.path for run in usable}
    run_set.skipped = {path: why for path, why in (left_out | run_set.skipped).items() if path not in used}
    return usable


def _only_model(runs: Sequence[Run]) -> str | None:
    models = {model_key(run.settings["model"]): run for run in reversed(runs) if run.settings["model"]}
    if len(models) > 1:
        listed = ", ".join(f"{run.settings['model']} ({run.path})" for run in list(reversed(models.values()))[:5])
        raise InputError(f"The runs are of {len(models)} models: {listed}. Give predict the runs of one server.")
    return next((str(run.settings["model"]) for run in models.values()), None)


def _require_room(run: MeasuredRun, settings: ServerSettings) -> None:
    longest = run.prompt_tokens + run.answer_tokens
    if run.requests:
        longest = max(map(sum, zip(run.requests.prompt_tokens, run.requests.answer_tokens, strict=True)))
    if (kv_tokens := run.setting.kv_tokens) and kv_tokens < longest - 1:  # the last token is never cached
        raise InputError(
            f"{run.path}: a request of {longest:,.0f} tokens was served, so the KV cache cannot hold only "
            f"{kv_tokens:,}, as the {settings['kv_tokens'].source} says. Its size is in tokens, not blocks: see "
            '"GPU KV cache size" in the server\'s log.'
        )


def _measured(
    run: Run, settings: ServerSettings, steps: RecordedSteps | None, experts: Evidence | None, cached: Evidence | None
) -> MeasuredRun:
    summary, load = run.summary, client_runs.load_of(run)
    assert load and summary.completed and summary.input_tokens and summary.output_tokens, "other runs were left out"
    values: dict[str, Any] = {name: setting.value for name, setting in settings.items()}
    requests = client_runs.requests_of(run)
    count = len(requests.prompt_tokens) if requests else summary.completed
    return MeasuredRun(
        path=run.path,
        setting=Setting(*load, count, values["mns"], values["mbbt"], values["kv_tokens"]),
        prompt_tokens=summary.input_tokens / summary.completed,
        answer_tokens=summary.output_tokens / summary.completed,
        figures=client_runs.figures_of(run, with_itl=coverage.has_step_gaps(run)),
        burstiness=client_runs.burstiness_of(run),
        async_scheduling=values["async_scheduling"],
        block_size=values["block_size"],
        requests=requests,
        steps=steps.in_cache_of(values["kv_tokens"]) if steps and not coverage.speculation(run) else (),
        has_experts=bool(experts.value) if experts else None,
        cached_share=cached.value if cached else None,
        caches_prefixes=not prefixes.is_caching_off(stated_settings(run)),
    )
