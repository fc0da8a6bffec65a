"""Gives each run its config files, its server's log and its recorded steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferaudit.findings import Findings
from inferaudit.results.parameters import model_name
from inferaudit.results.setting_names import repetition_in_path
from inferaudit.runs.loading.config_files import attach_config_files
from inferaudit.runs.loading.copies import copies_among
from inferaudit.runs.loading.inputs import InputFiles
from inferaudit.runs.loading.logs import pair_with_logs
from inferaudit.runs.options import Options
from inferaudit.runs.run import Run, RunSet
from inferaudit.runs.settings import LIMITS, settle, stated
from inferaudit.runs.streams.placing import ClientRun, find_steps
from inferaudit.runtime.execute.runner import Runner
from inferaudit.telemetry.servers import LoggedServer, read_server_logs
from inferaudit.telemetry.step_records import StreamHeader


def attach_servers(runner: Runner, run_set: RunSet, inputs: InputFiles, options: Options) -> None:
    """Attach config files, logs and steps in turn, and settle the runs' settings. Each uses the limits found so far."""
    runs = run_set.runs
    run_set.stream_findings = inputs.stream_findings
    attach_config_files(runner, run_set, inputs.files)
    if runs and inputs.logs:
        servers, damage = read_server_logs(runner, inputs.logs)
        run_set.findings.merge(damage.as_warnings())  # a damaged log has no verdict, and the results stand without one
        run_set.servers = list(map(_without_folders, servers))
        for server in servers:
            run_set.skipped.pop(server.path, None)
    if run_set.servers:
        settle(runs, Findings())
        for run, paired in zip(runs, pair_with_logs(runs, run_set.servers, run_set.findings), strict=True):
            run.server = paired or run.server
    if runs and inputs.streams:
        settle(runs, Findings())
        # Finding a run's steps takes a pass over them all, which a job that needs only the limits can often spare.
        if options.step_columns is not None or not all(stated(run, limit) for run in runs for limit in LIMITS):
            _attach_steps(runner, run_set, inputs, options.step_columns or ())
    settle(runs, run_set.findings)


def _without_folders(server: LoggedServer) -> LoggedServer:
    """Remove the folders from a local model's path, since they may name a person."""
    model = model_name(server.model)
    return replace(server, model=model, setup=replace(server.setup, model=model))


def _attach_steps(runner: Runner, run_set: RunSet, inputs: InputFiles, columns: tuple[str, ...]) -> None:
    copies = copies_among(run_set.runs)
    runs, headers = [run for run in run_set.runs if run not in copies], [header for _, header in inputs.streams]
    clients = [_client_run(run, headers) for run in runs]
    run_set.streams = find_steps(runner, clients, inputs.streams, run_set.stream_findings, columns)
    for run, steps in zip(runs, run_set.streams.runs, strict=True):
        if steps and steps.ranks:
            run.steps, header = steps, steps.ranks[0].header
            run.stream_limits = {"mns": header.mns, "mbbt": header.mbbt}
    for file, _ in inputs.streams:
        run_set.skipped.pop(file.path, None)


def _client_run(run: Run, headers: Sequence[StreamHeader]) -> ClientRun:
    def limit(name: str) -> int | None:
        """Return a run's limit, unless only its path gives it and no stream has it."""
        value: int | None = getattr(run, name)
        is_guess = (statement := stated(run, name)) is None or statement[1] == "path"
        return None if is_guess and all(getattr(header, name) != value for header in headers) else value

    number = repetition_in_path(run.path) if run.repetition is None else run.repetition
    return ClientRun(
        path=run.path,
        line=run.line or 1,
        mns=limit("mns"),
        mbbt=limit("mbbt"),
        duration_s=run.summary.duration_s or 0,
        input_tokens=run.summary.input_tokens or 0,
        requests=run.summary.completed or 0,
        start_ns=list(run.starts_ns),
        order=(number or 0, run.path),
    )
