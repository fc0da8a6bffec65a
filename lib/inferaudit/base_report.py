"""What every job's report has."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, computed_field, model_validator

from inferaudit import __version__
from inferaudit.findings import Finding
from inferaudit.models import Model
from inferaudit.text import count, shortened

if TYPE_CHECKING:
    import polars as pl


class Made(Model):
    at: str = Field(description="The time in UTC, such as 2026-01-31T09:30:00Z")
    command: str = Field(description="The command line, without the values that may be private")

    @classmethod
    def now(cls, arguments: Sequence[str]) -> Made:
        from inferaudit.privacy.command_line import shown_command

        return cls(at=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", command=shown_command(["inferaudit", *arguments]))


class Report(Model):
    MAIN_TABLE: ClassVar[str]
    """The field whose items are the rows of `to_polars`."""

    schema_name: str = Field(alias="schema")
    inferaudit_version: str | None = Field(__version__, description="Null in a report saved without one")
    made: Made | None = Field(
        None, exclude_if=lambda made: made is None, description="When, and by which command. Absent from Python calls."
    )
    findings: list[Finding]
    finding_counts: dict[str, int]

    @model_validator(mode="before")
    @classmethod
    def _from_saved(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "schema" not in fields:
            return fields
        return {"inferaudit_version": None} | {key: value for key, value in fields.items() if key != "exit_code"}

    @computed_field(description="The command's exit code")  # type: ignore[prop-decorator]
    @property
    def exit_code(self) -> int:
        return self._exit_code()

    def _exit_code(self) -> int:
        return int(any(finding.severity == "error" for finding in self.findings))

    def _main_rows(self) -> list[dict[str, Any]]:
        return [row.model_dump(mode="json") for row in getattr(self, self.MAIN_TABLE)]

    def to_polars(self) -> pl.DataFrame:
        """The report's main table. Nested objects become columns with dotted names."""
        import polars as pl

        return pl.json_normalize(self._main_rows(), infer_schema_length=None, strict=False)

    def __repr__(self) -> str:
        fields = (
            f"{name}={_brief(value)}"
            for name, value in [("exit_code", self.exit_code), *self]
            if value != [] and name != "made"
        )
        return textwrap.fill(f"{type(self).__name__}({', '.join(fields)})", 80, subsequent_indent="  ", max_lines=20)

    __str__ = __repr__


def _brief(value: object) -> str:
    if isinstance(value, list | dict):
        return f"<{count(len(value), 'item')}>"
    return f"<{type(value).__name__}>" if isinstance(value, Model) else shortened(repr(value), 60)


class SkippedFile(Model):
    path: str
    reason: str
