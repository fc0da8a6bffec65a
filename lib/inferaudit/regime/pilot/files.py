"""Finding and reading the small files of a pilot sweep."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field

from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.regime.pilot.manifest import Plan, PlannedConfig, StreamSidecar
from inferaudit.regime.pilot.results import CheckedResult, WantedResult, read_results
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import Document, read_document
from inferaudit.runtime.decode.shards import is_parquet
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File
from inferaudit.telemetry.step_forms import second_forms

_RESULTS_PER_TASK = 256


@dataclass
class Session:
    config: PlannedConfig
    stream: File | None = None
    sidecar: tuple[Document, StreamSidecar] | None = None
    runs: list[CheckedResult] = field(default_factory=list)
    requests: dict[int, File] = field(default_factory=dict)
    """By repetition, whether or not its result could be read."""


def find_sessions(runner: Runner, root: str, plan: Plan, findings: Findings) -> list[Session]:
    """Find each config's files. Whatever is missing or unreadable becomes a finding, and is left out."""
    top = os.path.join(root, "sessions")
    folders: dict[str, list[File]] = defaultdict(list)
    for file in storage.list_files(top):
        if not file.name.startswith("."):
            folders[file.path.rpartition("/")[0]].append(file)
    if not any(f.startswith(os.path.join(top, config.id, "")) for f in folders for config in plan.configs):
        raise InputError(f"{top} holds none of the manifest's configs. Check the path and --manifest.")

    def find_file(folder: str, name: str, code: str) -> File | None:
        matches = [f for f in folders[folder] if f.name == name or (name[0] == "*" and f.name.endswith(name[1:]))]
        return exactly_one(matches, folder, name, code)

    def exactly_one(matches: list[File], folder: str, name: str, code: str) -> File | None:
        if not matches:
            findings.error(f"missing_{code}", "the file is missing", os.path.join(folder, name))
        elif len(matches) > 1:
            names = ", ".join(os.path.basename(file.path) for file in matches)
            findings.error(f"extra_{code}", f"expected one {name}, found {names}: keep the right one", folder)
        return matches[0] if len(matches) == 1 else None

    sessions = [Session(config) for config in plan.configs]
    by_id = {session.config.id: session for session in sessions}
    wanted = []
    for session in sessions:
        folder = os.path.join(top, session.config.id, "")
        session.stream = exactly_one(_streams(folders[f"{folder}opprof"]), f"{folder}opprof", "*.jsonl", "stream")
        if sidecar := find_file(f"{folder}opprof", "*.jsonl.footer.json", "sidecar"):
            session.sidecar = _read_sidecar(sidecar, findings)
        for number, selection in plan.repetitions.items():
            if result := find_file(f"{folder}rep{number}", "result.json", "result"):
                wanted.append(WantedResult(result, session.config, number, selection))
            if requests := find_file(f"{folder}rep{number}", "requests.jsonl", "requests"):
                session.requests[number] = requests

    packs = [wanted[at : at + _RESULTS_PER_TASK] for at in range(0, len(wanted), _RESULTS_PER_TASK)]
    tasks = [Task(pack[0].file.path, read_results, (pack,), sum(item.file.size for item in pack)) for pack in packs]
    for runs, result_findings in runner.map("Reading results", tasks):
        findings.merge(result_findings)
        for run in runs:
            by_id[run.config_id].runs.append(run)
    return sessions


def _streams(files: list[File]) -> list[File]:
    streams = [file for file in files if file.name.endswith(".jsonl") or is_parquet(file)]
    twice = second_forms(dict.fromkeys(streams))
    return [file for file in streams if file not in twice]


def _read_sidecar(file: File, findings: Findings) -> tuple[Document, StreamSidecar] | None:
    try:
        document = read_document(file)
        return document, document.validate(StreamSidecar)
    except DamagedFile as damage:
        findings.error("unreadable_file", damage.reason, damage.path, damage.line)
        return None
