"""Reduce logs and step streams to rollups: sums of the observations of one second that passed the same tests.

A rollup holds only counts, integer sums and peaks, so it makes no difference if a shard boundary splits it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
KV_FULL, KV_ROOMY = 0.85, 0.60
PPM = 10**6
MIN_SAMPLES = 3
"""With fewer samples, a cause is never inferred: a verdict needs a limit that was seen to be reached."""

# Kinds of observation.
STEP, ITERATION, SAMPLE, BATCH = range(4)
# The tests, as bits.
QUEUED, ONLY_DEFERRED, AT_MNS, NEAR_MNS, AT_MBBT, ABOVE_LIMIT = (1 << bit for bit in range(6))
KV_FAILED, KV_HIGH, KV_LOW, KV_UNKNOWN, NO_PREFILL, NO_TOKENS = (1 << bit for bit in range(6, 12))
ONE_PROMPT = 1 << 12
"""A single prompt took the whole token budget."""
AGGREGATED = 1 << 13
"""The counts are sums over several engines."""
MOSTLY_DEFERRED = 1 << 14
DECODE, NO_GRAPH = 1 << 15, 1 << 16
"""One of SGLang's decode lines, and one that says that its step ran without a CUDA graph."""
_NEAR_MNS_DIVISOR = 16
_TOTALS = ("generated", "lookups", "hits")


@dataclass
class EngineSetup:
    """What the input and the flags say about an engine."""

    engine: Literal["vllm", "sglang"] = "vllm"
    model: str | None = None
    mns: int | None = None
    mbbt: int | None = None
    mns_flag: str = "--max-num-seqs"
    mbbt_flag: str = "--max-num-batched-tokens"
    decode_interval: int = 40
    mbbt_hint: int | None = None
    caveats: list[str] = field(default_factory=list)
    other_causes: list[str] = field(default_factory=list)
    """Settings that can hold a queue under both limits. With any of them, MBBT cannot be inferred by elimination."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The server's own arguments, by their snake_case names. Only listed names are taken."""
    arguments_digest: str | None = None
    """Equal for servers that were given the same arguments, apart from their addresses, keys and seeds."""
    version: str | None = None
    generation: str | None = None
    """vLLM's engine, V0 or V1, where the log names it."""
    ranks: int = 1
    """SGLang's DP attention divides --max-running-requests and --chunked-prefill-size among this many ranks.

    `mns` and `mbbt` are per rank. --max-prefill-tokens is not divided.
    """
    running_cap: int | None = None
    running_cap_reason: str | None = None
    """What holds running requests at `running_cap` whatever the flag says, such as "the mamba state cache"."""
    kv_tokens: int | None = None
    """The size of one rank's KV cache."""
    mbbt_after_drafts: bool = False
    """Whether `mbbt` is what speculative decoding leaves of the flag's value."""
    graph_batch: int | None = None
    """The most decoding requests that one CUDA graph holds. A larger batch runs without one, which is slower."""
    has_experts: bool = False
    """Whether a start-up line shows a mixture of experts."""


@dataclass
class Rollups:
    """One engine's rollups, in the order of the file. Integers may be as narrow as int8: widen them to multiply."""

    line: Array
    kind: Array
    tests: Array
    first: Array
    last: Array
    """Seconds on the source's own clock; NaN without one."""
    weight: Array
    waiting: Array
    running: Array
    kv: Array
    """Peaks. KV use is in parts per million."""
    waiting_sum: Array
    running_sum: Array
    kv_sum: Array
    generated: Array
    """Output tokens a second, summed by weight. Only logs give this and the next two: elsewhere they are 0."""
    lookups: Array
    hits: Array
    """Prompt tokens that were looked up in the prefix cache, and found. A line with only a rate looks up 1,000."""

    @classmethod
    def of(cls, table: pa.Table) -> Rollups:
        return cls(*(table[column.name].to_numpy() for column in fields(cls)))

    @classmethod
    def of_log(cls, table: pa.Table) -> Rollups:
        """Read a log's table, which leaves out `last` because it equals `first`."""
        return cls.of(table.append_column("last", table["first"]))

    def __len__(self) -> int:
        return len(self.line)

    def __getitem__(self, rows: Array | slice) -> Rollups:
        return Rollups(*[column[rows] for column in vars(self).values()])

    def passed(self, test: int) -> Array:
        return (self.tests & test).astype(bool)


