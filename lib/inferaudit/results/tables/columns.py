"""Column maps: runs from people's own CSV, JSON and JSONL files."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from inferaudit.engines.settings import role_of
from inferaudit.errors import DamagedFile, InputError
from inferaudit.results.descriptions import describe
from inferaudit.results.formats import figures
from inferaudit.results.metric import RATES, parse_metric
from inferaudit.results.parameters import Parameter, model_name, named_column, normalise
from inferaudit.results.parsed import Parsed, Summary
from inferaudit.results.setting_names import label_key, limit_value
from inferaudit.results.tables.guess import Guess, guess_columns
from inferaudit.results.tables.json_rows import flat
from inferaudit.results.tables.table_files import ABSENT, key_of, lookup, without_item
from inferaudit.results.tables.table_runs import rows_with
from inferaudit.runtime.decode.documents import nested_beyond
from inferaudit.runtime.storage import File
from inferaudit.runtime.text import cell_numbers
from inferaudit.runtime.text.csv_table import Row, folded
from inferaudit.text import count

MAX_LABEL_DEPTH = 8
ColumnKind = Literal["figure", "count", "latency", "setting", "model", "label"]
_KINDS: dict[str, ColumnKind] = {
    **dict.fromkeys((*RATES, "duration_s", "input_tokens_mean", "output_tokens_mean"), "figure"),
    **dict.fromkeys(("requests", "completed", "failed", "input_tokens", "output_tokens"), "count"),
    **dict.fromkeys(("mns", "mbbt", "concurrency", "request_rate"), "setting"),
    "model": "model",
}
_FAILURE = re.compile(r"oom|out of memory|err(or)?|fail(ed|ure)?|time[d ]*out|crash(ed)?|dnf|skip(ped)?", re.IGNORECASE)


@dataclass(frozen=True)
class MappedColumn:
    name: str
    """A latency is `METRIC_STAT`, without its unit."""
    source: str
    kind: ColumnKind
    scale: float = 1.0
    """Turns a latency into milliseconds."""
    is_guessed: bool = False

    @property
    def flag_name(self) -> str:
        return self.name + (("_ms" if self.scale == 1 else "_s") if self.kind == "latency" else "")

    @property
    def is_measured(self) -> bool:
        return self.kind in ("figure", "count", "latency")


@dataclass(frozen=True)
class ColumnMap:
    columns: tuple[MappedColumn, ...]
    ignored: tuple[str, ...] = ()
    """Sources that say nothing of the run."""

    @property
    def has_figures(self) -> bool:
        return any(column.is_measured for column in self.columns)


def columns_from(columns: Mapping[str, str] | None) -> ColumnMap | None:
    if not columns:
        return None
    by_name: dict[str, MappedColumn] = {}
    for name, source in columns.items():
        column = _column(name, source)
        if (first := by_name.setdefault(column.name, column)) != column:
            raise InputError(f"--column gives {column.name} twice, from {first.source!r} and from {source!r}")
    if all(column.kind == "label" for column in by_name.values()):
        raise InputError(
            f"--column maps no measured figure ({', '.join(by_name)}: settings or labels). The form is NAME=SOURCE, "
            "where NAME is such as output_throughput, request_throughput or ttft_p99_ms, and SOURCE is your column."
        )
    return ColumnMap(tuple(by_name.values()))


def is_measured_name(name: str) -> bool:
    """Whether the NAME of a `--column` is a figure of a run."""
    key = label_key(name)
    return bool(parse_metric(key)) or key == "duration" or _KINDS.get(key) in ("figure", "count")


def _column(given: str, source: str) -> MappedColumn:
    if (
        not isinstance(given, str)
        or not isinstance(source, str)
        or not (name := label_key(given))
        or not source.strip()
    ):
        raise InputError(f"--column takes NAME=SOURCE, such as output_throughput=tok_s, not {given!r}={source!r}")
    if (metric := parse_metric(name)) is None or not metric.is_latency:
        name = metric.name if metric else "duration_s" if name == "duration" else name
        return MappedColumn(name, source.strip(), _KINDS.get(name, "label"))
    if not metric.statistic:
        raise InputError(f"--column {name} needs a statistic and a unit, such as {metric.quantity}_p99_ms")
    if not metric.unit:
        raise InputError(f"--column {name} needs the unit of {source!r}: write {name}_s or {name}_ms")
    return MappedColumn(
        f"{metric.quantity}_{metric.statistic}", source.strip(), "latency", 1e3 if metric.unit == "s" else 1
    )


def read_table(file: File, columns: ColumnMap, max_bytes: int) -> list[Parsed] | str:
    """The file's runs, or why it is skipped. Raises DamagedFile if it has the sources but cannot be read whole."""
    sources = [column.source for column in columns.columns]
    table = rows_with(file, sources, [column.source for column in columns.columns if column.is_measured], max_bytes)
    if isinstance(table, str):
        return table
    rows, marks = table
    runs, others = [], []
    for row in rows:
        if cells := {source: cell for source in sources if (cell := lookup(row.values, source)) is not ABSENT}:
            runs.append(Row(_other_cells(row, sources) | cells, row.line))
        else:
            others.append(row.line)
    guess = guess_columns(runs, marks, {column.flag_name: column.source for column in columns.columns})
    if not (whole := guessed_map(guess, columns)).has_figures:
        return "--column maps no measured figure, and no column is sure to be one"
    parsed = parse_rows(file.path, runs, whole, marks)
    if others:
        parsed[0].warnings["rows_skipped"] = (
            f"skipped {count(len(others), 'record')} with none of the mapped keys, the first on line {others[0]}"
        )
    if mismatched := [column.source for column in columns.columns if _has_other_unit(column)]:
        parsed[0].warnings["unit_mismatch"] = (
            f"--column reads {', '.join(mismatched)} in another unit than its name says: "
            "NAME must end in the unit of your file, _s or _ms"
        )
    return parsed


