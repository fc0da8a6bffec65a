"""Run the ranking: read the attempts, keep the last of each trial, then build the tables."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.results.labels import Labels, labels_from
from inferaudit.runtime import storage
from inferaudit.runtime.decode.records import JsonLines, Tally
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import Runner, start
from inferaudit.runtime.execute.scan import Partial, Sources, scan
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import File, inputs
from inferaudit.runtime.storage.inputs import PathName, Paths
from inferaudit.trials.export import claim_folder, write_rows
from inferaudit.trials.judge import arm_plans, tabulate
from inferaudit.trials.readers.finding import SUFFIXES, find_inputs, without_copied_runs
from inferaudit.trials.readers.known import Records
from inferaudit.trials.readers.naming import method_called
from inferaudit.trials.readers.record import EvalLog
from inferaudit.trials.readers.table import checked_columns
from inferaudit.trials.readers.totals import check_totals, totals_of
from inferaudit.trials.records.columns import SCHEMA, TABLES_SCHEMA
from inferaudit.trials.records.costs import with_kinds
from inferaudit.trials.records.methods import read_methods
from inferaudit.trials.report import Failures, Table, TrialsReport
from inferaudit.trials.scan import (
    ROWS,
    SEEN,
    AttemptCounts,
    ModelsAndSpans,
    ScanSettings,
    bucket_by_trial,
    keep_last_attempts,
)
from inferaudit.trials.scoring import gate
from inferaudit.trials.scoring.pairs import compare

# Every shard has a part in every bucket, so past this number buckets grow instead.
_BUCKET_BYTES, _MAX_BUCKETS = 16 * 2**20, 128
_USUAL_COMPRESSION = 8
# The plan of many files takes memory too, so the buckets must then be smaller.
_BYTES_FOR_A_FILE = 2**14


class Trials(NamedTuple):
    report: TrialsReport
    frame: pl.DataFrame | None


@entry_point
def rank_trials(
    patterns: Paths,
    *,
    out: PathName | None = None,
    csv: bool = False,
    all_attempts: bool = False,
    baseline: str | None = None,
    max_regression: float | None = None,
    reuse: int | None = None,
    methods: PathName | None = None,
    columns: Mapping[str, str] | None = None,
    label: Mapping[str, Any] | None = None,
    label_from: Sequence[str] | str | None = None,
    labels_file: PathName | None = None,
    allow_keys: Sequence[str] | str | None = None,
    frame: bool = True,
    execution: Execution | None = None,
) -> Trials:
    """Return the report, and a row for each trial. With `frame=False` the rows are never all in memory.

    A bad record is a finding. Raises InputError or RunFailed when there can be no report.
    """
    if csv and out is None:
        raise InputError("--with-csv or --csv goes with --out DIR, and writes DIR/trials.csv")
    _check_limits(baseline, max_regression, reuse)
    if out is not None:
        claim_folder(os.fspath(out), csv)
    matches = inputs.expand(patterns, SUFFIXES)
    described = [] if methods is None else read_methods(os.fspath(methods))
    columns, labels = checked_columns(columns), labels_from(label, label_from, labels_file, allow_keys)
    beside = {storage.absolute(os.fspath(path)) for path in (methods, labels_file) if path}
    matches = [match for match in matches if storage.absolute(match.file.path) not in beside]
    findings = Findings()
    with start(execution) as runner:
        files, logs = find_inputs(runner, matches, columns, findings)
        _require_inputs(patterns, files, logs, has_table_flags=bool(columns) or labels != Labels())
        distinct, logs = without_copied_runs(runner, files, logs, labels, findings)
        baseline = baseline and method_called(baseline, logs)
        keep_rows = frame or out is not None
        settings = ScanSettings(described, _bucket_count(distinct, keep_rows), keep_rows)
        records, by_trial, seen = _read_attempts(runner, distinct, logs, settings, findings)
        paths = [file.path for file in files]
        counted, shuffle = _last_attempts(runner, by_trial, settings, all_attempts, seen)
        findings.merge(counted.findings)
        if not counted.arms:
            raise _no_usable_record(findings, paths[0])
        buckets = [shuffle[key] for key in sorted(key for key in shuffle if isinstance(key, int))]
        plans = arm_plans(counted.arms, baseline)
        tables = tabulate(runner, buckets, counted.arms, plans, reuse, with_kinds(described, seen.spans), findings)
        _check_baseline(tables, baseline, findings)
        pairs = compare(runner, buckets, plans, tables, max_regression)
        rows = _export(shuffle, settings, out, csv, frame)
    outcomes, accepted = _outcomes(counted), records.accepted
    _warn_if_no_success(outcomes, findings)
    damaged = any(finding.severity == "error" for finding in findings.listed())
    report = TrialsReport(
        files=paths,
        records_read=records.read,
        records_accepted=accepted,
        records_repeated=accepted - sum(outcome.attempts for outcome in outcomes),
        records_rejected=records.rejected,
        trials=counted.attempts.total() - counted.superseded.total(),
        all_attempts=all_attempts,
        baseline=baseline,
        max_regression=max_regression,
        passed=None if max_regression is None else gate.passes(tables, pairs) and not damaged,
        reuse=reuse,
        tables=tables,
        pairs=pairs,
        attempts=outcomes,
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )
    return Trials(report, rows)


def _check_limits(baseline: str | None, max_regression: float | None, reuse: int | None) -> None:
    if max_regression is not None and not baseline:
        raise InputError("--max-regression needs --baseline NAME: the method to compare with")
    if max_regression is not None and not 0 <= max_regression < 1:
        raise InputError("--max-regression must be at least 0% and below 100%")
    if reuse is not None and not 1 <= reuse <= 10**15:
        raise InputError("--reuse is the number of queries that one build serves, such as 8")


def _require_inputs(patterns: Paths, files: list[File], logs: list[EvalLog], has_table_flags: bool) -> None:
    if not files:
        given = ", ".join(inputs.names(patterns)[:3]) or "PATH"
        raise InputError(f"{given}: no .jsonl, .csv or .parquet of answers matches")
    if has_table_flags and not logs:
        raise InputError("--column and the label flags are for tables and evaluation logs, and none was found")


def _no_usable_record(findings: Findings, path: str) -> InputError:
    first = next((finding for finding in findings.listed() if finding.line), None)
    where = f"{first.path}:{first.line}: {first.message}" if first else f"{path} is empty"
    return InputError(f"No usable trial record. {where}")


def _warn_if_no_success(outcomes: list[Failures], findings: Findings) -> None:
    statuses = sorted({outcome.status for outcome in outcomes})
    if "success" not in statuses:
        findings.warn("no_success", f"no attempt has the status success, only {', '.join(statuses[:5])}")


def _export(
    shuffle: Shuffle, settings: ScanSettings, out: PathName | None, csv: bool, frame: bool
) -> pl.DataFrame | None:
    """Write a row for each trial to `out`, if given. With `frame`, also return the rows."""
    parts = [shuffle[ROWS, bucket] for bucket in range(settings.buckets) if (ROWS, bucket) in shuffle]
    if out is not None:
        write_rows(os.fspath(out), parts, csv)
    if not frame:
        return None
    return pl.concat(pl.DataFrame(part.load()[0]) for part in parts).sort("trial_id", maintain_order=True)


def _bucket_count(files: list[File], keep_rows: bool) -> int:
    """Choose the number of buckets: fewer are faster, but take more memory.

    Without whole rows, a bucket holds four times as much input.
    """
    size = sum(file.size * (_USUAL_COMPRESSION if file.codec else 1) + _BYTES_FOR_A_FILE for file in files)
    return min(_MAX_BUCKETS, 1 + size // (_BUCKET_BYTES if keep_rows else 4 * _BUCKET_BYTES))


def _read_attempts(
    runner: Runner, files: list[File], logs: list[EvalLog], settings: ScanSettings, findings: Findings
) -> tuple[Tally, Shuffle, ModelsAndSpans]:
    reader = Records(JsonLines(SCHEMA if settings.keep_rows else TABLES_SCHEMA), {log.file.path: log for log in logs})
    scanned = scan(runner, "Reading attempts", files, reader, _bucket_and_total, settings)
    check_totals(logs, scanned.summaries, findings)
    records = Tally("")
    for file in files:
        tally = scanned.tallies.pop(file.path)
        records.read, records.rejected = records.read + tally.read, records.rejected + tally.rejected
        findings.merge(tally.damage())
        if not tally.read:
            findings.warn("no_records", "the file has no records", tally.path, 1)
    return records, scanned.shuffle, scanned.summaries.get(SEEN, ModelsAndSpans())


def _bucket_and_total(frame: pl.DataFrame, sources: Sources, settings: ScanSettings) -> Partial:
    partial = bucket_by_trial(frame, sources, settings)
    return Partial(partial.summaries | totals_of(frame, sources), partial.tables)


def _last_attempts(
    runner: Runner, by_trial: Shuffle, settings: ScanSettings, all_attempts: bool, seen: ModelsAndSpans
) -> tuple[AttemptCounts, Shuffle]:
    choices = [
        keyed_task(f"bucket {n}", keep_last_attempts, [by_trial[n]], n, all_attempts, settings.keep_rows, seen)
        for n in sorted(by_trial)
    ]
    counted = AttemptCounts()
    with runner.stream("Choosing last attempts", choices, shuffle := Shuffle()) as results:
        for result in results:
            counted.merge(result)
    return counted, shuffle


def _check_baseline(tables: list[Table], baseline: str | None, findings: Findings) -> None:
    lacking = [t for t in tables if baseline and all(baseline not in (a.method_id, a.condition) for a in t.methods)]
    if len(lacking) == len(tables):
        known = sorted({arm.method_id for table in tables for arm in table.methods})
        raise InputError(f"--baseline {baseline} is not among the methods: {', '.join(known[:30])}")
    for table in lacking:
        findings.warn("no_baseline", f"{table.task_family} on {table.pair} has no trial of {baseline}")


def _outcomes(counted: AttemptCounts) -> list[Failures]:
    attempts, superseded = counted.attempts, counted.superseded
    return [
        Failures.model_validate(dict(zip(Failures.model_fields, (*key, attempts[key], superseded[key]), strict=True)))
        for key in sorted(attempts, key=lambda key: (*key[:-1], key[-1] is not None, key[-1]))
    ]
