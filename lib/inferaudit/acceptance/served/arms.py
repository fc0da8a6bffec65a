"""Read the files of one arm, account for each, and refuse those that cannot be pooled."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import cast

from inferaudit.acceptance.documents import Role
from inferaudit.acceptance.report import Dump
from inferaudit.acceptance.served.files import Use, mixed_with_dumps, use_of
from inferaudit.acceptance.served.report import Source
from inferaudit.base_report import SkippedFile
from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.kinds.detect import kinds_of
from inferaudit.runtime.execute.copies import without_copies
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match
from inferaudit.telemetry.metrics.read import MetricsFile
from inferaudit.telemetry.speculation.logs import read_logs
from inferaudit.telemetry.speculation.metrics import read_speculation_metrics
from inferaudit.telemetry.speculation.periods import Periods, SpeculationInput
from inferaudit.telemetry.speculation.spec_bench import AnswerFile, SpecBenchAnswer, read_answers

_NO_LINES = (
    "no speculation lines with a draft. vLLM 0.9 and later prints 'SpecDecoding metrics' under load, with "
    "--speculative-config and without --disable-log-stats (with data parallelism, add --api-server-count 1). SGLang "
    "prints 'accept len' with --speculative-algorithm, and llama.cpp 'draft acceptance'"
)
_NO_METRICS = (
    "no speculation metrics with a draft. Save /metrics after some load: it must have vLLM's counters "
    "vllm:spec_decode_num_drafts_total and vllm:spec_decode_num_accepted_tokens_total, without rate(), or "
    "sglang:spec_accept_length"
)
_NOT_READ = "not a server log, saved metrics or Spec-Bench answers"
_DESCRIPTIONS: dict[Source, str] = {
    "vllm_log": "a vLLM log",
    "sglang_log": "an SGLang log",
    "llama_cpp_log": "a llama.cpp log",
    "vllm_metrics": "vLLM metrics",
    "sglang_metrics": "SGLang metrics",
    "spec_bench": "Spec-Bench answers",
}


@dataclass
class ServedArm:
    role: Role
    findings: Findings
    sources: dict[Source, str] = field(default_factory=dict)
    """With a file of each. An arm that is not refused has at most one."""
    engines: list[Periods] = field(default_factory=list)
    answers: dict[str, SpecBenchAnswer] = field(default_factory=dict)
    files: list[Dump] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)

    @property
    def source(self) -> Source | None:
        return next(iter(self.sources), None)

    def list_file(self, path: str, read: int, rejected: int) -> None:
        counts = {"records_read": read, "records_accepted": read - rejected, "records_rejected": rejected}
        self.files.append(Dump(path=path, role=self.role, **counts))


def read_arm(runner: Runner, role: Role, matches: list[Match], findings: Findings) -> ServedArm:
    arm, uses, metrics = ServedArm(role, findings), dict[File, Use](), dict[File, MetricsFile]()
    files = [match.file for match in matches]
    for file, kind in zip(files, kinds_of(runner, files), strict=True):
        use = use_of(file, kind)
        if use == "damaged" and kind.damage:
            findings.error("unreadable_file", kind.damage.reason, file.path, kind.damage.line)
            arm.list_file(file.path, 0, 0)
        elif use == "other":
            arm.skipped.append(SkippedFile(path=file.path, reason=_NOT_READ))
        else:
            uses[file] = use
        if kind.metrics:
            metrics[file] = kind.metrics
    if dump := next((file for file, use in uses.items() if use == "dump"), None):
        raise mixed_with_dumps(dump.path, next((f.path for f, use in uses.items() if use != "dump"), "another input"))
    kept = without_copies(runner, list(uses), findings, may_be_cut=uses)
    copies = sorted(file.path for file in uses.keys() - set(kept))

    for log in read_logs(runner, [file for file in kept if uses[file] == "log"]):
        _add_periods(arm, log, is_log=True)
    metrics = {file: metrics[file] for file in kept if file in metrics}
    forms, by_path = {}, {file.path: described for file, described in metrics.items()}
    for counters in read_speculation_metrics(runner, metrics):
        _add_periods(arm, counters, is_log=False)
        if counters.engines:
            forms[by_path[counters.paths[0]].group[0]] = counters.paths[0]
    _add_answers(arm, read_answers(runner, [file for file in kept if uses[file] == "answers"]))

    _refuse_mixtures(arm, list(forms.values()))
    if not arm.sources and not findings.error_codes():
        if not arm.skipped:
            raise InputError(f"{arm.files[0].path}: {_NO_LINES}." if arm.files else "there is no input to read")
        first = min(arm.skipped, key=lambda skipped: skipped.reason == _NOT_READ)
        raise InputError(f"{first.path}: {first.reason}.")
    named = {match.file.path for match in matches if match.named}
    for skipped in arm.skipped:
        if skipped.path in named:
            findings.warn("skipped_file", skipped.reason, skipped.path)
    arm.skipped += [SkippedFile(path=path, reason="a copy of another file") for path in copies]
    return arm


def _add_periods(arm: ServedArm, source: SpeculationInput, is_log: bool) -> None:
    arm.findings.merge(source.findings)
    if not (source.engines or source.read > source.rejected or source.findings.error_codes()):
        arm.skipped += [SkippedFile(path=path, reason=_NO_LINES if is_log else _NO_METRICS) for path in source.paths]
        return
    arm.list_file(source.paths[0], source.read, source.rejected)
    for path in source.paths[1:]:
        arm.list_file(path, 0, 0)
    arm.engines += source.engines
    for engine in source.engines:
        arm.sources.setdefault(cast(Source, f"{engine.server}_{'log' if is_log else 'metrics'}"), engine.path)


def _add_answers(arm: ServedArm, files: list[AnswerFile]) -> None:
    models: dict[str, str] = {}
    for file in files:
        arm.findings.merge(file.findings)
        answers = [answer for answer in file.answers if answer.rounds]
        if not answers and not file.rejected:
            arm.skipped.append(SkippedFile(path=file.path, reason="no answer has a round"))
            continue
        arm.list_file(file.path, len(file.answers) + file.rejected, file.rejected)
        for answer in answers:
            arm.sources.setdefault("spec_bench", file.path)
            models.setdefault(answer.model, f"{file.path}:{answer.line}")
            if answer.question in arm.answers:
                message = "this question was answered before; only its last answer is counted, as in Spec-Bench"
                arm.findings.warn("repeated_question", message, file.path, answer.line)
            arm.answers[answer.question] = answer
    if len(models) > 1:
        (model, here), (other, there), *_ = models.items()
        raise InputError(
            f"{here} has answers of {model!r}, and {there} of {other!r}. Give one model's answers, and another's "
            "as --baseline."
        )


def _refuse_mixtures(arm: ServedArm, metrics_forms: list[str]) -> None:
    if len(arm.sources) > 1:
        (source, here), (other, there), *_ = arm.sources.items()
        same_engine = source.split("_")[0] == other.split("_")[0]
        why = "They may count the same rounds twice" if same_engine else "They count rounds in different ways"
        raise InputError(
            f"{here} holds {_DESCRIPTIONS[source]}, and {there} holds {_DESCRIPTIONS[other]}. {why}: give one kind."
        )
    if len(metrics_forms) > 1:
        raise InputError(
            f"{metrics_forms[0]} and {metrics_forms[1]} are metrics in different forms, which may count the same "
            "rounds twice: give one form."
        )
