"""Labels the runs of a file that was read, and decides whether it is stored, unchanged, skipped or rejected."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

from inferaudit.benchmarks.labels import Labels
from inferaudit.benchmarks.placement import added_settings
from inferaudit.benchmarks.review import check_failures
from inferaudit.benchmarks.sources import Source
from inferaudit.ingest.account import Account
from inferaudit.ingest.existing import Existing
from inferaudit.ingest.rows import Accepted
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


def judge(
    copies: list[Source],
    reading: Reading,
    labelling: Labelling,
    existing: Existing,
    account: Account,
    accepted: Accepted,
) -> None:
    source, stored = copies[0], False
    for parsed in reading.runs:
        check_failures(parsed)
    labelling.apply(source, reading)
    if reading.findings.error_codes():
        for copy in copies:
            account.reject_source(copy, reading.findings.listed()[0])
    elif reading.skipped:
        for copy in copies:
            account.skip_or_reject(copy.file, copy.named, reading.skipped)
    else:
        existing.keep_labels(source, reading)
        existing.drop_copies(source, reading)
        if reading.runs and not reading.kept():
            account.mark(source, "unchanged", "its runs are stored from another file")
        elif existing.changes_nothing(source, reading):
            account.mark(source, "unchanged")
        else:
            accepted.add(source, reading)
            account.mark(source, "ingested", "it repairs the store" if source.artifact_id in existing.damaged else None)
            stored = True
        for copy in copies[1:]:
            account.mark_copy(copy, source.file.path)
    account.findings.merge(reading.findings)
    if not stored:
        accepted.leave_out(source, reading, range(len(reading.runs) or 1))
