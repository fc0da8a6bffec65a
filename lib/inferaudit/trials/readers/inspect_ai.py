"""Inspect: `.eval` and `.json` logs. A sample's `line` is its place in the log."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import polars as pl

from inferaudit.errors import DamagedFile
from inferaudit.runtime import cancel, storage
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.storage import File
from inferaudit.trials.readers import inspect_files
from inferaudit.trials.readers.record import EvalLog, Unscored
from inferaudit.trials.readers.values import as_texts, at, number_at

NAME = "Inspect"
_GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_TEXTS = ("trial_id", "question_id", "prompt_hash", "status")
_COLUMNS = pl.Schema(dict.fromkeys(_TEXTS, pl.String) | {"epoch": pl.Float64, "score": pl.Float64, "line": pl.Int64})
# These say how fast to ask, and not what.
_PACING = ("max_connections", "max_retries", "timeout", "attempt_timeout")


def describe(file: File) -> EvalLog:
    header = inspect_files.header(file)
    run, main = at(header, "eval"), at(header, "results", "scores", 0)
    scorer, key = _main_score(file, main)
    settings = as_texts(at(run, "model_args")) | as_texts(at(run, "model_generate_config"))
    count = number_at(header, "results", "total_samples")
    if count is None and isinstance(ids := at(run, "dataset", "sample_ids"), list):
        count = len(ids) * (number_at(run, "config", "epochs") or 1)
    return EvalLog(
        file,
        NAME,
        task=str(at(run, "task") or "unnamed"),
        model=str(at(run, "model") or ""),
        arguments={name: text for name, text in settings.items() if name not in _PACING}
        | as_texts(at(run, "task_args")),
        run_id=str(at(run, "task_id") or ""),
        started=str(at(run, "created") or "") or None,
        shots=number_at(run, "task_args", "fewshot"),
        metric=key,
        variant=scorer,
        stated_score=_stated_score(main),
        stated_answers=None if count is None else int(count),
        is_read_whole=True,
    )


def _main_score(file: File, main: Any) -> tuple[str, str]:
    """The first scorer, and the key to read if its values are objects."""
    for sample in inspect_files.samples(file):
        if scores := _scores(sample):
            scorer = name if (name := str(at(main, "scorer"))) in scores else next(iter(scores))
            if not isinstance(value := at(scores, scorer, "value"), dict):
                return scorer, ""
            return scorer, key if (key := str(at(main, "name"))) in value else next(iter(value), "")
    if any(at(sample, "error") for sample in inspect_files.samples(file)):
        return "", ""
    raise Unscored(file.path, "the log has no scored samples")


def _stated_score(main: Any) -> float | None:
    stated = (number_at(main, "metrics", name, "value") for name in ("accuracy", "mean"))
    return next((score for score in stated if score is not None), None)


def _scores(sample: Any) -> dict[str, Any]:
    if isinstance(scores := at(sample, "scores"), dict):
        return scores
    return {"score": only} if (only := at(sample, "score")) else {}  # the first version of the format


def answers(shard: Shard, tally: Tally, log: EvalLog) -> Iterator[pl.DataFrame]:
    rows = []
    try:
        for sample in inspect_files.samples(log.file):
            cancel.check()
            tally.lines = tally.read = tally.read + 1
            rows.append(_answer(sample, log) | {"line": tally.lines})
    except DamagedFile as damage:
        tally.findings.error("unreadable_file", damage.reason, tally.path)
    storage.require_unchanged(log.file)
    yield pl.DataFrame(rows, _COLUMNS)


def _answer(sample: Any, log: EvalLog) -> dict[str, Any]:
    value = at(_scores(sample), log.variant, "value")
    score, epoch = _as_number(at(value, log.metric) if log.metric else value), number_at(sample, "epoch") or 1
    question = [_said(at(sample, "input")), at(sample, "choices"), at(sample, "target")]
    return {
        "trial_id": _hash(at(sample, "id"))[:16],  # an id may be the question itself
        "question_id": _hash(question),
        "prompt_hash": None if at(sample, "error") else _prompt_hash(at(sample, "messages")),
        "status": _status(sample, score),
        "epoch": epoch,
        "score": score,
    }


def _as_number(value: Any) -> float | None:
    if not isinstance(value, str):
        return number_at(value)
    try:
        return _GRADES[value.lower()] if value.lower() in _GRADES else number_at(float(value))
    except ValueError:
        return None


def _status(sample: Any, score: float | None) -> str:
    if at(sample, "error"):
        return "error"
    if score is None:
        return "unscored"
    reply = at(sample, "output", "choices", 0, "message")
    is_empty = not _text(at(reply, "content")).strip() and not at(reply, "tool_calls")
    return "empty_answer" if is_empty and not score else "success"


def _prompt_hash(messages: Any) -> str | None:
    """Hash the messages before the model's first reply."""
    if not isinstance(messages, list) or not messages:
        return None
    given = takewhile(lambda message: at(message, "role") != "assistant" or at(message, "source") == "input", messages)
    return _hash(_said(list(given)))


def _said(messages: Any) -> Any:
    """Keep each message's role and content, and drop its id, which differs in every run."""
    if not isinstance(messages, list):
        return messages
    return [(at(message, "role"), at(message, "content")) for message in messages]


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [{"text": content}]
    return "".join(str(at(part, "text") or "") for part in parts)


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
