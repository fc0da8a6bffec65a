"""Decides whether a file that was read is stored, unchanged, skipped or rejected."""

from inferaudit.benchmarks.review import check_failures
from inferaudit.benchmarks.sources import Source
from inferaudit.ingest.account import Account
from inferaudit.ingest.existing import Existing
from inferaudit.ingest.labelling import Labelling
from inferaudit.ingest.rows import Accepted
from inferaudit.ingest.sources import Reading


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
