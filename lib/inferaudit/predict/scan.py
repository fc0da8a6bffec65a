"""From the files that the user named, to measured runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from inferaudit.base_report import SkippedFile
from inferaudit.benchmarks.collect import collect_runs
from inferaudit.benchmarks.columns import ColumnMap
from inferaudit.benchmarks.labels import Labels
from inferaudit.benchmarks.parameters import Parameter
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.predict import client_runs
from inferaudit.predict.inputs_report import RunSources
from inferaudit.predict.measured import MeasuredRun, Setting
from inferaudit.predict.servers import ServedRun, ServerSettings, settle
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage.inputs import Paths, expand


@dataclass(frozen=True)
class Inputs:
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


def load_runs(
    runner: Runner,
    paths: Paths,
    mns: int | None,
    mbbt: int | None,
    kv_tokens: int | None,
    columns: ColumnMap | None,
    labels: Labels,
    findings: Findings,
) -> Inputs:
    """Raises InputError if no run can be used."""
    files = [match.file for match in expand(paths)]
    collected = collect_runs(runner, files, columns=columns, labels=labels, keep_requests=True)
    findings.merge(collected.findings)
    order = {file.path: number for number, file in enumerate(files)}
    found = sorted(collected.runs, key=lambda run: order[run.path])
    served = [ServedRun(run, labels) for run in found if not client_runs.why_unusable(run)]
    if not served:
        raise InputError(f"{found[0].path}: {client_runs.why_unusable(found[0])}" if found else "No result was found.")
    settled = settle(served, {"mns": mns, "mbbt": mbbt, "kv_tokens": kv_tokens}, findings)
    runs = [_measured(run, own) for run, own in zip(served, settled, strict=True)]
    sources = [
        RunSources(path=run.path, line=one.found.line, detailed=bool(run.requests), settings=own)
        for run, one, own in zip(runs, served, settled, strict=True)
    ]
    skipped = [SkippedFile(path=path, reason=reason) for path, reason in sorted(collected.skipped.items())]
    base = served[0].found
    return Inputs(runs, base.run.model, "vllm", {}, client_runs.saved_settings(base), sources, skipped)


def _measured(served: ServedRun, settings: ServerSettings) -> MeasuredRun:
    found, run, load = served.found, served.found.run, client_runs.load_of(served.found)
    assert load and run.completed and run.input_tokens and run.output_tokens, "other runs were left out"
    values: dict[str, Any] = {name: setting.value for name, setting in settings.items()}
    requests = client_runs.requests_of(found)
    count = len(requests.prompt_tokens) if requests else run.completed
    return MeasuredRun(
        path=found.path,
        setting=Setting(*load, count, values["mns"], values["mbbt"], values["kv_tokens"]),
        prompt_tokens=run.input_tokens / run.completed,
        answer_tokens=run.output_tokens / run.completed,
        figures=client_runs.figures_of(found, with_itl=True),
        burstiness=client_runs.burstiness_of(found),
        async_scheduling=values["async_scheduling"],
        block_size=values["block_size"],
        requests=requests,
    )
