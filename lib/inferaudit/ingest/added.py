"""The runs that an ingest added, kept compressed until the report needs them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from inferaudit.benchmarks.run import Parsed
from inferaudit.ingest.compressed import CompressedList
from inferaudit.ingest.report import IngestedRun


class AddedRuns:
    """A model takes about 3 KB a run, which is too much to hold beside the ingest's working state."""

    def __init__(self) -> None:
        self._fields: CompressedList[dict[str, Any]] = CompressedList()

    def add(self, parsed: Parsed, run_id: str, artifact_id: str, name: str | None, path: str) -> None:
        fields = vars(parsed.run) | {"run_id": run_id, "artifact_id": artifact_id, "name": name, "path": path}
        # With interned keys, the runs of a batch share one copy of each.
        fields["parameters"] = {sys.intern(key): value for key, value in parsed.run.parameters.items()}
        fields["measurements"] = {sys.intern(m.name): float(m.value) for m in parsed.measurements}
        fields["warnings"] = list(parsed.warnings)
        self._fields.append(fields)

    def __iter__(self) -> Iterator[IngestedRun]:
        """In the order in which they were added."""
        return map(IngestedRun.model_validate, self._fields)
