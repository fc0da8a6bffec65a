"""Second stage, the binding, phases, coverage, mechanism and state of each run's window."""

from __future__ import annotations

import math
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
    ends = {phase_key(fraction): window.stop_ns(fraction) for fraction in fractions}
    binding, phases = _bindings(steps, ends, limits)
    for key in (key for key, phase in phases.items() if phase is None):
        findings.error("empty_phase", f"phase {key} ends before its run's first step", *places["start_gap_s"])

    mechanism = _mechanism(steps, sums, overlapping)
    for invariant, suspects, message in (
        ("chunk_tokens_match_prefill_tokens", "chunks_differ", "chunked_prefill.tokens differs from prefill_tokens"),
        ("prefix_hits_bounded", "hits_exceed", "prefix.local.hits is above prefix.local.queries"),
    ):
        if not mechanism.sanity.invariants[invariant]:
            findings.error(invariant, f"{message}, here and in the window's sum", *place(steps[suspects].argmax()))

    state = _state(steps, sums, window, len(paths))
    return Telemetry(binding, phases, _coverage(steps, window), mechanism, state, places, findings, sums)


def _steps(ranks: list[Columns], firsts: NDArray[np.intp], window: Window) -> Steps:
    """Adds what compares a step with its neighbours in its own rank."""
    steps = {name: np.concatenate([rank[name] for rank in ranks]) for name in ranks[0]} if ranks[1:] else dict(ranks[0])
    submit = steps["submit"]
    held_for, uncovered = np.empty_like(submit), np.empty_like(submit)
    held_for[:-1], uncovered[1:] = submit[1:] - submit[:-1], submit[1:] - steps["complete"][:-1]
    submit_gap = np.delete(held_for, firsts - 1) if ranks[1:] else held_for[:-1]
    held_for[firsts - 1] = window.stop_ns() - submit[firsts - 1]
    uncovered[firsts] = _NO_STEP_BEFORE
    return steps | {"held_for": held_for, "uncovered": uncovered, "submit_gap": submit_gap}


def _bindings(steps: Steps, ends_ns: dict[str, int], limits: Limits) -> tuple[Binding, dict[str, Binding | None]]:
    """Of the whole window, and of each phase. Phases that hold the same steps share one."""
    submit = steps["submit"]
    in_order = not (submit[1:] < submit[:-1]).any()
    by_count: dict[int, Binding | None] = {0: None, len(submit): (whole := _binding(steps, slice(None), limits))}
    phases = {}
    for key, end in ends_ns.items():
        chosen = submit <= end
        if (count := int(np.count_nonzero(chosen))) not in by_count:
            by_count[count] = _binding(steps, slice(count) if in_order else chosen, limits)  # a slice needs no copy
        phases[key] = by_count[count]
    return whole, phases


def _binding(steps: Steps, rows: slice | NDArray[np.bool_], limits: Limits) -> Binding:
    unresolved, mns, mbbt, both = np.bincount(steps["cause"][rows], minlength=5).tolist()[1:]
    running, tokens, kv_usage = steps["running"][rows], steps["tokens"][rows], steps["kv_usage"][rows]
    count, waiting = len(running), unresolved + mns + mbbt + both
    if math.isnan(kv_sum := kv_usage.sum()):
        kv_sum = (kv_usage := kv_usage[~np.isnan(kv_usage)]).sum()
    return Binding(
        records=count,
        waiting_count=waiting,
        waiting_fraction=waiting / count,
        both_count=both,
        both_fraction=both / count,
        mns_exclusive_count=mns,
        mns_exclusive_fraction=mns / count,
        mbbt_exclusive_count=mbbt,
        mbbt_exclusive_fraction=mbbt / count,
        waiting_unresolved_count=unresolved,
        waiting_unresolved_fraction=unresolved / count,
        running_utilization_mean=int(running.sum()) / count / limits.mns,
        running_utilization_max=int(running[running.argmax()]) / limits.mns,
        token_utilization_mean=int(tokens.sum()) / count / limits.mbbt,
        token_utilization_max=int(tokens[tokens.argmax()]) / limits.mbbt,
        kv_usage_mean=float(kv_sum) / len(kv_usage) if len(kv_usage) else None,
        kv_usage_max=float(kv_usage[kv_usage.argmax()]) if len(kv_usage) else None,
        preemptions=int(steps["preemptions"][rows].sum()),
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
        step_cost_ms=distribution((ns + _overlap(steps))[executed] / 1e6) if overlapping else None,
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


def _overlap(steps: Steps) -> NDArray[Any]:
    """How long before the end of the step before it each step was submitted, as a negative time."""
    return np.where(steps["uncovered"] == _NO_STEP_BEFORE, 0, np.minimum(steps["uncovered"], 0))


def _state(steps: Steps, sums: dict[str, int], window: Window, ranks: int) -> State:
    """Each step's reading holds until the next. Requests add up over ranks; KV use is their mean."""
    held_for = steps["held_for"].astype(float)
    readings = steps["running"], steps["queue"], np.where(np.isnan(steps["kv_usage"]), 0, steps["kv_usage"])
    running, waiting, kv_usage = (float((own * held_for).sum()) / (window.duration_s * 1e9) for own in readings)
    return State(
        steps_per_s=len(held_for) / window.duration_s,
        prefill_tokens_per_s=sums["prefill_tokens"] / window.duration_s,
        decode_tokens_per_s=sums["decode_tokens"] / window.duration_s,
        running_mean=running,
        waiting_mean=waiting,
        kv_usage_mean=kv_usage / ranks,
    )
