"""AIPerf's files: telling them apart, and which belong together."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from inferaudit.errors import DamagedFile
from inferaudit.results.formats.aiperf import summary as aiperf_summary
from inferaudit.results.parsed import Parsed
from inferaudit.results.sources import Candidate, Limits, Source, too_deep, too_large
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import nested_beyond, parse_documents, read_text
from inferaudit.runtime.execute.each_file import map_each
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File, destinations
from inferaudit.split import split_by

_SNIFFED_LINES, _SNIFFED_BYTES = 10, 2**20
_RECORD_START = re.compile(rb'\{\s*"metadata"\s*:\s*\{[^{}]*"(x_request_id|session_num|conversation_id)"')
_INPUTS = re.compile(rb'"data"\s*:\s*\[\s*\{[^{}]*"(session_id|payloads)"\s*:')
# The keys that mark a summary come last. One that is cut short, or very long, is known by its metrics.
_SUMMARY_METRIC = re.compile(rb'"(request_throughput|request_latency|error_request_count)"\s*:\s*\{\s*"(unit|tag)"')
_DERIVED = re.compile(rb'"(aggregation_type|timeslices)"\s*:')


def sniff(head: bytes) -> str | None:
    head = head.lstrip()
    if b'"metadata"' in head and b'"aggregation_type"' not in head:
        lines = (match[0] for match in re.finditer(rb"(?m)^\{.*", head))
        if any(map(_is_record, islice(lines, _SNIFFED_LINES))):
            return "aiperf"
    if not head.startswith(b"{"):
        return None
    if _INPUTS.search(head):
        return "aiperf_inputs"
    if (b'"input_config"' in head and b'"error_summary"' in head) or _SUMMARY_METRIC.search(head):
        return None if _DERIVED.search(head) else "aiperf_summary"
    return None


def _is_record(line: bytes) -> bool:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return _RECORD_START.match(line) is not None
    return isinstance(value.get("metadata"), dict) and isinstance(value.get("metrics"), dict)


def group(runner: Runner, candidates: list[Candidate], inputs: File | None) -> tuple[list[Source], dict[str, str]]:
    """Group AIPerf's files into sources. Also return the reason for each path that is left out."""
    folders = split_by(candidates, lambda candidate: os.path.dirname(candidate.file.uri))
    sources, skipped = list[Source](), dict[str, str]()
    for exports, left_out in map_each(
        runner, "Finding exports", _group_folder, folders, lambda c: c[0].file.path, inputs
    ):
        sources += exports
        skipped |= left_out
    files = {file.uri for source in sources for file in (source.file, source.summary, source.inputs) if file}
    destinations.protect(files.difference(candidate.file.uri for candidate in candidates))
    used = {source.inputs.uri for source in sources if source.inputs}
    unused = "--inputs names another" if inputs and used else "it has no AIPerf records beside it"
    for candidate in candidates:
        if candidate.kind == "aiperf_inputs" and candidate.file.uri not in used:
            skipped[candidate.file.path] = f"an AIPerf dataset, not a run, and {unused}"
    return sources, skipped


def _group_folder(candidates: list[Candidate], inputs: File | None) -> tuple[list[Source], dict[str, str]]:
    """Runs in a task. An export's other files count even if the user named only one of them."""
    known, folder = {candidate.file.uri: candidate for candidate in candidates}, os.path.dirname(candidates[0].file.uri)
    names = {name.lower(): name for name in storage.list_names(folder)}

    def beside(file: File, name: str, kind: str | None = None) -> File | None:
        """Find a file in the folder by name. With `kind`, it must also have been detected as that kind."""
        for suffix in ("", *storage.CODECS):
            if (stored := names.get(name.lower() + suffix)) is None:
                continue
            if candidate := known.get(uri := os.path.join(folder, stored)):
                if kind in (None, candidate.kind):
                    return candidate.file
            elif neighbour := storage.find(uri):
                with suppress(DamagedFile):
                    if kind is None or sniff(storage.head(neighbour, _SNIFFED_BYTES)) == kind:
                        return replace(neighbour, path=os.path.join(os.path.dirname(file.path), stored))
        return None

    def export(file: File, named: bool) -> Source:
        prefix = os.path.splitext(file.name)[0]
        summary = beside(file, f"{prefix}_aiperf.json") or beside(file, f"{prefix}.json", "aiperf_summary")
        return Source(file, named, "aiperf", summary, inputs or beside(file, "inputs.json"))

    sources = [export(candidate.file, candidate.named) for candidate in candidates if candidate.kind == "aiperf"]
    used = {file.uri for source in sources for file in (source.file, source.summary) if file}
    skipped = {}
    for candidate in candidates:
        if candidate.kind != "aiperf_summary" or (file := candidate.file).uri in used:
            continue
        prefix = os.path.splitext(file.name)[0].lower().removesuffix("_aiperf")
        if (records := beside(file, f"{prefix}.jsonl", "aiperf")) and records.uri not in used:
            sources.append(export(records, candidate.named))
            used.add(records.uri)
        elif records or re.search(r"/phases/[^/]+/[^/]+$", file.uri):
            skipped[file.path] = "an AIPerf summary that repeats its run's"
        else:
            sources.append(Source(file, candidate.named, "aiperf_summary"))
    return sources, skipped


def read_summary(file: File, limits: Limits, content: bytes | None = None) -> Parsed:
    if file.size > limits.max_document_bytes:
        raise DamagedFile(file.path, too_large(limits))
    first, *more = islice(parse_documents(file.path, read_text(file, limits.max_document_bytes, content)), 2)
    if more:
        raise DamagedFile(file.path, "more follows the end of the JSON document", more[0].line)
    if nested_beyond(first.value, limits.max_nesting):
        raise DamagedFile(file.path, too_deep(limits), first.line)
    return aiperf_summary.parse(first)
