"""The recorder rotates a stream into parts. Put them together again, and tell a lost part from a capped stream."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from inferaudit.findings import Finding, Severity
from inferaudit.runtime.storage import File
from inferaudit.telemetry.step_records import StreamHeader
from inferaudit.telemetry.step_stream import StreamScan

MISSING_PART = "missing_part"


@dataclass(frozen=True, slots=True)
class StreamPart:
    file: File
    header: StreamHeader


def group_parts(headers: Iterable[tuple[File, StreamHeader]]) -> list[list[StreamPart]]:
    """Return each stream's parts, in order. A second file with the same part belongs to a second copy of the stream."""
    streams: dict[object, list[StreamPart]] = defaultdict(list)
    copies: Counter[tuple[str | None, int]] = Counter()
    for file, header in headers:
        copies[header.stream_id, header.part] += 1
        key = (header.stream_id, copies[header.stream_id, header.part]) if header.stream_id else file.path
        streams[key].append(StreamPart(file, header))
    return [sorted(parts, key=lambda part: part.header.part) for parts in streams.values()]


def join_parts(parts: Sequence[StreamPart], scans: Sequence[StreamScan], at_the_ends: Severity) -> StreamScan:
    """Merge the parts' scans, and add what is missing to the findings.

    A part lost between two others is an error. `at_the_ends` is the severity of one before the first or after the last.
    """
    first, last = parts[0], parts[-1]
    whole = StreamScan(first.file.path)
    for scan in scans:
        whole.merge(scan)

    def missing(severity: Severity, numbers: str, part: StreamPart) -> None:
        message = f"this stream lacks {numbers}, which the size cap did not delete: read all its files together"
        whole.findings.add(Finding(code=MISSING_PART, severity=severity, message=message, path=part.file.path))

    # The newest part knows how far the cap has deleted.
    kept = last.header.first_kept_part
    if first.header.part > kept:
        missing(at_the_ends, _span(kept, first.header.part - 1), first)
    elif first.header.part and whole.first:
        message = f"the size cap deleted the first {whole.first.index:,} steps, so only what follows is covered. "
        whole.findings.warn("stream_capped", message + "INFERAUDIT_STEPS_MAX_MB sets the cap", first.file.path)
    for before, after in pairwise(parts):
        if after.header.part > before.header.part + 1:
            numbers = _span(before.header.part + 1, after.header.part - 1)
            message = f"this stream lacks {numbers}: restore what is lost, or leave out the parts before it"
            whole.findings.error(MISSING_PART, message, after.file.path)
    if last.header.stream_id and scans[-1].footer:
        missing(at_the_ends, f"part {last.header.part + 1} and any after it", last)
    return whole


def _span(first: int, last: int) -> str:
    return f"part {first}" if first == last else f"parts {first} to {last}"
