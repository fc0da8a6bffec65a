"""Second stage: compute the binding, phases, coverage, mechanism and state of each run's window."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import polars as pl
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.regime.gates import Gates, phase_key
from inferaudit.regime.report import Binding, Checks, Coverage, Mechanism, Prefill, Prefix, State
from inferaudit.regime.steps import window_queries as queries
from inferaudit.runs.streams.step_scan import ScannedStream, Window, by_stream, place_of
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import Task, keyed_task
from inferaudit.stats.percentiles import distribution
from inferaudit.telemetry.step_records import CHUNKS, StepLimits

Place = tuple[str, int]
RunWindows = Iterable[tuple[Sequence[ScannedStream], Window]]
Row = dict[str, Any]
_STEP_CHECKS = {
    "chunk_tokens_match_prefill_tokens": "chunked_prefill.tokens differs from prefill_tokens",
    "prefix_hits_bounded": "prefix.local.hits is above prefix.local.queries",
}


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
    sums: dict[str, int]
    """The columns of `step_queries.window_sums`, over all ranks."""

    def figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("binding", "phases", "coverage", "mechanism", "state")}


def summarise_windows(
    runner: Runner, runs: RunWindows, gates: Gates, overlapping: bool
) -> Iterator[tuple[int, Telemetry]]:
    """Yield the index and the telemetry of each run that has steps. A run is one server's streams and a window.

    `overlapping` says that steps may run at the same time.
    """
    planned = _plan_tasks(runs, gates, overlapping)
    with runner.stream("Summarising runs", [task for _, task in planned]) as results:
        for (indexes, _), telemetry in zip(planned, results, strict=True):
            yield from zip(indexes, telemetry, strict=True)


def _plan_tasks(runs: RunWindows, gates: Gates, overlapping: bool) -> list[tuple[Sequence[int], Task[list[Telemetry]]]]:
    """Return the tasks, each with the indexes of its runs."""
    together = defaultdict(list)
    for index, (ranks, window) in enumerate(runs):
        if parts := [rank.parts[window] for rank in ranks if window in rank.parts]:
            groups, numbers = zip(*parts, strict=True)
            together[groups].append((index, ranks[0].plan, (window, numbers)))
    planned: list[tuple[Sequence[int], Task[list[Telemetry]]]] = []
    for groups, members in together.items():
        indexes, (plan, *_), windows = zip(*members, strict=True)
        inputs = [part for group in groups for part in (group.steps, group.sums)]
        arguments = list(windows), plan.limits, gates.phase_fractions, overlapping
        task = keyed_task(plan.file.path, _summarise_group, inputs, *arguments)
        # Each window has a large result to hold, however few its steps, so a batch should take few of them.
        planned.append((indexes, replace(task, files=4 * len(windows))))
    return planned


def _summarise_group(
    tables: list[pa.Table],
    numbered: list[tuple[Window, tuple[int, ...]]],
    limits: StepLimits,
    fractions: list[float],
    overlapping: bool,
) -> list[Telemetry]:
    """Summarise the windows that share tables. `numbered` gives each window's number in each rank's stream."""
    streams, numbers_of = by_stream(tables), dict(numbered)
    windows = sorted(numbers_of, key=numbers_of.__getitem__)

    def stop_ns(fraction: float = 1.0) -> pl.Expr:
        return pl.lit(pl.Series([window.stop_ns(fraction) for window in windows])).gather(pl.col("window"))

    pooled, sums = _pool_ranks(list(streams.values()), [numbers_of[window] for window in windows], stop_ns())
    steps = pooled.lazy()
    whole = queries.by_window(
        steps, queries.BINDING, queries.COVERAGE, queries.PLACES, queries.MECHANISM, queries.STATE
    )
    prefixes = [fraction for fraction in fractions if fraction != 1]
    summed, figures, *of_prefixes = _collect(
        sums.group_by("window").sum(), whole, *(queries.phase(steps, stop_ns(part)) for part in prefixes)
    )
    phases = {1.0: figures} | dict(zip(prefixes, of_prefixes, strict=True))
    paths, summarised, first_row = list(streams), {}, 0
    rank_of, line_of = pooled["rank"], pooled["line"]
    for n, window in enumerate(windows):
        rows = {name: first_row + (figures[n][name] or 0) for name in queries.PLACES}
        first_row += figures[n]["records"]
        places = {name: place_of(paths[rank_of[row]], line_of[row]) for name, row in rows.items()}
        broken_at = {invariant: places.pop(invariant) for invariant in _STEP_CHECKS}
        telemetry = summarised[window] = Telemetry(
            binding=_binding(figures[n], limits),
            phases={phase_key(f): _binding(phases[f][n], limits) if n in phases[f] else None for f in fractions},
            coverage=_coverage(figures[n], window),
            mechanism=_mechanism(figures[n], summed[n], overlapping),
            state=_state(figures[n], summed[n], window.duration_s, len(streams)),
            places=places,
            findings=Findings(),
            sums=summed[n],
        )
        _check(telemetry, broken_at)
    return [summarised[window] for window, _ in numbered]


def _pool_ranks(
    streams: list[list[pa.Table]], window_numbers: list[tuple[int, ...]], stop_ns: pl.Expr
) -> tuple[pl.DataFrame, pl.LazyFrame]:
    """Return the steps of all ranks, sorted by window, and their sums. Each window has a number in each stream."""
    steps, sums = [], []
    for rank, tables in enumerate(streams):
        numbers = [by_rank[rank] for by_rank in window_numbers]
        kept = _renumbered([table for table in tables if "line" in table.column_names], numbers)
        steps.append(queries.with_neighbours(kept.with_columns(rank=rank), stop_ns))
        sums.append(_renumbered([table for table in tables if "line" not in table.column_names], numbers))
    return _sorted(pl.concat(steps).collect(engine="in-memory")), pl.concat(sums)


def _renumbered(tables: list[pa.Table], numbers: list[int]) -> pl.LazyFrame:
    """Keep one rank's rows for these windows. `window` becomes an index into `numbers`, the same in every rank."""
    rows = pl.DataFrame(pa.concat_tables(tables))
    row_numbers, index = rows["window"], {number: n for n, number in enumerate(numbers)}
    least, most = cast(int, row_numbers.min()), cast(int, row_numbers.max())
    indexes = pl.Series("window", [index.get(number) for number in range(least, most + 1)], pl.UInt32)
    rows.replace_column(rows.get_column_index("window"), indexes.gather(row_numbers - least))
    return _sorted(rows.drop_nulls("window") if indexes.has_nulls() else rows).lazy()


