"""A pilot's results, read and checked against the manifest on the workers, many to a task."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.regime.pilot.manifest import PilotResult, PlannedConfig, Selection
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import Document, document_of, read_ahead, read_document
from inferaudit.runtime.storage import File


@dataclass(slots=True)
class CheckedResult:
    """A result, with its place in the plan and the lines that later checks point to."""

    config_id: str
    number: int
    path: str
    sha256: str
    start_line: int
    result: PilotResult
    tp_line: int
    invariants: dict[str, bool]
    """The checks against the manifest. `tp` is checked later, since its value may come from other results."""


@dataclass(frozen=True, slots=True)
class WantedResult:
    file: File
    config: PlannedConfig
    number: int
    selection: Selection


def read_hashed(file: File, content: bytes | None = None) -> tuple[Document, str]:
    """Return a file's document and the SHA-256 of its stored bytes. Pass `content` if `read_ahead` has read it."""
    if content is None:
        return read_document(file), storage.sha256(file)
    return document_of(file.path, content), hashlib.sha256(content).hexdigest()


def read_results(wanted: Sequence[WantedResult]) -> tuple[list[CheckedResult], Findings]:
    """Read and check each result. One that cannot be read is left out."""
    runs, findings = [], Findings()
    for result, content in zip(wanted, read_ahead([result.file for result in wanted], as_stored=True), strict=True):
        try:
            runs.append(_checked(*read_hashed(result.file, content), result, findings))
        except DamagedFile as damage:
            findings.error("unreadable_file", damage.reason, damage.path, damage.line)
    return runs, findings


def mismatch(key: str, actual: Any, wanted: Any) -> str | None:
    """Say what is wrong, unless a key has the wanted value with the wanted type."""
    if actual is not None and type(actual) is type(wanted) and actual == wanted:
        return None
    shown = "missing" if actual is None else json.dumps(actual)[:80]
    return f"{key} is {shown}" + ("" if wanted is None else f", but should be {json.dumps(wanted)}")


def expect(document: Document, findings: Findings, checks: dict[str, tuple[str, Any, Any]]) -> dict[str, bool]:
    """Return whether each invariant holds. Its check is a key, the value found and the value wanted."""
    passed = dict.fromkeys(checks, True)
    for invariant, (key, actual, wanted) in checks.items():
        if message := mismatch(key, actual, wanted):
            passed[invariant] = False
            findings.error(invariant, message, document.path, document.line_of(key.split(".")))
    return passed


def _checked(document: Document, sha256: str, wanted: WantedResult, findings: Findings) -> CheckedResult:
    result = document.validate(PilotResult)
    config, planned, used = wanted.config, wanted.selection, result.selection
    identity = {
        "result_schema": ("schema", result.schema_name, "action-aware-pilot-result-v0"),
        "config_id": ("config_id", result.config_id, config.id),
        "mns": ("mns", result.mns, config.mns),
        "mbbt": ("mbbt", result.mbbt, config.mbbt),
    }
    workload: dict[str, tuple[str, Any, Any]] = {
        "uncensored": ("early_stopped", result.early_stopped, False),
        "slo_early_stop_disabled": ("slo_early_stop_disabled", result.slo_early_stop_disabled, True),
        "selection_count": ("selection.count", used.count, planned.selected_count),
        "request_accounting": ("observed_count", result.observed_count, planned.selected_count),
    }
    for invariant, key, digest in (
        ("request_hash", "request_id_order_sha256", planned.request_id_order_sha256),
        ("arrival_hash", "arrival_order_sha256", planned.arrival_order_sha256),
        ("length_hash", "raw_length_order_sha256", planned.input_length_order_sha256),
    ):
        workload[invariant] = f"selection.{key}", getattr(used, key), digest
    invariants = expect(document, findings, identity) | {"tp": True} | expect(document, findings, workload)

    if not 0 <= result.pass_rate <= 1:
        message = f"pass_rate is {result.pass_rate}, outside 0 to 1"
        findings.error("ratio_out_of_range", message, document.path, document.line_of(["pass_rate"]))
    if result.slo_pass_count > planned.selected_count:
        message = f"slo_pass_count is {result.slo_pass_count}, of only {planned.selected_count} requests"
        findings.error("ratio_out_of_range", message, document.path, document.line_of(["slo_pass_count"]))
    return CheckedResult(
        config_id=config.id,
        number=wanted.number,
        path=wanted.file.path,
        sha256=sha256,
        start_line=document.line_of(["interval", "start_mono_ns"]),
        result=result,
        tp_line=document.line_of(["tp"]),
        invariants=invariants,
    )
