"""Finding and reading the small files of a pilot sweep."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field

from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.regime.manifest import Config, Manifest, PilotResult, Sidecar
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import Document, read_document
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File


@dataclass(frozen=True)
class PlannedRun:
    number: int
    document: Document
    sha256: str
    result: PilotResult


@dataclass
class Session:
    config: Config
    stream: File | None = None
    sidecar: tuple[Document, Sidecar] | None = None
    runs: list[PlannedRun] = field(default_factory=list)
    requests: dict[int, File] = field(default_factory=dict)
    """By repetition, whether or not its result could be read."""


@dataclass(frozen=True)
class Unreadable:
    reason: str
    line: int | None


def read_small_file(file: File) -> tuple[Document, str] | Unreadable:
    try:
        return read_document(file), storage.sha256(file)
    except DamagedFile as damage:
        return Unreadable(damage.reason, damage.line)


def find_sessions(runner: Runner, root: str, manifest: Manifest, findings: Findings) -> list[Session]:
    """Whatever is missing or unreadable becomes a finding, and is left out."""
    top = os.path.join(root, "sessions")
    folders: dict[str, list[File]] = defaultdict(list)
    for file in storage.list_files(top):
        if not file.name.startswith("."):
            folders[os.path.dirname(file.path)].append(file)
    if not any(f.startswith(os.path.join(top, config.id, "")) for f in folders for config in manifest.configs):
        raise InputError(f"{top} holds none of the manifest's configs. Check --run-root and --manifest.")

    def only(folder: str, name: str, code: str) -> File | None:
        found = [f for f in folders[folder] if f.name == name or (name[0] == "*" and f.name.endswith(name[1:]))]
        if not found:
            findings.error(f"missing_{code}", "the file is missing", os.path.join(folder, name))
        elif len(found) > 1:
            names = ", ".join(os.path.basename(file.path) for file in found)
            findings.error(f"extra_{code}", f"expected one {name}, found {names}: keep the right one", folder)
        return found[0] if len(found) == 1 else None

    sessions = [Session(config) for config in manifest.configs]
    wanted: list[tuple[File | None, Session, int | None]] = []
    for session in sessions:
        folder = os.path.join(top, session.config.id)
        session.stream = only(os.path.join(folder, "opprof"), "*.jsonl", "stream")
        wanted.append((only(os.path.join(folder, "opprof"), "*.jsonl.footer.json", "sidecar"), session, None))
        for number in sorted(map(int, manifest.repetitions)):
            own = os.path.join(folder, f"rep{number}")
            wanted.append((only(own, "result.json", "result"), session, number))
            if requests := only(own, "requests.jsonl", "requests"):
                session.requests[number] = requests

    tasks = [Task(file.path, read_small_file, (file,), file.size) for file, *_ in wanted if file]
    loaded = iter(runner.map("Reading results", tasks))
    for found, session, repetition in wanted:
        if found is None:
            continue
        try:
            if isinstance(content := next(loaded), Unreadable):
                raise DamagedFile(found.path, content.reason, content.line)
            document, sha256 = content
            if repetition is None:
                session.sidecar = document, document.validate(Sidecar)
            else:
                session.runs.append(PlannedRun(repetition, document, sha256, document.validate(PilotResult)))
        except DamagedFile as damage:
            findings.error("unreadable_file", damage.reason, damage.path, damage.line)
    return sessions
