"""Tell the format of a request trace from its start. `ingest` reads the rest."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from inferaudit.runtime.text import csv_table

OWN = "own_trace"
"""The format of a trace that `--column` describes."""
UNIT_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
UNIX_NS = (1.5e18, 2.5e18)
"""The times that we take to count from 1970: the years 2017 to 2049."""
SEPARATORS = csv_table.SEPARATORS + "|"


@dataclass(frozen=True, slots=True)
class TraceColumns:
    """The names that a file has for the columns of a trace."""

    time: str | None = None
    input_tokens: str | None = None
    output_tokens: str | None = None
    session: str | None = None
    block_ids: str | None = None
    unit: str | None = None
    """Of the time: a key of `UNIT_NS`, or `date`. None until it is known."""

    @property
    def sources(self) -> dict[str, str]:
        return {role: source for role, source in asdict(self).items() if source and role != "unit"}

    @property
    def required(self) -> list[str]:
        """The columns by which a known format is told."""
        return list(filter(None, (self.time, self.input_tokens, self.output_tokens)))


COLUMNS = {
    "azure": TraceColumns("TIMESTAMP", "ContextTokens", "GeneratedTokens", unit="date"),
    "burstgpt": TraceColumns("Timestamp", "Request tokens", "Response tokens", "Session ID", unit="s"),
    "vidur": TraceColumns("arrived_at", "num_prefill_tokens", "num_decode_tokens", "session_id", unit="s"),
}
_HEAD_BYTES = 2**16
TIME_KEYS = ("timestamp", "created_time", "delay", "delay_ms")
_TELLING_KEY = re.compile(rb'"(?:input_length|input_tokens|hash_ids|text_input|messages|payload|chat_id)"')
_SNIFFED_LINES = 20


def sniff(head: bytes) -> str | None:
    if kind := _sniff_json(head):
        return kind
    header = None if head.startswith(b"{") else csv_header(head)
    return header[0] if header else None


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_\"-]", "", name).lower()


def first_lines(head: bytes) -> list[str]:
    text = head[:_HEAD_BYTES].decode("utf-8", "replace")
    return re.split(r"\r*\n|\r", text, maxsplit=csv_table.HEADER_SEARCH_LINES)


def csv_header(head: bytes) -> tuple[str, int, str, tuple[str, ...]] | None:
    """Return the format, the line of the header, the separator and the plain names of the columns."""
    likely = (line if "tokens" in line.lower() and not line.startswith("{") else "" for line in first_lines(head))
    for header in csv_table.possible_headers(likely, SEPARATORS):
        names = tuple(map(plain_name, header.names))
        for kind, columns in COLUMNS.items():
            if set(map(plain_name, columns.required)) <= set(names):
                return kind, header.line, header.delimiter, names
    return None


def _sniff_json(head: bytes) -> str | None:
    for line in head.lstrip().split(b"\n", _SNIFFED_LINES)[:_SNIFFED_LINES]:
        if line.startswith(b"{") and _TELLING_KEY.search(line):
            try:
                record = from_json(line, allow_partial="trailing-strings")
            except ValueError:
                continue
            if kind := _format_of(record):
                return None if kind == "mooncake" and _is_in_unix_seconds(record.get("timestamp")) else kind
    return None


def _is_in_unix_seconds(time: Any) -> bool:
    """Mooncake's times are milliseconds, so a trace that starts at such a time needs `--column`."""
    return type(time) in (int, float) and UNIX_NS[0] <= time * UNIT_NS["s"] <= UNIX_NS[1]


def _format_of(record: dict[str, Any]) -> str | None:
    keys = record.keys()
    if keys & {"completed", "metrics", "benchmarks"}:  # a result, to which its user may have added any key
        return None
    if keys >= {"chat_id", "parent_chat_id"}:
        return "bailian"
    if keys & {"hash_ids", "text_input"} or ("input_length" in keys and keys & {*TIME_KEYS, "session_id"}):
        return "mooncake"
    # Application logs use the remaining keys too, but date their lines with text.
    payload = record.get("payload")
    request = keys & {"input_tokens", "messages"} or (
        isinstance(payload, dict) and payload.keys() & {"messages", "prompt"}
    )
    numbered = any(type(record.get(key)) in (int, float) for key in (*TIME_KEYS, "output_length"))
    is_measured = any("ttft" in key.lower() or "latency" in key.lower() for key in keys)  # a client's own record
    return "mooncake" if request and numbered and not is_measured else None
