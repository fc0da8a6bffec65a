"""Second stage, the binding, phases, coverage, mechanism and state of each run's window."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferaudit.findings import Findings
from inferaudit.regime.gates import Gates, phase_key
from inferaudit.regime.report import Binding, Checks, Coverage, Mechanism, Prefill, Prefix, State
from inferaudit.regime.scan import Columns, ScannedStream, Window, WindowGroup, by_stream
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.stats import distribution
from inferaudit.telemetry.step_records import CHUNKS, Limits

Place = tuple[str, int]
Steps = dict[str, NDArray[Any]]
"""The columns of `scan._KEPT`, one rank after another. A `kv_usage` that is not known is NaN."""
_NO_STEP_BEFORE = np.iinfo(np.int64).min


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
    """The columns of `scan._SUMMED`, over all ranks."""

    def figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("binding", "phases", "coverage", "mechanism", "state")}


def summarise_windows(
    runner: Runner, runs: Sequence[tuple[Sequence[ScannedStream], Window]], gates: Gates, overlapping: bool
) -> Iterator[tuple[int, Telemetry]]:
    """Yield the index and the telemetry of each run that has steps. A run is one server's streams and a window.

    `overlapping` says that steps may run at the same time.
    """
    together: dict[tuple[WindowGroup, ...], list[int]] = defaultdict(list)
    for index, (ranks, window) in enumerate(runs):
        if groups := tuple(rank.parts[window][0] for rank in ranks if window in rank.parts):
            together[groups].append(index)
    tasks = []
    for groups, indexes in together.items():
        own, plan = [runs[index] for index in indexes], runs[indexes[0]][0][0].plan
        windows = [(w, tuple(rank.parts[w][1] for rank in ranks if w in rank.parts)) for ranks, w in own]
        parts = [part for group in groups for part in (group.steps, group.sums)]
        arguments = windows, plan.limits, gates.phase_fractions, overlapping
        tasks.append(keyed_task(plan.file.path, _summarise_group, parts, *arguments))
    with runner.stream("Summarising runs", tasks) as results:
        for indexes, telemetry in zip(together.values(), results, strict=True):
            yield from zip(indexes, telemetry, strict=True)


def _summarise_group(
    tables: list[pa.Table],
    windows: list[tuple[Window, tuple[int, ...]]],
    limits: Limits,
    fractions: list[float],
    overlapping: bool,
) -> list[Telemetry]:
    """Each window comes with its number in each rank."""
    streams = by_stream(tables)
    steps = [_by_window([table for table in own if "line" in table.column_names]) for own in streams.values()]
    sums = [_sums([table for table in own if "line" not in table.column_names]) for own in streams.values()]
    summarised = []
    for window, numbers in windows:
        ranks = {path: own[number] for path, own, number in zip(streams, steps, numbers, strict=True)}
        total = _added([row for own, number in zip(sums, numbers, strict=True) for row in own[number]])
        summarised.append(_summarise_window(ranks, total, window, limits, fractions, overlapping))
    return summarised


def _by_window(tables: list[pa.Table]) -> dict[int, Columns]:
    whole = pa.concat_tables(tables)
    columns = {name: whole[name].to_numpy() for name in whole.column_names}
    window = columns.pop("window")
    if (window[1:] < window[:-1]).any():  # windows that overlap, or steps out of order
        order = window.argsort(kind="stable")
        window, columns = window[order], {name: values[order] for name, values in columns.items()}
    bounds = [0, *(np.flatnonzero(np.diff(window)) + 1).tolist(), len(window)]
    return {int(window[a]): {name: values[a:b] for name, values in columns.items()} for a, b in pairwise(bounds)}


def _sums(tables: list[pa.Table]) -> dict[int, list[dict[str, int]]]:
    by_window = defaultdict(list)
    for row in pa.concat_tables(tables).to_pylist():
        by_window[row.pop("window")].append(row)
    return by_window


def _added(rows: list[dict[str, int]]) -> dict[str, int]:
    return rows[0] if len(rows) == 1 else {name: sum(row[name] for row in rows) for name in rows[0]}


def _summarise_window(
    ranks: dict[str, Columns],
    sums: dict[str, int],
    window: Window,
    limits: Limits,
    fractions: list[float],
    overlapping: bool,
) -> Telemetry:
    paths, first_rows = list(ranks), [0, *accumulate(len(rank["line"]) for rank in ranks.values())]
    steps = _steps(list(ranks.values()), np.array(first_rows[:-1]), window)

    def place(row: np.intp) -> Place:
        return paths[bisect_right(first_rows, int(row)) - 1], int(steps["line"][row])

    findings = Findings()
    places = {
        "start_gap_s": place(steps["submit"].argmin()),
        "end_gap_s": place(steps["submit"].argmax()),
        "max_uncovered_gap_s": place(steps["uncovered"].argmax()),
    }
    phases = {phase_key(f): _binding(steps, steps["submit"] <= window.stop_ns(f), limits) for f in fractions}
    for key in (key for key, phase in phases.items() if phase is None):
        findings.error("empty_phase", f"phase {key} ends before its run's first step", *places["start_gap_s"])

    mechanism = _mechanism(steps, sums, overlapping)
    for invariant, suspects, message in (
        ("chunk_tokens_match_prefill_tokens", "chunks_differ", "chunked_prefill.tokens differs from prefill_tokens"),
        ("prefix_hits_bounded", "hits_exceed", "prefix.local.hits is above prefix.local.queries"),
    ):
        if not mechanism.sanity.invariants[invariant]:
            findings.error(invariant, f"{message}, here and in the window's sum", *place(steps[suspects].argmax()))

    binding = _binding(steps, np.ones(first_rows[-1], bool), limits)
    assert binding is not None
    state = _state(steps, sums, window, len(paths))
    return Telemetry(binding, phases, _coverage(steps, window), mechanism, state, places, findings, sums)


def _steps(ranks: list[Columns], firsts: NDArray[np.intp], window: Window) -> Steps:
    """Adds what compares a step with its neighbours in its own rank."""
    steps = {name: np.concatenate([rank[name] for rank in ranks]) for name in ranks[0]} if ranks[1:] else dict(ranks[0])
    submit = steps["submit"]
    gaps = np.roll(submit, -1) - submit
    steps["held_for"], steps["uncovered"] = gaps.copy(), submit - np.roll(steps["complete"], 1)
    steps["held_for"][firsts - 1] = window.stop_ns() - submit[firsts - 1]
    steps["uncovered"][firsts] = _NO_STEP_BEFORE
    return steps | {"submit_gap": np.delete(gaps, firsts - 1)}


def _binding(steps: Steps, chosen: NDArray[np.bool_], limits: Limits) -> Binding | None:
    if not (count := int(np.count_nonzero(chosen))):
        return None
    rows = slice(count) if chosen[:count].all() else chosen  # with one rank, a phase needs no copy
    queued, mns, mbbt = steps["queue"][rows] > 0, steps["hits_mns"][rows], steps["hits_mbbt"][rows]
    causes = {
        "waiting": queued,
        "both": queued & mns & mbbt,
        "mns_exclusive": queued & mns & ~mbbt,
        "mbbt_exclusive": queued & mbbt & ~mns,
        "waiting_unresolved": queued & ~mns & ~mbbt,
    }
    figures: dict[str, Any] = {}
    for name, cause in causes.items():
        found = int(np.count_nonzero(cause))
        figures |= {f"{name}_count": found, f"{name}_fraction": found / count}
    running, tokens, kv_usage = (steps[name][rows] for name in ("running", "tokens", "kv_usage"))
    kv_usage = kv_usage[~np.isnan(kv_usage)]
    return Binding(
        **figures,
        records=count,
        running_utilization_mean=running.mean() / limits.mns,
        running_utilization_max=running.max() / limits.mns,
        token_utilization_mean=tokens.mean() / limits.mbbt,
        token_utilization_max=tokens.max() / limits.mbbt,
        kv_usage_mean=kv_usage.mean() if len(kv_usage) else None,
        kv_usage_max=kv_usage.max() if len(kv_usage) else None,
        preemptions=int(steps["preemptions"][rows].sum(dtype=np.int64)),
    )


def _coverage(steps: Steps, window: Window) -> Coverage:
    gaps_ns = {
        "start_gap_s": int(steps["submit"].min()) - window.start_ns,
        "end_gap_s": window.stop_ns() - int(steps["submit"].max()),
        "max_internal_submit_gap_s": steps["submit_gap"].max() if len(steps["submit_gap"]) else 0,
        "max_uncovered_gap_s": steps["uncovered"].max(initial=0),
    }
    return Coverage(**{name: int(gap) / 1e9 for name, gap in gaps_ns.items()})


def _mechanism(steps: Steps, sums: dict[str, int], overlapping: bool) -> Mechanism:
    executed, ns = steps["executed"], steps["complete"] - steps["submit"]
    prefill = executed & (steps["prefill_tokens"] > 0)
    executed_steps, prefill_steps = int(np.count_nonzero(executed)), int(np.count_nonzero(prefill))
    overlap = np.where(steps["uncovered"] == _NO_STEP_BEFORE, 0, np.minimum(steps["uncovered"], 0))
    queries, hits = sums["prefix.local.queries"], sums["prefix.local.hits"]
    invariants = {
        "nonnegative_counts": min(sums.values()) >= 0,
        "chunk_tokens_match_prefill_tokens": sums["chunked_prefill.tokens"] == sums["prefill_tokens"],
        "prefix_hits_bounded": hits <= queries,
    }
    return Mechanism(
        executed_steps=executed_steps,
        prefill_steps=prefill_steps,
        decode_only_steps=executed_steps - prefill_steps,
        step_duration_ms=distribution(ns[executed] / 1e6),
        prefill_step_duration_ms=distribution(ns[prefill] / 1e6),
        decode_only_step_duration_ms=distribution(ns[executed & ~prefill] / 1e6),
        step_cost_ms=distribution((ns + overlap)[executed] / 1e6) if overlapping else None,
        prefill=Prefill(
            requests=sums["prefill_requests"],
            tokens=sums["prefill_tokens"],
            requests_per_step=sums["prefill_requests"] / prefill_steps if prefill_steps else None,
            tokens_per_step=distribution(steps["prefill_tokens"][prefill]),
            chunks={name: sums[f"chunked_prefill.{name}"] for name in CHUNKS},
        ),
        prefix=Prefix(queries=queries, hits=hits, hit_rate=hits / queries if queries else 0.0),
        sanity=Checks(invariants=invariants),
    )


def _state(steps: Steps, sums: dict[str, int], window: Window, ranks: int) -> State:
    """Each step's reading holds until the next. Requests add up over ranks; KV use is their mean."""
    held_for = steps["held_for"].astype(float)
    running, waiting, kv_usage = (
        np.nansum(steps[name] * held_for) / (window.duration_s * 1e9) for name in ("running", "queue", "kv_usage")
    )
    return State(
        steps_per_s=len(held_for) / window.duration_s,
        prefill_tokens_per_s=sums["prefill_tokens"] / window.duration_s,
        decode_tokens_per_s=sums["decode_tokens"] / window.duration_s,
        running_mean=running,
        waiting_mean=waiting,
        kv_usage_mean=kv_usage / ranks,
    )
