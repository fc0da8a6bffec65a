"""The step record, its header, and what it means for a step to hit a limit."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Annotated, Literal

import polars as pl
import pyarrow as pa
from pydantic import AfterValidator, Field, NonNegativeInt

from inferaudit.models import Foreign
from inferaudit.redaction import without_credentials
from inferaudit.runtime.decode.documents import Document
from inferaudit.runtime.decode.records import Rule, names_where

_INT = pa.int64()
CHUNKS = ("first", "middle", "final", "unsplit", "tokens")
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("step_index", "submit_mono_ns", "complete_mono_ns", "preemptions"), _INT),
        **dict.fromkeys(("prefill_tokens", "decode_tokens", "prefill_requests", "decode_requests"), _INT),
        "model_executed": pa.bool_(),
        "queues": pa.struct(dict.fromkeys(("running", "waiting", "deferred"), _INT)),
        "chunked_prefill": pa.struct(dict.fromkeys(CHUNKS, _INT)),
        "prefix": pa.struct(
            {"local": pa.struct({"queries": _INT, "hits": _INT}), "external": pa.struct({"hits": _INT})}
        ),
        "kv": pa.struct({"usage": pa.float64(), "alloc_failed": pa.bool_()}),
        # The footer of a pilot stream, or of a part that another follows.
        "record_type": pa.string(),
        "written_records": _INT,
        "dropped_records": _INT,
    }
)
COUNTERS = (
    *("prefill_tokens", "decode_tokens", "prefill_requests", "preemptions"),
    *("queues.running", "queues.waiting", "queues.deferred", "prefix.local.queries", "prefix.local.hits"),
    *(f"chunked_prefill.{name}" for name in CHUNKS),
)
REQUIRED = ("submit_mono_ns", "complete_mono_ns", "model_executed", "kv.usage", *COUNTERS)
# No step is this large, and sums of smaller counters cannot wrap.
_MAX_COUNTER = 2**31 - 1

SUBMIT, COMPLETE, KV_USAGE = pl.col("submit_mono_ns"), pl.col("complete_mono_ns"), pl.col("kv.usage")
RUNNING = pl.col("queues.running")
QUEUE = pl.col("queues.waiting") + pl.col("queues.deferred")
TOKENS = pl.col("prefill_tokens") + pl.col("decode_tokens")
IDLE = (RUNNING == 0) & (QUEUE == 0) & ~pl.col("model_executed")
# Prompt tokens that a KV connector loaded. Only a server that has one writes the key.
EXTERNAL_HITS = pl.col("prefix.external.hits").fill_null(0)


@dataclass(frozen=True)
class StepLimits:
    mns: int
    mbbt: int
    speculative_slots: int = 0
    """What each scheduled request costs of the token budget, beyond its tokens."""


# These expressions need a frame with a column for each field of `StepLimits`.
_MNS, _MBBT, _SLOTS = pl.col("mns"), pl.col("mbbt"), pl.col("speculative_slots")
_REQUESTS = pl.col("prefill_requests") + pl.col("decode_requests").fill_null(0)
HITS_MNS = RUNNING == _MNS
HITS_MBBT = (TOKENS == _MBBT) | ((_SLOTS > 0) & (TOKENS + _SLOTS * (_REQUESTS + 1) >= _MBBT))


def _without_rank(server_id: str) -> str:
    """With data parallelism on Ray, vLLM adds each engine's rank to the id of their server."""
    return re.sub(r"(?<=.)_dp\d+$", "", server_id)


class StreamHeader(Foreign):
    """The first line of a recorder stream."""

    schema_name: Literal["inferaudit-steps-v1"] = Field(alias="schema")
    engine: str = "vllm"
    engine_version: str | None = None
    dp_rank: NonNegativeInt = 0
    mns: int = Field(gt=0, le=_MAX_COUNTER)
    mbbt: int = Field(gt=0, le=_MAX_COUNTER)
    effective_mns: int = Field(gt=0, le=_MAX_COUNTER)
    effective_mbbt: int = Field(gt=0, le=_MAX_COUNTER)
    async_scheduling: bool | None = None
    chunked_prefill_enabled: bool | None = None
    long_prefill_token_threshold: int | None = None
    server_id: Annotated[str, AfterValidator(_without_rank)] | None = None
    model: Annotated[str, AfterValidator(without_credentials)] | None = None
    wall_ns: int | None = Field(None, ge=0, lt=2**63)
    mono_ns: int | None = Field(None, ge=0, lt=2**63)
    """The monotonic clock at the moment of `wall_ns`."""
    speculative_slots: int = Field(0, ge=0, le=_MAX_COUNTER)
    kv_connector: bool | None = None
    """None in streams from before the recorder counted what a connector loads."""
    stream_id: str | None = None
    """The same in all parts of a rotated stream. None in streams from before the recorder rotated."""
    part: int = Field(0, ge=0, le=_MAX_COUNTER)
    first_kept_part: int = Field(0, ge=0, le=_MAX_COUNTER)
    """The size cap deleted the parts before this one."""

    @property
    def limits(self) -> StepLimits:
        return StepLimits(self.effective_mns, self.effective_mbbt, self.speculative_slots)


def read_header(path: str, head: bytes) -> StreamHeader | None:
    """The header, if the file starts with one. A header that cannot be used raises DamagedFile."""
    for number, line in enumerate(head.decode("utf-8", "replace").split("\n"), 1):
        if line.strip():
            try:
                value = json.loads(line)
            except (ValueError, RecursionError):
                return None
            is_header = isinstance(value, dict) and value.get("record_type") == "header"
            return Document(path, line, value, number).validate(StreamHeader) if is_header else None
    return None


def first_step_ns(head: bytes) -> int | None:
    """When the first step in `head` was submitted. None if it holds no step record."""
    if b'"step_index"' not in head or not re.search(rb'(?m)^[ \t]*\{.*"step_index"\s*:', head):
        return None
    first = re.search(rb'"submit_mono_ns"\s*:\s*"?(\d{1,18})\b', head)
    return int(first[1]) if first else None


def flatten(frame: pl.DataFrame) -> pl.DataFrame:
    """Nested keys become columns with dotted names, which is how messages name them."""
    nested = frame.unnest("queues", "chunked_prefill", "prefix", "kv", separator=".")
    return nested.unnest("prefix.local", "prefix.external", separator=".")


def value_rules() -> list[Rule]:
    counters = {name: pl.col(name) for name in COUNTERS} | {"prefix.external.hits": EXTERNAL_HITS}
    negative = {name: value < 0 for name, value in (counters | {"submit_mono_ns": SUBMIT}).items()}
    huge = {name: value > _MAX_COUNTER for name, value in counters.items()}
    return [
        Rule(
            "negative_counter", pl.any_horizontal(negative.values()), pl.format("{} is negative", names_where(negative))
        ),
        Rule("counter_too_large", pl.any_horizontal(huge.values()), pl.format("{} is 2^31 or more", names_where(huge))),
        Rule("negative_duration", COMPLETE < SUBMIT, "complete_mono_ns is before submit_mono_ns"),
        Rule("ratio_out_of_range", ~KV_USAGE.is_between(0, 1), pl.format("kv.usage is {}, outside 0 to 1", KV_USAGE)),
        Rule("step_above_limit", RUNNING > _MNS, pl.format("{} requests are running, but MNS is {}", RUNNING, _MNS)),
        Rule("step_above_limit", TOKENS > _MBBT, pl.format("{} tokens are scheduled, but MBBT is {}", TOKENS, _MBBT)),
    ]
