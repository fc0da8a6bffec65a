"""From what a reader made of a result to a run: its checks, its labels and its figures."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from inferaudit.engines.settings import names_sglang_argument, setting_name
from inferaudit.errors import DamagedFile
from inferaudit.findings import Findings
from inferaudit.results import slo_counts
from inferaudit.results.checks import review
from inferaudit.results.checks.contradictions import check_consistent
from inferaudit.results.content import digest
from inferaudit.results.formats.known import is_added_setting
from inferaudit.results.labels import labels_of
from inferaudit.results.latencies import REQUEST_COLUMNS, latencies_of
from inferaudit.results.metric import RATES
from inferaudit.results.parameters import Parameter
from inferaudit.results.parsed import LATENCY_COLUMNS, Parsed, Summary
from inferaudit.results.setting_names import limit_value, limits_in_path
from inferaudit.results.sources import Source
from inferaudit.runs.loading.speculation import speculation_of
from inferaudit.runs.options import Options
from inferaudit.runs.origin import Origin
from inferaudit.runs.run import Run
from inferaudit.runs.settings import differ
from inferaudit.runs.slo import set_goodput
from inferaudit.runtime.decode.documents import Document
from inferaudit.store.copies import Content

SUCCESS_COLUMNS = ("input_tokens", "output_tokens", "observed_started_ns", *REQUEST_COLUMNS)
_STARTS_KEPT = 256
_DRAFT_FIGURE = re.compile("spec_decode|accept_length")


class ReadResult(NamedTuple):
    parsed: Parsed
    content: Content
    document: Document | None = None
    """The JSON that it was read from."""

    @property
    def value(self) -> Mapping[str, Any]:
        return self.document.value if self.document and isinstance(self.document.value, dict) else {}


def build_runs(source: Source, results: Sequence[ReadResult], options: Options, findings: Findings) -> list[Run]:
    """Return one file's runs without its warm-ups, or none if it contradicts itself. Raises DamagedFile."""
    numbers = [number if type(number := result.value.get("run_number")) is int else None for result in results]
    measured = [index for index, number in enumerate(numbers) if (number or 0) >= 0]
    for index in measured:
        check_consistent(results[index].parsed, (source.summary or source.file).path, findings)
        _check_limits(results[index], source.file.path)
    if findings.error_codes():
        return []
    return [_run(source, index, results[index], numbers[index], options) for index in measured]


def _check_limits(result: ReadResult, path: str) -> None:
    summary = result.parsed.run
    for key, value in summary.parameters.items():
        is_limit = setting_name(key) in ("mns", "mbbt") and is_added_setting(summary.format, key)
        if is_limit and limit_value(value) is None and value != -1:  # SGLang turns a limit off with -1
            line = result.document.line_of([key]) if result.document else result.parsed.line
            raise DamagedFile(path, f"{key} should be a positive whole number", line)


def _run(source: Source, index: int, result: ReadResult, number: int | None, options: Options) -> Run:
    parsed = result.parsed
    review.check_run(parsed)
    summary = review.with_exact_rates(parsed.run)
    run = Run(
        source.run_id(index),
        source.artifact_id,
        source.file.path,
        parsed.line,
        summary,
        result.content,
        name=source.name,
        date=parsed.date,
        figures=rates_of(summary) | latencies_of(parsed, options.slo),
        repetition=number,
        is_speculative=shows_speculation((measurement.name, measurement.value) for measurement in parsed.measurements),
        speculation=speculation_of({measurement.name: measurement.value for measurement in parsed.measurements}),
        cached_tokens=parsed.cached_tokens,
        described=parsed.described,
        server_id=parsed.server_id,
        guessed_columns=parsed.guessed_columns,
    )
    for code, message in parsed.warnings.items():
        run.warn(code, message)
    _add_labels(run, source, options)
    _add_requests(run, result, options)
    return run


def rates_of(summary: Summary) -> dict[str, float]:
    return {name: rate for name in RATES if (rate := getattr(summary, name)) is not None}


