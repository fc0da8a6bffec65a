"""Runs from a table of single requests: one run, or one for each load and config in it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from inferaudit.engines.settings import role_of
from inferaudit.results.checks import review
from inferaudit.results.descriptions import describe
from inferaudit.results.formats.detailed import nanoseconds
from inferaudit.results.formats.figures import per_second
from inferaudit.results.parsed import Parsed, Summary
from inferaudit.results.tables.column_words import named, words_of
from inferaudit.results.tables.columns import add_cells
from inferaudit.results.tables.guess import CONCURRENCY, OFFERED_RATE
from inferaudit.results.tables.request_columns import as_requests, has_rate_of_runs

MIN_REQUESTS = 5
"""The fewest requests in a typical run. With fewer, rows that have no request id are more likely runs than requests."""
_OF_ONE_REQUEST = {"tokens", "token_rate", "reason", "worker", "thread", "session", "user", "turn", "text", "chars"}
_OF_A_RUN = re.compile(r"(engine|backend|framework|server|config|variant|experiment|run)(_name|_id|_hash)?", re.I)
_MAX_IDLE_SHARE, _MAX_IDLE_S = 0.25, 5


def request_runs(frame: pl.DataFrame, sources: dict[str, str]) -> list[Parsed] | str | None:
    """Return the runs, or why there are none. None if the rows turn out not to be requests."""
    fewest = 1 if "id" in sources else MIN_REQUESTS
    if frame.height < fewest:
        return None
    rows = as_requests(frame, sources)
    if "id" not in sources and has_rate_of_runs(frame, rows):
        return None
    if rows["success"].any() and not rows["e2e"].count() and not rows["ttft"].count():
        return "its rows are requests, but nothing shows the unit of their latencies: end the names in _s or _ms"
    for phase in named(frame.columns, "phase", "stage"):
        is_warmup = frame[phase].cast(pl.String).str.contains("(?i)^warm.?up").fill_null(False)
        rows = rows.with_columns(pl.col("warmup") | is_warmup)
    others = frame.with_columns(pl.lit(None).alias(source) for source in set(sources.values())).filter(~rows["warmup"])
    rows = rows.filter(~pl.col("warmup"))
    if rows.is_empty():
        return "a warm-up, not a measured run"
    loads = {
        name: matching[0]
        for name, patterns in (("concurrency", CONCURRENCY), ("request_rate", (*OFFERED_RATE, "rps")))
        if (matching := named(others.columns, *patterns))
    }
    keys = _run_columns(others, rows, list(loads.values()))
    places = (
        _run_numbers(others, keys).to_frame("run").with_row_index().group_by("run", maintain_order=True).agg("index")
    )
    if places.select(pl.col("index").list.len().median()).item() < fewest:
        return None
    return [_run(rows[at], _shared_cells(others[at]), loads, sources) for at in places["index"]]


def _run_numbers(others: pl.DataFrame, keys: list[str]) -> pl.Series:
    return others.select(keys).hash_rows() if keys else pl.zeros(others.height, pl.UInt64, eager=True)


def _run_columns(others: pl.DataFrame, rows: pl.DataFrame, loads: list[str]) -> list[str]:
    """The columns that tell runs apart: settings by their names, and any other whose values come one after another."""
    roles = ("limit", "tuning", "hardware", "repetition")
    keys = loads + [name for name in others.columns if role_of(name) in roles or _OF_A_RUN.fullmatch(name)]
    keys = [
        name for name in dict.fromkeys(keys) if name in loads or others[name].n_unique() * MIN_REQUESTS <= rows.height
    ]
    for name in others.columns:
        is_candidate = name not in keys and (not words_of(name) & _OF_ONE_REQUEST or "max" in words_of(name))
        if is_candidate and 1 < others[name].n_unique() <= rows.height / MIN_REQUESTS:
            with_value = rows.with_columns(run=_run_numbers(others, keys), value=others[name])
            if _comes_in_turns(with_value):
                keys.append(name)
    return keys


def _comes_in_turns(rows: pl.DataFrame) -> bool:
    """Whether each value fills one block of rows in its run, and no blocks overlap in wall-clock time."""
    blocks = (
        rows.with_columns(block=pl.col("value").rle_id().over("run"))
        .group_by("run", "block", maintain_order=True)
        .agg(pl.col("value").first(), pl.len(), pl.col("start").min(), last=pl.col("start").max())
    )
    overlaps = (pl.col("start") < pl.col("last").shift().over("run")) & (pl.col("start") > 1e5)
    is_broken = pl.struct("run", "value").is_duplicated() | overlaps.fill_null(False)
    return bool(blocks.select(~is_broken.any() & (pl.col("len").median() >= MIN_REQUESTS)).item())


def _shared_cells(others: pl.DataFrame) -> dict[str, Any]:
    return {column.name: column[0] for column in others if column.n_unique() == 1 and column[0] is not None}


def _run(rows: pl.DataFrame, cells: Mapping[str, Any], loads: Mapping[str, str], sources: Mapping[str, str]) -> Parsed:
    parsed = Parsed(Summary(format="table"), guessed_columns={**sources, **loads})
    stated = describe({name: cells.get(source) for name, source in loads.items()})
    add_cells(parsed, {name: cell for name, cell in cells.items() if name not in loads.values()}, stated)
    successes = rows.filter("success")
    totals = {
        name: int(successes[name].sum())
        for name in ("input_tokens", "output_tokens")
        if successes[name].count() == successes.height and name in sources
    }
    if isinstance(span := _duration(rows, stated.get("concurrency")), str):
        parsed.warnings["throughput_unknown"] = f"{span}, so the throughput is unknown"
    duration = None if isinstance(span, str) else span
    parsed.run = parsed.run.model_copy(
        update=totals
        | {
            "duration_s": duration,
            "request_throughput": per_second(successes.height, duration),
            "output_throughput": per_second(totals.get("output_tokens"), duration),
        }
    )
    parsed.requests = _stored(rows)
    review.reconcile(parsed, parsed.requests, are_all=True)
    return parsed


def _duration(rows: pl.DataFrame, concurrency: object) -> float | str:
    """From the first start to the last end, or why that is not the length of one run."""
    took, stamp = pl.col("e2e"), pl.col("stamp")
    spans = rows.select(
        start=pl.coalesce("start", pl.col("end") - took), end=pl.coalesce("end", pl.col("start") + took)
    ).drop_nulls()
    if spans.is_empty():  # a bare timestamp may be the start or the end, which matters little in a long run
        is_long = stamp.max() - stamp.min() > 50 * took.max()
        spans = rows.filter(is_long).select(start=stamp - took, end=stamp).drop_nulls()
    if spans.height < max(1, rows["success"].sum()):
        return "the requests have no start and end times"
    start, end = pl.col("start"), pl.col("end")
    span, busy, idle = (
        spans.sort("start").select(
            span=end.max() - start.min(), busy=(end - start).sum(), idle=(start - end.cum_max().shift()).max()
        )
    ).row(0)
    if span <= 0 or (isinstance(concurrency, int) and 0 < 1.1 * concurrency < busy / span):
        return "the times put more requests in flight than the run allowed"
    if idle and idle > max(_MAX_IDLE_S, _MAX_IDLE_SHARE * span):
        return f"no request ran for {idle:,.0f} of {span:,.0f} s, as if the file held several runs"
    return float(span)


def _stored(rows: pl.DataFrame) -> pl.DataFrame:
    tokens = pl.col("output_tokens")
    answered = pl.col("success") & tokens.ne_missing(0)
    tpot = pl.coalesce("tpot", pl.when(tokens > 1).then((pl.col("e2e") - pl.col("ttft")).clip(0) / (tokens - 1)))
    return rows.select(
        pl.col("input_tokens", "output_tokens").cast(pl.Int64),
        "success",
        source_request_id=pl.int_range(pl.len()).cast(pl.String),
        observed_started_ns=nanoseconds(pl.col("start"), 1e9),
        ttft_ns=nanoseconds(pl.when(answered).then("ttft"), 1e9),
        latency_ns=nanoseconds(pl.when(answered).then("e2e"), 1e9),
        tpot_ns=nanoseconds(pl.when(answered).then(tpot), 1e9),
        phase=pl.lit("profiling"),
    )
