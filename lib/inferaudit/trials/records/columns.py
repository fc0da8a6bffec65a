"""From a record to its row: flattening and checks, as polars expressions."""

from __future__ import annotations

import polars as pl
import pyarrow as pa

from inferaudit.runtime.decode import records
from inferaudit.runtime.decode.records import Rule, names_where
from inferaudit.runtime.decode.rows import ANY
from inferaudit.trials.records.costs import with_costs
from inferaudit.trials.records.methods import LABELS, Method

COLUMNS = [
    *("experiment_id", "trial_id", "attempt_id", "timestamp_utc", "run_group_id", "task_family", "document_id"),
    *("question_id", "split", "cluster_id", "method_id", "question_access", "topology", "handoff_index", "reuse_count"),
    *("status", "error_code", "serialized_payload_bytes", "message_utf8_bytes", "cache_tensor_bytes", "fetched_bytes"),
    *("total_wall_ms", "ttft_ms", "peak_prefill_memory", "peak_decode_memory", "prediction_artifact", "protocol_hash"),
    *("sender", "receiver", "pair", "correct", "f1", "em", "pass_rate", "abstained", "quality", "quality_operational"),
    *("budget_tokens", "bits", "keep_frac", "codec", "condition", "label", "qtype"),
    *("cost_cold_ms", "cost_warm_query_ms", "cost_amortized_ms", "cost_build_ms", "receiver_ms"),
    *("span_encode_ms", "span_doc_prefill_ms", "span_compress_ms", "span_serialize_ms", "span_load_ms"),
    *("span_receiver_prefill_ms", "span_query_prefill_ms", "span_decode_ms", "span_sender_prefill_ms"),
    *("cost_usd", "retention_rate", "unsupported", "distorted", "msg_bytes_hop"),
]
_REQUIRED = ("method_id", "task_family", "question_id", "status")
_TEXTS = (
    *(*_REQUIRED, "experiment_id", "trial_id", "attempt_id", "timestamp_utc", "run_group_id", "document_id", "split"),
    *("cluster_id", "question_access", "topology", "error_code", "prediction_artifact", "protocol_hash"),
    *("sender_model_revision", "receiver_model_revision", "cost_with_source", "evidence_artifact", "prompt_hash"),
)
BYTES = ("serialized_payload_bytes", "message_utf8_bytes", "cache_tensor_bytes", "fetched_bytes")
NUMBERS = ("handoff_index", "reuse_count", "total_wall_ms", "ttft_ms", "peak_prefill_memory", "peak_decode_memory")
_SPANS = [name.removeprefix("span_") for name in COLUMNS if name.startswith("span_")] + ["ttft_ms"]
_SCORES = ("correct", "f1", "em", "pass_rate", "abstained")
_LEDGER = ("retention_rate", "unsupported_numbers", "unsupported_identifiers", "distorted_sentences", "message_bytes")
_FLOAT = pa.float64()
SCHEMA = pa.schema(
    dict.fromkeys(_TEXTS, ANY)
    | dict.fromkeys((*BYTES, *NUMBERS, "shots", "epoch"), _FLOAT)
    | {
        "task_scores": pa.struct(dict.fromkeys(_SCORES, ANY)),  # numbers or booleans
        "timing_spans": pa.struct(dict.fromkeys(_SPANS, _FLOAT)),
        "compression_config": pa.struct(dict.fromkeys(("budget_tokens", "bits", "keep_frac"), _FLOAT) | {"codec": ANY}),
    }
)
# Keys that enter no table, and that are slow to decode since their type varies.
ONLY_FOR_ROWS = ("cost_with_source", "evidence_artifact")
TABLES_SCHEMA = pa.schema(field for field in SCHEMA if field.name not in ONLY_FOR_ROWS)
# Far above any real value, and low enough that no sum overflows.
_MAX = 1e18
ARM = ("task_family", "pair", "method_id", "condition")
"""The columns that identify an arm: one method under one condition, in one table."""
SUCCESS = pl.col("status") == "success"
IS_SCORED_BY_F1 = pl.col("task_family").str.starts_with("public_")


def _span(name: str) -> pl.Expr:
    return pl.col("timing_spans").struct[name]


def with_scores(frame: pl.DataFrame) -> pl.DataFrame:
    """A score that is not a number becomes infinite, for `rules` to refuse."""

    def score(name: str) -> pl.Expr:
        text = pl.col("task_scores").struct[name]
        number = text.cast(pl.Float64, strict=False).fill_null(float("inf")).fill_nan(None)
        return pl.when(text == "true").then(1.0).when(text == "false").then(0.0).when(text.is_not_null()).then(number)

    return frame.with_columns(score(name).alias(name) for name in _SCORES)


