"""`replay_corpus`: a teacher-forced pass over a file or a folder, and the acceptance that it shows."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from pydantic import ValidationError

import inferaudit
from inferaudit import models
from inferaudit.acceptance.judge import check_draft_cost
from inferaudit.acceptance.report import AcceptanceReport
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.kinds.dump_sidecars import SIDECAR
from inferaudit.replay import folder, log_lines, scan
from inferaudit.replay.report import Document, ReplayReport
from inferaudit.replay.scan import Job
from inferaudit.replay.settings import FOLDER_CAP, MIN_TOKENS, Settings
from inferaudit.runtime import scope, storage
from inferaudit.runtime.execute.cluster.actors import Pool, actor_pool, start_for_actors
from inferaudit.runtime.execute.execution import Execution, inside_ray_job
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import destinations
from inferaudit.runtime.storage.inputs import PathName
from inferaudit.runtime.storage.writing import remove_unfinished

if TYPE_CHECKING:
    from inferaudit.replay.engine import Replayer

_Outcome = tuple[list[Document], AcceptanceReport | None]


@dataclass
class _Replay:
    corpus: str
    settings: Settings
    dump: str | None
    hidden_dump: str | None
    execution: Execution
    log: Callable[[str], None]
    draft_cost: float | None
    findings: Findings = field(default_factory=Findings)

    @property
    def on_gpu(self) -> bool:
        return (self.settings.device or "").startswith("cuda")

    def engines(self, runner: Runner, most: int, drafts: bool) -> AbstractContextManager[Pool[Replayer]]:
        build = partial(scan.load_engine, self.settings, drafts)
        return actor_pool(runner, build, workers=self.execution.workers, most=most, gpu=self.on_gpu)

    def for_workers(self, path: str | None) -> str | None:
        """Make a path absolute on Ray, whose workers have another current folder."""
        return storage.absolute(path) if path and (self.execution.ray or inside_ray_job()) else path


@entry_point
def replay_corpus(
    model: PathName,
    corpus: PathName,
    *,
    draft: PathName | None = None,
    k: int = 4,
    stride: int = 16,
    chunk: int = 512,
    max_tokens: int | None = None,
    dump: PathName | None = None,
    hidden_dump: PathName | None = None,
    gate: bool = False,
    dtype: str | None = None,
    device: str | None = None,
    verify: bool = True,
    temperature: float = 0,
    greedy_drafts: bool = False,
    prompt_lookup_min: int | None = None,
    prompt_lookup_max: int | None = None,
    draft_cost: float | None = None,
    execution: Execution | None = None,
    log: Callable[[str], None] = lambda _: None,
) -> ReplayReport:
    """Score a drafter against the model's own greedy picks on a corpus. `log` gets the log's lines as they come.

    For a folder or a chat file, `dump` and `hidden_dump` are folders. `max_tokens=0` is the whole of each file.
    `draft="ngram"` is the n-gram drafter. `draft_cost` takes the place of the measured one in the speed-up.
    """
    execution, corpus = execution or Execution(), os.fspath(corpus)
    if execution.ray in (None, "local") and not inside_ray_job():  # a cluster's driver needs no torch
        scan.require_extra()
    check_draft_cost(draft_cost)
    is_folder = storage.is_folder(corpus)
    chats = folder.chat_members(file) if not is_folder and (file := storage.find(corpus)) else []
    many = is_folder or bool(chats)
    try:
        settings = Settings(
            model=os.fspath(model),
            draft=_name(draft),
            k=k,
            stride=stride,
            chunk=chunk,
            max_tokens=FOLDER_CAP if many and max_tokens is None else max_tokens or 0,
            dtype=dtype,
            device=device,
            gate=gate,
            verify=verify,
            temperature=temperature,
            greedy_drafts=greedy_drafts,
            prompt_lookup_min=prompt_lookup_min,
            prompt_lookup_max=prompt_lookup_max,
        )
    except ValidationError as error:
        raise InputError(models.explain(error)) from None
    least = settings.first_row_tokens if dump or not many else MIN_TOKENS
    if 0 < settings.max_tokens < least:
        raise InputError(f"--max-tokens must be at least {least} here, or 0 for the whole corpus")
    run = _Replay(corpus, settings, _name(dump), _name(hidden_dump), execution, log, draft_cost)
    return _replay(run, many, chats)


def _replay(run: _Replay, many: bool, chats: list[folder.Member]) -> ReplayReport:
    started = time.time()
    documents, acceptance = _replay_many(run, chats) if many else _replay_file(run)
    for resumed in filter(None, (run.dump, run.hidden_dump)) if many else ():
        remove_unfinished(resumed, before=started)  # `bank` would take them for lost rows
    for finding in acceptance.findings if acceptance else ():
        run.findings.add(finding if run.dump else finding.model_copy(update={"path": run.corpus, "line": None}))
    return ReplayReport(
        complete=not run.findings.error_codes(),
        corpus=run.corpus,
        folder=many,
        settings=run.settings,
        documents=documents,
        acceptance=acceptance,
        findings=run.findings.listed(),
        finding_counts=run.findings.counts(),
    )


def _name(path: PathName | None) -> str | None:
    return os.fspath(path) if path else None


def _protect_models(settings: Settings) -> None:
    for name in filter(None, (settings.model, settings.draft)):
        folder_files = (os.path.join(parent, file) for parent, _, names in os.walk(name) for file in names)
        destinations.protect([name, *folder_files])


def _replay_file(run: _Replay) -> _Outcome:
    outputs = [("--dump", run.dump), ("--hidden-dump", run.hidden_dump)]
    with destinations.read_back_later():
        for flag, path in [*outputs, *((flag, path + SIDECAR) for flag, path in outputs if path)]:
            if path and path.lower().endswith(tuple(storage.CODECS)):
                raise InputError(f"{path}: dumps are written uncompressed. Leave that suffix out.")
            destinations.claim_file(flag, path)
        _protect_models(run.settings)
        if not (file := storage.find(run.corpus)):
            raise InputError(f"{run.corpus}: no such file or folder")
    job = Job(file, run.settings, True, None, run.for_workers(run.hidden_dump), run.execution.progress)
    with start_for_actors(run.execution, run.on_gpu) as runner, run.engines(runner, 1, drafts=True) as pool:
        [(_, text)] = pool.map(scan.tokenize, [job])
        if len(text.tokens) < (least := run.settings.first_row_tokens):
            raise InputError(f"{job}: {len(text.tokens)} tokens are too few. The first scored position needs {least}.")
        run.log(log_lines.corpus_line(f"{text.size} chars -> {len(text.tokens)} tokens", run.settings))
        [(_, result)] = pool.map(scan.replay_text, [text])
    document = result.document
    run.findings.merge(result.findings)
    for line in log_lines.pass_lines(document, run.settings):
        run.log(line)
    if document.status == "gate_failed":
        return [document], None
    with scope.temporary_folder() as scratch:
        path = run.dump or os.path.join(scratch, "replay.jsonl")
        result.write_dump(path)
        document.dump = run.dump
        return [document], inferaudit.measure_acceptance([path], draft_cost=run.draft_cost)


def _replay_many(run: _Replay, chats: list[folder.Member]) -> _Outcome:
    dumps, hiddens = run.for_workers(run.dump), run.for_workers(run.hidden_dump)
    places = {suffix: path for suffix, path in ((folder.DRAFTS, dumps), (folder.HIDDENS, hiddens)) if path}
    drafts = bool(dumps) or not places  # a chat file needs no outputs: the table may be all that is wanted
    if not places and not chats:
        raise InputError(f"{run.corpus} is a folder. Say where its outputs go: --hidden-dump DIR or --dump DIR.")
    if run.settings.draft and not drafts:
        run.findings.warn("unused_draft", "--draft has no effect on a folder without --dump DIR")
    files = [] if chats else folder.files_and_stems(run.corpus)
    _claim(run, places, [])  # the folders, before any work. Their files' names depend on what the corpus holds.
    with scope.temporary_folder() as scratch:
        with start_for_actors(run.execution, run.on_gpu) as runner:
            _claim(run, places, members := chats or folder.members(runner, files))
            documents = _replay_unfinished(run, runner, _jobs(run, places, members, drafts), scratch)
        for suffix, path in places.items():
            folder.warn_of_strays(path, suffix, documents, run.findings)
        if all(document.status == "skipped" for document in documents):
            cause = "no assistant turn holds a chain at this --stride" if chats else "every file is too short"
            run.findings.warn("nothing_replayed", f"{cause}, so nothing was written", run.corpus)
        if not any(document.rows for document in documents) or run.findings.error_codes():
            return documents, None
        written = [document.dump for document in documents if document.dump] or [scratch]
        return documents, inferaudit.measure_acceptance(written, draft_cost=run.draft_cost)


def _claim(run: _Replay, places: dict[str, str], members: list[folder.Member]) -> None:
    """Claim the output folders, which `places` has by their files' suffix, and the members' outputs in them."""
    with destinations.read_back_later():
        for flag, suffix in (("--dump", folder.DRAFTS), ("--hidden-dump", folder.HIDDENS)):
            if place := places.get(suffix):
                destinations.claim_files(
                    flag, place, [stem + suffix + end for _, stem, _ in members for end in ("", SIDECAR)]
                )
        _protect_models(run.settings)
        destinations.protect({file.path for file, _, _ in members})


def _jobs(run: _Replay, places: dict[str, str], members: list[folder.Member], drafts: bool) -> list[Job]:
    dumps, hiddens = places.get(folder.DRAFTS), places.get(folder.HIDDENS)
    return [
        Job(
            file,
            run.settings,
            drafts=drafts,
            dump=dumps and os.path.join(dumps, stem + folder.DRAFTS),
            hidden_dump=hiddens and os.path.join(hiddens, stem + folder.HIDDENS),
            progress=run.execution.progress,
            conversation=conversation,
        )
        for file, stem, conversation in members
    ]


def _replay_unfinished(run: _Replay, runner: Runner, jobs: list[Job], scratch: str) -> list[Document]:
    """Return a document for each job. Draft dumps that have no place of their own go to `scratch`."""
    earlier = folder.earlier_work(runner, jobs)
    finished = {str(job): work.document for job, work in zip(jobs, earlier, strict=True) if work.document}
    for work in earlier:
        run.findings.merge(work.findings)
    chat = next((job for job in jobs if job.conversation), None)
    amount = f"{len(jobs)} {'documents' if chat else 'files'}, {len(finished)} already finished"
    run.log(log_lines.corpus_line(amount, run.settings))
    left = [job for job in jobs if str(job) not in finished]
    with run.engines(runner, max(len(left), 1), drafts=jobs[0].drafts) as pool:
        [(_, weights)] = pool.map(scan.inspect_model, [chat or jobs[0]])
        for work in earlier:
            folder.require_same_weights(work.outputs, weights)
        for index, result in pool.map(scan.replay_member, left):
            result.write_dump(os.path.join(scratch, f"{index:06}{folder.DRAFTS}"))
            finished[str(left[index])] = result.document
            run.findings.merge(result.findings)
            run.log(f"[{len(finished)}/{len(jobs)}] {log_lines.member_line(result.document, run.settings)}")
    return [finished[str(job)] for job in jobs]
