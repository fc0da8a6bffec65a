"""The table of one task family and model pair."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.intervals import Interval, cluster_intervals, rate_interval
from inferaudit.pareto import on_front
from inferaudit.trials.columns import described
from inferaudit.trials.methods import Method
from inferaudit.trials.report import COSTS, Arm, Paired, Table
from inferaudit.trials.reuse import no_dearer

_ARM = ("method_id", "condition")
_QUALITIES = ("quality", "quality_operational")
_TIMES = ("cost_build_ms", "cost_cold_ms", "cost_warm_query_ms", "cost_amortized_ms")
_PAIRED = (*_QUALITIES, "cost_build_ms", "cost_warm_query_ms")


def tabulate(tables: list[pa.Table], family: str, pair: str, baseline: str | None, methods: list[Method]) -> Table:
    success = pl.col("success")
    trials = pl.concat(pl.DataFrame(table) for table in tables)
    names = trials["cluster"].unique().sort()
    trials = trials.with_columns(
        trials["cluster"].replace_strict(names, pl.int_range(len(names), dtype=pl.UInt32, eager=True)),  # to sum by
        # A failed attempt has no spans, and would look cheapest.
        pl.when(success).then(pl.col("quality", "serialized_payload_bytes")),
        pl.when(success & pl.col("timed")).then(pl.col(*_TIMES)),
    )
    of_baseline = (pl.col("method_id") == baseline) | (pl.col("condition") == baseline) if baseline else pl.lit(False)
    reference = _by_question(trials.filter(of_baseline))
    arms = []
    for method, condition in sorted(trials.select(_ARM).unique().rows()):
        own = trials.filter(method_id=method, condition=condition)
        facts = own.select(
            pl.col(*_ARM).first(),
            pl.col("serialized_payload_bytes", *_TIMES).mean(),
            trials=pl.len(),
            success_rate=success.mean(),
        ).with_columns(**described(methods))
        arms.append(arm := Arm(**facts.row(0, named=True), **_clustered(own, "{}")))
        if reference.height and baseline not in (arm.method_id, arm.condition):
            arm.against_baseline = _paired(_by_question(own), reference)
    _rank(arms)
    return Table(task_family=family, pair=pair, methods=arms)


def _clustered(rows: pl.DataFrame, key: str) -> dict[str, Any]:
    """The mean of each quality, with its interval."""
    figures: dict[str, float | Interval | None] = {}
    for name in _QUALITIES:
        clusters, values = (column.to_numpy() for column in rows.select("cluster", name).drop_nulls(name))
        totals, counts = np.bincount(clusters, values), np.bincount(clusters)
        totals, counts = totals[counts > 0], counts[counts > 0]
        figures[key.format(name)] = totals.sum() / counts.sum() if len(counts) else None
        (spread,) = cluster_intervals(totals[:, None], counts[:, None])
        if key == "{}" and rows[name].is_between(0, 1).all():  # a share: in range, and never certain by luck
            spread = (
                rate_interval(spread, totals.sum(), counts.sum())
                if rows[name].is_in([0.0, 1.0]).all()
                else spread and spread.clipped(0, 1)
            )
        figures[f"{key.format(name)}_interval"] = spread
    return figures


def _by_question(trials: pl.DataFrame) -> pl.DataFrame:
    rows = trials.select("question", "cluster", *_PAIRED).sort("question", maintain_order=True)
    if not (rows["question"] == rows["question"].shift()).any():  # as usual, one trial of each
        return rows
    return rows.group_by("question", maintain_order=True).agg(pl.col("cluster").min(), pl.col(*_PAIRED).mean())


def _paired(own: pl.DataFrame, reference: pl.DataFrame) -> Paired:
    both = own.join(reference.drop("cluster"), "question", maintain_order="left")
    differences = both.select("cluster", *(pl.col(name) - pl.col(f"{name}_right") for name in _PAIRED))
    build, warm = differences.select(pl.col("cost_build_ms", "cost_warm_query_ms").mean()).row(0)
    return Paired(
        questions=both.height,
        **_clustered(differences, "{}_delta"),
        cost_build_delta_ms=build,
        cost_warm_query_delta_ms=warm,
        break_even=None if build is None else no_dearer([(build, warm)]),
    )


def _rank(arms: list[Arm]) -> None:
    """By operational quality, so that a method does not win by failing on the hard questions."""
    for cost in COSTS:
        for arm, best in zip(arms, on_front([(a.quality_operational, getattr(a, cost)) for a in arms]), strict=True):
            arm.pareto += [cost] if best else []
    known = [
        (arm, arm.quality_operational, arm.cost_build_ms, arm.cost_warm_query_ms)
        for arm in arms
        if arm.quality_operational is not None and arm.cost_build_ms is not None and arm.cost_warm_query_ms is not None
    ]
    for arm, quality, build, warm in known:
        arm.worth_using = no_dearer((build - b, warm - w) for _, rival, b, w in known if rival >= quality)
