"""What kind a file is, from its name and first bytes. Every job asks here, so all of them agree."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Literal

from inferaudit.errors import DamagedFile
from inferaudit.kinds import bank_suffixes, evaluation_logs
from inferaudit.kinds.dump_sidecars import SIDECAR
from inferaudit.results.detect import HEAD_BYTES, why_unreadable
from inferaudit.results.formats import traces, vllm
from inferaudit.results.formats.aiperf import files as aiperf
from inferaudit.results.formats.known import JsonFormat, find_format
from inferaudit.results.sources import batches
from inferaudit.results.tables.trace_columns import find_names, lacking
from inferaudit.runtime import storage
from inferaudit.runtime.decode import arrays
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File, overlap, recoding
from inferaudit.runtime.text.spaces import plain_space_bytes
from inferaudit.signatures import REPORT_SCHEMA
from inferaudit.telemetry.logs import heads
from inferaudit.telemetry.metrics.read import MetricsFile, recognise_metrics
from inferaudit.telemetry.speculation.spec_bench import holds_answers
from inferaudit.telemetry.step_forms import parquet_head, second_forms
from inferaudit.telemetry.step_records import StreamHeader, first_step_ns, read_header

KindName = Literal[
    "result",
    "sweep_failure",
    "trace",
    "steps",
    "log",
    "metrics",
    "report",  # one of ours
    "pilot",  # a pilot's manifest
    "answers",  # of Spec-Bench
    "attempts",  # for `trials`
    "evaluation",  # a log of an evaluation tool, for `trials`
    "dump",  # of drafts, for `acceptance`
    "sidecar",  # of a dump
    "bank",
    "raw",  # an array without a header
    "json",  # small, and of no known kind: it may be a result that was cut before any key that we know
    "unreadable",
    "unknown",
]
_START_BYTES, _METRICS_BYTES = 2**16, 2**18
_DATA_SUFFIXES = (".json", ".jsonl", ".csv")
_QUOTING_SUFFIXES = (".md", ".rst", ".html", ".ipynb", ".sh", ".bash", ".sbatch", ".slurm", ".py", ".yaml", ".yml")
_OPENS_JSON = re.compile(rb"\{|\[\s*[{\]]")
_REPORT = re.compile(REPORT_SCHEMA)
_DRAFTS = re.compile(rb'"drafts"\s*:\s*\[')


@dataclass(frozen=True, slots=True)
class Kind:
    name: KindName
    format: str = ""
    """Of a result, how it is read: `document`, `text`, `aiperf`, `aiperf_summary` or `aiperf_inputs`.

    Of a trace, its format. Of a log or an unknown file: `text`, `json`, or nothing if it is binary or empty.
    Of an unreadable file: `archive` if it does not decompress, or `no_data`.
    Of a bank: `damaged` for a Parquet file that cannot be opened, and so may have held anything.
    """
    tool: str = ""
    """Of a result, its name in the table of formats, or `aiperf`."""
    damage: DamagedFile | None = None
    """Why a file is unreadable, or why a step stream's header cannot be used."""
    header: StreamHeader | None = None
    first_step_ns: int = 0
    """When a stream's first step was submitted."""
    metrics: MetricsFile | None = None
    has_server_lines: bool = False
    """Whether the head has a server's start-up, scheduler or crash lines. A log may have them only later."""
    has_speculation_lines: bool = False
    requests_file: str | None = None
    """The lower-case name that this summary's per-request file would have."""
    sha256: str = ""
    """Of an uncompressed file that was small enough to be read whole."""

    @property
    def may_hold_log_lines(self) -> bool:
        """True for any plain text, whatever its name, and for JSON that is seen to hold such lines."""
        return self.format == "text" or self.has_server_lines or self.has_speculation_lines


