"""AIPerf runs from their requests. A frame may hold many exports, which its `export` column numbers in rising order."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from inferaudit.results.checks import review
from inferaudit.results.content import TIMINGS, content_id, export_id, row_hashes
from inferaudit.results.formats.aiperf.summary import add_measurements, latency_measurement, measurements
from inferaudit.results.parsed import LATENCY_COLUMNS, Measurement, Parsed, Summary
from inferaudit.runtime.text.dates import run_date
from inferaudit.stats.arithmetic import ceil_div
from inferaudit.stats.percentiles import percentiles
from inferaudit.store.copies import Content

_FOR_FIGURES = (
    *("success", "good", "input_tokens", "output_tokens", "ttft_ns", "tpot_ns", "latency_ns"),
    *("observed_started_ns", "ended_ns"),
)
_FOR_COPIES = ("phase", "provider_request_id", "source_request_id", "scheduled_ns")
COLUMNS = ("export", "row", *_FOR_FIGURES, *_FOR_COPIES)
_NO_VALUES = np.empty(0, np.int64)


@dataclass(frozen=True)
class ExportTotals:
    """What the measured requests of one export add up to."""

    run: Summary
    observed: review.RequestTotals
    e2e_p95_ms: float | None
    """By nearest rank."""
    timings: int
    """The sum of the hashes of the requests' times. `content.export_id` takes it, and `has_start_times`."""
    has_start_times: bool
    first_start_ns: int | None
    latencies: list[Measurement]


def without_copies(requests: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, list[int]]]:
    """Return the measured requests without duplicates, and each export's lines that repeat an earlier record.

    A copy has the same x_request_id or, without one, the same values. `requests` has COLUMNS.
    """
    request_id = pl.col("provider_request_id")
    has_id = request_id.fill_null("") != ""
    is_first = request_id.is_first_distinct().over("export")
    if not requests.select(has_id.all()).item():
        # Records with neither a time nor a number may be equal by chance.
        is_marked = pl.any_horizontal(pl.col("observed_started_ns", "scheduled_ns", "source_request_id").is_not_null())
        values = pl.struct("export", *_FOR_FIGURES, *_FOR_COPIES)
        is_first = pl.when(has_id).then(is_first).otherwise(values.is_first_distinct() | ~is_marked)
    first = requests.select(is_first).to_series()
    copies = requests.select("export", "row").filter(~first).group_by("export").agg("row")
    return requests.filter(first, phase="profiling"), dict(copies.rows())


def measure(requests: pl.DataFrame, exports: list[int]) -> dict[int, ExportTotals]:
    """Total each export's requests, which come from `without_copies`. An export with none gets zero counts."""
    success = pl.col("success")
    totals = requests.group_by("export").agg(
        first_start_ns=pl.col("observed_started_ns").min(),
        requests=pl.len(),
        completed=success.sum(),
        empty=(success & (pl.col("output_tokens") == 0)).sum(),
        good=(success & pl.col("good")).sum(),
        judged=(success & pl.col("good").is_not_null()).sum(),
        started=pl.col("observed_started_ns").count(),
        span_ns=pl.col("ended_ns").max() - pl.col("observed_started_ns").min(),
        **{
            name: pl.when(~(success & pl.col(name).is_null()).any()).then((pl.col(name) * success).sum())
            for name in ("input_tokens", "output_tokens")
        },
    )
    by_export = defaultdict(
        lambda: dict.fromkeys(totals.columns, 0), totals.rows_by_key("export", named=True, unique=True)
    )
    latencies = {
        latency: _by_export(requests.select("export", value=pl.when(success).then(column)).drop_nulls())
        for latency, column in LATENCY_COLUMNS.items()
    }
    hashes = _by_export(requests.select("export", value=row_hashes(requests.select(TIMINGS))))
    return {
        export: _measured(
            by_export[export],
            {latency: values.get(export, _NO_VALUES) for latency, values in latencies.items()},
            int(hashes.get(export, _NO_VALUES).sum()),
        )
        for export in exports
    }


