"""lm-evaluation-harness: `samples_TASK_TIME.jsonl`, with the `results_TIME.json` beside it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from inferaudit.errors import DamagedFile
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_document
from inferaudit.runtime.decode.records import JsonLines, Tally
from inferaudit.runtime.decode.rows import ANY
from inferaudit.runtime.decode.shards import Shard, line_blocks
from inferaudit.runtime.storage import File
from inferaudit.trials.readers.record import EvalLog, Unscored
from inferaudit.trials.readers.values import as_texts, at, number_at

NAME = "lm-evaluation-harness"
_FILE_NAME = re.compile(r"(samples_)?(?P<task>.+?)(_(?P<time>\d{4}-\d\d-\d\dT[\d.:-]+))?(\.\w+)?", re.IGNORECASE)
_NO_ANSWER = r'^(\[|\]|,|\s|null|"(\s|\\[nrt])*")*$'
_LOWER_IS_BETTER = re.compile("perplexity|bits_per_byte|brier")


def describe(file: File) -> EvalLog:
    parts = _FILE_NAME.fullmatch(file.name)
    task, time = (parts["task"], parts["time"]) if parts else (file.name, None)
    results, sample = _results(file, time), _first_sample(file)
    metric = _main_metric(file, sample, results, task)
    variant = str(sample.get("filter") or at(results, "configs", task, "filter_list", 0, "name") or "none")
    log = EvalLog(file, NAME, task, metric=metric, variant=variant, is_read_whole="filter" not in sample)
    arguments = _arguments(at(results, "config", "model_args")) | _arguments(at(results, "config", "gen_kwargs"))
    model = arguments.pop("pretrained", None) or arguments.pop("model", None) or at(results, "model_name")
    count = number_at(results, "n-samples", task, "effective")
    return replace(
        log,
        model=str(model or ""),
        arguments=arguments | as_texts({"backend": at(results, "config", "model")}),
        started=time and time[:11] + time[11:].replace("-", ":"),
        shots=number_at(results, "n-shot", task),
        stated_score=number_at(results, "results", task, f"{metric},{variant}"),
        stated_answers=None if count is None else int(count),
    )


def _results(samples: File, time: str | None) -> Any:
    """Read the results beside a file of samples. Only the end of their name is certain, because of --output_path."""
    folder = samples.path[: samples.path.rfind("/") + 1]
    ending = f"_{time}.json" if time else "results.json"
    names = sorted(name for name in storage.list_names(folder or ".") if storage.plain_name(name).endswith(ending))
    file = storage.find(folder + names[0]) if names else None
    return file and read_document(file).value


def _first_sample(file: File) -> dict[str, Any]:
    with closing(line_blocks(Shard(file, 0, file.size))) as blocks:  # type: ignore[type-var]
        for line in next(blocks, b"").splitlines():
            try:
                if isinstance(sample := json.loads(line), dict):
                    return sample
            except (ValueError, RecursionError):
                continue
    raise DamagedFile(file.path, "no line at its start is a whole sample", 1)


def _main_metric(file: File, sample: dict[str, Any], results: Any, task: str) -> str:
    """The first metric that is a mean of one number for each question, where higher is better."""
    listed = sample.get("metrics")
    names = listed if isinstance(listed, list) else [key for key in sample if key not in ("doc_id", "target")]
    for name in map(str, names):
        is_loss = at(results, "higher_is_better", task, name) is False or _LOWER_IS_BETTER.search(name)
        if number_at(sample, name) is not None and not is_loss:
            return name
    raise Unscored(file.path, "no metric scores each question by itself, as acc or exact_match do", 1)


def _arguments(given: Any) -> dict[str, str]:
    if isinstance(given, str):
        given = dict(pair.strip().split("=", 1) for pair in given.split(",") if "=" in pair)
    return as_texts(given)


def answers(shard: Shard, tally: Tally, log: EvalLog) -> Iterator[pl.DataFrame]:
    """A question has a line for each filter. Only the first filter's is an answer."""
    keys = ("doc_id", "doc_hash", "prompt_hash", "filter", "resps", log.metric)
    text = pl.col(log.metric)
    score = text.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False).fill_nan(None)
    is_empty = pl.col("resps").str.contains(_NO_ANSWER) & (score.fill_null(0) == 0)
    seen = pl.Series(dtype=pl.String)
    for frame in JsonLines(pa.schema(dict.fromkeys(keys, ANY))).frames([shard], [tally]):
        kept = frame.filter(pl.col("filter").fill_null(log.variant) == log.variant)
        if log.is_read_whole:  # before version 0.4.6 a line does not name its filter
            kept = kept.filter(pl.col("doc_id").is_first_distinct() & ~pl.col("doc_id").is_in(seen.implode()))
            seen.append(kept["doc_id"])
        tally.read -= frame.height - kept.height
        yield kept.select(
            "line",
            "prompt_hash",
            trial_id="doc_id",
            question_id=pl.coalesce("doc_hash", "doc_id"),
            score=score,
            status=pl.when(is_empty)
            .then(pl.lit("empty_answer"))
            .when(score.is_null())
            .then(pl.lit("unscored"))
            .otherwise(pl.lit("success")),
        )