def kinds_of(runner: Runner, files: Sequence[File], columns: traces.TraceColumns | None = None) -> Iterator[Kind]:
    """Tell each file's kind on the workers, with one read of each. A table that has these `columns` is a trace."""
    tasks = [
        Task(batch[0].path, _read_kinds, (batch, columns), sum(map(_head_size, batch)), files=len(batch))
        for batch in batches(files, _head_size)
    ]
    return chain.from_iterable(runner.map("Recognising files", tasks))


def _head_size(file: File) -> int:
    return min(file.size, HEAD_BYTES)


def _read_kinds(files: list[File], columns: traces.TraceColumns | None) -> list[Kind]:
    return list(overlap.each(partial(_hashed_kind, columns=columns), files, any(file.is_remote for file in files)))


def _hashed_kind(file: File, columns: traces.TraceColumns | None) -> Kind:
    if file.codec or file.size >= HEAD_BYTES:
        return _or_mapped_trace(*read_kind(file, HEAD_BYTES), columns)
    stored = storage.read(file, 0, file.size)
    head = recoding.recoded(stored)
    kind = _or_mapped_trace(kind_of(file, head, is_whole=True), head, columns)
    return replace(kind, sha256=hashlib.sha256(stored).hexdigest())


def _or_mapped_trace(kind: Kind, head: bytes, columns: traces.TraceColumns | None) -> Kind:
    if (
        columns
        and kind.name in ("trace", "json", "log", "unknown")
        and not lacking(columns, find_names(head, columns)[1])
    ):
        return Kind("trace", traces.OWN)
    return kind


def read_kind(file: File, size: int) -> tuple[Kind, bytes]:
    """Read the first `size` bytes of a file. Return its kind, and those bytes."""
    try:
        head = storage.head(file, size)
    except DamagedFile as damage:
        # What a killed server wrote is usable up to the damage, which its reader then reports.
        if size > _START_BYTES and (start := read_kind(file, _START_BYTES))[0].name in ("log", "steps", "metrics"):
            return start
        return Kind("unreadable", "archive", damage=damage), b""
    return kind_of(file, head, is_whole=len(head) < size), head


def kind_of(file: File, head: bytes, is_whole: bool) -> Kind:
    """`head` is the start of the content as UTF-8, and `is_whole` says that nothing follows it."""
    name, head = file.name, plain_space_bytes(head)
    suffix = os.path.splitext(name)[1].lower()
    if suffix in _DATA_SUFFIXES and (reason := why_unreadable(head, is_whole)):
        return Kind("unreadable", "no_data", damage=DamagedFile(file.path, reason))
    if suffix in bank_suffixes.WITH_HEADER or suffix == bank_suffixes.HIDDEN_DUMP:
        return (_metrics(file, head) or _parquet(file, head)) if suffix in bank_suffixes.PARQUET else Kind("bank")
    if suffix == ".bin" and head.startswith(b"PK\x03\x04") and b"/data.pkl" in head:  # of torch.save
        return Kind("bank")
    if vllm.is_failure_file(name):
        return Kind("sweep_failure")
    text = head.lstrip()
    return (
        _steps(file, head[:_START_BYTES])
        or _metrics(file, head)
        or _report_or_plan(name, text)
        or _evaluation(file, text)
        or _result_or_trace(name, head)
        or _other_records(name, text)
        or _log_or_unknown(file, text, suffix, is_whole)
    )


def _steps(file: File, start: bytes) -> Kind | None:
    first_ns = first_step_ns(start)
    try:
        header = read_header(file.path, start) if b'"record_type"' in start else None
    except DamagedFile as damage:
        is_ours = first_ns is not None or b"inferaudit-steps" in start.lstrip().partition(b"\n")[0]
        return Kind("steps", damage=damage) if is_ours else None
    if header is None and first_ns is None:
        return None
    return Kind("steps", header=header, first_step_ns=first_ns or 0)


def _parquet(file: File, head: bytes) -> Kind:
    try:
        return _steps(file, parquet_head(file)) or Kind("bank")
    except DamagedFile as damage:  # the names of the columns were at its end
        is_stream = file.name.startswith(("steps-", "steps.")) or b"inferaudit-steps" in head
        return Kind("steps", damage=damage) if is_stream else Kind("bank", "damaged")


