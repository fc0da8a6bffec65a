"""The queries that give each window's figures. docs/reference/regime.md defines the terms.

They take the columns of `step_queries.kept_steps`, sorted by window.
"""

from __future__ import annotations

import polars as pl

_SUBMIT, _COMPLETE, _EXECUTED = pl.col("submit"), pl.col("complete"), pl.col("executed")
_QUEUED, _MNS, _MBBT = pl.col("queued"), pl.col("hits_mns"), pl.col("hits_mbbt")
_PREFILLS = _EXECUTED & (pl.col("prefill_tokens") > 0)
_DURATION_MS = (_COMPLETE - _SUBMIT) / 1e6

CAUSES = {
    "waiting": _QUEUED,
    "mns_exclusive": _QUEUED & _MNS & ~_MBBT,
    "mbbt_exclusive": _QUEUED & _MBBT & ~_MNS,
    "both": _QUEUED & _MNS & _MBBT,
    "waiting_unresolved": _QUEUED & ~_MNS & ~_MBBT,
}
BINDING = {
    "records": pl.len(),
    **{name: cause.sum() for name, cause in CAUSES.items()},
    **{f"{name}_mean": pl.mean(name) for name in ("running", "tokens", "kv_usage")},
    **{f"{name}_max": pl.max(name) for name in ("running", "tokens", "kv_usage")},
    "preemptions": pl.col("preemptions").cast(pl.Int64).sum(),
}
# In nanoseconds.
COVERAGE = {
    "first_submit": _SUBMIT.min(),
    "last_submit": _SUBMIT.max(),
    "submit_gap": pl.max("submit_gap"),
    "uncovered": pl.max("uncovered"),
}
# Which of the window's steps is the first to have each gap of the coverage, or to break each invariant.
PLACES = {
    "start_gap_s": _SUBMIT.arg_min(),
    "end_gap_s": _SUBMIT.arg_max(),
    "max_uncovered_gap_s": pl.col("uncovered").arg_max(),
    "chunk_tokens_match_prefill_tokens": pl.col("chunks_differ").arg_max(),
    "prefix_hits_bounded": pl.col("hits_exceed").arg_max(),
}
# Lists of the values whose distributions are reported.
MECHANISM = {
    "step_ms": _DURATION_MS.filter(_EXECUTED),
    "prefill_step_ms": _DURATION_MS.filter(_PREFILLS),
    "decode_only_step_ms": _DURATION_MS.filter(_EXECUTED & ~_PREFILLS),
    "step_cost_ms": (pl.col("cost") / 1e6).filter(_EXECUTED),
    "prefill_tokens": pl.col("prefill_tokens").filter(_PREFILLS),
}
# Each reading times the nanoseconds for which it holds, which is until the next step.
_HELD_NS = pl.col("held_for").cast(pl.Float64)
STATE = {f"{name}_ns": (pl.col(name) * _HELD_NS).sum() for name in ("running", "queue", "kv_usage")}


def with_neighbours(rank: pl.LazyFrame, stop_ns: pl.Expr) -> pl.LazyFrame:
    """Compare each step of one rank with the one before it and the one after it in its window."""
    window = pl.col("window")
    previous_complete = pl.when(window == window.shift()).then(_COMPLETE.shift())
    next_submit = pl.when(window == window.shift(-1)).then(_SUBMIT.shift(-1))
    return rank.with_columns(
        uncovered=_SUBMIT - previous_complete,
        cost=_COMPLETE - pl.max_horizontal(_SUBMIT, previous_complete),
        submit_gap=next_submit - _SUBMIT,
        held_for=next_submit.fill_null(stop_ns) - _SUBMIT,
    )


def by_window(steps: pl.LazyFrame, *figures: dict[str, pl.Expr]) -> pl.LazyFrame:
    """Return a row for each window that has steps."""
    named = {name: figure for group in figures for name, figure in group.items()}
    return steps.group_by(pl.col("window").set_sorted()).agg(**named)


def phase(steps: pl.LazyFrame, stop_ns: pl.Expr) -> pl.LazyFrame:
    """Return the binding figures of each window's steps up to `stop_ns`."""
    return by_window(steps.filter(_SUBMIT <= stop_ns), BINDING)
