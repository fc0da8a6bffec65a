"""The second pass over a log: its periodic, iteration and batch lines, as rollups."""

from __future__ import annotations

import numpy as np
import polars as pl

from inferaudit.engines.limits import count_of, largest_batch, mixes_chunks, takes_whole_prompts
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule
from inferaudit.runtime.execute.scan import Partial, Sources
from inferaudit.telemetry import rollups
from inferaudit.telemetry.logs.holes import numbering_of
from inferaudit.telemetry.logs.lines import TEXT, with_origin
from inferaudit.telemetry.logs.startup import setup_of, starts_in
from inferaudit.telemetry.rollups import BATCH, ITERATION, SAMPLE, EngineSetup

LOOKED_FOR = (
    "step records (JSON lines with step_index), vLLM's 'Avg prompt throughput: ... Running: ... Waiting: ...' and "
    "'Iteration(...)' lines, SGLang's 'Prefill batch' and 'Decode batch' lines, "
    "and metrics of waiting and running requests"
)
EngineKey = tuple[str, int, bool]
"""Worker, rank, and whether it is SGLang."""
ShuffleKey = tuple[tuple[str, ...], EngineKey | None]
"""One log and one of its engines, or many small logs and None. Their table then has `ENGINE_COLUMNS` too."""
ENGINE_COLUMNS = ("source", "worker", "rank", "sglang")
_BODY = pl.col("body")
_FEW_IN_TRANSIT = 3
_COLUMNS = {
    "kind": pl.Int8,
    **dict.fromkeys(
        ("running", "waiting", "deferred", "tokens", "prompts", "prompt_tokens", "preallocating"), pl.Int32
    ),
    **dict.fromkeys(("kv", "throughput"), pl.Float64),
    **dict.fromkeys(("iteration", "lookups", "hits"), pl.Int64),
    **dict.fromkeys(("kv_failed", "no_prefill", "no_tokens", "decode", "no_graph", "readable"), pl.Boolean),
}


def _count(key: str, unit: str = "") -> pl.Expr:
    return _BODY.str.extract(rf"{key}: ([0-9]+){unit}").cast(pl.Int32, strict=False)


def _decimal(pattern: str) -> pl.Expr:
    return _BODY.str.extract(pattern.format(r"([0-9]+(?:\.[0-9]+)?)")).cast(pl.Float64, strict=False)


def _iterations(lines: pl.LazyFrame) -> pl.LazyFrame:
    counts = _BODY.str.extract_groups(
        r"^(?<iteration>[0-9]+)\): (?<prompts>[0-9]+) context requests, (?<prompt_tokens>[0-9]+) context tokens, "
        r"(?<decodes>[0-9]+) generation requests, (?<decode_tokens>[0-9]+) g"
    )
    prompts, prompt_tokens, decodes, decode_tokens = (
        pl.col(name).cast(pl.Int32, strict=False) for name in ("prompts", "prompt_tokens", "decodes", "decode_tokens")
    )
    return (
        lines.with_columns(counts=counts)
        .unnest("counts")
        .with_columns(pl.col("iteration").cast(pl.Int64, strict=False))
        .with_columns(
            kind=ITERATION,
            running=prompts + decodes,
            tokens=prompt_tokens + decode_tokens,
            prompts=prompts,
            prompt_tokens=prompt_tokens,
            kv=_decimal("usage: {}%") / 100,
        )
        .with_columns(
            no_tokens=(pl.col("tokens") == 0) | _BODY.str.contains("(dummy)", literal=True),
            readable=_has("running", "tokens"),
        )
    )


def _samples(lines: pl.LazyFrame) -> pl.LazyFrame:
    swapped = _count("Swapped").fill_null(0)
    return lines.with_columns(
        kind=SAMPLE,
        running=_count("Running", " req"),
        waiting=_count("(?:Waiting|Pending)", " req") + swapped,
        deferred=_count("Deferred"),
        kv=_decimal("KV cache usage: {}%") / 100,
        kv_failed=(_count("Preemptions") > 0) | (swapped > 0),
        no_prefill=_decimal("^{}") == 0,
        throughput=_decimal("generation throughput: {}"),
        hits=(_decimal("Prefix cache hit rate: {}%").clip(0, 100) * 10).round(),
    ).with_columns(
        no_tokens=pl.col("no_prefill") & (pl.col("throughput") == 0),
        lookups=pl.col("hits").is_not_null() * 1000,
        readable=_has("running", "waiting"),
    )


def _batches(lines: pl.LazyFrame, **columns: pl.Expr | bool) -> pl.LazyFrame:
    kv = pl.max_horizontal(_decimal("token usage: {}"), _decimal("(?:mamba|swa token) usage: {}"))
    batches = lines.with_columns(kind=BATCH, waiting=_count("#queue-req"), kv=kv, **columns)
    # Between disaggregated servers some requests are always in transit. They are a queue once they outnumber the batch.
    in_transit = pl.col("in_transit")
    deferred = pl.when(in_transit > pl.col("running").clip(_FEW_IN_TRANSIT)).then(in_transit).otherwise(0)
    return batches.with_columns(
        deferred=deferred, waiting=pl.col("waiting") + deferred, readable=_has("running", "waiting")
    )


