"""Say what is in some files, and which commands to run on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.inspect import judge
from inferaudit.inspect.report import Found, InspectReport, Kind
from inferaudit.inspect.scan import look_at
from inferaudit.inspect.survey import Item, survey
from inferaudit.runtime import storage
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import claim_work_dir, start
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage.inputs import Paths, names
from inferaudit.split import grouped

_EXAMPLES = 5


@entry_point
def inspect_files(paths: Paths, *, execution: Execution | None = None) -> InspectReport:
    """Tell each file's kind from its name and first bytes, and suggest commands. No file is audited.

    Raises InputError or RunFailed when there can be no report.
    """
    if not (given := names(paths)):
        raise InputError("Name a file, a folder or a glob.")
    claim_work_dir(execution)
    findings, broken_links = Findings(), list[str]()
    with start(execution) as runner:
        items = survey(given, lambda files, size: map_files(runner, "Looking", look_at, files, size), broken_links)
    for path in broken_links:
        findings.error("broken_link", storage.broken_link(path), path)
    for item in items:
        if item.seen.kind == "unreadable":
            findings.warn("unreadable_file", item.seen.format, item.path)
    return InspectReport(
        paths=given,
        files=len(items),
        found=_found(items),
        commands=judge.suggest(items),
        notes=judge.notes(items),
        findings=findings.listed(),
        finding_counts=findings.counts(),
    )


def _found(items: Sequence[Item]) -> list[Found]:
    by_kind = grouped(items, lambda item: item.seen.kind)
    by_kind["speculation"] = [item for item in items if item.seen.speculation]
    return [
        Found(
            kind=kind,
            files=len(of_kind),
            formats=[] if kind == "unreadable" else sorted({item.seen.format for item in of_kind} - {""}),
            examples=list(dict.fromkeys(item.whole or item.path for item in of_kind))[:_EXAMPLES],
        )
        for kind in get_args(Kind)
        if (of_kind := by_kind.get(kind))
    ]
