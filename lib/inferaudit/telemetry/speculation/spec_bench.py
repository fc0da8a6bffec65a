"""The answer files of Spec-Bench and EAGLE: a line for each question, with its rounds and their tokens."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.runtime import storage
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task
from inferaudit.runtime.storage import File
from inferaudit.telemetry.metrics.text import numbered_lines
from inferaudit.telemetry.rollups import Array
from inferaudit.telemetry.speculation.periods import MAX_POSITIONS

_MAX_TOKENS = 10**9


class Timing(NamedTuple):
    tokens: float
    seconds: float


@dataclass(slots=True)
class SpecBenchAnswer:
    question: str
    category: str
    model: str
    line: int
    rounds: int
    tokens: int
    """Includes the token that the target model adds in each round."""
    lengths: Array | None
    """At index n, how many rounds gave n tokens. EAGLE does not save that."""
    timing: Timing | None = None


class _FailedAnswer(Exception):
    """A turn raised an error, and was saved with the figures of the turn before it."""


@dataclass
class AnswerFile:
    path: str
    answers: list[SpecBenchAnswer] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    rejected: int = 0


def holds_answers(head: bytes) -> bool:
    return head.lstrip().startswith(b"{") and b'"choices"' in head and b'"question_id"' in head


def read_answers(runner: Runner, files: Sequence[File]) -> list[AnswerFile]:
    tasks = [Task(file.path, _read, (file,), file.size) for file in files]
    return list(runner.map("Reading answers", tasks)) if tasks else []


def _read(file: File) -> AnswerFile:
    parsed = AnswerFile(file.path)
    try:
        for number, line in numbered_lines(file):
            try:
                if line.strip():
                    parsed.answers.append(_answer(line, number))
            except _FailedAnswer:
                message = "a turn of this answer is ERROR, so its figures are not its own. The answer was left out"
                parsed.findings.warn("failed_answer", message, file.path, number)
                parsed.rejected += 1
            except ValueError as error:
                parsed.findings.error("unreadable_answer", str(error), file.path, number)
                parsed.rejected += 1
    except DamagedFile as damage:
        parsed.findings.error("unreadable_file", damage.reason, file.path, damage.line)
    if parsed.rejected and not parsed.answers and not parsed.findings.error_codes():
        parsed.findings.error("no_answers", "every answer failed. Run the benchmark again", file.path)
    storage.require_unchanged(file)
    return parsed


def _timing(choice: dict[str, Any], tokens: int | None) -> Timing | None:
    """`tokens`, if given, replaces the sum of `new_tokens`."""
    try:
        turns = np.array([choice["new_tokens"], choice["wall_time"]], float).reshape(2, -1)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    totals = turns.sum(axis=1)
    totals[0] = tokens or totals[0]
    return Timing(*totals.tolist()) if np.isfinite(totals).all() and (totals > 0).all() else None


def _answer(line: str, number: int) -> SpecBenchAnswer:
    """Raises ValueError with the reason. Spec-Bench itself reads only the first choice."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError("this line is not valid JSON") from None
    try:
        question, choice = record["question_id"], record["choices"][0]
        if isinstance(turns := choice.get("turns"), list) and "ERROR" in turns:
            raise _FailedAnswer
        rounds, tokens, lengths = _spec_bench_counts(choice) if "accept_lengths" in choice else _eagle_counts(choice)
    except (LookupError, TypeError, AttributeError):
        raise ValueError(
            "an answer needs question_id, and in choices[0] either accept_lengths, or idxs and new_tokens"
        ) from None
    category, model = (str(record.get(key) or "")[:200] for key in ("category", "model_id"))
    timing = _timing(choice, tokens if lengths is None else None)
    return SpecBenchAnswer(str(question)[:200], category or "none", model, number, rounds, tokens, lengths, timing)


def _whole_numbers(choice: dict[str, Any], key: str, most: int) -> list[int]:
    values = choice[key]
    if not isinstance(values, list) or not all(
        type(n) in (int, float) and 0 <= n <= most and n % 1 == 0 for n in values
    ):
        raise ValueError(f"{key} must be a list of whole numbers from 0 to {most:,}")
    return [int(n) for n in values]


def _spec_bench_counts(choice: dict[str, Any]) -> tuple[int, int, Array]:
    lengths = _whole_numbers(choice, "accept_lengths", MAX_POSITIONS + 1)
    return len(lengths), sum(lengths), np.bincount(np.array(lengths, int))


def _eagle_counts(choice: dict[str, Any]) -> tuple[int, int, None]:
    """`idxs` has the index of each turn's last round. EAGLE's plain decoding may leave `new_tokens` at 0."""
    rounds = [last + 1 for last in _whole_numbers(choice, "idxs", _MAX_TOKENS)]
    tokens = _whole_numbers(choice, "new_tokens", _MAX_TOKENS)
    if len(tokens) != len(rounds):
        raise ValueError("idxs and new_tokens must have one number for each turn")
    if any(0 < made < steps - 1 for made, steps in zip(tokens, rounds, strict=True)):
        raise ValueError("new_tokens is less than idxs, but each round gives at least one token")
    return sum(rounds), sum(map(max, tokens, rounds)), None
