"""The `.meta.json` beside an output. It is written after the output, and says how that was made."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from inferaudit.errors import DamagedFile
from inferaudit.kinds.dump_sidecars import SIDECAR, OfDrafts, OfHiddens
from inferaudit.models import Foreign
from inferaudit.replay.report import Gate
from inferaudit.replay.settings import Settings
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_document


class OutputSidecar(Foreign):
    n_tokens: int
    made_with: dict[str, Any] | None = None
    """Absent, like the keys below, if another program wrote the file."""
    text_sha256: str | None = None
    gate: Gate | None = None
    weights_sha256: dict[str, str] | None = None
    """Of "model" and "drafter". Older sidecars lack it."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The size in bytes of the finished output."""

    @staticmethod
    @abstractmethod
    def recipe(settings: Settings) -> dict[str, Any]:
        """The settings that two such outputs must share to belong together."""


class HiddenSidecar(OfHiddens, OutputSidecar):
    bg: list[int]

    @staticmethod
    def recipe(settings: Settings) -> dict[str, Any]:
        return settings.model_dump(include={"model", "dtype", "max_tokens"})


class DraftSidecar(OfDrafts, OutputSidecar):
    n_rows: int
    n_bytes: int
    draft_cost_device: str | None = None
    """Where `draft_cost` was measured. That is no setting, so a resume does not compare it."""

    @property
    def size(self) -> int:
        return self.n_bytes

    @staticmethod
    def recipe(settings: Settings) -> dict[str, Any]:
        return settings.model_dump(exclude={"device", "gate"})


def finished(path: str, kind: type[OutputSidecar]) -> OutputSidecar | None:
    """The sidecar of an output whose size agrees with it."""
    if not (output := storage.find(path)) or not (file := storage.find(path + SIDECAR)):
        return None
    try:
        sidecar = read_document(file).validate(kind)
    except DamagedFile:
        return None
    return sidecar if sidecar.size == output.size else None


def withdraw(path: str) -> None:
    """Delete a sidecar before its output is replaced, so that it cannot vouch for the new bytes."""
    if storage.find(path + SIDECAR):
        storage.delete(path + SIDECAR)


def write(path: str, sidecar: OutputSidecar) -> None:
    storage.write(path + SIDECAR, [sidecar.model_dump_json(exclude_none=True).encode(), b"\n"])
