"""Second stage, one task per run: binding, phases, coverage, mechanism and state of its window."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.regime.gates import Gates, phase_key
from inferaudit.regime.report import Binding, Checks, Coverage, Mechanism, Prefill, Prefix, State
from inferaudit.regime.scan import Origin, ScannedStream, Window
from inferaudit.runtime.tasks import Task, keyed_task
from inferaudit.stats import Distribution, distribution
from inferaudit.steps.records import CHUNKS, Limits

Place = tuple[str, int]
SUBMIT, COMPLETE = pl.col("submit"), pl.col("complete")


@dataclass
class Telemetry:
    binding: Binding
    phases: dict[str, Binding | None]
    coverage: Coverage
    mechanism: Mechanism
    state: State
    places: dict[str, Place]
    """The step at which each gap of the coverage is found."""
    findings: Findings

    def figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("binding", "phases", "coverage", "mechanism", "state")}


def window_task(
    label: str, ranks: Sequence[ScannedStream], window: Window, gates: Gates, overlapping: bool
) -> Task[Telemetry | None]:
    """`ranks` are the streams of one server. `overlapping` says that steps may run at the same time."""
    parts = [part for stream in ranks for part in stream.parts[window]]
    sums: Counter[str] = Counter()
    for stream in ranks:
        sums.update(stream.sums[window])
    limits = ranks[0].plan.limits if ranks else None
    arguments = [origin for _, origin in parts], window, limits, dict(sums), gates.phase_fractions, overlapping
    return keyed_task(label, summarise_window, [held for held, _ in parts], *arguments)


def summarise_window(
    tables: list[pa.Table],
    origins: list[Origin],
    window: Window,
    limits: Limits,
    sums: dict[str, int],
    fractions: list[float],
    overlapping: bool,
) -> Telemetry | None:
    if not tables:
        return None
    paths = list(dict.fromkeys(origin.path for origin in origins))
    ranks = [
        pl.concat(
            pl.DataFrame(table).lazy().with_columns(pl.col("line") + origin.line_offset)
            for table, origin in zip(tables, origins, strict=True)
            if origin.path == path
        ).with_columns(
            rank=pl.lit(rank, pl.UInt16),
            submit_gap=SUBMIT.diff(),
            uncovered=SUBMIT - COMPLETE.shift(),
            held_for=SUBMIT.shift(-1, fill_value=window.stop_ns()) - SUBMIT,
        )
        for rank, path in enumerate(paths)
    ]
    steps = pl.concat(ranks).collect()

    def place(row: pl.Expr) -> Place:
        rank, line = steps.select(pl.col("rank", "line").get(row.fill_null(0))).row(0)
        return paths[rank], line

    findings = Findings()
    places = {
        "start_gap_s": place(SUBMIT.arg_min()),
        "end_gap_s": place(SUBMIT.arg_max()),
        "max_uncovered_gap_s": place(pl.col("uncovered").arg_max()),
    }
    phases = {phase_key(f): _binding(steps.lazy().filter(window.stop_ns(f) >= SUBMIT), limits) for f in fractions}
    for key in (key for key, phase in phases.items() if phase is None):
        findings.error("empty_phase", f"phase {key} ends before its run's first step", *places["start_gap_s"])

    mechanism = _mechanism(steps, sums, overlapping)
    for invariant, suspects, message in (
        ("chunk_tokens_match_prefill_tokens", "chunks_differ", "chunked_prefill.tokens differs from prefill_tokens"),
        ("prefix_hits_bounded", "hits_exceed", "prefix.local.hits is above prefix.local.queries"),
    ):
        if not mechanism.sanity.invariants[invariant]:
            findings.error(invariant, f"{message}, here and in the window's sum", *place(pl.col(suspects).arg_max()))

    binding = _binding(steps.lazy(), limits)
    assert binding is not None
    state = _state(steps, sums, window, len(paths))
    return Telemetry(binding, phases, _coverage(steps, window), mechanism, state, places, findings)


def _sum(values: pl.Series) -> float:
    """The last digits of a float sum in polars vary with its chunks and threads, and so with how the job was run."""
    return float(values.drop_nulls().to_numpy().sum())


def _binding(steps: pl.LazyFrame, limits: Limits) -> Binding | None:
    queued, mns, mbbt = pl.col("queue") > 0, pl.col("hits_mns"), pl.col("hits_mbbt")
    causes = {
        "waiting": queued,
        "both": queued & mns & mbbt,
        "mns_exclusive": queued & mns & ~mbbt,
        "mbbt_exclusive": queued & mbbt & ~mns,
        "waiting_unresolved": queued & ~mns & ~mbbt,
    }
    summary = steps.select(
        *(cause.sum().alias(f"{name}_count") for name, cause in causes.items()),
        records=pl.len(),
        running_utilization_mean=pl.col("running").mean() / limits.mns,
        running_utilization_max=pl.col("running").max() / limits.mns,
        token_utilization_mean=pl.col("tokens").mean() / limits.mbbt,
        token_utilization_max=pl.col("tokens").max() / limits.mbbt,
        kv_usage_max=pl.col("kv_usage").max(),
        preemptions=pl.col("preemptions").cast(pl.Int64).sum(),
    )
    row = summary.collect().row(0, named=True)
    if not row["records"]:
        return None
    kv_usage = steps.select("kv_usage").drop_nulls().collect().to_series()
    row["kv_usage_mean"] = _sum(kv_usage) / len(kv_usage) if len(kv_usage) else None
    return Binding(**row, **{f"{name}_fraction": row[f"{name}_count"] / row["records"] for name in causes})


def _coverage(steps: pl.DataFrame, window: Window) -> Coverage:
    gaps_ns = steps.select(
        start_gap_s=SUBMIT.min() - window.start_ns,
        end_gap_s=window.stop_ns() - SUBMIT.max(),
        max_internal_submit_gap_s=pl.col("submit_gap").max().fill_null(0),
        max_uncovered_gap_s=pl.col("uncovered").max().fill_null(0).clip(lower_bound=0),
    )
    return Coverage(**{name: gap / 1e9 for name, gap in gaps_ns.row(0, named=True).items()})


def _in_ms(ns: pl.Series) -> Distribution | None:
    # polars divides a long chunk by a reciprocal and a short one exactly, so equal durations could come out distinct.
    return distribution(pl.Series(ns.to_numpy() / 1e6))


def _mechanism(steps: pl.DataFrame, sums: dict[str, int], overlapping: bool) -> Mechanism:
    overlap = (-pl.col("uncovered")).fill_null(0).clip(lower_bound=0)
    executed = (
        steps.lazy()
        .filter("executed")
        .select("prefill_tokens", ns=COMPLETE - SUBMIT, cost_ns=COMPLETE - SUBMIT - overlap)
        .collect()
    )
    prefill = executed.filter(pl.col("prefill_tokens") > 0)
    decode_only = executed.filter(pl.col("prefill_tokens") <= 0)
    queries, hits = sums["prefix.local.queries"], sums["prefix.local.hits"]
    invariants = {
        "nonnegative_counts": min(sums.values()) >= 0,
        "chunk_tokens_match_prefill_tokens": sums["chunked_prefill.tokens"] == sums["prefill_tokens"],
        "prefix_hits_bounded": hits <= queries,
    }
    return Mechanism(
        executed_steps=executed.height,
        prefill_steps=prefill.height,
        decode_only_steps=decode_only.height,
        step_duration_ms=_in_ms(executed["ns"]),
        prefill_step_duration_ms=_in_ms(prefill["ns"]),
        decode_only_step_duration_ms=_in_ms(decode_only["ns"]),
        step_cost_ms=_in_ms(executed["cost_ns"]) if overlapping else None,
        prefill=Prefill(
            requests=sums["prefill_requests"],
            tokens=sums["prefill_tokens"],
            requests_per_step=sums["prefill_requests"] / prefill.height if prefill.height else None,
            tokens_per_step=distribution(prefill["prefill_tokens"]),
            chunks={name: sums[f"chunked_prefill.{name}"] for name in CHUNKS},
        ),
        prefix=Prefix(queries=queries, hits=hits, hit_rate=hits / queries if queries else 0.0),
        sanity=Checks(invariants=invariants),
    )


def _state(steps: pl.DataFrame, sums: dict[str, int], window: Window, ranks: int) -> State:
    """Each step's reading holds until the next. Requests add up over ranks; KV use is their mean."""
    weighted = steps.select(pl.col("running", "queue", "kv_usage") * pl.col("held_for").cast(pl.Float64))
    running, waiting, kv_usage = (_sum(column) / (window.duration_s * 1e9) for column in weighted)
    return State(
        steps_per_s=steps.height / window.duration_s,
        prefill_tokens_per_s=sums["prefill_tokens"] / window.duration_s,
        decode_tokens_per_s=sums["decode_tokens"] / window.duration_s,
        running_mean=running,
        waiting_mean=waiting,
        kv_usage_mean=kv_usage / ranks,
    )
