"""Numbers the repeats of each config, so that those of neighbouring configs can be paired."""

from __future__ import annotations

import re
from collections.abc import Sequence

from inferaudit.findings import Findings
from inferaudit.runs.groups.repetitions import stated_numbers
from inferaudit.runs.run import Run


def number_repetitions(groups: Sequence[Sequence[Run]], findings: Findings) -> list[list[int]]:
    """Take the numbers that the runs state, or else the order in which they ran."""
    numbered = []
    for runs, stated in zip(groups, stated_numbers(groups), strict=True):
        numbers = stated or [run.repetition for run in runs if run.repetition is not None]
        if len(numbers) < len(runs):
            order = sorted(range(len(runs)), key=lambda index: _when(runs[index]))
            numbers = sorted(range(len(runs)), key=order.__getitem__)
        _check_distinct(runs, numbers, findings)
        numbered.append(numbers)
    return numbered


def _when(run: Run) -> tuple[int, list[str], int]:
    started = run.starts_ns[0] if run.starts_ns else 0
    return started, [part.zfill(20) for part in re.split(r"(\d+)", run.path)], run.line or 1


def _check_distinct(runs: Sequence[Run], numbers: list[int], findings: Findings) -> None:
    seen: dict[object, Run] = {}
    for number, run in zip(numbers, runs, strict=True):
        started = run.starts_ns or None
        if other := seen.get(number) or (seen.get(started) if started else None):
            message = f"this is the same repetition of its config as {other.path}: audit one experiment at a time"
            findings.error("repeated_run", message, run.path, run.line)
        seen[number] = seen[started] = run