def _other_cells(row: Row, sources: Sequence[str]) -> dict[str, Any]:
    """The cells that no source names, under flat keys. `results.rps` may name the `rps` of an item of `results`."""
    cells = flat(without_item(row.values))
    used = {key_of(cells, source) or key_of(cells, source.partition(".")[2]) for source in sources}
    return {key: cell for key, cell in cells.items() if key not in used}


def guessed_map(guess: Guess, given: ColumnMap) -> ColumnMap:
    guessed = (replace(_column(name, source), source=source, is_guessed=True) for name, source in guess.columns.items())
    return ColumnMap((*given.columns, *guessed), tuple(sorted(guess.ignored)))


def parse_rows(path: str, rows: Sequence[Row], columns: ColumnMap, marks: set[str]) -> list[Parsed]:
    """The rows have flat keys, spelled as the sources are."""
    return [_parse(path, row, columns, marks) for row in rows]


def add_cells(parsed: Parsed, cells: Mapping[str, Any], settings: Mapping[str, Parameter]) -> None:
    """Give a run its settings and its unmapped cells. A cell that is named as a setting that we know becomes one."""
    described = describe(cells)
    model = described.pop("model", None)
    known = {key: described.pop(key) for key, value in list(described.items()) if _is_setting(key, value)}
    update = {"parameters": known | dict(settings), "model": parsed.run.model or model}
    parsed.run, parsed.described = parsed.run.model_copy(update=update), described


def _is_setting(key: str, value: Parameter) -> bool:
    """Whether a column is a known setting. Loads are left to the guess, which tells offered rates from achieved."""
    return limit_value(value) is not None if role_of(key) == "limit" else role_of(key) not in ("unknown", "load")


def _has_other_unit(column: MappedColumn) -> bool:
    words = set(folded(column.source).split("_"))
    return column.kind == "latency" and words & {"s", "ms"} == {"s" if column.scale == 1 else "ms"}