def _prefills(lines: pl.LazyFrame) -> pl.LazyFrame:
    """On a disaggregated prefill server, requests first wait for the decode server. It may list none as running."""
    counted = lines.with_columns(
        prompts=_count("#new-seq"),
        tokens=_count("#new-token"),
        hits=_count("#cached-token").cast(pl.Int64),
        in_transit=_count("#(?:unbootstrapped|bootstrap|prealloc)-req"),
    )
    running = _count("#running-req").fill_null(pl.col("in_transit") * 0) + pl.col("prompts")
    return _batches(counted, running=running, prompt_tokens=pl.col("tokens"), lookups=pl.col("hits") + pl.col("tokens"))


def _decodes(lines: pl.LazyFrame) -> pl.LazyFrame:
    """On a disaggregated decode server, requests wait for memory in two queues of their own, and then for their KV.

    While the cache has room, those that are not yet allocated wait for the prefill server instead.
    """
    held = _count("#prealloc-req").fill_null(0) + _count("#retracted-req").fill_null(0)
    decodes = _batches(
        lines,
        running=_count("#running-req"),
        decode=True,
        preallocating=held,
        in_transit=_count("#transfer-req"),
        no_graph=_BODY.str.contains(" graph: False", literal=True),
        throughput=_decimal(r"\(token/s\): {}"),
    )
    held = pl.col("preallocating")
    return decodes.with_columns(
        waiting=pl.col("waiting") + held, deferred=pl.col("deferred") + held * (pl.col("kv") < rollups.KV_ROOMY)
    )


def _retractions(lines: pl.LazyFrame) -> pl.LazyFrame:
    retractions = lines.with_columns(
        kind=BATCH, waiting=_BODY.str.extract("^([0-9]+)").cast(pl.Int32, strict=False), kv_failed=True
    )
    return retractions.with_columns(readable=_has("waiting"))


def _has(*columns: str) -> pl.Expr:
    return pl.all_horizontal(pl.col(columns).is_not_null())


# The words that start each message, and the parser for the rest of it.
_MESSAGES = {
    "Iteration(": _iterations,
    "Avg prompt throughput: ": _samples,
    "Prefill batch": _prefills,
    "Decode batch": _decodes,
    "#retracted_reqs: ": _retractions,
}


def scan_lines(frame: pl.DataFrame, sources: Sources, mns: int | None, mbbt: int | None) -> Partial:
    """Return a `Numbering` for each path, and rollups by `ShuffleKey`. A file's context is its server starts.

    A rollup's `start` is the line of the file at which its server started, or 0.
    """
    if not (messages := _messages(frame)):
        return Partial()
    paths = [tally.path for tally in sources.tallies]
    rows = with_origin(pl.concat(messages)).drop("prefix").sort("line")
    numberings = numbering_of(rows, paths)
    if (rows := _usable(rows, sources)).is_empty():
        return Partial(numberings)
    by_engine = rows.with_columns(sglang=pl.col("kind") == BATCH).with_row_index().group_by(ENGINE_COLUMNS)
    members = by_engine.agg("index").sort(ENGINE_COLUMNS)
    engines, sizes = members.drop("index"), members["index"].list.len().to_numpy().astype(np.int64)
    rows = rows[members["index"].explode(empty_as_null=False)].with_columns(engine=np.arange(len(sizes)).repeat(sizes))
    reduced = _rollups(rows.hstack(_limits(sources, engines, rows["line"].to_numpy(), sizes, mns, mbbt)))
    if len(paths) > 1:
        table = reduced.drop("engine").hstack(engines[reduced["engine"]]).to_arrow()
        return Partial(numberings, {(tuple(paths), None): table})
    tables = rollups.narrow(reduced.drop("last")).partition_by("engine", as_dict=True, include_key=False)
    return Partial(numberings, {(tuple(paths), engines.row(n)[1:]): table.to_arrow() for (n,), table in tables.items()})


