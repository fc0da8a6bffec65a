"""How to load runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from inferaudit.results.formats.traces import TraceColumns
from inferaudit.results.labels import Labels, labels_from
from inferaudit.results.slo import Slo
from inferaudit.results.sources import Limits
from inferaudit.results.tables.columns import ColumnMap, columns_from
from inferaudit.results.tables.trace_columns import trace_columns_from
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import PathName


@dataclass(frozen=True)
class Options:
    """Plain values only, as it travels to workers."""

    columns: ColumnMap | None = None
    trace_columns: TraceColumns | None = None
    """In place of `columns`, if `--column` describes a trace."""
    labels: Labels = field(default_factory=Labels)
    slo: Slo | None = None
    keep: Literal["figures", "successes", "everything"] = "figures"
    """What a run holds beyond its figures: its measured successes, or all its requests and measurements."""
    step_columns: tuple[str, ...] | None = None
    """For a job that reads steps: the fields that it needs beside the usual ones."""
    looks_beside: bool = False
    """Whether to take the logs and step streams in the folder of a file that was named."""
    limits: Limits = field(default_factory=Limits)
    format: str | None = None
    """Read only this one."""
    aiperf_inputs: File | None = None
    name: str | None = None
    """The --run-id."""
    folders_are_names: bool = True
    """Whether, of several folders, each gives its runs a name."""

    @property
    def has_reading_flags(self) -> bool:
        return self.columns is not None or self.trace_columns is not None or self.labels != Labels()

    def reading(
        self,
        columns: Mapping[str, str] | None,
        label: Mapping[str, Any] | None,
        label_from: Sequence[str] | str | None,
        labels_file: PathName | None,
        allow_keys: Sequence[str] | str | None,
    ) -> Options:
        """Add the flags that say how to read results. Raises InputError for one that cannot be used."""
        labels = labels_from(label, label_from, labels_file, allow_keys)
        of_trace = trace_columns_from(columns)
        return replace(self, columns=None if of_trace else columns_from(columns), trace_columns=of_trace, labels=labels)
