"""People's own tables, with a row for each answer: CSV, JSONL or Parquet."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from inferaudit.errors import DamagedFile, InputError
from inferaudit.privacy.allow_list import may_show_named
from inferaudit.redaction import digest
from inferaudit.runtime.decode.records import Tally
from inferaudit.runtime.storage import File
from inferaudit.runtime.text.csv_table import folded
from inferaudit.trials.readers import table_cells
from inferaudit.trials.readers.record import EvalLog, Unscored
from inferaudit.trials.records.examples import add_findings

NAME = "table"
USUAL_NAMES = {
    # Text comes before ids, since ids shift between runs.
    "question": "question question_text problem doc_hash question_id qid sample_id example_id item_id problem_id doc_id"
    " prompt_id item id task_id prompt input query idx index",
    "score": "score is_correct correct exact_match em acc accuracy passed pass f1 reward grade",
    "method": "method method_id variant config system arm build quantization quant model model_name model_id",
    "task": "task task_family task_name benchmark dataset",
    "cluster": "cluster cluster_id document_id passage_id",
    "epoch": "epoch repeat repetition seed",
    "status": "status",
    "prompt": "prompt_hash prompt",
    "shots": "shots n_shot num_fewshot",
    "model": "model model_name model_id",
}
"""What `--column` may name, and the columns that need no flag. Of several, the first is read."""
_NEEDED = ("question", "score")
_SCORE_WORDS = dict.fromkeys(("true", "yes", "pass", "passed", "correct"), "1")
_SCORE_WORDS |= dict.fromkeys(("false", "no", "fail", "failed", "incorrect", "wrong"), "0")
_ANSWERED = "(?i)^(success(ful)?|succeeded|ok|done|completed?|finished|scored|stop|true|200"
_ANSWERED += "|pass(ed)?|(in)?correct|wrong)$"
_NO_VALUE = ["nan", "NaN"]
_EXPORTED = "quality_operational"
"""A column that only the rows of `--out` have."""
_SAMPLE = 16


@dataclass(frozen=True)
class TableLog(EvalLog):
    columns: dict[str, str] = field(default_factory=dict)
    """The file's column for each name that it has. If all rows have one method, that is `model` and no column."""
    models: tuple[tuple[str, str], ...] = ()
    """Each method and model, where these are two columns."""
    other_scores: tuple[str, ...] = ()
    sample: tuple[int, ...] = ()
    """The lowest hashes of what was asked. Files that share one answer the same questions."""
    epoch: str | None = None
    """From a label."""


def checked_columns(columns: Mapping[str, str] | None) -> dict[str, str]:
    given = {folded(name): source for name, source in (columns or {}).items()}
    if unknown := sorted(set(given) - set(USUAL_NAMES)):
        raise InputError(f"--column {unknown[0]}: the names are {', '.join(USUAL_NAMES)}")
    return given


def describe(file: File, given: Mapping[str, str]) -> TableLog | None:
    """None for what is no table of answers: attempts in the study's format, other JSON, or rows that `--out` wrote."""
    names = table_cells.column_names(file, lambda names: len(_columns(names, given)))
    columns, is_json = _columns(names, given), table_cells.encoding_of(file) == "json"
    lacking = [name for name in dict.fromkeys((*_NEEDED, *given)) if name not in columns]
    is_study = any(name.startswith("task_scores") for name in names) and "score" not in given
    is_other = bool(lacking) and (not names or "method_id" in names or file.name.lower().endswith(".json"))
    if _EXPORTED in names or (is_json and (is_study or (is_other and not set(_NEEDED) <= set(columns)))):
        return None
    if lacking:
        name, problem = lacking[0], DamagedFile if "score" in columns else Unscored
        if name in given:
            raise problem(file.path, f"it has no column {given[name]!r}, which --column {name} names", 1)
        raise problem(file.path, f"no column is known to hold the {name}: name it with --column {name}=COLUMN", 1)
    cells = _identified(table_cells.read_cells(file, columns, Tally(file.path)))
    methods = cells["method"].unique().to_list()
    if len(methods) == 1:
        columns.pop("method", None)
    asked = cells.select("task", "question", "epoch").hash_rows().unique().bottom_k(_SAMPLE)
    scores = [] if "score" in given else [name for name in names if folded(name) in USUAL_NAMES["score"].split()]
    return TableLog(
        file,
        NAME,
        model=",".join(sorted(_shown(method) for method in methods if method)),
        is_read_whole=True,
        columns=columns,
        models=tuple(sorted(cells.select("method", "model").drop_nulls().unique().rows())),
        other_scores=tuple(name for name in scores if name != columns["score"]),
        sample=tuple(sorted(asked)),
    )


