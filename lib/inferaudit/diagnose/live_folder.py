"""Retry a diagnosis when a running recorder replaces or deletes parts of its stream while they are read."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from inferaudit.diagnose.report import DiagnoseReport
from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import storage
from inferaudit.runtime.storage.inputs import Match, expand
from inferaudit.telemetry.step_parts import MISSING_PART

_ATTEMPTS = 3
# A part that is replaced while its folder is listed can be missed in both forms.
_SIGNS_OF_CHANGE = {MISSING_PART, "unreadable_file"}


def on_settled_files(names: Sequence[str], diagnose: Callable[[list[Match]], DiagnoseReport]) -> DiagnoseReport:
    """List the files and diagnose them. If that goes wrong and other files are there by now, start again."""
    matches = expand(names)
    for _ in range(_ATTEMPTS):
        try:
            report = diagnose(matches)
        except (InputError, RunFailed):
            if (current := _if_changed(names, matches)) is None:
                raise
        else:
            if _SIGNS_OF_CHANGE.isdisjoint(report.finding_counts) or (current := _if_changed(names, matches)) is None:
                return report
        matches = current
    raise RunFailed(f"{names[0]}: files came and went while they were being read. Run again, or diagnose a copy.")


def _if_changed(names: Sequence[str], matches: list[Match]) -> list[Match] | None:
    """List the files again, and return them if they are not the same ones."""
    for file in (match.file for match in matches if match.named):
        if not file.is_remote and not storage.stat(file.uri):
            raise RunFailed(f"{file.path} was deleted while it was being read. Run again, and name its folder.")
    if all(match.named for match in matches):
        return None
    current = expand(names)
    return None if [match.file.path for match in current] == [match.file.path for match in matches] else current
