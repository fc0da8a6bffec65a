"""The second pass over a log: its periodic, iteration and batch lines, as cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.errors import DamagedFile
from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, Tally
from inferaudit.runtime.decode.shards import Shard
from inferaudit.runtime.execute.tasks import Keyed
from inferaudit.runtime.storage import BLOCK_BYTES
from inferaudit.telemetry import cells
from inferaudit.telemetry.cells import BATCH, ITERATION, SAMPLE
from inferaudit.telemetry.logs.holes import Numbering, numbering_of
from inferaudit.telemetry.logs.lines import TEXT, line_frames, with_origin
from inferaudit.telemetry.logs.startup import ServerStart, setup_of

LOOKED_FOR = (
    "step records (JSON lines with step_index), vLLM's 'Avg prompt throughput: ... Running: ... Waiting: ...' and "
    "'Iteration(...)' lines, and SGLang's 'Prefill batch' and 'Decode batch' lines"
)
EngineKey = tuple[str, int, bool]
"""Worker, rank, and whether it is SGLang."""
_ENGINE_KEY = ("worker", "rank", "sglang")
_BODY = pl.col("body")
_RARE_LINES, _BLOCKS_AT_A_TIME = 2000, 2
_COLUMNS = {
    "kind": pl.Int8,
    **dict.fromkeys(("running", "waiting", "deferred", "tokens"), pl.Int32),
    "kv": pl.Float64,
    "iteration": pl.Int64,
    **dict.fromkeys(("kv_failed", "no_prefill", "no_tokens", "decode", "readable"), pl.Boolean),
}


def _count(key: str, unit: str = "") -> pl.Expr:
    return _BODY.str.extract(rf"{key}: ([0-9]+){unit}").cast(pl.Int32, strict=False)


def _decimal(pattern: str) -> pl.Expr:
    return _BODY.str.extract(pattern.format(r"([0-9]+(?:\.[0-9]+)?)")).cast(pl.Float64, strict=False)


def _iterations(lines: pl.LazyFrame) -> pl.LazyFrame:
    counts = _BODY.str.extract_groups(
        r"^(?<iteration>[0-9]+)\): (?<a>[0-9]+) context requests, (?<b>[0-9]+) context tokens, "
        r"(?<c>[0-9]+) generation requests, (?<d>[0-9]+) g"
    )
    a, b, c, d = (pl.col(name).cast(pl.Int32, strict=False) for name in "abcd")
    return (
        lines.with_columns(counts=counts)
        .unnest("counts")
        .with_columns(pl.col("iteration").cast(pl.Int64, strict=False))
        .with_columns(kind=ITERATION, running=a + c, tokens=b + d, kv=_decimal("usage: {}%") / 100)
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
    ).with_columns(
        no_tokens=pl.col("no_prefill") & (_decimal("generation throughput: {}") == 0),
        readable=_has("running", "waiting"),
    )


def _batches(lines: pl.LazyFrame, **columns: pl.Expr | bool) -> pl.LazyFrame:
    kv = pl.max_horizontal(_decimal("token usage: {}"), _decimal("(?:mamba|swa token) usage: {}"))
    batches = lines.with_columns(kind=BATCH, waiting=_count("#queue-req"), kv=kv, **columns)
    return batches.with_columns(readable=_has("running", "waiting"))


def _prefills(lines: pl.LazyFrame) -> pl.LazyFrame:
    return _batches(lines, running=_count("#running-req") + _count("#new-seq"), tokens=_count("#new-token"))


def _decodes(lines: pl.LazyFrame) -> pl.LazyFrame:
    return _batches(lines, running=_count("#running-req"), decode=True)


def _retractions(lines: pl.LazyFrame) -> pl.LazyFrame:
    retractions = lines.with_columns(kind=BATCH, waiting=_count("#retracted_reqs"), kv_failed=True)
    return retractions.with_columns(readable=_has("waiting"))


def _has(*columns: str) -> pl.Expr:
    return pl.all_horizontal(pl.col(columns).is_not_null())


# The words that start each message, and what reads the rest of it.
_MESSAGES = {
    "Iteration(": _iterations,
    "Avg prompt throughput: ": _samples,
    "Prefill batch": _prefills,
    "Decode batch": _decodes,
    "Retract requests": _retractions,
}


@dataclass(frozen=True, slots=True)
class LogShard:
    """A shard, with what the first pass learnt of it."""

    shard: Shard
    first_line: int
    starts: list[ServerStart]


def scan_logs(pack: tuple[LogShard, ...], mns: int | None, mbbt: int | None) -> Keyed[list[tuple[Tally, Numbering]]]:
    """Cells by index in the pack and engine. Small logs are read together, since each query has a fixed cost.

    `start` is the line at which a cell's server started, or 0. Line numbers are the file's.
    """
    tallies = [Tally(log_shard.shard.file.path) for log_shard in pack]
    numberings = [Numbering() for _ in pack]
    found: dict[tuple[int, EngineKey], list[pa.Table]] = defaultdict(list)
    for parts in _marked_lines(_frames(pack)):
        if (rows := _usable(parts, tallies, numberings)).is_empty():
            continue
        engines = rows.with_columns(sglang=pl.col("kind") == BATCH).with_row_index().group_by("source", *_ENGINE_KEY)
        members = engines.agg("index").sort("source", *_ENGINE_KEY)
        keys = [(source, (worker, rank, sglang)) for source, worker, rank, sglang in members.drop("index").rows()]
        sizes = members["index"].list.len().to_numpy().astype(np.int64)
        rows = rows[members["index"].explode(empty_as_null=False)].with_columns(
            engine=np.arange(len(keys)).repeat(sizes)
        )
        reduced = _cells(rows.hstack(_limits(pack, keys, rows["line"].to_numpy(), sizes, mns, mbbt)))
        for (engine,), own in reduced.partition_by("engine", as_dict=True, include_key=False).items():
            found[keys[engine]].append(own.to_arrow())
    tables = {key: pa.concat_tables(parts).combine_chunks() for key, parts in found.items()}
    return Keyed(list(zip(tallies, numberings, strict=True)), tables)


def _frames(pack: tuple[LogShard, ...]) -> Iterator[pl.DataFrame]:
    """Lines, about a block at a time. `source` is the index of a line's shard in the pack."""
    waiting, size = [], 0.0
    for source, log_shard in enumerate(pack):
        with suppress(DamagedFile):  # the first pass reported it
            for _, frame in line_frames(log_shard.shard, log_shard.first_line):
                waiting.append(frame.hstack([pl.Series("source", np.full(frame.height, source, np.int32))]))
                if (size := size + frame.estimated_size()) >= BLOCK_BYTES / 2:
                    yield pl.concat(waiting, rechunk=True)
                    waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def _marked_lines(frames: Iterator[pl.DataFrame]) -> Iterator[list[pl.DataFrame]]:
    """The messages of a few blocks at a time, as columns. Rare types are buffered: a query has a fixed cost."""
    parts: list[pl.DataFrame] = []
    waiting: dict[str, list[pl.DataFrame]] = defaultdict(list)
    for number, frame in enumerate(frames, 1):
        for marker in _MESSAGES:
            if (mask := frame["text"].str.contains(marker, literal=True)).any():
                halves = TEXT.str.splitn(marker, 2).struct.rename_fields(["prefix", "body"])
                lines, frame = frame.filter(mask).with_columns(halves).unnest("text"), frame.filter(~mask)
                if lines.height < _RARE_LINES:
                    waiting[marker].append(lines)
                else:
                    parts.append(_read(marker, [lines]))
        if number % _BLOCKS_AT_A_TIME == 0 and (parts or waiting):
            yield [*parts, *starmap(_read, waiting.items())]
            parts, waiting = [], defaultdict(list)
    if parts or waiting:
        yield [*parts, *starmap(_read, waiting.items())]


