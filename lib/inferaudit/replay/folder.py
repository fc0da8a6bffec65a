"""The plan for a folder: which outputs each file has, and which of them are finished."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.kinds.dump_sidecars import SIDECAR
from inferaudit.replay import chat, sidecars
from inferaudit.replay.chat import Conversation
from inferaudit.replay.report import Document
from inferaudit.replay.scan import Job, read_corpus
from inferaudit.replay.settings import Settings
from inferaudit.replay.sidecars import DraftSidecar, HiddenSidecar, OutputSidecar
from inferaudit.runtime import storage
from inferaudit.runtime.execute.each_file import map_each
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File

DRAFTS, HIDDENS = ".drafts.jsonl", ".hiddens"
_REMEDY = "Name another folder, or delete its outputs."
_OUTPUTS = (DRAFTS, HIDDENS, DRAFTS + SIDECAR, HIDDENS + SIDECAR)

Member = tuple[File, str, Conversation | None]
"""A document's file, the stem of its outputs, and its line if the file holds conversations."""


def files_and_stems(folder: str) -> list[tuple[File, str]]:
    """List each file with the stem of its outputs. Leaves out hidden files, and outputs that share the folder."""
    files = {file.path.removeprefix(folder).lstrip("/"): file for file in storage.list_files(folder)}
    names = [name for name in files if "/." not in f"/{name}" and not name.endswith(_OUTPUTS)]
    if not names:
        raise InputError(f"{folder}: the folder holds no documents")
    return [(files[name], stem) for name, stem in zip(names, stems(names), strict=True)]


def members(runner: Runner, files: Sequence[tuple[File, str]]) -> list[Member]:
    """List each document: a file, or each conversation in it."""
    by_file = map_each(runner, "Finding conversations", _members_of, files, lambda file_and_stem: file_and_stem[0].path)
    return [member for of_file in by_file for member in of_file]


def _members_of(file_and_stem: tuple[File, str]) -> list[Member]:
    file, stem = file_and_stem
    with suppress(InputError):  # replaying it reports a file that cannot be read
        if conversations := chat_members(file, f"{stem}/"):
            return conversations
    return [(file, stem, None)]


def chat_members(file: File, prefix: str = "") -> list[Member]:
    """Each conversation is a document, because it has a context of its own."""
    return [
        (file, f"{prefix}{number:06}", conversation) for number, conversation in enumerate(chat.conversations(file), 1)
    ]


def stems(names: Sequence[str]) -> list[str]:
    """Names without their suffixes, except where two would then be the same."""
    plain = (
        root if suffix.lower() in storage.CODECS else root + suffix for root, suffix in map(os.path.splitext, names)
    )
    chosen = [os.path.splitext(name)[0] for name in plain]
    while True:  # a.txt, once kept whole, meets the stem of a.txt.bak
        uses = Counter(stem.casefold() for stem in chosen)
        apart = [name if uses[stem.casefold()] > 1 else stem for name, stem in zip(names, chosen, strict=True)]
        if apart == chosen:
            return chosen
        chosen = apart


class EarlierWork(NamedTuple):
    outputs: dict[str, OutputSidecar]
    """Those that are finished, by path."""
    document: Document | None
    """None if it must be replayed."""
    findings: Findings


def earlier_work(runner: Runner, jobs: Sequence[Job]) -> list[EarlierWork]:
    """Find what an earlier run finished, for each job."""
    stage = "Finding finished documents"
    return list(map_each(runner, stage, _earlier_work, jobs, lambda job: job.dump or job.hidden_dump or job.file.path))


def _earlier_work(job: Job) -> EarlierWork:
    outputs, findings = _finished_outputs(job), Findings()
    return EarlierWork(outputs, _reusable(job, outputs, findings), findings)


def _finished_outputs(job: Job) -> dict[str, OutputSidecar]:
    """Return the sidecars of a job's finished outputs. Refuse outputs that were made with other settings."""
    wanted: list[tuple[str | None, type[OutputSidecar]]] = [(job.dump, DraftSidecar), (job.hidden_dump, HiddenSidecar)]
    done = {path: sidecar for path, kind in wanted if path and (sidecar := sidecars.finished(path, kind))}
    for path, sidecar in done.items():
        for key, now in sidecar.recipe(job.settings).items() if sidecar.made_with is not None else ():
            # Verifying a dump only adds to it, so `_reusable` has that one replayed again.
            if (then := _setting(sidecar, key)) != now and not (key == "verify" and now):
                change = f"{key} {'unset' if then is None else then}, not {'unset' if now is None else now}"
                raise InputError(f"{path} was made with {change}. {_REMEDY}")
    return done


def _setting(sidecar: OutputSidecar, key: str) -> object:
    """Return the setting that an output was made with. If its sidecar lacks the key, that is the default."""
    return (sidecar.made_with or {}).get(key, Settings.model_fields[key].default)


def require_same_weights(done: dict[str, OutputSidecar], weights: dict[str, str]) -> None:
    for path, sidecar in done.items():
        for role, digest in (sidecar.weights_sha256 or {}).items():
            if weights.get(role) != digest:
                raise InputError(f"{path} was made with other weights: the {role} has changed since. {_REMEDY}")


def _reusable(job: Job, done: dict[str, OutputSidecar], findings: Findings) -> Document | None:
    """The document, if its finished outputs are all that the job asks for."""
    if not done or any(path and path not in done for path in (job.dump, job.hidden_dump)):
        return None
    if job.settings.gate and not all(sidecar.gate for sidecar in done.values()):
        return None
    if job.dump and job.settings.verify and not _setting(done[job.dump], "verify"):
        message = "its chains were not verified, so it is replayed again. --no-verify keeps such dumps"
        findings.warn("unverified_dump", message, job.dump)
        return None
    try:
        digest = read_corpus(job)[1]
    except InputError:
        return None  # the worker reports it
    if any(sidecar.text_sha256 not in (None, digest) for sidecar in done.values()):
        message = "the file changed after its dump was made, so it is replayed again"
        findings.warn("changed_file", message, job.file.path, job.line)
        return None
    document = Document(path=job.file.path, line=job.line, status="reused", dump=job.dump, hidden_dump=job.hidden_dump)
    for path, sidecar in done.items():
        document.tokens, document.gate = sidecar.n_tokens, document.gate or sidecar.gate
        if isinstance(sidecar, DraftSidecar):
            document.rows = sidecar.n_rows
            document.draft_cost, document.draft_cost_device = sidecar.draft_cost, sidecar.draft_cost_device
        elif isinstance(sidecar, HiddenSidecar):
            document.hidden_size = sidecar.n_embd
        if sidecar.made_with is None:
            findings.warn("unknown_origin", "kept, but its sidecar does not say which model and text made it", path)
        elif sidecar.weights_sha256 is None:
            findings.warn("unknown_weights", "kept, but its sidecar does not say which weights made it", path)
    return document


def warn_of_strays(folder: str, suffix: str, documents: Sequence[Document], findings: Findings) -> None:
    """Whoever reads the whole folder later would count these in."""
    ours = {path for document in documents for path in (document.dump, document.hidden_dump)}
    for file in storage.list_files(folder):
        if file.path.endswith(suffix) and file.path not in ours:
            findings.warn("stray_output", "left by an earlier run, and no part of this result", file.path)
