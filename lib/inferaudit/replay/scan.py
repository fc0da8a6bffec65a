"""What happens where the model is: one document, from text to outputs."""

from __future__ import annotations

import hashlib
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING

from inferaudit.errors import DamagedFile, InputError, RunFailed
from inferaudit.findings import Findings
from inferaudit.replay import sidecars
from inferaudit.replay.judge import Track, run_gate
from inferaudit.replay.report import Document
from inferaudit.replay.settings import MIN_FOLDER_TOKENS, Settings
from inferaudit.replay.sidecars import DraftSidecar, HiddenSidecar
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_text
from inferaudit.runtime.execute.progress import LOG_INTERVAL_S
from inferaudit.runtime.storage import File

if TYPE_CHECKING:
    from inferaudit.replay.engine import Engine


@dataclass(frozen=True)
class Job:
    file: File
    settings: Settings
    drafts: bool
    dump: str | None
    hidden_dump: str | None
    progress: bool = False

    def __str__(self) -> str:
        return self.file.path


@dataclass(frozen=True)
class Text:
    job: Job
    size: int
    sha256: str
    tokens: list[int]
    short: bool
    """Whether the file, before any cut, is too short for a folder run."""
    findings: Findings

    def __str__(self) -> str:
        return str(self.job)


@dataclass
class Result:
    document: Document
    findings: Findings = field(default_factory=Findings)
    dump: bytes = b""


class _GateFailed(Exception):
    """Abandons the hidden dump that is being written."""


def require_extra() -> None:
    if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        raise InputError(f"replay needs {' and '.join(missing)}. Install the extra: pip install 'inferaudit[replay]'")


def load_engine(settings: Settings, drafts: bool) -> Engine:
    require_extra()
    from inferaudit.replay.engine import load

    draft = settings.draft if drafts else None
    return load(settings.model, draft, dtype=settings.dtype, device=settings.device, need_drafter=drafts)


def read_corpus(file: File) -> tuple[str, str]:
    """The text and its digest."""
    text = read_text(file).replace("\r\n", "\n")
    return text, hashlib.sha256(text.encode()).hexdigest()


def tokenize(engine: Engine, job: Job) -> Text:
    text, digest = read_corpus(job.file)
    cap, context = job.settings.max_tokens, engine.context_length
    limit = min(cap or context, context)
    # Only the start of a large corpus is used. The margin keeps the cut far from the tokens that count.
    wanted = 2 * limit + MIN_FOLDER_TOKENS
    length = 4 * wanted
    while len(tokens := engine.tokenize(text[:length])) < wanted and length < len(text):
        length *= 4
    findings = Findings()
    if len(tokens) > limit and limit != cap:
        message = f"the corpus is longer than the model's context, and was cut to its first {limit:,} tokens"
        findings.warn("cut_to_context", message, job.file.path)
    return Text(job, len(text.encode()), digest, tokens[:limit], len(tokens) < MIN_FOLDER_TOKENS, findings)


def replay_text(engine: Engine, text: Text) -> Result:
    """Writes the hidden dump, and returns the draft dump. A failed gate gives neither."""
    job, track = text.job, Track()
    document = Document(path=job.file.path, status="replayed", tokens=len(text.tokens))
    document.drafter = engine.drafter_name if job.drafts else None
    try:
        if job.hidden_dump:
            storage.write(job.hidden_dump, _hidden_states(engine, text, track, document))
        else:
            deque(_hidden_states(engine, text, track, document), maxlen=0)
    except _GateFailed as failure:
        document.status = "gate_failed"
        text.findings.error("gate_failed", f"the result depends on the chunk size: {failure}", job.file.path)
        return Result(document, text.findings)
    if document.gate and document.gate.tokens <= min(document.gate.chunk, job.settings.chunk):
        message = "the corpus fits in one chunk of either size, so the gate crossed no boundary"
        text.findings.warn("gate_without_boundary", message, job.file.path)
    if job.hidden_dump:
        document.hidden_dump, document.hidden_size = job.hidden_dump, engine.hidden_size
        sidecar = HiddenSidecar(
            n_tokens=len(text.tokens),
            n_embd=engine.hidden_size,
            dtype="bf16",
            bg=track.greedy,
            made_with=HiddenSidecar.recipe(job.settings),
            text_sha256=text.sha256,
            gate=document.gate,
        )
        sidecars.write(job.hidden_dump, sidecar)
    return Result(document, text.findings, track.dump())


def _hidden_states(engine: Engine, text: Text, track: Track, document: Document) -> Iterator[bytes]:
    """The pass and then the gate, which fill `track` and `document`. The dump is published only if this ends."""
    job, settings, tokens = text.job, text.job.settings, text.tokens
    started = logged = time.monotonic()
    for chunk in engine.replay(
        tokens,
        k=settings.k,
        stride=settings.stride,
        chunk=settings.chunk,
        drafts=job.drafts,
        hiddens=job.hidden_dump is not None,
    ):
        track.add(chunk)
        yield chunk.hiddens
        if job.progress and time.monotonic() - logged >= LOG_INTERVAL_S:
            logged = time.monotonic()
            print(f"replaying: {len(track.greedy) - 1:,} of {len(tokens):,} tokens", file=sys.stderr)
    document.seconds = time.monotonic() - started
    document.rows = len(track.drafts) if job.drafts else None
    if settings.gate:
        document.gate = run_gate(engine, tokens, track, settings, job.drafts)
        if not document.gate.passed:
            raise _GateFailed(document.gate.failure)
    if len(track.greedy) != len(tokens) + 1:
        raise RunFailed(f"{job}: the model gave {len(track.greedy) - 1:,} picks for {len(tokens):,} tokens")
    if job.hidden_dump:
        sidecars.withdraw(job.hidden_dump)


def replay_member(engine: Engine, job: Job) -> Result:
    """Replay one file of a folder and write its outputs. A bad file is a finding, so that the others still run."""
    try:
        text = tokenize(engine, job)
    except InputError as error:
        result = Result(Document(path=job.file.path, status="unreadable"))
        reason, line = (error.reason, error.line) if isinstance(error, DamagedFile) else (str(error), None)
        result.findings.error("unreadable_file", reason, job.file.path, line)
        return result
    if text.short or (job.drafts and len(text.tokens) < job.settings.first_row_tokens):
        return Result(Document(path=job.file.path, status="skipped", tokens=len(text.tokens)))
    result = replay_text(engine, text)
    document = result.document
    if job.dump and document.status == "replayed":
        sidecar = DraftSidecar(
            n_tokens=len(text.tokens),
            n_rows=result.dump.count(b"\n"),
            n_bytes=len(result.dump),
            made_with=DraftSidecar.recipe(job.settings),
            text_sha256=text.sha256,
            gate=document.gate,
        )
        sidecars.withdraw(job.dump)
        storage.write(job.dump, [result.dump])
        sidecars.write(job.dump, sidecar)
        document.dump = job.dump
    return Result(document, result.findings)
