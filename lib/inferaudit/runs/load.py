"""The one way in which a command gets its runs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from inferaudit.errors import DamagedFile, InputError
from inferaudit.results.detect import UNKNOWN, may_be_table
from inferaudit.results.tables.hints import column_hint
from inferaudit.runs.groups.misleading import check_each_run
from inferaudit.runs.groups.named_settings import add_named_settings
from inferaudit.runs.groups.repetitions import missing_repeats
from inferaudit.runs.groups.variants import add_variants
from inferaudit.runs.groups.workloads import add_length_settings, add_requests_in_flight
from inferaudit.runs.loading.copies import drop_copies
from inferaudit.runs.loading.files import gather, name_pattern
from inferaudit.runs.loading.inputs import InputFiles, find_inputs
from inferaudit.runs.loading.read import read_sources
from inferaudit.runs.options import Options
from inferaudit.runs.report import Gap
from inferaudit.runs.run import RunSet
from inferaudit.runs.stored import load_store
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Paths, names
from inferaudit.store.read import is_store

_HINTS = 3


def load_runs(runner: Runner, paths: Paths, options: Options, *, must_be_store: bool = False) -> RunSet:
    """Load files, folders and globs, or one store.

    Raises InputError if they hold no result. If every result is damaged, the set has only gaps.
    """
    if options.trace_columns:
        raise InputError(
            "--column maps a time and no measured figure, so it describes a request trace. "
            "Give it to ingest, or to compare or predict as --trace-column, beside --trace."
        )
    first, *others = names(paths)
    if must_be_store or (not others and is_store(first)):
        if options.has_reading_flags:
            raise InputError(
                "--column, --allow-key and labels apply when files are read. For a store, give them to ingest."
            )
        run_set, is_whole = load_store(runner, first, options), True
        if not run_set.runs and not run_set.gaps:
            raise InputError(f"{first} holds no benchmark runs{', only traces' if run_set.traces else ''}.")
    else:
        inputs = find_inputs(runner, paths, options)
        inputs.skipped |= {trace.file.path: "a request trace, not a result" for trace in inputs.traces}
        run_set = gather(runner, inputs, read_sources(runner, inputs.results, options), options)
        if not run_set.runs and not run_set.findings.error_codes():
            raise InputError(_why_no_results(run_set, inputs, options))
        drop_copies(run_set)
        # Files and globs may leave runs out on purpose.
        is_whole = len(inputs.files) == 1 or all(inputs.given.folder_of(run.path) for run in run_set.runs)
    add_named_settings(run_set.runs)
    add_requests_in_flight(run_set.runs)
    add_length_settings(run_set.runs)
    check_each_run(run_set.runs, options.slo)
    add_variants(run_set.runs)
    if is_whole:
        run_set.gaps += list(missing_repeats(run_set.runs, run_set.gaps))
    _report_gaps(run_set)
    return run_set


def require_runs(run_set: RunSet) -> None:
    """Raise InputError unless a run was read. For jobs that cannot report on gaps alone."""
    if not run_set.runs:
        raise InputError(_first_gap(run_set))


def _first_gap(run_set: RunSet) -> str:
    gap = min(run_set.gaps, key=lambda gap: not (gap.cause and gap.cause.severity == "error"))
    place = ":".join(str(part) for part in (gap.path, gap.line) if part)
    return f"No benchmark result could be read. {place}: {gap.message}."


def _report_gaps(run_set: RunSet) -> None:
    """Report each gap that has no finding yet. Drop the failure of a run that a resumed sweep later completed."""
    present = {(run.name, run.path) for run in run_set.runs}

    def was_run_again(gap: Gap) -> bool:
        return gap.code == "sweep_failure" and (gap.name, gap.path.replace(".failure.json", ".json")) in present

    still_open = (gap for gap in run_set.gaps if not was_run_again(gap))
    run_set.gaps = sorted(still_open, key=lambda gap: (gap.path, gap.line or 0))
    for gap in (gap for gap in run_set.gaps if gap.cause is None):
        add = run_set.findings.warn if gap.code == "sweep_failure" else run_set.findings.error
        add(gap.code, gap.message, gap.path, gap.line)


def _why_no_results(run_set: RunSet, inputs: InputFiles, options: Options) -> str:
    """Name the real cause first: damage, then what the files lack, and only then flags to try."""
    damaged = [gap for gap in run_set.gaps if not (gap.cause and gap.cause.code == "unknown_format")]
    problem = "no file has every source that --column names" if options.columns else "not a result format that we know"
    hints = _column_hints(inputs.files)
    path = max(hints, key=lambda path: hints[path].count("--column"), default=None)
    hint = f"{path}: {problem}; {hints[path]}" if path else ""
    if damaged:
        return f"{_first_gap(run_set)} {hint}".rstrip()
    reasons = run_set.skipped | {gap.path: UNKNOWN for gap in run_set.gaps}
    examples = "; ".join(f"{os.path.basename(path)}: {why}" for path, why in list(reasons.items())[:3])
    return hint or (
        f"No benchmark result was found in {run_set.subject}{f' ({examples})' if examples else ''}. "
        "Check the path, or map a format of your own with --column."
    )


def _column_hints(files: Sequence[File]) -> dict[str, str]:
    """Suggest --column flags once for each name pattern, starting with files that are named as results."""
    tables = {name_pattern(file.name): file for file in reversed(files) if may_be_table(file) or len(files) == 1}
    hints = {}
    for file in sorted(
        tables.values(), key=lambda file: (not re.search("summary|result", file.name.lower()), file.path)
    ):
        with suppress(DamagedFile):
            if hint := column_hint(file):
                hints[file.path] = hint
        if len(hints) == _HINTS:
            break
    return hints