def peak(values: Array) -> int | None:
    return int(values.max()) if len(values) else None


def least_near_mns(mns: int) -> int:
    """Return the fewest running requests that pass NEAR_MNS. A line is written after finished requests have left."""
    return mns - max(1, mns // _NEAR_MNS_DIVISOR)


def is_near_mns(running: pl.Expr, mns: pl.Expr) -> pl.Expr:
    """Apply `least_near_mns` to columns."""
    return (running > 0) & (running >= mns - (mns // _NEAR_MNS_DIVISOR).clip(1))


def run_starts(values: Array) -> Array:
    """Return the index at which each run of equal values starts."""
    return np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))


def narrow(rollups: pl.DataFrame) -> pl.DataFrame:
    """Give each count the smallest type that holds it, because a long log has millions of rollups."""
    counts = ("start", "weight", "waiting", "running", "kv", "waiting_sum", "running_sum", "kv_sum")
    return rollups.with_columns(rollups[name].shrink_dtype() for name in (*counts, *_TOTALS))


def weighted(values: Array, weight: Array) -> Array:
    """Multiply two counts, in the smallest type that cannot overflow."""
    largest = (peak(values) or 0) * (peak(weight) or 0)
    return np.asarray(np.multiply(values, weight, dtype=np.min_scalar_type(-min(largest + 1, 2**63))))


def pack(tests: dict[int, pl.Expr]) -> pl.Expr:
    """Pack `tests` into bits, with the tests of `waiting`, `deferred`, `running` and `kv` that all sources share."""
    waiting, running, kv = pl.col("waiting"), pl.col("running"), pl.col("kv")
    # A few large requests fill the cache well below KV_FULL: one more of their average size would not fit.
    # Without tokens, a prefill is still under way, and the queue waits for that instead.
    no_room = (
        (running > 0) & (kv * running + kv > running) & ~tests.get(NO_TOKENS, pl.lit(False)).fill_null(False)
    ).fill_null(False)
    shared = {
        QUEUED: waiting > 0,
        ONLY_DEFERRED: (waiting > 0) & (pl.col("deferred") >= waiting),
        MOSTLY_DEFERRED: pl.col("deferred") > waiting // 2,
        KV_HIGH: (kv >= KV_FULL) | no_room,
        KV_LOW: (kv < KV_ROOMY) & ~no_room,
        KV_UNKNOWN: kv.is_null(),
    }
    bits = (test.fill_null(False).cast(pl.Int32) * bit for bit, test in (shared | tests).items())
    return pl.sum_horizontal(bits).cast(pl.Int32).alias("tests")


def reduce(rows: pl.LazyFrame, keys: Sequence[str | pl.Expr]) -> pl.DataFrame:
    """Sum rows into rollups. Rows have `line`, `kind`, `tests`, `time`, `weight`, `waiting`, `running` and `kv`."""
    measures, given = ("waiting", "running", "kv"), rows.collect_schema()
    rows = rows.with_columns(pl.lit(0, pl.Int8).alias(name) for name in _TOTALS if name not in given)
    whole = rows.with_columns(pl.col("kv").clip(0, 1).mul(PPM).round()).with_columns(
        pl.col(*measures).fill_null(0).clip(0, 2**31 - 1).cast(pl.Int32)
    )
    weighed = whole.with_columns((pl.col(*measures).cast(pl.Int64) * pl.col("weight")).name.suffix("_sum"))
    return (
        weighed.group_by(*keys, "kind", "tests")
        .agg(
            pl.col("line").min(),
            pl.col("time").min().alias("first"),
            pl.col("time").max().alias("last"),
            pl.col(*measures).max(),
            pl.col("weight", *_TOTALS, *(f"{name}_sum" for name in measures)).sum(),
        )
        .sort("line")
        .collect(engine="in-memory")
    )