def _by_export(rows: pl.DataFrame) -> dict[int, NDArray[Any]]:
    exports, starts = np.unique(rows["export"].to_numpy(), return_index=True)
    return dict(zip(exports.tolist(), np.split(rows["value"].to_numpy(), starts)[1:], strict=True))


def _measured(total: dict[str, Any], latencies: dict[str, NDArray[Any]], timings: int) -> ExportTotals:
    duration_s = total["span_ns"] / 1e9 if (total["span_ns"] or 0) > 0 else None

    def rate(count: int | None) -> float | None:
        return None if count is None or duration_s is None else count / duration_s

    ranks = {latency: percentiles(values) for latency, values in latencies.items()}
    run = Summary(
        format="aiperf",
        requests=total["requests"],
        completed=total["completed"],
        input_tokens=total["input_tokens"],
        output_tokens=total["output_tokens"],
        duration_s=duration_s,
        request_throughput=rate(total["completed"]),
        output_throughput=rate(total["output_tokens"]),
        goodput=rate(total["good"]) if total["judged"] else None,
        ttft_p50_ms=ttft.p50 / 1e6 if (ttft := ranks["ttft"]) else None,
    )
    ordered = np.sort(latencies["e2e"])
    p95_ms = int(ordered[ceil_div(95 * len(ordered), 100) - 1]) / 1e6 if len(ordered) else None
    observed = review.RequestTotals(total["requests"], total["completed"], total["empty"], ranks)
    statistics = [
        latency_measurement(latency, stat, float(ns) / 1e6)
        for latency, values in latencies.items()
        if (of_latency := ranks[latency])
        for stat, ns in ({"avg": values.mean(), "std": values.std()} | vars(of_latency)).items()
    ]
    return ExportTotals(run, observed, p95_ms, timings, total["started"] > 0, total["first_start_ns"], statistics)


def export_run(
    stated: Parsed | None, measured: ExportTotals | None, copied_lines: list[int] | None
) -> tuple[Parsed, Content]:
    """Return an export's run and its content, from its summary, its measured requests, or both."""
    content = Content((content_id(stated),) if stated else ())
    if measured is None:
        assert stated, "an export has a summary or records"
        return stated, content
    parsed = _summarise(measured, stated, copied_lines)
    return parsed, Content((export_id(parsed, measured.timings, measured.has_start_times),), covers=content.ids)


def _summarise(measured: ExportTotals, stated: Parsed | None, copied_lines: list[int] | None) -> Parsed:
    """The run, from its measured requests and the producer's summary of them."""
    from_records, parsed = measured.run, stated or Parsed(Summary(format="aiperf"))
    parsed.stated = parsed.stated or parsed.run
    parsed.date = parsed.date or run_date(measured.first_start_ns)
    is_whole = measured.observed.requests >= (parsed.run.requests or 0)  # fewer are only a sample of the run
    if is_whole:
        # The producer's rates stand while its counts do: they know the phase's window, which the records do not.
        agreed = (parsed.run.requests, parsed.run.completed) == (from_records.requests, from_records.completed)
        totals = {"input_tokens", "output_tokens", "duration_s", "request_throughput", "output_throughput", "goodput"}
        taken = {
            name: getattr(from_records, name) for name in totals if not agreed or getattr(parsed.run, name) is None
        }
        parsed.run = parsed.run.model_copy(update=taken)
    review.reconcile_observed(parsed, measured.observed, is_whole)
    saved = [measurement for measurement in parsed.measurements if measurement.unit == "ms"]
    parsed.measurements = measurements(from_records, measured.e2e_p95_ms, "nearest_rank_percentile")
    if is_whole:
        add_measurements(parsed, measured.latencies)
    # A summary that all of the records contradict does not describe them.
    if not (is_whole and "summary_mismatch" in parsed.warnings):
        add_measurements(parsed, saved)
    if copied_lines:
        parsed.warnings["duplicate_record"] = (
            f"records that repeat an earlier one are left out: {len(copied_lines):,}, "
            f"the first on line {copied_lines[0]}"
        )
    return parsed
