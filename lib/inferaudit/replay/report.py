"""The report of `inferaudit replay`."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from inferaudit.acceptance.report import AcceptanceReport
from inferaudit.base_report import Report
from inferaudit.models import Model
from inferaudit.replay.settings import Settings


class Gate(Model):
    passed: bool
    tokens: int
    chunk: int
    failure: str | None = None
    slots_diff: int | None = None
    """Drafts that differ between the two chunk sizes: the noise floor. Null if no drafts were compared."""
    slots_all: int | None = None


class Document(Model):
    path: str
    line: int | None = None
    """Of a conversation in a chat file."""
    status: Literal["replayed", "reused", "skipped", "unreadable", "gate_failed"]
    tokens: int | None = None
    rows: int | None = None
    hidden_size: int | None = None
    seconds: float | None = None
    """Of the pass and its draft chains, without loading and the gate."""
    drafter: str | None = None
    dump: str | None = None
    hidden_dump: str | None = None
    gate: Gate | None = None
    draft_cost: float | None = None
    """The time of a draft step divided by that of a step of the model, measured on `draft_cost_device`."""
    draft_cost_device: str | None = None

    @property
    def name(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class ReplayReport(Report):
    MAIN_TABLE = "documents"

    schema_name: Literal["inferaudit-replay-v1"] = Field("inferaudit-replay-v1", alias="schema")
    complete: bool
    corpus: str
    folder: bool
    """Whether the corpus is many documents: a folder, or a chat file."""
    settings: Settings
    documents: list[Document]
    acceptance: AcceptanceReport | None
    """Null without drafts, and if any document is unreadable or failed the gate."""

    @property
    def gate_failed(self) -> bool:
        return any(document.status == "gate_failed" for document in self.documents)

    def _exit_code(self) -> int:
        return 3 if self.gate_failed else int(not self.complete)