def _messages(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """Parse the lines of each type of message into columns."""
    messages = []
    for marker, read in _MESSAGES.items():
        if (mask := frame["text"].str.contains(marker, literal=True)).any():
            halves = TEXT.str.splitn(marker, 2).struct.rename_fields(["prefix", "body"])
            lines, frame = frame.filter(mask).with_columns(halves).unnest("text"), frame.filter(~mask)
            rows = read(lines.lazy()).collect(engine="in-memory")
            columns = ((pl.col(n) if n in rows else pl.lit(None)).cast(dtype).alias(n) for n, dtype in _COLUMNS.items())
            messages.append(rows.select("source", "line", "prefix", *columns))
    return messages


def _usable(rows: pl.DataFrame, sources: Sources) -> pl.DataFrame:
    for tally, count in zip(sources.tallies, np.bincount(rows["source"]).tolist(), strict=False):
        tally.read += count
    if not rows["readable"].all():
        message = "a scheduler line lacks its counts, and was left out"
        rows = records.accept(rows, [Rule("unreadable_line", ~pl.col("readable"), message)], sources.tallies)
    return rows.filter((pl.col("kind") != ITERATION) | ~pl.col("no_tokens").fill_null(False))


def _limits(
    sources: Sources,
    engines: pl.DataFrame,
    lines: rollups.Array,
    sizes: rollups.Array,
    mns: int | None,
    mbbt: int | None,
) -> pl.DataFrame:
    """Return the MNS and MBBT that apply to each line. `lines` are grouped by engine, in the order of `engines`."""
    limits, counts, first = [], [], 0
    for (source, worker, rank, sglang), stop in zip(engines.rows(), sizes.cumsum().tolist(), strict=True):
        in_shard = starts_in(sources.shards[source], sources.contexts[source])
        starts = [(line, start) for line, start in in_shard if start.worker == worker]
        ends = (
            (first + lines[first:stop].searchsorted([line for line, _ in starts], "right")).tolist() if starts else []
        )
        for start, end in zip([None, *(start for _, start in starts)], [*ends, stop], strict=True):
            if end > first:
                setup = setup_of(start, rank, sglang, mns, mbbt)
                limits.append((start.line if start else 0, *_limit_row(setup)))
                counts.append(end - first)
                first = end
    table = pl.DataFrame(limits, {"start": pl.Int64} | _LIMIT_COLUMNS, orient="row")
    return table[np.arange(len(counts)).repeat(counts)]


_LIMIT_COLUMNS = {
    **dict.fromkeys(("mns", "batch_mns", "mbbt", "interval"), pl.Int64),
    "page": pl.Int32,
    **dict.fromkeys(("mixed_chunks", "whole_prompts"), pl.Boolean),
}


def _limit_row(setup: EngineSetup) -> tuple[int | None, ...]:
    """Return the values of `_LIMIT_COLUMNS`."""
    arguments = setup.arguments
    return (
        setup.mns,
        setup.mns and largest_batch(setup.mns, arguments),
        setup.mbbt,
        setup.decode_interval,
        count_of(arguments, "page_size") or 1,
        mixes_chunks(arguments),
        takes_whole_prompts(setup.mbbt_flag, arguments),
    )


def _rollups(rows: pl.DataFrame) -> pl.DataFrame:
    kind, running, tokens, mbbt = pl.col("kind"), pl.col("running"), pl.col("tokens"), pl.col("mbbt")
    engines, decode = pl.col("engines").fill_null(1), pl.col("decode").fill_null(False)
    mns, prompts, kv = pl.col("batch_mns") * engines, pl.col("prompts"), pl.col("kv").fill_null(0)
    near_mns = ((kind != BATCH) | decode) & rollups.is_near_mns(running, mns)
    # SGLang cuts a chunk at a page boundary, and with mixed chunks takes a token for each running request.
    spent = tokens.cast(pl.Int64) + pl.col("page") - 1 + (running - prompts) * pl.col("mixed_chunks")
    # Where prompts are not split, the budget is spent if one more of their average size would not fit.
    next_too_long = pl.col("whole_prompts") & (prompts > 0) & (tokens + pl.col("prompt_tokens") / prompts > mbbt)
    nothing_else = (kv < rollups.KV_FULL) & ~(running >= mns).fill_null(False)
    tests = {
        rollups.AT_MNS: running >= mns,
        rollups.NEAR_MNS: near_mns,
        rollups.AT_MBBT: (spent >= mbbt) | (next_too_long & nothing_else),
        # An SGLang prefill batch may exceed either limit.
        rollups.ABOVE_LIMIT: ((kind != BATCH) | decode) & ((running > pl.col("mns") * engines) | (tokens > mbbt)),
        rollups.KV_FAILED: pl.col("kv_failed")
        | ((pl.col("preallocating") > 0) & (kv >= rollups.KV_ROOMY) & ~near_mns.fill_null(False)),
        rollups.NO_PREFILL: pl.col("no_prefill"),
        rollups.NO_TOKENS: pl.col("no_tokens"),
        rollups.ONE_PROMPT: (prompts == 1) & (spent >= mbbt) & (~pl.col("whole_prompts") | (tokens == mbbt)),
        rollups.DECODE: decode,
        rollups.NO_GRAPH: pl.col("no_graph"),
        rollups.AGGREGATED: engines > 1,
    }
    # Keep each iteration after its periodic line. Lines without a time are ordered by position.
    opens = (kind == SAMPLE) | ((kind == BATCH) & pl.col("time").is_null())
    weight = pl.when(decode).then("interval").otherwise(1)
    tested = rows.lazy().with_columns(
        rollups.pack(tests),
        weight=weight,
        generated=pl.col("throughput").clip(0, 2**31).ceil().cast(pl.Int64) * weight,
        run=opens.cum_sum() + pl.col("time").rle_id(),
    )
    return rollups.reduce(tested, ["engine", "start", "run"]).drop("run")