def streams_in_both_forms(kinds: Iterable[tuple[File, Kind]]) -> dict[File, File]:
    """Map each Parquet file that only repeats a JSONL step stream to that stream."""
    return second_forms({file: kind.header for file, kind in kinds if kind.name == "steps" or kind.format == "damaged"})


def _metrics(file: File, head: bytes) -> Kind | None:
    metrics = recognise_metrics(file, head[:_METRICS_BYTES])
    return Kind("metrics", metrics=metrics) if metrics else None


def _report_or_plan(name: str, text: bytes) -> Kind | None:
    """Recognise our reports and pilot manifests. Ask before looking for results, whose keys they may quote."""
    if b'"findings"' in text and text.startswith(b"{") and _REPORT.search(text):
        return Kind("report")
    return Kind("pilot") if name == "manifest.json" and b"action-aware" in text else None


def _evaluation(file: File, text: bytes) -> Kind | None:
    is_lm_eval = evaluation_logs.is_lm_eval_samples(file, text) or evaluation_logs.is_lm_eval_results(file, text)
    return Kind("evaluation") if is_lm_eval or evaluation_logs.is_inspect_log(file, text) else None


def _result_or_trace(name: str, head: bytes) -> Kind | None:
    lines = arrays.as_lines(head)
    if export := aiperf.sniff(lines):
        return Kind("result", export, "aiperf")
    # A server may log requests as JSON among its other lines.
    if (trace := traces.sniff(lines)) and (lines.startswith(b"{") or not heads.has_server_lines(head)):
        return Kind("trace", trace)
    if (known := find_format(name, head)) is None:
        return None
    if isinstance(known, JsonFormat):
        requests_file = known.requests_file(name) if known.requests_file else None
        return Kind("result", known.kind, known.name, requests_file=requests_file)
    return _with_log_lines(Kind("result", known.kind, known.name), head)


def _other_records(name: str, text: bytes) -> Kind | None:
    if name.endswith(SIDECAR):
        return Kind("sidecar")
    if not _OPENS_JSON.match(text):
        return None
    if _DRAFTS.search(text):
        return Kind("dump")
    if holds_answers(text):
        return Kind("answers")
    # The rows that `trials` exports have the keys of attempts too.
    is_attempt = b'"question_id"' in text and b'"method_id"' in text and b'"quality_operational"' not in text
    return Kind("attempts") if is_attempt else None


def _log_or_unknown(file: File, text: bytes, suffix: str, is_whole: bool) -> Kind:
    kind = Kind("unknown")
    if text and not heads.is_binary(file, text[:_START_BYTES]):
        is_json = _OPENS_JSON.match(text) or suffix in (".json", ".jsonl", ".ndjson")
        is_data = is_json and not heads.wraps_lines(text)
        kind = _with_log_lines(Kind("unknown", "json" if is_data else "text"), text)
        # Someone's own result may quote its server's log, and is no log for that.
        has_log_lines = not is_data and (kind.has_server_lines or kind.has_speculation_lines)
        if (heads.is_named_as_log(file) or has_log_lines) and not only_quotes_logs(file, text):
            return replace(kind, name="log")
    if is_whole and suffix in (".json", ".jsonl"):
        return replace(kind, name="json", format="")
    return Kind("raw") if suffix in bank_suffixes.RAW else kind


def only_quotes_logs(file: File, head: bytes) -> bool:
    """Whether it is a script or a page of notes."""
    return file.name.lower().endswith(_QUOTING_SUFFIXES) or (head.startswith(b"#!/") and "." not in file.name)


def _with_log_lines(kind: Kind, head: bytes) -> Kind:
    return replace(
        kind,
        has_server_lines=heads.has_server_lines(head),
        has_speculation_lines=heads.has_speculation_lines(head),
    )
