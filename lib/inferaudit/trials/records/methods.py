"""What each method is called, and whether it hands over text or a cache."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import AliasChoices, Field, field_validator

from inferaudit.errors import DamagedFile, InputError
from inferaudit.models import Foreign
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import Document, parse_documents, read_text
from inferaudit.runtime.text import csv_table

LABELS = {
    label.split()[0]: label
    for label in (
        *("A0 no message", "A1 full text", "A2 head/tail", "A3 extractive", "A4 summary", "A5 structured evidence"),
        *("A6 refs+retrieval", "A7 zstd text", "A8 LLMLingua-2", "B0 native cache", "B1 serialized reuse"),
        *("B2 packed quant", "B3 sink+recent", "B4 random", "B5 attention (SnapKV-style)", "B6 pyramid"),
        *("B9 select+quant", "C0 identity (neg. control)", "C2 linear mapper", "C3 mapper+select"),
    )
}
_MAX_BYTES = 2**20


class Method(Foreign):
    id: str = Field(min_length=1, validation_alias=AliasChoices("id", "method_id", "method"))
    label: str | None = None
    kind: Literal["text", "cache"] | None = None

    @field_validator("kind", mode="before")
    @classmethod
    def _any_case(cls, kind: Any) -> Any:
        return kind.lower() or None if isinstance(kind, str) else kind

    @property
    def full_label(self) -> str | None:
        return self.label and (self.label if self.label.split()[:1] == [self.id] else f"{self.id} {self.label}")


def read_methods(path: str) -> list[Method]:
    """JSON (a list, or an object by id) or CSV, with `id`, `label` and `kind`."""
    if (file := storage.find(path)) is None:
        raise InputError(f"--methods {path}: no such file")
    text, methods = read_text(file, _MAX_BYTES), dict[str, Method]()
    for entry in _from_json(path, text) if text.lstrip().startswith(("{", "[")) else _from_csv(path, text):
        if methods.setdefault((method := entry.validate(Method)).id, method) != method:
            raise DamagedFile(path, f"{method.id} is described twice, differently", entry.line)
    if not methods:
        raise DamagedFile(path, "it describes no method", 1)
    return list(methods.values())


def _from_json(path: str, text: str) -> list[Document]:
    entries: list[Document] = []
    for document in parse_documents(path, text):
        if isinstance(document.value, list):
            entries += document.items()
        elif not isinstance(document.value, dict) or "id" in document.value:
            entries.append(document)
        else:
            for key, value in document.value.items():
                fields = value if isinstance(value, dict) else {"label": value}
                entries.append(Document(path, "", {"id": key} | fields, document.line_of([key])))
    return entries


def _from_csv(path: str, text: str) -> list[Document]:
    for header in csv_table.possible_headers(text):
        names = {name: csv_table.folded(name) for name in header.names}
        if {"id", "method_id", "method"} & set(names.values()) and {"label", "kind"} & set(names.values()):
            return [
                Document(path, "", {names[name]: cell for name, cell in row.values.items()}, row.line)
                for row, _ in csv_table.csv_rows(path, text, header, bool)
            ]
    raise DamagedFile(path, "neither JSON, nor a table with the columns id, label and kind", 1)
