"""The numbers that repeats carry, and the repeats that a gap in those numbers shows to be lost."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from inferaudit.results.formats import vllm
from inferaudit.results.setting_names import NUMBERED, repetition_in_path
from inferaudit.runs.loading.files import name_pattern
from inferaudit.runs.report import Gap
from inferaudit.runs.run import Run
from inferaudit.runs.settings import identity, varying
from inferaudit.runtime.storage import plain_name
from inferaudit.split import split_by


def stated_numbers(groups: Sequence[Sequence[Run]]) -> list[list[int] | None]:
    """Return the numbers of each group's runs, from the results or else from their paths. None where they have none.

    A counter that runs through the whole sweep pairs no repeats, and gaps in it are normal, so it is ignored.
    """
    numbers = [numbers_of(runs) for runs in groups]
    uses = Counter(number for of_group in numbers for number in set(of_group or ()))
    return numbers if len(groups) == 1 or any(count > 1 for count in uses.values()) else [None] * len(groups)


def numbers_of(runs: Sequence[Run]) -> list[int] | None:
    """Return the numbers that the results state, or else those in the paths, if they are all different."""
    stated = [run.repetition for run in runs if run.repetition is not None]
    if len(stated) == len(runs):
        return stated
    in_paths = [number for run in runs if (number := repetition_in_path(run.path)) is not None]
    return in_paths if len(set(in_paths)) == len(runs) else None


def missing_repeats(runs: Sequence[Run], gaps: Sequence[Gap]) -> Iterator[Gap]:
    """Find the numbers that a group skips. Counting starts where it does among all files that are named alike.

    A number is not missing if a gap may have it, or a file that differs in name only by that number.
    """
    keys, known = varying(runs), {repetition_in_path(gap.path) for gap in gaps}
    groups = split_by(runs, lambda run: identity(run.settings, keys))
    numbered = [
        sorted(zip(numbers, group, strict=True), key=lambda pair: pair[0])
        for group, numbers in zip(groups, stated_numbers(groups), strict=True)
        # `lost_runs` checks a vLLM sweep's own folders.
        if numbers and not any(vllm.is_run_file(plain_name(os.path.basename(run.path))) for run in group)
    ]
    by_pattern, by_series = defaultdict[str, set[int]](set), defaultdict[str, set[int | None]](set)
    for number, run in (pair for group in numbered for pair in group):
        by_pattern[name_pattern(run.path)].add(number)
        by_series[NUMBERED.sub("", run.path)].add(repetition_in_path(run.path))
    firsts = {pattern: min(numbers) for pattern, numbers in by_pattern.items()}
    for group in numbered:
        expected = firsts[name_pattern(group[0][1].path)]
        for number, run in group:
            if number > expected and expected not in known and expected not in by_series[NUMBERED.sub("", run.path)]:
                message = f"this is repetition {number} of its config, and repetition {expected} is missing"
                yield Gap(code="missing_run", message=message, path=run.path, line=run.line, name=run.name)
            expected = number + 1