def shows_speculation(measurements: Iterable[tuple[str, float]]) -> bool:
    return any(value and _DRAFT_FIGURE.search(name) for name, value in measurements)


def in_sglangs_words(parameters: Mapping[str, Parameter]) -> bool:
    engines = (str(parameters.get(key)).lower() for key in ("backend", "engine", "framework"))
    return any(map(names_sglang_argument, parameters)) or any(engine.startswith("sglang") for engine in engines)


def _named_part(source: Source) -> str:
    return source.file.path.removeprefix(os.path.dirname(source.root.rstrip("/")))


def labels_at(source: Source, options: Options) -> list[tuple[Origin, Mapping[str, Parameter]]]:
    return [("label", labels_of(options.labels, source.file.path)), ("path", limits_in_path(_named_part(source)))]


def _add_labels(run: Run, source: Source, options: Options) -> None:
    """Add the settings that labels state, and then the path, where the result itself does not."""
    stated = run.summary.parameters
    of_file = {setting_name(key): value for key, value in stated.items() if value is not None}
    added, labelled = {}, set()
    for origin, values in labels_at(source, options):
        for key, value in values.items():
            if (name := setting_name(key)) in labelled:
                continue
            labelled.add(name)
            if name not in of_file:
                added[key], run.origins[key] = value, origin
            elif name != "repetition" and differ(value, of_file[name]):
                who, what = "a label" if origin == "label" else "the path", name.upper() if name[0] == "m" else name
                message = f"{who} gives {what} {value}, but the file says {of_file[name]}, which is used"
                run.warn("path_contradicts_file", message)
    if added:
        run.summary = run.summary.model_copy(update={"parameters": stated | added})
    words = [
        _named_part(source),
        *options.labels.patterns,
        *(c.source for c in (options.columns.columns if options.columns else ())),
    ]
    run.names_sglang = in_sglangs_words(run.summary.parameters) or any(map(names_sglang_argument, words))


def _add_requests(run: Run, result: ReadResult, options: Options) -> None:
    requests, slo = result.parsed.requests, options.slo
    if lengths := result.value.get("input_lens"):
        run.input_lens_sha256 = digest(lengths)
    if requests is not None and "start_times" in result.value:
        starts = requests["observed_started_ns"]
        run.starts_ns = tuple(starts.filter(starts > 0).sort().head(_STARTS_KEPT))  # 0 marks one that was never sent
    if slo and slo.limits():
        rows = None if requests is None else slo_counts.measured_in_ms(requests, slo).select(slo_counts.counts(slo))
        set_goodput(run, {} if rows is None else rows.collect().row(0, named=True))
    if options.keep == "everything":
        run.requests, run.measurements = requests, result.parsed.measurements
    elif options.keep == "successes":
        completed = run.summary.completed
        run.requests = (
            _lengths_alone(result.value, completed) if requests is None else successes_of(requests, completed)
        )


def successes_of(requests: pl.DataFrame, completed: int | None) -> pl.DataFrame | None:
    """Return the measured successes, unless they are only a sample of the `completed` requests."""
    successes = requests.filter("success", pl.col("phase").ne_missing("warmup"))
    return successes.select(SUCCESS_COLUMNS) if successes.height >= (completed or 1) else None


def _lengths_alone(value: Mapping[str, Any], completed: int | None) -> pl.DataFrame | None:
    """Read a vLLM result that was cut down to its lengths. It cannot mark failures, so it must have none."""
    lengths = {"input_tokens": value.get("input_lens"), "output_tokens": value.get("output_lens")}
    if any(not isinstance(column, list) or not column or len(column) != completed for column in lengths.values()):
        return None
    unknown = dict.fromkeys(("observed_started_ns", *LATENCY_COLUMNS.values()), pl.lit(None, pl.Int64))
    return pl.DataFrame(lengths).cast(pl.Int64).with_columns(**unknown, success=True, phase=pl.lit("profiling"))
