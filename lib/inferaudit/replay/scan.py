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
from inferaudit.replay.chat import Conversation
from inferaudit.replay.judge import Track, run_gate
from inferaudit.replay.ngram import PromptLookup
from inferaudit.replay.report import Document
from inferaudit.replay.settings import MIN_FOLDER_TOKENS, Settings
from inferaudit.replay.sidecars import DraftSidecar, HiddenSidecar
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_text
from inferaudit.runtime.execute.progress import LOG_INTERVAL_S
from inferaudit.runtime.storage import File

if TYPE_CHECKING:
    from inferaudit.replay.engine import Replayer


@dataclass(frozen=True)
class Job:
    file: File
    settings: Settings
    drafts: bool
    dump: str | None
    hidden_dump: str | None
    progress: bool = False
    conversation: Conversation | None = None
    """The document, if it is one line of a chat file."""

    @property
    def line(self) -> int | None:
        return self.conversation.line if self.conversation else None

    def __str__(self) -> str:
        return f"{self.file.path}:{self.line}" if self.line else self.file.path


@dataclass(frozen=True)
class Text:
    job: Job
    size: int
    sha256: str
    tokens: list[int]
    short: bool
    """Whether the file, before any cut, is too short for a folder run."""
    findings: Findings
    scored: frozenset[int] | None = None
    """For a conversation, the evaluated positions: those whose chain lies within an assistant turn."""

    def __str__(self) -> str:
        return str(self.job)


@dataclass
class DocumentResult:
    document: Document
    findings: Findings = field(default_factory=Findings)
    dump: bytes = b""
    sidecar: DraftSidecar | None = None
    """Set if there is a draft dump that is still to be written."""

    def write_dump(self, path: str) -> None:
        if self.sidecar:
            sidecars.withdraw(path)
            storage.write(path, [self.dump])
            sidecars.write(path, self.sidecar)


class _GateFailed(Exception):
    """Abandons the hidden dump that is being written."""


def require_extra() -> None:
    if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        raise InputError(f"replay needs {' and '.join(missing)}. Install the extra: pip install 'inferaudit[replay]'")


def load_engine(settings: Settings, drafts: bool) -> Replayer:
    require_extra()
    from inferaudit.replay.engine import load

    draft: str | PromptLookup | None = settings.draft
    if settings.prompt_lookup_min and settings.prompt_lookup_max:
        draft = PromptLookup(settings.prompt_lookup_min, settings.prompt_lookup_max)
    return load(
        settings.model, draft if drafts else None, dtype=settings.dtype, device=settings.device, need_drafter=drafts
    )


def inspect_model(engine: Replayer, job: Job) -> dict[str, str]:
    """Return the digests of the weights. Refuses a model that cannot render `job`, if that is a conversation."""
    if job.conversation and not engine.has_chat_template:
        raise InputError(
            f"{job.file.path} holds conversations, but {job.settings.model} has no chat template. "
            "Use a chat model, or a corpus of plain text."
        )
    return engine.weights_sha256


def read_corpus(job: Job) -> tuple[str, str]:
    """The text and its digest."""
    text = job.conversation.record if job.conversation else read_text(job.file).replace("\r\n", "\n")
    return text, hashlib.sha256(text.encode()).hexdigest()


def tokenize(engine: Replayer, job: Job) -> Text:
    text, digest = read_corpus(job)
    cap, context = job.settings.max_tokens, engine.context_length
    limit = min(cap or context, context)
    scored, k, stride = None, job.settings.k, job.settings.stride
    if job.conversation:
        tokens, turns = engine.tokenize_chat(job.conversation)
        starts = (pos for turn in turns for pos in range(turn.start, min(turn.stop, limit) - k + 1))
        scored = frozenset(pos for pos in starts if pos and pos % stride == 0)
    else:
        tokens = _first_tokens(engine, text, limit)
    findings = Findings()
    if len(tokens) > limit and limit != cap:
        message = f"the corpus is longer than the model's context, and was cut to its first {limit:,} tokens"
        findings.warn("cut_to_context", message, job.file.path, job.line)
    short = not scored if job.conversation and job.drafts else len(tokens) < MIN_FOLDER_TOKENS
    return Text(job, len(text.encode()), digest, tokens[:limit], short, findings, scored)


def _first_tokens(engine: Replayer, text: str, limit: int) -> list[int]:
    """Only the start of a large corpus is used. The margin keeps the cut far from the tokens that count."""
    wanted = 2 * limit + MIN_FOLDER_TOKENS
    length = 4 * wanted
    while len(tokens := engine.tokenize(text[:length])) < wanted and length < len(text):
        length *= 4
    return tokens


