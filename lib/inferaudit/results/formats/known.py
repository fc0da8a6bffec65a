"""The table of result formats. A new format is a module, a line in `FORMATS` and, if it is unusual, one in `traits`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from inferaudit.results.formats import (
    auto_tune,
    guidellm,
    inference_perf,
    llmperf,
    sglang,
    trtllm_bench,
    vllm,
    vllm_replayer,
    vllm_throughput,
)
from inferaudit.results.formats.text import printed
from inferaudit.results.parsed import Parsed
from inferaudit.runtime.decode.documents import Document

Repeats = Callable[[Collection[str]], dict[str, str]]
"""Given the lower-case names in one folder, returns those that are no runs of their own, with the reason."""


@dataclass(frozen=True)
class JsonFormat:
    kind: ClassVar[str] = "document"
    name: str
    keys: tuple[bytes, ...]
    """Patterns of keys. Each matches a key near the start of a file in this format."""
    is_result: Callable[[Any], bool]
    read: Callable[[Document, Collection[str]], list[Parsed]]
    """Takes a document and the keys of `--allow-key`."""
    repeats: Repeats | None = None
    requests_file: Callable[[str], str | None] | None = None
    """Given a summary's name, returns the name of the file beside it that holds its requests."""
    read_with_requests: Callable[[Document, Document, Collection[str]], list[Parsed]] | None = None

    def recognises(self, _name: str, head: bytes) -> bool:
        return head.startswith((b"{", b"[")) and all(re.search(rb'"(?:%b)"\s*:' % key, head) for key in self.keys)


@dataclass(frozen=True)
class TextFormat:
    kind: ClassVar[str] = "text"
    name: str
    recognises: Callable[[str, bytes], bool]
    """Takes a file's name and its first bytes."""
    read: Callable[[str, str], list[Parsed]]
    """Takes a file's path and its text."""
    repeats: Repeats | None = None


# The first format that fits is used. AIPerf's exports are too large to read whole, and have a stage of their own.
FORMATS: tuple[JsonFormat | TextFormat, ...] = (
    JsonFormat("sglang", (b"total_output_tokens_retokenized|sharegpt_output_len",), sglang.is_result, sglang.read),
    JsonFormat("vllm", (b"tokenizer_id|endpoint_type",), vllm.is_result, vllm.read),
    JsonFormat(
        "vllm",
        (b"metrics", b"completed", b"(successful|failed|total)_requests"),
        vllm_replayer.is_result,
        vllm_replayer.read,
    ),
    JsonFormat("vllm_throughput", vllm_throughput.KEYS, vllm_throughput.is_result, vllm_throughput.read),
    JsonFormat("trtllm_bench", trtllm_bench.KEYS, trtllm_bench.is_result, trtllm_bench.read),
    JsonFormat("guidellm", guidellm.KEYS, guidellm.is_result, guidellm.read),
    JsonFormat(
        "inference_perf", (b"load_summary",), inference_perf.is_result, inference_perf.read, inference_perf.repeats
    ),
    JsonFormat(
        "llmperf",
        llmperf.KEYS,
        llmperf.is_result,
        llmperf.read,
        requests_file=llmperf.requests_file,
        read_with_requests=llmperf.read_with_requests,
    ),
    TextFormat("auto_tune", auto_tune.recognises, auto_tune.read, auto_tune.repeats),
    TextFormat("printed", printed.recognises, printed.read),
)
KINDS = {known.name: known.kind for known in FORMATS}
DOCUMENT_FORMATS = tuple(KINDS)
"""The names of the formats that are read whole."""


def find_format(name: str, head: bytes) -> JsonFormat | TextFormat | None:
    start = head.lstrip()
    return next((known for known in FORMATS if known.recognises(name, start)), None)


def is_added_setting(format_name: str, key: str) -> bool:
    """Whether a sweep or a column map put this setting in a result. A client saves the others for every run."""
    return format_name == "table" or (format_name == "vllm" and vllm.is_added(key) and key != "time_scale")
