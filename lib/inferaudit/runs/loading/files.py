"""From the readings of files to a set of runs, with an account of every file that gave none."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from inferaudit.findings import Finding, Findings
from inferaudit.results.detect import UNKNOWN, may_be_table
from inferaudit.results.formats import vllm
from inferaudit.results.labels import unused
from inferaudit.results.sources import Source
from inferaudit.runs.loading.attach import attach_servers
from inferaudit.runs.loading.inputs import InputFiles
from inferaudit.runs.loading.lost_runs import find_lost_runs
from inferaudit.runs.loading.read import FileReading
from inferaudit.runs.loading.restated import drop_restated
from inferaudit.runs.options import Options
from inferaudit.runs.report import Gap, first_paths
from inferaudit.runs.run import RunSet
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File


def gather(runner: Runner, inputs: InputFiles, readings: Mapping[Source, FileReading], options: Options) -> RunSet:
    """Account for every file, and attach each run's server. Copies are still among the runs."""
    subject = first_paths(inputs.given.paths)
    run_set = RunSet(subject, skipped=dict(inputs.skipped), findings=inputs.findings, metrics=inputs.metrics)
    by_file = {source.file: reading for source, reading in readings.items()}
    drop_restated(by_file, inputs.given.files)
    _excuse_damaged_text(readings)
    for file, damage in inputs.damaged.items():
        by_file[file] = FileReading.of_damage(damage, may_be_unrelated=file.path not in inputs.given.files)
    for source in readings:
        for file in filter(None, (source.summary, source.inputs)):
            run_set.skipped[file.path] = f"it goes with {os.path.basename(source.file.path)}"
    result_names = {name_pattern(file.name) for file, reading in by_file.items() if reading.runs}
    in_order = {file: by_file[file] for file in inputs.files if file in by_file} | by_file
    for file, reading in in_order.items():
        is_named_as_result = vllm.is_run_file(file.name) or name_pattern(file.name) in result_names
        _account(run_set, file, reading, is_named_as_result)
    _add_unknown_files(run_set, inputs)
    attach_servers(runner, run_set, inputs, options)
    _add_lost_runs(runner, run_set, inputs)
    if run_set.runs:
        unused(options.labels, list(dict.fromkeys(run.path for run in run_set.runs)), run_set.findings)
    for gap in run_set.gaps:
        gap.name = inputs.name_of(gap.path, options)
    return run_set


def name_pattern(name: str) -> str:
    """Remove the numbers from a file name, so that the results of one sweep get the same pattern."""
    return re.sub(r"\d+(\.\d+)?", "0", name.lower())


def _account(run_set: RunSet, file: File, reading: FileReading, is_named_as_result: bool) -> None:
    if not reading.findings.error_codes():
        run_set.runs += reading.runs
        if reading.skipped:
            run_set.skipped[file.path] = reading.skipped
        for finding in reading.findings.listed():
            if finding.code == "sweep_failure":
                run_set.gaps.append(Gap(code=finding.code, message=finding.message, path=file.path))
            else:
                run_set.findings.add(finding)
        return
    # Damage to a file that might not be a result is only a warning, but it must still fail a gate.
    is_result = is_named_as_result or not reading.may_be_unrelated
    findings = reading.findings if is_result else reading.findings.as_warnings()
    run_set.findings.merge(findings)
    run_set.gaps.append(rejected(file.path, findings.listed()[0]))


def rejected(path: str, cause: Finding) -> Gap:
    is_same_file = cause.path == path
    message = f"this file was rejected: {'' if is_same_file else f'{cause.path}: '}{cause.message}"
    return Gap(code="rejected_file", message=message, path=path, line=cause.line if is_same_file else None, cause=cause)


def _excuse_damaged_text(readings: Mapping[Source, FileReading]) -> None:
    """Turn damage to a client's log into a warning, if results were also saved as JSON."""
    if any(source.kind == "document" and reading.runs for source, reading in readings.items()):
        for source, reading in readings.items():
            if source.kind == "text" and not source.named and reading.findings.error_codes() == ["unreadable_file"]:
                reading.skipped, reading.findings = reading.findings.listed()[0].message, reading.findings.as_warnings()


def _add_unknown_files(run_set: RunSet, inputs: InputFiles) -> None:
    """A file of no known format is a gap if it is named as a sweep's run, or is a table that the user named."""
    for file in inputs.files:
        is_run = vllm.is_run_file(file.name)
        is_expected = is_run or (file.path in inputs.given.files and may_be_table(file))
        if is_expected and run_set.skipped.get(file.path) == UNKNOWN:
            del run_set.skipped[file.path]
            message = "it is named as a run of a sweep, and holds no result" if is_run else UNKNOWN
            findings = Findings()
            (findings.error if is_run else findings.warn)("unknown_format", message, file.path, 1)
            run_set.findings.merge(findings)
            run_set.gaps.append(rejected(file.path, findings.listed()[0]))


def _add_lost_runs(runner: Runner, run_set: RunSet, inputs: InputFiles) -> None:
    """Add a gap for each run that a folder lacks. Files and globs are not checked: they may omit runs on purpose."""
    files = [file for file in inputs.files if inputs.given.folder_of(file.path)]
    lost = find_lost_runs(runner, files, run_set.runs)
    for path in inputs.broken_links:
        lost.error("missing_run", storage.broken_link(path), path)
    for finding in (finding for examples in lost.examples.values() for finding in examples):
        if finding.code == "missing_run" and finding.path:
            run_set.gaps.append(Gap(code=finding.code, message=finding.message, path=finding.path, line=finding.line))
        else:
            run_set.findings.add(finding)
