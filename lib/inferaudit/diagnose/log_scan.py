"""The second pass over a log: its periodic, iteration and batch lines, as cells."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress

import numpy as np
import polars as pl

from inferaudit.diagnose import cells
from inferaudit.diagnose.cells import BATCH, ITERATION, SAMPLE
from inferaudit.diagnose.log_lines import QUOTED, TEXT, line_frames, with_origin
from inferaudit.diagnose.startup import Boot, setup_of
from inferaudit.errors import DamagedFile
from inferaudit.runtime import records
from inferaudit.runtime.records import Rule, Tally
from inferaudit.runtime.shards import Shard
from inferaudit.runtime.tasks import Keyed

LOOKED_FOR = (
    "step records (JSON lines with step_index), vLLM's 'Avg prompt throughput: ... Running: ... Waiting: ...' and "
    "'Iteration(...)' lines, and SGLang's 'Prefill batch' and 'Decode batch' lines"
)
Lane = tuple[str, int, bool]
"""Worker, rank, and whether it is SGLang."""
_LANE = ("worker", "rank", "sglang")
_BODY = pl.col("body")
_COLUMNS = {
    "kind": pl.Int8,
    **dict.fromkeys(("running", "waiting", "deferred", "tokens"), pl.Int32),
    "kv": pl.Float64,
    **dict.fromkeys(("kv_failed", "no_prefill", "no_tokens", "decode", "readable"), pl.Boolean),
}


def _count(key: str, unit: str = "") -> pl.Expr:
    return _BODY.str.extract(rf"{key}: (\d+){unit}").cast(pl.Int32, strict=False)


def _decimal(pattern: str) -> pl.Expr:
    return _BODY.str.extract(pattern.format(r"(\d+(?:\.\d+)?)")).cast(pl.Float64, strict=False)


def _iteration() -> dict[str, pl.Expr]:
    # Most of a large log is these lines, and splitting at spaces is several times faster than a pattern.
    words = _BODY.str.splitn(" ", 13).struct
    a, b, c, d = (words[index].cast(pl.Int32, strict=False) for index in (1, 4, 7, 10))
    rest = words[12]
    percent = rest.str.splitn("usage: ", 2).struct[1].str.splitn("%", 2).struct[0]
    return {
        "kind": pl.lit(ITERATION),
        "running": a + c,
        "tokens": b + d,
        "kv": percent.cast(pl.Float64, strict=False).fill_nan(None) / 100,
        "no_tokens": (b + d == 0) | rest.str.contains("(dummy)", literal=True),
        "readable": (a + b + c + d).is_not_null(),
    }


def _periodic() -> dict[str, pl.Expr]:
    running, waiting = _count("Running", " req"), _count("(?:Waiting|Pending)", " req")
    prompt, swapped = _decimal("^{}"), _count("Swapped").fill_null(0)
    return {
        "kind": pl.lit(SAMPLE),
        "running": running,
        "waiting": waiting + swapped,
        "deferred": _count("Deferred"),
        "kv": _decimal("KV cache usage: {}%") / 100,
        "kv_failed": (_count("Preemptions") > 0) | (swapped > 0),
        "no_prefill": prompt == 0,
        "no_tokens": (prompt == 0) & (_decimal("generation throughput: {}") == 0),
        "readable": running.is_not_null() & waiting.is_not_null(),
    }


def _batch(prefill: bool) -> dict[str, pl.Expr]:
    running, waiting = _count("#running-req"), _count("#queue-req")
    if prefill:
        running += _count("#new-seq")
    return {
        "kind": pl.lit(BATCH),
        "running": running,
        "waiting": waiting,
        **({"tokens": _count("#new-token")} if prefill else {"decode": pl.lit(True)}),
        "kv": pl.max_horizontal(_decimal("token usage: {}"), _decimal("(?:mamba|swa token) usage: {}")),
        "readable": running.is_not_null() & waiting.is_not_null(),
    }


def _retraction() -> dict[str, pl.Expr]:
    waiting = _count("#retracted_reqs")
    return {"kind": pl.lit(BATCH), "waiting": waiting, "kv_failed": pl.lit(True), "readable": waiting.is_not_null()}


def _messages() -> dict[str, list[pl.Expr]]:
    """For the words that start each message, the columns that the rest of it gives."""
    readers = {
        "Iteration(": _iteration(),
        "Avg prompt throughput: ": _periodic(),
        "Prefill batch": _batch(prefill=True),
        "Decode batch": _batch(prefill=False),
        "Retract requests": _retraction(),
    }
    return {
        marker: [read.get(name, pl.lit(None)).cast(dtype).alias(name) for name, dtype in _COLUMNS.items()]
        for marker, read in readers.items()
    }


def scan_log(shard: Shard, first_line: int, boots: list[Boot], mns: int | None, mbbt: int | None) -> Keyed[Tally]:
    """Cells by lane. `boot` is the line at which a cell's server started, or 0. Line numbers are the file's."""
    tally, messages = Tally(shard.file.path), _messages()
    found: dict[Lane, list[pl.DataFrame]] = defaultdict(list)
    with suppress(DamagedFile):  # the first pass reported it
        for frame in line_frames(shard, first_line):
            rows = _rows(frame, messages, tally)
            if rows.is_empty():
                continue
            lanes = with_origin(rows).drop("prefix").with_columns(sglang=pl.col("kind") == BATCH)
            for (worker, rank, sglang), own in lanes.partition_by(_LANE, as_dict=True, include_key=False).items():
                lives = [boot for boot in boots if boot.worker == worker]
                found[worker, rank, sglang].append(_cells(_with_limits(own, lives, rank, sglang, mns, mbbt)))
    return Keyed(tally, {lane: pl.concat(parts, rechunk=True).to_arrow() for lane, parts in found.items()})


def _rows(frame: pl.DataFrame, messages: dict[str, list[pl.Expr]], tally: Tally) -> pl.DataFrame:
    parts = []
    for marker, columns in messages.items():
        marked = TEXT.str.contains(marker, literal=True).alias("marked")
        if (mask := frame.select(marked).to_series()).any():
            halves = TEXT.str.splitn(marker, 2).struct.rename_fields(["prefix", "body"])
            own = frame.filter(mask).lazy().select("line", halves).unnest("text")
            parts.append(own.select("line", "prefix", *columns).collect(engine="in-memory"))
            frame = frame.filter(~mask)
    if not parts:
        return pl.DataFrame()
    rows = pl.concat(parts).sort("line").filter(~QUOTED)
    tally.read += rows.height
    if not rows["readable"].all():
        message = "a scheduler line lacks its counts, and was left out"
        rows = records.accept(rows, [Rule("unreadable_line", ~pl.col("readable"), message)], tally)
    return rows.filter((pl.col("kind") != ITERATION) | ~pl.col("no_tokens").fill_null(False))


def _with_limits(
    rows: pl.DataFrame, boots: list[Boot], rank: int, sglang: bool, mns: int | None, mbbt: int | None
) -> pl.DataFrame:
    lives = np.searchsorted([boot.line for boot in boots], rows["line"].to_numpy())
    limits = []
    for boot in [None, *boots][lives[0] : lives[-1] + 1]:
        setup = setup_of(boot, rank, sglang, mns, mbbt)
        limits.append((boot.line if boot else 0, setup.mns, setup.mbbt, setup.decode_interval))
    table = pl.DataFrame(limits, dict.fromkeys(("boot", "mns", "mbbt", "interval"), pl.Int64), orient="row")
    return rows.hstack(table[lives - lives[0]])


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
    return cells.reduce(tested, ["boot", "run"]).drop("run")
