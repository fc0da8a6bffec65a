"""The results that vLLM's and SGLang's clients print, as people paste or log them.

Each table is turned into the JSON that its client would have saved, and read as that.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from inferaudit.errors import DamagedFile
from inferaudit.results.formats import sglang, vllm, vllm_throughput
from inferaudit.results.formats.figures import NO_FIGURE
from inferaudit.results.formats.text import servers, trtllm_printed
from inferaudit.results.formats.text.commands import PastedCommand
from inferaudit.results.formats.text.surroundings import Surroundings, surroundings
from inferaudit.results.parsed import Parsed
from inferaudit.runtime.decode.documents import Document
from inferaudit.runtime.text.dates import run_date

_SETTINGS = {
    "backend": "backend",
    "traffic request rate": "request_rate",
    "request rate configured (rps)": "request_rate",
    "burstiness factor": "burstiness",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "max reqeuest concurrency": "max_concurrency",  # as older SGLang spells it
}
_FIGURES = {
    "successful requests": "completed",
    "failed requests": "failed",
    "benchmark duration (s)": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "total generated tokens (retokenized)": "total_output_tokens_retokenized",
    "request throughput (req/s)": "request_throughput",
    "request goodput (req/s)": "request_goodput",
    "input token throughput (tok/s)": "input_throughput",
    "output token throughput (tok/s)": "output_throughput",
    "peak output token throughput (tok/s)": "max_output_tokens_per_s",
    "total token throughput (tok/s)": "total_token_throughput",
    "accept length": "accept_length",
    "acceptance length": "spec_decode_acceptance_length",
    "acceptance rate (%)": "spec_decode_acceptance_rate",
    "drafts": "spec_decode_num_drafts",
    "draft tokens": "spec_decode_draft_tokens",
    "accepted tokens": "spec_decode_accepted_tokens",
}
_LOADS = ("request_rate", "max_concurrency")
_LABELS = "|".join(re.escape(label) for label in _SETTINGS | _FIGURES) + r"|position \d{1,3}"
_PART = re.compile(
    r"(?P<title>=*+ ?serving benchmark result ?=*)|(?P<end>={10,}+)"
    r"|(?:namespace|trafficargs)\((?P<arguments>[^\n]*)"
    rf"|\b(?:(?P<label>{_LABELS})|(?P<stat>mean|median|std|p[\d.]+) (?P<metric>ttft|tpot|itl|e2el|e2e latency) \(ms\))"
    r" ?: *(?P<value>n/a|[\w.,+-]*)",
    re.IGNORECASE | re.ASCII,
)
_OF_WORKLOAD = r"model|backend|dataset_name|num_prompts|(?:random_)?(?:in|out)put_len|random_range_ratio|gsp_\w+"
_ARGUMENT = re.compile(rf"\b({_OF_WORKLOAD})='?([^',)]+)")
_CLIENT_FLAG = re.compile(f"{_OF_WORKLOAD}|request_rate|burstiness|max_concurrency")
_OF_DRAFTS = re.compile(r"drafts|(draft|accepted) tokens|position \d+")
_COLOUR, _SPACES = re.compile(r"\x1b\[[0-9;]*[mK]"), re.compile(r"[ \t\xa0]+")
_LINE_END = re.compile(r" ?\r?(\n|$)")
_NUMBER = re.compile(r"-?(\d{1,18}|\d{1,3}(,\d{3}){1,5})(\.\d+)?")
_TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?")
_COMPLETED = re.compile(rb"successful requests ?:(?:\s|\xc2\xa0|\x1b\[[0-9;]*m)*+\d")
# Progress bars can push the table of a long run out of the first bytes.
_STARTED, _LONG_BYTES = b"starting main benchmark run", 2**16


@dataclass
class _Table:
    line: int
    date: datetime | None
    titled: bool
    values: dict[str, Any] = field(default_factory=dict)
    last_line: int = 0


def recognises(_name: str, head: bytes) -> bool:
    head = head.lower()
    if _COMPLETED.search(head) and (b"benchmark duration" in head or b"serving benchmark result" in head):
        return True
    is_long_log = len(head) > _LONG_BYTES and _STARTED in head
    return is_long_log or vllm_throughput.is_printed(head) or trtllm_printed.is_printed(head)


def read(path: str, text: str, settings: Mapping[str, Any] | None = None) -> list[Parsed]:
    """Read every result in a text. `settings` are added to each table's own."""
    text = _COLOUR.sub("", text)
    spaced = _SPACES.sub(" ", text)
    results: list[tuple[range, Parsed | _Table]] = [
        (range((parsed.line or 1) - 1, last_line), parsed)
        for parsed, last_line in (*vllm_throughput.read_printed(spaced), *trtllm_printed.read_printed(path, spaced))
    ]
    for table in _tables(path, spaced):
        if "duration" in table.values:
            results.append((range(table.line - 1, table.last_line), table))
        elif table.titled:
            raise DamagedFile(path, "this result table is cut short: it has no benchmark duration", table.line)
    results.sort(key=lambda entry: entry[0].start)
    runs = []
    for (_, result), around in zip(results, surroundings(path, text, [lines for lines, _ in results]), strict=True):
        parsed = _run(path, result, around, settings or {}) if isinstance(result, _Table) else result
        parsed.described |= around.titles
        runs.append(parsed)
    return runs


