"""Finding and reading the results and stream headers of a stock sweep."""

from __future__ import annotations

import hashlib
import json
import os
import re
from dataclasses import dataclass, field

from inferaudit.benchmarks import vllm
from inferaudit.benchmarks.parameters import Parameter
from inferaudit.benchmarks.slo import Slo
from inferaudit.errors import DamagedFile, InputError
from inferaudit.findings import Findings
from inferaudit.regime.report import Outcome
from inferaudit.regime.scan import Window
from inferaudit.runtime import storage
from inferaudit.runtime.documents import Document, parse_documents, read_text
from inferaudit.runtime.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.tasks import Task
from inferaudit.stats import percentiles
from inferaudit.telemetry.step_records import Header, read_header

FEASIBLE_PASS_RATE = 0.95
_HEAD_BYTES = 2**16
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "K": 2**10, "M": 2**20}  # as `vllm serve` reads them


@dataclass(frozen=True)
class ClientRun:
    """What the benchmark client saw."""

    path: str
    line: int
    sha256: str
    run_number: int | None
    mns: int | None
    mbbt: int | None
    setup: dict[str, Parameter]
    swept: dict[str, Parameter]
    window: Window
    input_tokens: int
    input_lens_sha256: str
    counts_agree: bool
    outcome: Outcome


@dataclass
class Contents:
    runs: list[ClientRun] = field(default_factory=list)
    headers: list[tuple[File, Header]] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)


def find_contents(runner: Runner, root: str, slo: Slo | None) -> Contents:
    contents, tasks = Contents(), []
    for file in storage.list_files(root):
        name = file.name.lower()
        if any(part.startswith(".") for part in file.path[len(root) :].split("/")):
            continue  # editors' and notebooks' copies
        if vllm.is_failure_file(name):
            contents.findings.warn("sweep_failure", "the sweep recorded a failure here, so a run is absent", file.path)
        elif name.endswith((".json", ".jsonl")) and not vllm.is_not_measured(name) and name != "summary.json":
            tasks.append(Task(file.path, read_file, (file, slo), min(file.size, runner.shard_size)))
    for found in runner.map("Reading results", tasks):
        contents.runs += found.runs
        contents.headers += found.headers
        contents.findings.merge(found.findings)
    if not contents.runs and (bare := [f for f in contents.findings.listed() if f.code == "not_detailed"]):
        raise InputError(f"{bare[0].path}: {bare[0].message}")
    if not contents.runs and not contents.findings.error_codes():
        raise InputError(
            f"{root} holds neither a manifest.json nor results of `vllm bench serve --save-detailed`. "
            "Check --run-root, or give --manifest."
        )
    return contents


def read_file(file: File, slo: Slo | None) -> Contents:
    contents = Contents()
    # Damage to a file that is recognisably ours invalidates the sweep. Other files are none of our business.
    ours = vllm.is_run_file(file.name)
    try:
        head = storage.head(file, _HEAD_BYTES)
        is_result = b'"tokenizer_id"' in head or b'"endpoint_type"' in head
        ours = ours or is_result or b"inferaudit-steps" in head
        if header := read_header(file.path, head):
            contents.headers.append((file, header))
        elif file.name.lower().endswith(".json") or is_result:
            _read_results(file, slo, contents)
        elif b'"step_index"' in head:
            message = "a step stream that does not start with the recorder's header is not used"
            contents.findings.warn("stream_without_header", message, file.path, 1)
    except DamagedFile as damage:
        report = contents.findings.error if ours else contents.findings.warn
        report("unreadable_file", damage.reason, damage.path, damage.line)
    return contents


def _read_results(file: File, slo: Slo | None, contents: Contents) -> None:
    sha256 = storage.sha256(file)
    for document in parse_documents(file.path, read_text(file)):
        value = document.value
        resembles = isinstance(value, dict) and {"tokenizer_id", "start_times"} <= value.keys()
        if vllm.is_run_file(file.name) or vllm.is_result(value) or resembles:
            result = document.validate(vllm.Result)
            is_warm_up = result.run_number is not None and result.run_number < 0
            if not is_warm_up and (run := _client_run(document, sha256, result, slo, contents.findings)):
                contents.runs.append(run)


def _client_run(
    document: Document, sha256: str, result: vllm.Result, slo: Slo | None, findings: Findings
) -> ClientRun | None:
    path, requests = document.path, result.requests()
    if requests is None or result.start_times is None:
        report = findings.error if vllm.is_run_file(os.path.basename(path)) else findings.warn
        message = "the result has no per-request start times: run the benchmark with --save-detailed"
        report("not_detailed", message, path, document.line)
        return None
    starts = [start for start in result.start_times if start]  # 0 marks a request that was never sent
    if not starts or not result.duration or result.total_input_tokens is None:
        raise DamagedFile(path, "the result lacks requests, a duration or total_input_tokens", document.line)

    if slo:
        if (slo.tpot_ms or slo.e2e_ms) and not (result.latencies or result.itls):
            raise InputError(f"{path} has neither latencies nor itls, so --slo can limit only ttft")
        good = requests.filter(slo.is_met()).height
        goodput = good / result.duration
    elif result.request_goodput is not None:
        goodput, good = result.request_goodput, round(result.request_goodput * result.duration)
    else:
        raise InputError(f"{path} has no request_goodput. Say what a good request is: --slo ttft=500 --slo tpot=100")
    if good > requests.height:
        message = f"request_goodput means {good} good requests, of only {requests.height}"
        findings.error("ratio_out_of_range", message, path, document.line_of(["request_goodput"]))

    setup, swept = vllm.setup(document.value), vllm.swept(document.value)
    succeeded, failed = int(requests["success"].sum()), requests.height - result.completed
    counts_agree = succeeded == result.completed and result.failed in (None, failed)
    if not counts_agree:
        message = f"{succeeded} of the {requests.height} saved requests succeeded, which the totals contradict"
        findings.error("request_accounting", message, path, document.line_of(["completed"]))
    elif failed:
        message = f"{failed} of {requests.height} requests failed; they count as misses"
        findings.warn("failed_requests", message, path, document.line_of(["completed"]))
    return ClientRun(
        path=path,
        line=document.line,
        sha256=sha256,
        run_number=result.run_number,
        mns=_limit(swept, "max_num_seqs", document),
        mbbt=_limit(swept, "max_num_batched_tokens", document),
        setup=setup,
        swept=swept,
        window=Window(round(min(starts) * 1e9), result.duration),
        input_tokens=result.total_input_tokens,
        input_lens_sha256=hashlib.sha256(json.dumps(result.input_lens).encode()).hexdigest(),
        counts_agree=counts_agree,
        outcome=Outcome(
            slo_goodput_req_s=goodput,
            slo_pass_count=good,
            pass_rate=good / requests.height,
            feasible=good / requests.height >= FEASIBLE_PASS_RATE,
            elapsed_s=result.duration,
            ttft_ms=percentiles(requests["ttft_ms"]),
            tpot_ms=percentiles(requests["tpot_ms"]),
        ),
    )


def _limit(swept: dict[str, Parameter], key: str, document: Document) -> int | None:
    """Take a limit out of the swept parameters."""
    if (value := swept.pop(key, None)) is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,9}(?:\.\d+)?)([kmKM]?)", str(value))):
        raise DamagedFile(document.path, f"{key} should be a positive whole number", document.line_of([key]))
    return int(float(match[1]) * _SUFFIXES[match[2]])