def _read(marker: str, lines: list[pl.DataFrame]) -> pl.DataFrame:
    rows = _MESSAGES[marker](pl.concat(lines).lazy()).collect(engine="in-memory")
    columns = ((pl.col(n) if n in rows else pl.lit(None)).cast(dtype).alias(n) for n, dtype in _COLUMNS.items())
    return rows.select("source", "line", "prefix", *columns)


def _usable(parts: list[pl.DataFrame], tallies: list[Tally], numberings: list[Numbering]) -> pl.DataFrame:
    rows = with_origin(pl.concat(parts)).drop("prefix").sort("line")
    for tally, count in zip(tallies, np.bincount(rows["source"], minlength=len(tallies)).tolist(), strict=True):
        tally.read += count
    for source, numbering in numbering_of(rows, [tally.path for tally in tallies]).items():
        numberings[source].merge(numbering, tallies[source].path)
    if not rows["readable"].all():
        message = "a scheduler line lacks its counts, and was left out"
        rows = records.accept_pack(rows, [Rule("unreadable_line", ~pl.col("readable"), message)], tallies)
    return rows.filter((pl.col("kind") != ITERATION) | ~pl.col("no_tokens").fill_null(False))


def _limits(
    pack: tuple[LogShard, ...],
    keys: list[tuple[int, EngineKey]],
    lines: cells.Array,
    sizes: cells.Array,
    mns: int | None,
    mbbt: int | None,
) -> pl.DataFrame:
    """Return the MNS and MBBT that apply to each line. `lines` are grouped by engine, in the order of `keys`."""
    limits: list[tuple[int | None, ...]] = []
    in_force = []
    for (source, (worker, rank, sglang)), own in zip(keys, np.split(lines, sizes.cumsum()[:-1]), strict=True):
        starts = [start for start in pack[source].starts if start.worker == worker]
        start_index = np.searchsorted([start.line for start in starts], own)
        in_force.append(len(limits) + start_index - start_index[0])
        for start in [None, *starts][start_index[0] : start_index[-1] + 1]:
            setup = setup_of(start, rank, sglang, mns, mbbt)
            limits.append((start.line if start else 0, setup.mns, setup.mbbt, setup.decode_interval))
    table = pl.DataFrame(limits, dict.fromkeys(("start", "mns", "mbbt", "interval"), pl.Int64), orient="row")
    return table[np.concatenate(in_force)]