def _sorted(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by window into one chunk. Otherwise the last digits of a float sum would depend on the shard size."""
    return (rows if rows["window"].is_sorted() else rows.sort("window", maintain_order=True)).rechunk()


def _collect(*frames: pl.LazyFrame) -> list[dict[int, Row]]:
    """Run the queries, and return the rows of each by window. A list becomes an array."""
    results = []
    for frame in pl.collect_all(frames, engine="in-memory"):
        windows = frame.drop_in_place("window")
        columns = (
            [values.to_numpy() for values in column] if column.dtype == pl.List else column.to_list()
            for column in frame
        )
        names, rows = frame.columns, zip(*columns, strict=True)
        results.append({n: dict(zip(names, row, strict=True)) for n, row in zip(windows, rows, strict=True)})
    return results


def _check(telemetry: Telemetry, broken_at: dict[str, Place]) -> None:
    for key in (key for key, phase in telemetry.phases.items() if phase is None):
        message = f"phase {key} ends before its run's first step"
        telemetry.findings.error("empty_phase", message, *telemetry.places["start_gap_s"])
    for invariant, message in _STEP_CHECKS.items():
        if not telemetry.mechanism.sanity.invariants[invariant]:
            telemetry.findings.error(invariant, f"{message}, here and in the window's sum", *broken_at[invariant])


def _binding(figures: Row, limits: StepLimits) -> Binding:
    return Binding(
        **{name: figures[name] for name in ("records", "kv_usage_mean", "kv_usage_max", "preemptions")},
        **{f"{name}_count": figures[name] for name in queries.CAUSES},
        **{f"{name}_fraction": figures[name] / figures["records"] for name in queries.CAUSES},
        running_utilization_mean=figures["running_mean"] / limits.mns,
        running_utilization_max=figures["running_max"] / limits.mns,
        token_utilization_mean=figures["tokens_mean"] / limits.mbbt,
        token_utilization_max=figures["tokens_max"] / limits.mbbt,
    )


def _coverage(figures: Row, window: Window) -> Coverage:
    return Coverage(
        start_gap_s=(figures["first_submit"] - window.start_ns) / 1e9,
        end_gap_s=(window.stop_ns() - figures["last_submit"]) / 1e9,
        max_internal_submit_gap_s=(figures["submit_gap"] or 0) / 1e9,
        max_uncovered_gap_s=max(figures["uncovered"] or 0, 0) / 1e9,
    )


def _mechanism(figures: Row, sums: dict[str, int], overlapping: bool) -> Mechanism:
    executed_steps, prefill_steps = len(figures["step_ms"]), len(figures["prefill_step_ms"])
    lookups, hits = sums["prefix.local.queries"], sums["prefix.local.hits"]
    invariants = {
        "nonnegative_counts": min(sums.values()) >= 0,
        "chunk_tokens_match_prefill_tokens": sums["chunked_prefill.tokens"] == sums["prefill_tokens"],
        "prefix_hits_bounded": hits <= lookups,
    }
    return Mechanism(
        executed_steps=executed_steps,
        prefill_steps=prefill_steps,
        decode_only_steps=executed_steps - prefill_steps,
        step_duration_ms=distribution(figures["step_ms"]),
        prefill_step_duration_ms=distribution(figures["prefill_step_ms"]),
        decode_only_step_duration_ms=distribution(figures["decode_only_step_ms"]),
        step_cost_ms=distribution(figures["step_cost_ms"]) if overlapping else None,
        prefill=Prefill(
            requests=sums["prefill_requests"],
            tokens=sums["prefill_tokens"],
            requests_per_step=sums["prefill_requests"] / prefill_steps if prefill_steps else None,
            tokens_per_step=distribution(figures["prefill_tokens"]),
            chunks={name: sums[f"chunked_prefill.{name}"] for name in CHUNKS},
        ),
        prefix=Prefix(queries=lookups, hits=hits, hit_rate=hits / lookups if lookups else 0.0),
        sanity=Checks(invariants=invariants),
    )


def _state(figures: Row, sums: dict[str, int], seconds: float, ranks: int) -> State:
    """Return means over time. Requests add up over ranks; KV use is their mean."""
    return State(
        steps_per_s=figures["records"] / seconds,
        prefill_tokens_per_s=sums["prefill_tokens"] / seconds,
        decode_tokens_per_s=sums["decode_tokens"] / seconds,
        running_mean=figures["running_ns"] / (seconds * 1e9),
        waiting_mean=figures["queue_ns"] / (seconds * 1e9),
        kv_usage_mean=figures["kv_usage_ns"] / (seconds * 1e9) / ranks,
    )
