"""Each file's kind in the report's words, with the details that decide which commands to suggest."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from inferaudit.bank import formats as banks
from inferaudit.inspect.report import Kind
from inferaudit.kinds.detect import only_quotes_logs, read_kind
from inferaudit.predict.inputs.client_runs import MAX_FAILED_SHARE
from inferaudit.results.parameters import model_key
from inferaudit.results.setting_names import limits_in_path, stated_limits
from inferaudit.runtime.storage import File
from inferaudit.telemetry.logs.heads import has_scheduler_or_crash_lines

_MODEL = re.compile(rb'"(?:model_id|model_path|model_name|model|model_names)"\s*:\s*\[?\s*"([^"]{1,300})"')
_LOAD = re.compile(rb'"(?:request_rate|max_concurrency)"\s*:\s*"?(?:[\d.]*[1-9]|[iI]nf)')
_FAILED, _COMPLETED = (re.compile(rb'"%b"\s*:\s*(\d{1,12})' % key) for key in (b"failed", b"completed"))
_SPECULATION_METRIC = re.compile(
    rb"spec_(?:decode_num_drafts(?:_total)?|accept_length)\b(?:\S*\} (?!0(?:\.0)?\s)|[\",])"
)
_DRAFTS, _TARGETS = (re.compile(rb'"%b"\s*:\s*\[([^\]]*)\]' % key) for key in (b"drafts", b"targets"))


@dataclass(frozen=True, slots=True)
class Identified:
    kind: Kind
    format: str = ""
    """Of an unreadable file, the reason."""
    speculation: bool = False
    """Whether a log or a scrape has figures of speculative decoding."""
    is_log: bool = False
    """Whether a file of printed results also holds its server's lines."""
    only_starts: bool = False
    """Whether a log was read whole, and ends before the server did any work."""
    model: str = ""
    limits: tuple[int | None, int | None] = (None, None)
    """A run's max_num_seqs and max_num_batched_tokens."""
    is_sweep: bool = False
    """Whether a table's rows differ in those limits."""
    can_predict: bool = False
    """Whether a run's first bytes show a load, and few enough failures."""
    chain_length: int = 0
    first_targets: bytes = b""
    """Two dumps that share these were made from one text."""


def look_at(file: File, size: int) -> Identified:
    """Judge from the first `size` bytes of the file."""
    kind, head = read_kind(file, size)
    if kind.name == "unknown" and only_quotes_logs(file, head):
        return Identified("unknown")
    if kind.name == "result" and (kind.has_server_lines or kind.has_speculation_lines):
        return replace(
            _run(file, head, kind.tool), is_log=kind.has_server_lines, speculation=kind.has_speculation_lines
        )
    if kind.has_server_lines:
        only_starts = len(head) < size and not has_scheduler_or_crash_lines(head)
        return Identified("log", speculation=kind.has_speculation_lines, only_starts=only_starts)
    if kind.has_speculation_lines:
        return Identified("speculation", speculation=True)
    if kind.damage:
        return Identified("unreadable", kind.damage.reason)
    if kind.metrics:
        return Identified("metrics", kind.metrics.format, speculation=bool(_SPECULATION_METRIC.search(head)))
    match kind.name:
        case "result" | "sweep_failure":
            is_run = kind.name == "result" and kind.format != "aiperf_inputs"
            return _run(file, head, kind.tool) if is_run else Identified("run_extras")
        case "bank":
            refused = Identified("unreadable", "a bank must be decompressed first")
            return refused if file.codec else Identified("bank", banks.suffix(file)[1:])
        case "dump":
            drafts, targets = (match[1] if (match := key.search(head)) else b"" for key in (_DRAFTS, _TARGETS))
            return Identified("dump", chain_length=drafts.count(b",") + 1, first_targets=targets)
        case "log" | "json" | "unknown":  # a log's name alone does not show that a server wrote it
            return Identified("unknown")
        case _:
            return Identified(kind.name, kind.format)


def _run(file: File, text: bytes, format_name: str) -> Identified:
    model, limits = _MODEL.search(text), limits_in_path(file.path) | stated_limits(text)
    return Identified(
        "runs",
        format_name,
        model=model_key(model[1].decode(errors="replace")) if model else "",
        limits=(limits.get("mns"), limits.get("mbbt")),
        can_predict=format_name in ("vllm", "sglang") and bool(_LOAD.search(text)) and _few_failed(text),
    )


def _few_failed(text: bytes) -> bool:
    failed, completed = (int(match[1]) if (match := pattern.search(text)) else 0 for pattern in (_FAILED, _COMPLETED))
    return failed <= MAX_FAILED_SHARE * (failed + completed)
