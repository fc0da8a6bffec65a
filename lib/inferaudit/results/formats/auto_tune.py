"""The folder that vLLM's `benchmarks/auto_tune` leaves. It is all text, and the file names hold the settings."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator

from inferaudit.errors import DamagedFile
from inferaudit.results.formats import vllm
from inferaudit.results.formats.text import printed
from inferaudit.results.parameters import stated
from inferaudit.results.parsed import Parsed, Summary
from inferaudit.runtime.text.dates import run_date

_CLIENT_LOG = re.compile(r"bm_log_(\d{1,9})_(\d{1,9})_requestrate_(inf|\d{1,9}(?:\.\d+)?)\.txt\b", re.IGNORECASE)
_TRIAL_LOG = re.compile(r"vllm_log_(best_profile\.txt|gpu_memory_utilization_[\d.]+\.log)", re.IGNORECASE)
_FOLDER = re.compile(r"\d{4}(_\d\d){4}")
_PASSED = r"max_num_seqs: *(\d{1,9}), max_num_batched_tokens: *(\d{1,9}), request_rate: *"
_NUMBER = r"\d{1,12}(?:\.\d+)?"
_FIGURES = re.compile(rf"(inf|{_NUMBER}), e2el: *({_NUMBER}), throughput: *({_NUMBER}), goodput: *({_NUMBER})")


def is_client_log(name: str) -> bool:
    return _CLIENT_LOG.match(name) is not None


def is_trial_log(name: str) -> bool:
    """Detect the log of a server that no measured run used: a trial start, or the rerun under the profiler."""
    return _TRIAL_LOG.fullmatch(name) is not None


def recognises(name: str, head: bytes) -> bool:
    return is_client_log(name) or re.search(_PASSED.encode(), head) is not None


def repeats(names: Collection[str]) -> dict[str, str]:
    reasons = {"bm_log_best_profile.txt": "it was run under the profiler, so its figures are not comparable"}
    if "result.txt" in names and any(map(is_client_log, names)):
        reasons["result.txt"] = "it repeats the runs beside it"
    return reasons


def read(path: str, text: str) -> list[Parsed]:
    folder, name = os.path.split(path)
    if match := _CLIENT_LOG.match(name):
        runs = printed.read(path, text, _settings(*match.groups()))
    else:
        runs = list(_passed_runs(path, text))
    started = _FOLDER.fullmatch(os.path.basename(os.path.abspath(folder)))
    for parsed in runs:
        parsed.date = parsed.date or (run_date(started[0]) if started else None)
    return runs


def _settings(mns: str, mbbt: str, rate: str) -> dict[str, str]:
    return {"max_num_seqs": mns, "max_num_batched_tokens": mbbt, "request_rate": rate.lower()}


def _passed_runs(path: str, text: str) -> Iterator[Parsed]:
    """Read `result.txt`, which has a line for each pair of limits that met the latency limit."""
    for number, line in enumerate(text.split("\n"), 1):
        if not (limits := re.search(_PASSED, line)):
            continue
        if not (figures := _FIGURES.match(line, limits.end())):
            raise DamagedFile(path, "expected numbers for request_rate, e2el, throughput and goodput", number)
        e2e_p99, throughput, goodput = map(float, figures.groups()[1:])
        run = Summary(
            format="vllm",
            parameters=stated(_settings(limits[1], limits[2], figures[1])),
            request_throughput=throughput,
            goodput=goodput,
            e2e_p99_ms=e2e_p99 or None,
        )
        latencies = {("e2el", "p99"): e2e_p99} if e2e_p99 else {}
        yield Parsed(run, vllm.measurements(run, {"request_throughput": throughput}, latencies), line=number)
