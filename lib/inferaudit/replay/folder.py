"""The plan for a folder: which outputs each file has, and which of them are finished."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from inferaudit.bank.headers import SIDECAR
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.replay import sidecars
from inferaudit.replay.report import Document
from inferaudit.replay.scan import Job, read_corpus
from inferaudit.replay.sidecars import DraftSidecar, HiddenSidecar, Sidecar
from inferaudit.runtime import storage
from inferaudit.runtime.storage import File

DRAFTS, HIDDENS = ".drafts.jsonl", ".hiddens"
_OUTPUTS = (DRAFTS, HIDDENS, DRAFTS + SIDECAR, HIDDENS + SIDECAR)


def members(folder: str) -> list[tuple[File, str]]:
    """List each document with its stem. Leaves out hidden files, and outputs that share the folder."""
    files = {file.path.removeprefix(folder).lstrip("/"): file for file in storage.list_files(folder)}
    names = [name for name in files if "/." not in f"/{name}" and not name.endswith(_OUTPUTS)]
    if not names:
        raise InputError(f"{folder}: the folder holds no documents")
    return [(files[name], stem) for name, stem in zip(names, stems(names), strict=True)]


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


def reusable(job: Job, findings: Findings) -> Document | None:
    """The document, if an earlier run finished it. Outputs of other settings are neither mixed in nor overwritten."""
    wanted: list[tuple[str | None, type[Sidecar]]] = [(job.dump, DraftSidecar), (job.hidden_dump, HiddenSidecar)]
    found = {path: sidecars.finished(path, kind) for path, kind in wanted if path}
    done = {path: sidecar for path, sidecar in found.items() if sidecar}
    for path, sidecar in done.items():
        for key, now in sidecar.recipe(job.settings).items():
            if sidecar.made_with is not None and (then := sidecar.made_with.get(key)) != now:
                change = f"{key} {'unset' if then is None else then}, not {'unset' if now is None else now}"
                raise InputError(f"{path} was made with {change}. Name another folder, or delete its outputs.")
    if len(done) < len(found) or (job.settings.gate and not all(sidecar.gate for sidecar in done.values())):
        return None
    try:
        digest = read_corpus(job.file)[1]
    except InputError:
        return None  # the worker reports it
    if any(sidecar.text_sha256 not in (None, digest) for sidecar in done.values()):
        findings.warn("changed_file", "the file changed after its dump was made, so it is replayed again", str(job))
        return None
    document = Document(path=job.file.path, status="reused", dump=job.dump, hidden_dump=job.hidden_dump)
    for path, sidecar in done.items():
        document.tokens, document.gate = sidecar.n_tokens, document.gate or sidecar.gate
        if isinstance(sidecar, DraftSidecar):
            document.rows = sidecar.n_rows
        elif isinstance(sidecar, HiddenSidecar):
            document.hidden_size = sidecar.n_embd
        if sidecar.made_with is None:
            findings.warn("unknown_origin", "kept, but its sidecar does not say which model and text made it", path)
    return document


def warn_of_strays(folder: str, suffix: str, documents: Sequence[Document], findings: Findings) -> None:
    """Whoever reads the whole folder later would count these in."""
    ours = {path for document in documents for path in (document.dump, document.hidden_dump)}
    for file in storage.list_files(folder):
        if file.path.endswith(suffix) and file.path not in ours:
            findings.warn("stray_output", "left by an earlier run, and no part of this result", file.path)
