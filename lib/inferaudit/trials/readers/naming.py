"""Name each run by what tells it from the others on its task: its model, arguments, folder, or else its order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from inferaudit.privacy.allow_list import may_show_named
from inferaudit.redaction import digest
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File
from inferaudit.split import split_by
from inferaudit.trials.readers.record import EvalLog

Traits = Callable[[EvalLog], list[str]]


def named(logs: Sequence[EvalLog]) -> list[EvalLog]:
    logs = [replace(log, method_id=_model(log)) for log in logs]
    for traits in (_arguments, _folders):
        logs = _told_apart(logs, traits)
    return _numbered(logs)


def method_called(name: str, logs: Sequence[EvalLog]) -> str:
    """The method that `name` means: itself, or the only one with that model, argument, folder or file."""
    if any(log.method_id == name for log in logs):
        return name
    meant = {log.method_id for log in logs if name.rstrip("/") in _other_names(log)}
    return (meant.pop() if len(meant) == 1 else "") or name


def _other_names(log: EvalLog) -> list[str]:
    file = log.file
    return [log.model, *_arguments(log), *_folders(log), file.path, file.name, file.name.rpartition(".")[0]]


def _model(log: EvalLog) -> str:
    if not log.model:
        return _folders(log)[-1]
    return log.model if may_show_named("name", log.model) else digest(log.model)


def _arguments(log: EvalLog) -> list[str]:
    shown = ((key, text) for key, text in sorted(log.arguments.items()) if len(text) <= 80)
    return [f"{key}={text}" for key, text in shown if may_show_named(key, text) and may_show_named("name", key)]


def _folders(log: EvalLog) -> list[str]:
    return storage.absolute(log.file.path).split("/")[:-1]


def _rivals(logs: Sequence[EvalLog]) -> list[list[EvalLog]]:
    return list(split_by(logs, lambda log: (log.method_id, log.task)))


def _told_apart(logs: Sequence[EvalLog], traits: Traits) -> list[EvalLog]:
    """Add to each name the traits in which runs of that name differ on some task."""
    telling: set[tuple[str, str]] = set()
    for rivals in _rivals(logs):
        trait_sets = [set(traits(log)) for log in rivals]
        telling |= {(rivals[0].method_id, trait) for trait in set.union(*trait_sets) - set.intersection(*trait_sets)}
    additions = ([trait for trait in traits(log) if (log.method_id, trait) in telling] for log in logs)
    return [
        replace(log, method_id=",".join([log.method_id, *added])) for log, added in zip(logs, additions, strict=True)
    ]


def _numbered(logs: Sequence[EvalLog]) -> list[EvalLog]:
    """Runs that nothing else tells apart are numbered from the earliest."""
    numbers: dict[File, int] = {}
    for rivals in _rivals(sorted(logs, key=lambda log: (log.started or "", log.file.uri))):
        for number, attempts in enumerate(split_by(rivals, lambda log: log.run_id or log.file.uri), 1):
            numbers |= {log.file: number for log in attempts}
    repeated = {log.method_id for log in logs if numbers[log.file] > 1}
    return [
        replace(log, method_id=f"{log.method_id},run{numbers[log.file]}") if log.method_id in repeated else log
        for log in logs
    ]
