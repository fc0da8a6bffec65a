"""Turn vLLM's speculation counters and SGLang's gauge into periods."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from inferaudit.findings import Findings
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.telemetry.metrics.engines import EngineSeries, by_engine
from inferaudit.telemetry.metrics.read import MetricsFile, inputs_of, read_metrics
from inferaudit.telemetry.metrics.series import TimeSeries
from inferaudit.telemetry.rollups import Array
from inferaudit.telemetry.speculation import periods as p
from inferaudit.telemetry.speculation.periods import Periods, SpeculationInput


def read_speculation_metrics(runner: Runner, files: Mapping[File, MetricsFile]) -> list[SpeculationInput]:
    # Counters are cumulative, so scrapes from before and after a run must be one input.
    grouped = {
        file: replace(kind, group=tuple(re.sub("before|after|start|end", "0", part) for part in kind.group))
        for file, kind in files.items()
    }
    inputs = []
    for read in chain.from_iterable(read_metrics(runner, [(members, ()) for members in inputs_of(grouped)], _engines)):
        engines, findings = read.result
        findings.merge(read.findings)
        inputs.append(
            SpeculationInput(
                read.paths, engines, findings, int(sum(engine.sums[:, p.READINGS].sum() for engine in engines))
            )
        )
    return inputs


def _engines(path: str, series: list[TimeSeries]) -> tuple[list[Periods], Findings]:
    engines, findings = [], Findings()
    for engine in by_engine(series, ("rounds", "accept_length")):
        periods = (
            _from_counters(path, engine, findings) if engine.engine == "vllm" else _from_gauge(path, engine, findings)
        )
        if periods and len(periods.sums):
            engines.append(p.joined(periods, p.MAX_PERIODS))
    return engines, findings


def _aligned(main: list[TimeSeries], others: list[list[TimeSeries]]) -> tuple[Array, Array, Array]:
    """Return the times, the lines and a column for each metric, at the main one's samples. NaN is no sample."""
    timed = not any(np.isnan(series.times).any() for series in main)

    def samples(parts: list[TimeSeries]) -> Array:
        rows = [np.empty((0, 3))]
        for series in parts:
            places = series.times if timed else np.arange(len(series.values))
            rows.append(np.column_stack(np.broadcast_arrays(places, series.values, series.lines)))
        known = (every := np.vstack(rows))[np.isfinite(every).all(axis=1)]
        return np.asarray(known[np.unique(known[:, 0], return_index=True)[1]])

    places, values, lines = samples(main).T
    columns, reach = [values], np.median(np.diff(places)) / 2 if len(places) > 1 else math.inf
    for other in map(samples, others):
        if not len(other):
            columns.append(np.full(len(places), math.nan))
            continue
        nearest = other[((other[1:, 0] + other[:-1, 0]) / 2).searchsorted(places)]
        columns.append(np.where(np.abs(nearest[:, 0] - places) <= reach, nearest[:, 1], math.nan))
    return places if timed else np.full(len(places), math.nan), lines, np.column_stack(columns)


def _from_counters(path: str, engine: EngineSeries, findings: Findings) -> Periods | None:
    """Use the growth between scrapes. Without any, use the totals since the server started."""
    by_position, positions = engine.series.get("accepted_by_position", []), list[list[TimeSeries]]()
    while len(positions) < p.MAX_POSITIONS and (
        at_position := [series for series in by_position if series.labels.get("position") == str(len(positions))]
    ):
        positions.append(at_position)
    accepted, drafted = engine.series.get("accepted", []), engine.series.get("drafted", [])
    if not accepted and not positions:
        return None
    times, lines, counts = _aligned(engine.series["rounds"], [accepted, drafted, [], *positions])
    if not accepted:
        counts[:, p.ACCEPTED] = counts[:, p.POSITIONS :].sum(axis=1)
    whole = ~np.isnan(counts[:, p.ACCEPTED] + counts[:, p.POSITIONS :].sum(axis=1))
    times, lines, counts = times[whole], lines[whole], counts[whole]

    growth = np.diff(counts, axis=0)
    restarted = (growth[:, p.ROUNDS] < 0) | (growth[:, p.ACCEPTED] < 0)
    if restarted.sum() > max(2, len(growth) / 4):
        message = "the count of drafts falls too often to be a counter. Export the counters themselves, without rate()"
        findings.error("not_a_counter", message, path)
        return None
    growth[restarted] = counts[1:][restarted]
    if (busy := growth[:, p.ROUNDS] > 0).any():
        # Counters are not read at one instant, so tokens may show a scrape before their round.
        starts = np.append(0, np.flatnonzero(busy)[:-1] + 1)
        times, lines, sums = times[1:][busy], lines[1:][busy], np.add.reduceat(growth, starts)
    else:
        last = np.flatnonzero(counts[:, p.ROUNDS] > 0)[-1:]
        times, lines, sums = times[last], lines[last], counts[last]
    sums[:, p.READINGS] = 1

    total = sums.sum(axis=0)
    drafts_are_longer = total[p.DRAFTED] > 1.02 * len(positions) * total[p.ROUNDS]
    if positions and drafts_are_longer and total[p.POSITIONS :].sum() < total[p.ACCEPTED]:
        findings.warn("positions_missing", "the later draft positions are missing, so none is used", path)
        sums, total = sums[:, : p.POSITIONS], total[: p.POSITIONS]
    if problem := _contradiction(total):
        findings.error("contradictory_counters", problem, path, int(lines[-1]) or None)
    return Periods(path, p.engine_name(engine.worker, engine.rank), times, lines, sums, "vllm")


def _contradiction(total: Array) -> str | None:
    """Allow 2% for counters that were read a moment apart."""
    if total[p.ACCEPTED] > 1.02 * total[p.DRAFTED]:
        return "more tokens are accepted than drafted"
    if not len(survivors := total[p.POSITIONS :]):
        return None
    if (np.diff(survivors, prepend=total[p.ROUNDS]) > 0.02 * total[p.ROUNDS]).any():
        return "a draft position is accepted more often than the one before it, or than there were drafts"
    if abs(survivors.sum() - total[p.ACCEPTED]) > 0.02 * max(total[p.ACCEPTED], total[p.ROUNDS]):
        return "the accepted tokens by position do not add up to the accepted tokens"
    return None


def _from_gauge(path: str, engine: EngineSeries, findings: Findings) -> Periods:
    """Weigh each reading by its running requests: the gauge keeps its last value while the server is idle."""
    gauge = engine.series["accept_length"]
    running = [series for series in engine.series.get("running", []) if not series.percentiles]
    times, lines, columns = _aligned(gauge, [running])
    length, weights = columns[:, 0], np.nan_to_num(columns[:, 1])
    if (wrong := (length > 0) & ((length < 1) | (length > p.MAX_POSITIONS + 1))).any():
        line = int(lines[wrong][0]) or None
        findings.error("impossible_sample", f"{gauge[0].name} cannot be {length[wrong][0]:g}", path, line)
    if not weights[length >= 1].any():
        weights = (np.diff(length, prepend=0) != 0).astype(float)
    rounds, kept = p.SGLANG_STEPS * weights, (length >= 1) & (weights > 0)
    sums = np.column_stack(np.broadcast_arrays(rounds, rounds * (length - 1), math.nan, 1))
    return Periods(path, p.engine_name(engine.worker, engine.rank), times[kept], lines[kept], sums[kept], "sglang")
