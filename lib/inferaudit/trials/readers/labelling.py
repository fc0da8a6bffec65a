"""Give each file its task and method: from the label flags, and for a table from what differs in its path."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from inferaudit.findings import Findings
from inferaudit.results.labels import Labels, labels_of, unused
from inferaudit.runtime import storage
from inferaudit.split import split_by
from inferaudit.trials.readers.record import EvalLog
from inferaudit.trials.readers.table import TableLog

_UNNAMED_TASK = "answers"
_ROLES = ("method", "task", "epoch")


def labelled(logs: Sequence[EvalLog], labels: Labels, findings: Findings) -> list[EvalLog]:
    """Apply the labels `method`, `task` and `epoch`. Any other label in which files differ joins the method's name."""
    unused(labels, [log.file.path for log in logs], findings)
    by_log = [{key: str(value) for key, value in labels_of(labels, log.file.path).items()} for log in logs]
    keys = {key for given in by_log for key in given if key not in _ROLES}
    telling = sorted(key for key in keys if len({given.get(key) for given in by_log}) > 1)
    named = [_with_labels(log, given, telling) for log, given in zip(logs, by_log, strict=True)]
    named = _without_needless_models(named)
    tables = [log for log in named if isinstance(log, TableLog) and "method" not in log.columns]
    renamed = {
        log.file: log
        for alike in split_by(tables, lambda log: (log.method_id, log.models, log.task, log.epoch))
        for log in _named_by_path(alike)
    }
    return [renamed.get(log.file, log) for log in named]


def _with_labels(log: EvalLog, labels: dict[str, str], telling: Sequence[str]) -> EvalLog:
    added = [labels[key] for key in telling if key in labels]
    if not isinstance(log, TableLog):
        name = labels.get("method") or ",".join(added) or log.method_id
        return replace(log, method_id=name, task=labels.get("task", log.task))
    name = ",".join(filter(None, ["" if "method" in log.columns else labels.get("method", log.model), *added]))
    return replace(log, method_id=name, task=labels.get("task", _UNNAMED_TASK), epoch=labels.get("epoch"))


def _without_needless_models(logs: list[EvalLog]) -> list[EvalLog]:
    """Ignore the model column unless some method ran on several models.

    Otherwise the model only describes the method, as a quantised checkpoint's name does.
    """
    pairs = {pair for log in logs if isinstance(log, TableLog) for pair in log.models}
    if len(pairs) > len({method for method, _ in pairs}):
        return logs
    return [
        replace(log, columns={name: source for name, source in log.columns.items() if name != "model"})
        if isinstance(log, TableLog)
        else log
        for log in logs
    ]


def _named_by_path(alike: list[TableLog]) -> list[TableLog]:
    """Name files by their paths if they state no method, or answer the same questions.

    Otherwise they are parts of one run.
    """
    if alike[0].method_id and not any(set(log.sample) & set(other.sample) for log, other in combinations(alike, 2)):
        return alike
    names = path_differences([storage.absolute(log.file.path) for log in alike])
    return [
        replace(log, method_id=f"{log.method_id},{name}" if log.method_id else name)
        for log, name in zip(alike, names, strict=True)
    ]


def path_differences(paths: Sequence[str]) -> list[str]:
    """`evals/results_bf16.csv` and `evals/results_int4.csv` are `bf16` and `int4`."""
    stems = [posixpath.splitext(storage.plain_name(path))[0] for path in paths]
    if len(paths) == 1:
        return [posixpath.basename(stems[0])]
    for separator in ("[/_]", "/"):
        names = _without_common_ends(stems, separator)
        if len(set(names)) == len(paths) and all(name[:1].isalpha() or (name and separator == "/") for name in names):
            return names
    folder = posixpath.commonpath(paths)
    return [posixpath.relpath(path, folder) for path in paths]


def _without_common_ends(texts: Sequence[str], separator: str) -> list[str]:
    pieces = [re.split(f"({separator})", text) for text in texts]
    for end in (0, -1):
        while all(pieces) and len({words[end] for words in pieces}) == 1:
            for words in pieces:
                del words[end]
    return ["".join(words) for words in pieces]