def replay_text(engine: Replayer, text: Text) -> DocumentResult:
    """Writes the hidden dump, and returns the draft dump. A failed gate gives neither."""
    job, track = text.job, Track()
    document = Document(path=job.file.path, line=job.line, status="replayed", tokens=len(text.tokens))
    document.drafter = engine.drafter_name if job.drafts else None
    try:
        if job.hidden_dump:
            storage.write(job.hidden_dump, _hidden_states(engine, text, track, document))
        else:
            deque(_hidden_states(engine, text, track, document), maxlen=0)
    except _GateFailed as failure:
        document.status = "gate_failed"
        message = f"the result depends on the chunk size: {failure}"
        if engine.is_16_bit:
            message += ". In a 16-bit type, rounding alone can do that: try --dtype float32"
        text.findings.error("gate_failed", message, job.file.path, job.line)
        return DocumentResult(document, text.findings)
    if document.gate and document.gate.tokens <= min(document.gate.chunk, job.settings.chunk):
        message = "the corpus fits in one chunk of either size, so the gate crossed no boundary"
        text.findings.warn("gate_without_boundary", message, job.file.path, job.line)
    if job.hidden_dump:
        document.hidden_dump, document.hidden_size = job.hidden_dump, engine.hidden_size
        sidecars.write(job.hidden_dump, _hidden_sidecar(engine, text, track, document))
    return _with_draft_dump(engine, text, track, document) if job.drafts else DocumentResult(document, text.findings)


def _hidden_sidecar(engine: Replayer, text: Text, track: Track, document: Document) -> HiddenSidecar:
    return HiddenSidecar(
        n_tokens=len(text.tokens),
        n_embd=engine.hidden_size,
        dtype="bf16",
        bg=track.greedy,
        made_with=HiddenSidecar.recipe(text.job.settings),
        text_sha256=text.sha256,
        gate=document.gate,
        weights_sha256={"model": engine.weights_sha256["model"]},
    )


def _with_draft_dump(engine: Replayer, text: Text, track: Track, document: Document) -> DocumentResult:
    job = text.job
    if job.settings.verify:
        document.draft_cost, document.draft_cost_device = engine.draft_cost(text.tokens, job.settings.k), engine.device
    dump = track.dump(job.settings.stride)
    described = DraftSidecar(
        n_tokens=len(text.tokens),
        n_rows=len(track.drafts),
        n_bytes=len(dump),
        made_with=DraftSidecar.recipe(job.settings),
        text_sha256=text.sha256,
        gate=document.gate,
        weights_sha256=engine.weights_sha256,
        draft_cost=document.draft_cost,
        draft_cost_device=document.draft_cost_device,
    )
    return DocumentResult(document, text.findings, dump, described)


def _hidden_states(engine: Replayer, text: Text, track: Track, document: Document) -> Iterator[bytes]:
    """Run the pass and the gate, filling `track` and `document`, and yield the hidden states.

    The hidden dump is published only if this raises nothing.
    """
    job, settings, tokens = text.job, text.job.settings, text.tokens
    started = logged = time.monotonic()
    for chunk in engine.replay(
        tokens,
        k=settings.k,
        stride=settings.stride,
        chunk=settings.chunk,
        drafts=job.drafts,
        hiddens=job.hidden_dump is not None,
        scored=text.scored,
        verify=settings.verify,
        temperature=settings.temperature,
        greedy_drafts=settings.greedy_drafts,
    ):
        track.add(chunk)
        yield chunk.hiddens
        if job.progress and time.monotonic() - logged >= LOG_INTERVAL_S:
            logged = time.monotonic()
            print(f"replaying: {len(track.greedy) - 1:,} of {len(tokens):,} tokens", file=sys.stderr)
    document.seconds = time.monotonic() - started
    document.rows = len(track.drafts) if job.drafts else None
    if settings.gate:
        document.gate = run_gate(engine, tokens, track, settings, job.drafts, text.scored)
        if not document.gate.passed:
            raise _GateFailed(document.gate.failure)
    if len(track.greedy) != len(tokens) + 1:
        raise RunFailed(f"{job}: the model gave {len(track.greedy) - 1:,} picks for {len(tokens):,} tokens")
    if job.hidden_dump:
        sidecars.withdraw(job.hidden_dump)


def replay_member(engine: Replayer, job: Job) -> DocumentResult:
    """Replay one file of a folder and write its outputs. A bad file is a finding, so that the others still run."""
    try:
        text = tokenize(engine, job)
    except InputError as error:
        result = DocumentResult(Document(path=job.file.path, line=job.line, status="unreadable"))
        reason, line = (error.reason, error.line) if isinstance(error, DamagedFile) else (str(error), None)
        result.findings.error("unreadable_file", reason, job.file.path, line)
        return result
    if text.short or (job.drafts and len(text.tokens) < job.settings.first_row_tokens):
        return DocumentResult(Document(path=job.file.path, line=job.line, status="skipped", tokens=len(text.tokens)))
    result = replay_text(engine, text)
    if not job.dump or not result.sidecar:
        return result
    result.write_dump(job.dump)
    result.document.dump = job.dump
    return DocumentResult(result.document, result.findings)
