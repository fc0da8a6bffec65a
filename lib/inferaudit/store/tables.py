"""The store's tables. A change here that an older reader would misread needs a new format version."""

import polars as pl

FORMAT_VERSION = 1
GAP_PREFIX = "gap-"
"""Starts the artifact id of a path that was rejected or is missing."""
LATENCIES = ("ttft", "tpot", "e2e")
RANKS = (50, 95, 99)
PERCENTILES = tuple(f"{latency}_p{rank}_ms" for latency in LATENCIES for rank in RANKS)
_DATE = pl.Datetime("us", "UTC")
PREFIX_COLUMN = {"prefix_hashes": pl.List(pl.UInt64)}
"""Only in the files of a trace's requests. `read_store` leaves it out, so that its tables stay flat."""


def _schema(*groups: tuple[pl.DataType | type[pl.DataType], str]) -> pl.Schema:
    return pl.Schema((name, kind) for kind, names in groups for name in names.split())


TABLES = {
    "runs": _schema(
        (pl.String, "run_id artifact_id commit_id name path format model parameters"),
        (pl.Int64, "requests completed failed input_tokens output_tokens"),
        (pl.Float64, "duration_s request_throughput output_throughput goodput " + " ".join(PERCENTILES)),
        (pl.String, "trace correlation"),
        (_DATE, "date"),
        (pl.String, "context server"),
    ),
    "requests": _schema(
        (pl.String, "request_id run_id artifact_id commit_id source_request_id provider_request_id"),
        (pl.Int64, "input_tokens output_tokens scheduled_ns observed_started_ns ttft_ns latency_ns tpot_ns"),
        (pl.Int64, "mean_itl_ns queue_ns prefill_ns decode_ns"),
        (pl.Boolean, "success cancelled cache_hit"),
        (pl.String, "error_type"),
        (pl.Int64, "error_code prefix_hash_count"),
        (pl.String, "phase evidence_level"),
    ),
    "measurements": _schema(
        (pl.String, "measurement_id run_id artifact_id commit_id name"),
        (pl.Float64, "value_float"),
        (pl.String, "unit aggregation dimensions evidence_level"),
    ),
    "findings": _schema((pl.String, "run_id artifact_id commit_id code severity message path"), (pl.Int64, "line")),
}
# One row for each input and each file that holds rows of it. A row without a table withdraws the artifact.
COMMIT = _schema(
    (pl.String, "commit_id created_utc"),
    (pl.Int64, "format_version parser_version"),
    (pl.String, "artifact_id name path table_name file"),
)