def _parse(path: str, row: Row, columns: ColumnMap, marks: set[str]) -> Parsed:
    fields: dict[str, Any] = {}
    parameters: dict[str, Parameter] = {}
    latencies: figures.Latencies = {}
    empty, used = [], {*columns.ignored, *(column.source for column in columns.columns)}
    for column in columns.columns:
        cell = row.values.get(column.source)
        if nested_beyond(cell, MAX_LABEL_DEPTH):
            raise DamagedFile(path, f"{column.source} is nested more than {MAX_LABEL_DEPTH} levels deep", row.line)
        if column.is_guessed and not _is_usable(column, cell, marks):
            empty += [column.source] if column.name in RATES else []
            used -= set() if column.is_measured else {column.source}  # such as a concurrency of `auto`
        elif column.kind == "label":  # `none` and `n/a` are values here, as in quantization=none
            if cell not in (None, ""):
                parameters |= _label(column.name, cell)
        elif cell_numbers.is_empty(cell) or (column.is_measured and _FAILURE.fullmatch(str(cell))):
            empty += [column.source] if column.is_measured else []
        elif column.kind == "model":
            fields["model"] = model_name(str(cell))
        else:
            try:
                value = _value(column, cell, marks)
            except ValueError as error:
                shown = normalise({"label": cell if not isinstance(cell, dict) else str(cell)})["label"]
                message = f"{column.source} (read as {column.name}) should be {error}, not {shown!r}"
                raise DamagedFile(path, message, row.line) from None
            if column.kind == "setting":
                parameters |= named_column(column.name, value)
            elif column.kind == "latency":
                metric, stat = column.name.split("_")
                latencies[metric, stat] = value * column.scale
            else:
                fields[column.name] = value
    latencies = figures.sampled(latencies)
    run = Summary(format="table", **_with_totals(fields), **figures.run_percentiles(latencies))
    measurements = [
        figures.statistic(f"table.{metric}.{stat}_ms", value, "ms", stat) for (metric, stat), value in latencies.items()
    ]
    warnings = {"empty_figure": f"no value for {', '.join(empty)}: the run may have failed"} if empty else {}
    given = {column.source for column in columns.columns if not column.is_guessed}
    others = ((folded(key), str(cell).replace(",", ".")) for key, cell in row.values.items() if key not in given)
    parsed = Parsed(run, measurements, warnings, line=row.line, other_cells=_short_hash(sorted(others)))
    parsed.guessed_columns = {column.flag_name: column.source for column in columns.columns if column.is_guessed}
    add_cells(parsed, {key: cell for key, cell in row.values.items() if key not in used}, parameters)
    return parsed


def _is_usable(column: MappedColumn, cell: Any, marks: set[str]) -> bool:
    """Whether to read a guessed column's cell. Text is skipped. An ambiguous number is read, and reported as damage."""
    try:
        _value(column, cell, marks)
    except ValueError:
        return len(cell_numbers.readings(cell, marks)) > 1
    return True


def _with_totals(fields: dict[str, Any]) -> dict[str, Any]:
    """Add what follows from the mapped figures, and turn mean lengths into totals."""
    if "requests" in fields and "failed" in fields:
        fields.setdefault("completed", max(0, fields["requests"] - fields["failed"]))
    means = {name: fields.pop(f"{name}_mean") for name in ("input_tokens", "output_tokens") if f"{name}_mean" in fields}
    if "completed" in fields:
        fields = {name: min(round(mean * fields["completed"]), 2**62) for name, mean in means.items()} | fields
    if "request_throughput" in fields and "output_tokens" in means:
        fields.setdefault("output_throughput", fields["request_throughput"] * means["output_tokens"])
    return fields


def _value(column: MappedColumn, cell: Any, marks: set[str]) -> float:
    if column.name in ("mns", "mbbt"):
        has_suffix = isinstance(cell, str) and cell.lower().endswith(("k", "m"))
        try:
            limit = limit_value(cell if has_suffix else cell_numbers.number(cell, marks, is_whole=True))
        except ValueError:
            limit = None
        if limit is None:
            raise ValueError("a positive whole number")
        return limit
    if column.kind == "setting" and str(cell).strip().lower() in ("inf", "infinity", "unlimited"):
        return float("inf")
    is_whole = column.kind == "count" or column.name == "concurrency"
    value = cell_numbers.number(cell, marks, is_whole)
    return int(value) if is_whole else value


def _label(name: str, cell: Any) -> dict[str, Parameter]:
    if name == "repetition" and re.fullmatch(r"[0-9]{1,9}", str(cell)):
        return {name: int(cell)}
    if isinstance(cell, str) and cell_numbers.possible_marks(cell) == [","] and cell.startswith("0,"):
        cell = cell.replace(",", ".")  # 0,9 is a share; 1,2 may be a list
    return named_column(name, cell)


def _short_hash(value: Any) -> str:
    return hashlib.sha256(str(value).encode(errors="replace")).hexdigest()[:16]