def fingerprints(frame: pl.DataFrame) -> pl.Series:
    """A hash of each record's values, to find the same record written again. The frame has its scores and `instant`."""
    nested = ("timing_spans", "compression_config")
    flat = [name for name in TABLES_SCHEMA.names if name not in (*nested, "task_scores", "timestamp_utc")]
    inner = (pl.col(name).struct.unnest().name.prefix(name) for name in nested)
    return frame.select(*flat, *_SCORES, "instant", *inner).hash_rows()


def rules() -> list[Rule]:
    amounts = {f"timing_spans.{name}": _span(name) for name in _SPANS} | {name: pl.col(name) for name in BYTES}
    unusable = {name: ~amount.is_between(0, _MAX) for name, amount in amounts.items()}
    unusable |= {f"task_scores.{name}": pl.col(name).abs() > _MAX for name in _SCORES}
    nested = {name: pl.col(name).str.starts_with("{") | pl.col(name).str.starts_with("[") for name in _REQUIRED}
    return [
        records.required(_REQUIRED),
        Rule("wrong_type", pl.any_horizontal(nested.values()), pl.format("{} should be text", names_where(nested))),
        Rule(
            "bad_value",
            pl.any_horizontal(unusable.values()),
            pl.format("{} is negative, or not a finite number", names_where(unusable)),
        ),
    ]


def _model(revision: str) -> pl.Expr:
    known = pl.col(revision).fill_null("")
    few = known.unique(maintain_order=True)
    plain = few.str.replace(r"://.*:.*@|://[^/]*@", "://").str.replace(r"(://[^?#]*)[?#].*", "$1")  # a URL's secrets
    return known.replace_strict(few, plain)


def _after_first(column: str, separator: str) -> pl.Expr:
    return pl.col(column).str.splitn(separator, 2).struct[1]


def _json_number(column: str, path: str) -> pl.Expr:
    """Read a number from a column that holds either a JSON object or plain text."""
    holder = pl.when(pl.col(column).str.starts_with("{")).then(column)
    return holder.str.json_path_match(f"$.{path}").cast(pl.Float64, strict=False)


def kind_and_label(methods: list[Method]) -> dict[str, pl.Expr]:
    """The `kind` and `label` of a row's method."""
    method = pl.col("method_id").cast(pl.String)
    guessed = pl.when(method.str.contains(r"^[BC]\d")).then(pl.lit("cache")).otherwise(pl.lit("text"))
    kinds = {m.id: m.kind for m in methods if m.kind}
    return {
        "kind": method.replace_strict(kinds, default=guessed) if kinds else guessed,
        "label": method.replace(LABELS | {m.id: m.full_label for m in methods if m.label}),
    }


def flatten(rows: pl.LazyFrame, methods: list[Method]) -> pl.LazyFrame:
    """Adds `COLUMNS`, and `kind`, `spans` and `attempt_text`. Models have their full names."""
    method, sender, receiver = pl.col("method_id"), pl.col("sender"), pl.col("receiver")
    quality = pl.when(IS_SCORED_BY_F1).then("f1").otherwise("correct")
    ledger = {name: _json_number("evidence_artifact", f"ledger.{name}") for name in _LEDGER}
    rows = rows.with_columns(
        *(_span(name).alias(f"span_{name}") for name in _SPANS),
        pl.col("compression_config").struct.unnest(),
        pl.col(*BYTES).round().cast(pl.Int64),
        attempt_text="attempt_id",
        attempt_id=pl.col("attempt_id").cast(pl.Int64, strict=False),
        sender=_model("sender_model_revision"),
        receiver=_model("receiver_model_revision"),
        **kind_and_label(methods),
        condition=_after_first("run_group_id", ":").fill_null(method),
        qtype=_after_first("question_id", "_").fill_null(pl.col("task_family")),
        quality=quality,
        quality_operational=pl.when(SUCCESS).then(quality).otherwise(0.0),
        cost_usd=_json_number("cost_with_source", "usd"),
        retention_rate=ledger["retention_rate"],
        unsupported=ledger["unsupported_numbers"] + ledger["unsupported_identifiers"],
        distorted=ledger["distorted_sentences"],
        msg_bytes_hop=ledger["message_bytes"],
    )
    pair = pl.when(sender == "").then(receiver).otherwise(sender + "->" + receiver)
    return with_costs(rows.with_columns(pair=pair), methods)