def has_usual_columns(file: File) -> bool:
    """Whether it is a table of answers that needs no flag. An id and a score alone could be of anything."""
    names = table_cells.column_names(file, lambda names: len(_columns(names, {})))
    columns = _columns(names, {})
    is_question = folded(columns.get("question", "")).startswith(("question", "problem"))
    return is_question and "score" in columns and _EXPORTED not in names


def _columns(names: list[str], given: Mapping[str, str]) -> dict[str, str]:
    spelled = {folded(name): name for name in reversed(names)}
    sources = {name: source if source in names else spelled.get(folded(source)) for name, source in given.items()}
    for name, usual in USUAL_NAMES.items():
        free = (spelled[word] for word in usual.split() if word in spelled and spelled[word] not in sources.values())
        sources.setdefault(name, next(free, None))
    return {name: source for name, source in sources.items() if source}


def _identified(cells: pl.DataFrame) -> pl.DataFrame:
    """Add the columns that the file lacks, and spell ids alike: pandas writes 8 as 8.0 in a column with gaps."""
    cells = cells.with_columns(pl.lit(None, pl.String).alias(name) for name in USUAL_NAMES if name not in cells)
    ids = pl.exclude("line", "score").replace(_NO_VALUE, None)
    return cells.with_columns(ids.str.replace(r"^(\d+)\.0$", "$1").str.replace_all("\r\n", "\n", literal=True))


def answers(tally: Tally, log: TableLog) -> Iterator[pl.DataFrame]:
    """Each row is a trial of its own. One without a numeric score is a failure."""
    cells = _identified(table_cells.read_cells(log.file, log.columns, tally))
    cells = cells.with_columns(
        *(_mapped(cells[name], _hashed) for name in ("question", "cluster", "prompt")),
        *(_mapped(cells[name], _shown) for name in ("method", "task", "model")),
        score=_number(pl.col("score")),
        epoch=pl.col("epoch").fill_null(pl.lit(log.epoch, pl.String)),
        failed=~pl.col("status").str.contains(_ANSWERED).fill_null(True),
    )
    _warn(cells, log, tally)
    method = pl.col("method") + (log.method_id and f",{log.method_id}")
    yield cells.select(
        "line",
        "score",
        "shots",
        trial_id=pl.format("{}-{}", pl.lit(_hashed(log.file.path)[:12]), pl.int_range(1, pl.len() + 1)),
        method_id=method if "method" in log.columns else pl.lit(log.method_id),
        task_family=pl.col("task").fill_null(log.task),
        question_id="question",
        cluster_id="cluster",
        prompt_hash="prompt",
        receiver_model_revision="model",
        epoch=pl.col("epoch").cast(pl.Float64, strict=False),
        status=pl.when("failed")
        .then("status")
        .when(pl.col("score").is_null())
        .then(pl.lit("unscored"))
        .otherwise(pl.lit("success")),
    )


def _number(cell: pl.Expr) -> pl.Expr:
    text = cell.str.to_lowercase().replace(_SCORE_WORDS).str.replace(",", ".", literal=True)
    number = text.str.strip_chars_end("% ").cast(pl.Float64, strict=False)
    return pl.when(number.is_finite()).then(number / pl.when(text.str.ends_with("%")).then(100).otherwise(1))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _shown(name: str) -> str:
    return name if len(name) <= 120 and may_show_named("name", name) else digest(name)


def _mapped(texts: pl.Series, change: Callable[[str], str]) -> pl.Series:
    return texts.replace({text: change(text) for text in texts.drop_nulls().unique()})


def _warn(cells: pl.DataFrame, log: TableLog, tally: Tally) -> None:
    if log.other_scores:
        message = f"the score is read from {log.columns['score']}, not {' or '.join(log.other_scores)}"
        tally.findings.warn("several_scores", f"{message}: choose with --column score=COLUMN", tally.path, 1)
    rules = {
        "unscored_answer": (
            pl.col("score").is_null() & ~pl.col("failed"),
            "the score is missing or no number, so the answer counts as a failure",
        ),
        "scored_failure": (
            pl.col("failed") & (pl.col("score") > 0),
            "the status is not ok or success, so the answer counts as a failure although it has a score",
        ),
        "repeated_question": (
            ~pl.struct("method", "model", "task", "question", "epoch").is_first_distinct(),
            "the method has answered this question before, and the answers are averaged:"
            " if a column tells them apart, name it with --column method=, task= or epoch=",
        ),
    }
    for code, (broken, message) in rules.items():
        rows = cells.filter(broken).select("line").with_columns(path=pl.lit(tally.path))
        add_findings(tally.findings, "warning", code, rows, message.format_map)
