"""Labels on the runs of an ingest."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cached_property

from inferaudit.benchmarks.labels import Labels
from inferaudit.benchmarks.placement import added_settings
from inferaudit.benchmarks.sources import Source
from inferaudit.ingest.sources import Reading


@dataclass
class Labelling:
    labels: Labels
    given: list[str]
    """The paths as the user gave them."""

    def apply(self, source: Source, reading: Reading) -> None:
        path = source.file.path
        root = os.path.dirname(path) if source.named else self._root(path)
        for parsed in reading.runs:
            added, contradictions = added_settings(parsed.run.parameters, path, root, self.labels)
            if added:
                parsed.run = parsed.run.model_copy(update={"parameters": parsed.run.parameters | added})
            if contradictions:
                parsed.warnings["path_contradicts_file"] = "; ".join(contradictions)

    def _root(self, path: str) -> str:
        """Return the given folder that contains `path`, or the part of the given glob before its wildcards."""
        return next((start for start in self._starts if path.startswith(start)), "")

    @cached_property
    def _starts(self) -> list[str]:
        return sorted({*self.given, *(re.split(r"[*?[]", given)[0] for given in self.given)}, key=len, reverse=True)
