"""The text that `trtllm-bench` prints. Each report is turned into the JSON that it would have saved."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from inferaudit.errors import DamagedFile
from inferaudit.results.formats import trtllm_bench
from inferaudit.results.formats.figures import NO_FIGURE
from inferaudit.results.parsed import Parsed
from inferaudit.runtime.decode.documents import Document

_WORDS = {
    "Model": "engine.model",
    "Engine Directory": "engine.engine_dir",
    "TensorRT-LLM Version": "engine.version",
    "TensorRT LLM Version": "engine.version",
    "Dtype": "engine.dtype",
    "KV Cache Dtype": "engine.kv_cache_dtype",
    "Quantization": "engine.quantization",
    "Scheduling Policy": "world_info.scheduling_policy",
}
_COUNT, _DURATION = "request_info.num_requests", "performance.total_latency_ms"
_INPUT, _OUTPUT = "request_info.avg_input_length", "request_info.avg_output_length"
_REQUEST_RATE = "performance.request_throughput_req_s"
_OUTPUT_RATE, _TOKEN_RATE = "performance.system_output_throughput_tok_s", "performance.system_total_throughput_tok_s"
_NUMBERS = {
    "TP Size": "world_info.tp_size",
    "PP Size": "world_info.pp_size",
    "EP Size": "world_info.ep_size",
    "Max Runtime Batch Size": "world_info.max_batch_size",
    "Max Runtime Tokens": "world_info.max_num_tokens",
    "KV Memory Percentage": "world_info.kv_cache_percentage",
    "Number of requests": _COUNT,
    "Number of concurrent requests": "request_info.avg_num_concurrent_requests",
    "Average Input Length (tokens)": _INPUT,
    "Average Output Length (tokens)": _OUTPUT,
    "Request Throughput (req/sec)": _REQUEST_RATE,
    "Total Output Throughput (tokens/sec)": _OUTPUT_RATE,
    "Total Token Throughput (tokens/sec)": _TOKEN_RATE,
    "Token Throughput (tokens/sec)": _TOKEN_RATE,
    "Total Latency (ms)": _DURATION,
    "Average request latency (ms)": "performance.avg_request_latency_ms",
    "Average time-to-first-token [TTFT] (ms)": "streaming_metrics.avg_ttft_ms",
    "Average time-to-first-token (ms)": "streaming_metrics.avg_ttft_ms",
    "Average time-per-output-token [TPOT] (ms)": "streaming_metrics.avg_tpot_ms",
    "Average inter-token latency (ms)": "streaming_metrics.avg_tpot_ms",
} | {
    f"[{latency}] P{rank}": f"{section}.p{rank}"
    for latency, section in (
        ("Latency", "performance.request_latency_percentiles_ms"),
        ("TTFT", "streaming_metrics.ttft_percentiles"),
        ("TPOT", "streaming_metrics.tpot_percentiles"),
    )
    for rank in (50, 90, 95, 99)
}
_BACKENDS = {"ENGINE DETAILS": "TRT", "PYTORCH BACKEND": "Pytorch"}
# A label starts its line, or follows a prefix such as `0: ` or `[rank0] `.
_LINE = re.compile(
    rf"(?:^|[\]:|>] ) ?(?:= (?P<title>ENGINE DETAILS|[A-Z_]+ BACKEND)"
    rf"|(?P<label>{'|'.join(map(re.escape, _WORDS | _NUMBERS))}) ?: ?(?P<value>.*))"
)
_NUMBER = re.compile(r"(\d{1,15}(\.\d+)?)%?")
_RECOGNISED = re.compile(rb"request throughput \(req/sec\):\s+\d")


@dataclass
class _Text:
    first_line: int
    last_line: int
    values: dict[str, Any] = field(default_factory=dict)
    """By their dotted keys in the JSON report."""


def is_printed(lower_case_head: bytes) -> bool:
    return b"total latency (ms):" in lower_case_head and _RECOGNISED.search(lower_case_head) is not None


def read_printed(path: str, text: str) -> Iterator[tuple[Parsed, int]]:
    """Yield each run with its last line. `text` has single spaces. A report that stops before its results is no run."""
    if "Request Throughput (req/sec)" not in text:
        return
    for report in _reports(path, text):
        if _REQUEST_RATE in report.values and _DURATION in report.values:
            (parsed,) = trtllm_bench.read(Document(path, "", _nested(_completed(report.values)), report.first_line))
            yield parsed, report.last_line


def _reports(path: str, text: str) -> Iterator[_Text]:
    """A report ends at the next one's title, at a label that it already has, or at a setting after its results."""
    report: _Text | None = None
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if not (match := _LINE.search(line)):
            continue
        label, value = match["label"], (match["value"] or "").strip()
        key = _WORDS.get(label) or _NUMBERS.get(label) or "engine.backend"
        is_setting = key.startswith(("engine", "world_info", "request_info"))
        if report and (match["title"] or key in report.values or (is_setting and _DURATION in report.values)):
            yield report
            report = None
        report = report or _Text(number, number)
        report.last_line = number
        if label not in _NUMBERS:
            report.values[key] = _BACKENDS.get(match["title"]) if match["title"] else value
        elif number == len(lines) and not is_setting and not re.search(r"\.\d{4}", value):
            raise DamagedFile(path, "the file ends in the middle of a figure", number)
        elif figure := _NUMBER.fullmatch(value):
            report.values[key] = float(figure[1]) if figure[2] else int(figure[1])
        elif is_setting or NO_FIGURE.fullmatch(value):
            report.values[key] = None
        else:
            raise DamagedFile(path, f"{label} should be a number", number)
    if report:
        yield report


def _completed(printed: dict[str, Any]) -> dict[str, Any]:
    """Settle what the token rate counts, and work out the counts that an excerpt leaves out."""
    values = dict(printed)
    rate, seconds = values[_REQUEST_RATE], (values[_DURATION] or 0) / 1e3
    # The rate has four decimals, which pins the count down in any run of under an hour.
    if _COUNT not in values and rate and 0 < seconds < 3600:
        values[_COUNT] = round(rate * seconds)
    if not (count := values.get(_COUNT)) or not seconds:
        return values
    if _OUTPUT_RATE not in values:
        # Old releases print one token rate, of outputs alone, even where they call it the total.
        expected = count * (values.get(_OUTPUT) or 0) / seconds
        if math.isclose(values.get(_TOKEN_RATE) or -1, expected, rel_tol=1e-3):
            values[_OUTPUT_RATE] = values.pop(_TOKEN_RATE)
    elif (output := values[_OUTPUT_RATE]) and (total := values.get(_TOKEN_RATE)) and total >= output:
        values.setdefault(_OUTPUT, round(output * seconds) / count)
        values.setdefault(_INPUT, round((total - output) * seconds) / count)
    return values


def _nested(values: dict[str, Any]) -> dict[str, Any]:
    report: dict[str, Any] = {"world_info": {}, "request_info": {}}
    for key, value in values.items():
        *parents, last = key.split(".")
        section = report
        for parent in parents:
            section = section.setdefault(parent, {})
        section[last] = value
    return report
