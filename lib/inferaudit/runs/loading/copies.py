"""Counting each run once."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from inferaudit.findings import Findings
from inferaudit.runs.run import Run, RunSet
from inferaudit.split import split_by
from inferaudit.store.copies import Identity, find_copies

REPEATS_SAVED = "it repeats results that were saved as JSON"


def likely_copy(path: str) -> tuple[bool, int, str]:
    """Sort the likeliest original first: it is not in a summary, and has the shortest path."""
    return "summary" in os.path.basename(path).lower(), len(path), path


def copies_among(runs: Iterable[Run]) -> dict[Run, Run]:
    """Return each copy with its original, whatever their names. Of stored runs, the latest is the original."""
    ordered = sorted(sorted(runs, key=lambda run: likely_copy(run.path)), key=lambda run: run.commit_id, reverse=True)
    by_identity = {run.identity(): run for run in ordered}
    return {by_identity[copy]: by_identity[original] for copy, original in find_copies(list(by_identity)).items()}


def drop_copies(run_set: RunSet) -> None:
    """Keep one of the equal runs under each name. Copies under different names stay, so that a gate can report them."""
    copies: dict[Run, Run] = {}
    for runs in split_by(run_set.runs, lambda run: run.name):
        copies |= copies_among(runs)
    run_set.runs = [run for run in run_set.runs if run not in copies]
    kept = {run.path for run in run_set.runs}
    for copy, original in copies.items():
        run_set.copies.append((copy.path, original.path))
        if not is_printed_form(copy.identity(), original.identity()):
            warn_of_copy(copy.path, copy.line, original.path, run_set.findings)
        elif copy.path not in kept:
            run_set.skipped[copy.path] = REPEATS_SAVED


def is_printed_form(copy: Identity, original: Identity) -> bool:
    """Whether a copy is only what a client printed of a result that it saved, which is worth no warning."""
    return copy.is_printed and not original.is_printed


def warn_of_copy(path: str, line: int | None, original: str, findings: Findings) -> None:
    findings.warn("duplicate_run", f"this is a copy of a run in {original}, and is counted once", path, line)


def each_once(runs: Sequence[Run], findings: Findings) -> list[Run]:
    """Drop the copies that are under different names: such a run was still measured only once."""
    copies = copies_among(runs) if len({run.name for run in runs}) > 1 else {}
    for copy in copies:
        findings.warn("duplicate_run", "this run is there under several names, and counts once", copy.path)
    return [run for run in runs if run not in copies]