def _cells(rows: pl.DataFrame) -> pl.DataFrame:
    kind, running, tokens, mbbt = pl.col("kind"), pl.col("running"), pl.col("tokens"), pl.col("mbbt")
    mns, decode = pl.col("mns") * pl.col("engines").fill_null(1), pl.col("decode").fill_null(False)
    tests = {
        cells.AT_MNS: running >= mns,
        cells.NEAR_MNS: ((kind != BATCH) | decode) & (running > 0) & (running >= mns - (mns // 16).clip(1)),
        cells.AT_MBBT: tokens >= mbbt,
        # An SGLang prefill batch may pass either limit.
        cells.ABOVE_LIMIT: ((kind != BATCH) | decode) & ((running > mns) | (tokens > mbbt)),
        cells.KV_FAILED: pl.col("kv_failed"),
        cells.NO_PREFILL: pl.col("no_prefill"),
        cells.NO_TOKENS: pl.col("no_tokens"),
    }
    # An iteration must stay behind its periodic line, and a line without a time has only its place.
    opens = (kind == SAMPLE) | ((kind == BATCH) & pl.col("time").is_null())
    tested = rows.lazy().with_columns(
        cells.pack(tests),
        weight=pl.when(decode).then("interval").otherwise(1),
        run=opens.cum_sum() + pl.col("time").rle_id(),
    )
    return cells.reduce(tested, ["engine", "start", "run"]).drop("run")