def _tables(path: str, text: str) -> Iterator[_Table]:
    """A table starts at its count of successful requests. The settings printed before that belong to it."""
    table: _Table | None = None
    settings: dict[str, Any] = {}
    line, position, title_line, last_figure = 1, 0, None, ""
    for part in _PART.finditer(text):
        line += text.count("\n", position, position := part.start())
        label, value = (part["label"] or "").lower(), (part["value"] or "").rstrip(",")
        starts = label == "successful requests" and (title_line is not None or value[:1].isdigit())
        is_next_runs_setting = label in _SETTINGS and table is not None and "duration" in table.values
        if table and (starts or is_next_runs_setting or part["value"] is None):
            if part["end"] and _LINE_END.match(text, part.end()):
                table.last_line = line
            yield table
            table = None
        if starts:
            prefix = text[text.rfind("\n", 0, position) + 1 : position]
            date = run_date(time[0]) if (time := _TIME.search(prefix)) else None
            table = _Table(title_line or line, date, title_line is not None, settings)
            settings, title_line = {}, None
        if part["title"]:
            title_line = line if "=" in part["title"] else None
        elif part["arguments"] and "dataset_name=" in part["arguments"]:
            settings = _arguments(part["arguments"])
        elif label in _SETTINGS:
            (table.values if table else settings)[_SETTINGS[label]] = _setting(value)
        elif table and part["value"] is not None:
            key = _FIGURES.get(label, label) or f"{part['stat']}_{part['metric']}_ms".lower().replace(" ", "_")
            if _OF_DRAFTS.fullmatch(label) and "spec_decode_acceptance_length" not in table.values:
                continue  # common words, which count only under the table's acceptance length
            table.last_line = line
            if key in table.values:
                raise DamagedFile(path, f"{key} comes twice in one result table: are two tables interleaved?", line)
            is_last = part.end() == len(text) and key.endswith("_ms") and not NO_FIGURE.fullmatch(value)
            if is_last and _decimals(value) < _decimals(last_figure):
                raise DamagedFile(path, "the file ends in the middle of a figure", line)
            table.values[key] = _figure(path, line, key, value)
            last_figure = last_figure if table.values[key] is None else value
    if table:
        yield table
    if title_line:
        raise DamagedFile(path, "this result table is cut short: it has no count of successful requests", title_line)


def _figure(path: str, line: int, key: str, text: str) -> int | float | None:
    if _NUMBER.fullmatch(text):
        return _number(text)
    if NO_FIGURE.fullmatch(text):
        return None
    raise DamagedFile(path, f"{key} should be a number", line)


def _decimals(number: str) -> int:
    return len(number.partition(".")[2])


def _number(text: str) -> int | float:
    return (float if "." in text else int)(text.replace(",", ""))


def _setting(text: str) -> str | int | float | None:
    if text.lower() in ("", "none", "not"):  # SGLang prints "not set"
        return None
    return _number(text) if _NUMBER.fullmatch(text) else text


def _arguments(text: str) -> dict[str, Any]:
    """Read the model and the workload from the arguments that a client prints when it starts."""
    return _in_effect({key: _setting(value) for key, value in _ARGUMENT.findall(text)})


def _in_effect(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the arguments of other datasets. `--input-len` and `--output-len` replace the random dataset's lengths."""
    given, dataset = dict(arguments), str(arguments.get("dataset_name"))
    for key in ("input_len", "output_len"):
        if (length := given.pop(key, None)) is not None:
            given[f"random_{key}" if "random" in dataset else key] = length
    return {
        key: value
        for key, value in given.items()
        if ("random" in dataset or not key.startswith("random_")) and ("prefix" in dataset or key[:4] != "gsp_")
    }


def _of_client(commands: Sequence[PastedCommand], printed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that the client's commands share, among those that may have printed this table."""
    given = (
        {flag: _setting(str(value)) for flag, value in command.flags.items() if _CLIENT_FLAG.fullmatch(flag)}
        for command in commands
    )
    fitting = [arguments for arguments in map(_in_effect, given) if _may_have_printed(arguments, printed)]
    return servers.shared(fitting)


def _may_have_printed(arguments: Mapping[str, Any], printed: Mapping[str, Any]) -> bool:
    numbers = {key: value for key, value in arguments.items() if isinstance(value, int | float)}
    if any(printed.get(key, numbers[key]) != numbers[key] for key in _LOADS if key in numbers):
        return False
    completed, failed = printed.get("completed") or 0, printed.get("failed")
    prompts = numbers.get("num_prompts")
    if prompts is not None and (prompts < completed or (failed is not None and prompts != completed + failed)):
        return False
    asked, tokens = numbers.get("random_input_len"), printed.get("total_input_tokens")
    # A range of lengths can halve their mean, and a chat template adds to it.
    return not (asked and tokens and completed) or bool(0.4 * asked <= tokens / completed <= 1.5 * asked + 100)


def _run(path: str, table: _Table, around: Surroundings, settings: Mapping[str, Any]) -> Parsed:
    values = _of_client(around.clients, table.values) | table.values | dict(settings)
    model = values.pop("model", None)
    percents = [values.pop(key) for key in list(values) if key.startswith("position ")]
    if percents and None not in percents:
        values["spec_decode_per_position_acceptance_rates"] = [percent / 100 for percent in percents]
    if values["duration"] is None and (rate := values.get("output_throughput")) and values.get("total_output_tokens"):
        values["duration"] = values["total_output_tokens"] / rate
    if not values.keys().isdisjoint(("total_output_tokens_retokenized", "mean_e2e_latency_ms")):
        values.pop("num_prompts", None)  # SGLang counts each turn of a prompt as a request
        values["total_throughput"] = values.pop("total_token_throughput", None)
        (parsed,) = sglang.read(Document(path, "", values | {"server_info": {"model_path": model}}, table.line))
    else:
        (parsed,) = vllm.read(Document(path, "", values | {"model_id": model}, table.line))
    parsed.date, parsed.server_id = table.date, around.server_id
    servers.add_server(parsed, around.servers)
    return parsed
