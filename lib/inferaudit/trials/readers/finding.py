"""Which of the given files hold attempts, and which are evaluation logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.kinds import evaluation_logs
from inferaudit.results.labels import Labels
from inferaudit.runtime import storage
from inferaudit.runtime.execute.copies import without_copies
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.record_files import RECORD_SUFFIXES, record_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match
from inferaudit.split import split_by
from inferaudit.trials.readers import known, labelling, naming, table, table_cells
from inferaudit.trials.readers.record import EvalLog, Unscored

SUFFIXES = (*RECORD_SUFFIXES, evaluation_logs.INSPECT_ARCHIVE, *table_cells.CSV_SUFFIXES, *table_cells.PARQUET_SUFFIXES)


def find_inputs(
    runner: Runner, matches: Sequence[Match], columns: Mapping[str, str], findings: Findings
) -> tuple[list[File], list[EvalLog]]:
    """Return all the files to read, and what is known of the logs among them."""
    matches = [match for match in matches if match.named or match.file.name.lower().endswith(SUFFIXES)]
    described = list(map_files(runner, "Recognising logs", known.describe, [match.file for match in matches], columns))
    logs = [log for log in described if isinstance(log, EvalLog)]
    unusable = [damage for damage in described if isinstance(damage, DamagedFile)]
    others = [match for match, log in zip(matches, described, strict=True) if log is None]
    others = [match for match in others if not (match.named and _is_summary(match.file))]
    files = [*record_files(runner, others, "question_id"), *(log.file for log in logs)]
    if unusable and not files:
        raise unusable[0]
    if not files and (summary := next((match.file for match in matches if _is_summary(match.file)), None)):
        raise InputError(f"{summary.path} has only totals. Give the samples_*.jsonl that lm_eval --log_samples writes.")
    for damage in unusable:
        if isinstance(damage, Unscored):
            findings.warn("unscored_log", f"{damage.reason}, so the file is left out", damage.path, damage.line)
        else:
            findings.error("unreadable_file", damage.reason, damage.path, damage.line)
    return sorted(files, key=lambda file: file.uri), logs


def _is_summary(file: File) -> bool:
    return file.name.endswith(".json") and evaluation_logs.is_lm_eval_results(file, storage.head(file, 2**16))


def without_copied_runs(
    runner: Runner, files: Sequence[File], logs: Sequence[EvalLog], labels: Labels, findings: Findings
) -> tuple[list[File], list[EvalLog]]:
    """Drop copies, and name the runs that remain. Two runs may give the very same answers, and are no copies."""
    runs = {log.file: (log.model or log.file.uri, log.task, log.started, str(log.arguments)) for log in logs}
    kept = {file for alike in split_by(files, runs.get) for file in without_copies(runner, alike, findings)}
    tables = [log for log in logs if log.file in kept and log.format == table.NAME]
    named = naming.named([log for log in logs if log.file in kept and log.format != table.NAME])
    return [file for file in files if file in kept], labelling.labelled([*named, *tables], labels, findings)
