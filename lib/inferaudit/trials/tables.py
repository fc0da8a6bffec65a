"""The table of one task family and model pair."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from inferaudit.findings import Findings
from inferaudit.intervals import Interval, bounded_interval, cluster_intervals, independent_clusters, rate_interval
from inferaudit.pareto import on_front
from inferaudit.trials import scale, wording
from inferaudit.trials.columns import described
from inferaudit.trials.coverage import coverage_of
from inferaudit.trials.methods import Method
from inferaudit.trials.report import COSTS, Arm, Paired, Reuse, Standing, Table
from inferaudit.trials.reuse import no_dearer

_ARM = ("method_id", "condition")
_QUALITIES = ("quality", "quality_operational")
_TIMES = ("cost_build_ms", "cost_cold_ms", "cost_warm_query_ms", "cost_amortized_ms")
_PAIRED = (*_QUALITIES, "cost_build_ms", "cost_warm_query_ms")
_ROUNDING = 1e-9


def tabulate(
    tables: list[pa.Table], family: str, pair: str, baseline: str | None, methods: list[Method]
) -> tuple[Table, Findings]:
    success = pl.col("success")
    trials = pl.concat(pl.DataFrame(table) for table in tables)
    names = trials["cluster"].unique().sort()
    trials = trials.with_columns(
        trials["cluster"].replace_strict(names, pl.int_range(len(names), dtype=pl.UInt32, eager=True)),  # to sum by
        # A failed attempt has no spans, and would look cheapest.
        pl.when(success).then(pl.col("quality", "serialized_payload_bytes")),
        pl.when(success & pl.col("timed")).then(pl.col(*_TIMES)),
    )
    table, findings, top = Table(task_family=family, pair=pair, methods=[]), Findings(), scale.top_score(trials)
    if top != 1:
        findings.warn(
            "scores_in_percent", f"{wording.title(table)}: every method scores above 1, so the scale is 0 to {top}"
        )
    misscaled = scale.out_of_scale(trials, top, findings)
    trials = trials.drop("path", "line")
    for method, condition in misscaled:  # its other scores may be on the wrong scale too
        other = (pl.col("method_id") != method) | (pl.col("condition") != condition)
        trials = trials.with_columns(pl.when(other).then(pl.col(*_QUALITIES)))
    of_baseline = (pl.col("method_id") == baseline) | (pl.col("condition") == baseline) if baseline else pl.lit(False)
    reference, answered = _by_question(trials.filter(of_baseline)), {}
    for index, (method, condition) in enumerate(sorted(trials.select(_ARM).unique().rows())):
        own = trials.filter(method_id=method, condition=condition)
        questions = own["question"].filter(own["quality_operational"].is_not_null()).sort().unique(maintain_order=True)
        facts = own.select(pl.col(*_ARM).first(), trials=pl.len(), success_rate=success.mean())
        named = facts.with_columns(**described(methods)).row(0, named=True)
        table.methods.append(arm := Arm(**named, **_figures(own, top), questions=len(questions)))
        if reference.height and baseline not in (arm.method_id, arm.condition):
            arm.against_baseline = _paired(_by_question(own), reference, top)
        if len(questions):
            answered[index] = questions
        else:
            arm.not_ranked = "score_out_of_scale" if (method, condition) in misscaled else "no_score"
    _restrict_to_shared(table, trials, answered, top, findings)
    _rank([arm for arm in table.methods if not arm.not_ranked])
    return table, findings


def _restrict_to_shared(
    table: Table, trials: pl.DataFrame, answered: dict[int, pl.Series], top: int, findings: Findings
) -> None:
    """Mark the methods that cannot be ranked, and give the others their figures on the questions that they share."""
    coverage = coverage_of(answered)
    table.shared_questions = len(coverage.shared) if coverage.ranked else 0
    differ = any(len(answered[index]) > len(coverage.shared) for index in coverage.ranked)
    shared = trials.filter(pl.col("question").is_in(coverage.shared.implode())) if differ else None
    for index, questions in answered.items():
        arm = table.methods[index]
        if index not in coverage.ranked:
            arm.not_ranked = "too_few_questions" if len(questions) < coverage.needed else "too_few_shared"
        elif shared is not None:
            figures = _figures(shared.filter(method_id=arm.method_id, condition=arm.condition), top)
            arm.on_shared_questions = Standing(**{name: figures[name] for name in Standing.model_fields})
    if not coverage.is_equal:
        findings.warn("unequal_coverage", wording.unequal_coverage(table, coverage.needed))


def _figures(trials: pl.DataFrame, top: int) -> dict[str, Any]:
    costs = trials.select(pl.col("serialized_payload_bytes", *_TIMES).mean()).row(0, named=True)
    return costs | _qualities(trials, "", 0, top)


def _qualities(rows: pl.DataFrame, suffix: str, low: int, high: int) -> dict[str, Any]:
    """The mean of each quality, with its interval. The values lie from `low` to `high`."""
    figures: dict[str, float | Interval | None] = {}
    for name in _QUALITIES:
        clusters, values = (column.to_numpy() for column in rows.select("cluster", name).drop_nulls(name))
        totals, counts = np.bincount(clusters, values), np.bincount(clusters)
        totals, counts = totals[counts > 0], counts[counts > 0]
        figures[name + suffix] = totals.sum() / counts.sum() if len(counts) else None
        (spread,) = cluster_intervals(totals[:, None], counts[:, None])
        if spread:
            # When all clusters agree, nothing shows that the trials within one are independent.
            count = independent_clusters(counts) if spread.high - spread.low < _ROUNDING else len(values)
            spread = bounded_interval(spread, totals.sum() / len(values), count, low, high)
        if (low, high) == (0, 1) and ((values == 0) | (values == 1)).all():
            spread = rate_interval(spread, totals.sum(), counts.sum())
        figures[f"{name}{suffix}_interval"] = spread
    return figures


def _by_question(trials: pl.DataFrame) -> pl.DataFrame:
    rows = trials.select("question", "cluster", *_PAIRED).sort("question", maintain_order=True)
    if not (rows["question"] == rows["question"].shift()).any():  # as usual, one trial of each
        return rows
    return rows.group_by("question", maintain_order=True).agg(pl.col("cluster").min(), pl.col(*_PAIRED).mean())


def _paired(own: pl.DataFrame, reference: pl.DataFrame, top: int) -> Paired:
    both = own.join(reference.drop("cluster"), "question", maintain_order="left")
    differences = both.select("cluster", *(pl.col(name) - pl.col(f"{name}_right") for name in _PAIRED))
    build, warm = differences.select(pl.col("cost_build_ms", "cost_warm_query_ms").mean()).row(0)
    return Paired(
        questions=both.height,
        **_qualities(differences, "_delta", -top, top),
        cost_build_delta_ms=build,
        cost_warm_query_delta_ms=warm,
        break_even=None if build is None else no_dearer([(build, warm)]),
    )


def _rank(arms: list[Arm]) -> None:
    """By operational quality, so that a method does not win by failing on the hard questions."""
    scoring = []
    for arm in arms:
        # Rounded, so that the order of a sum cannot break a tie.
        if (quality := round(arm.standing.quality_operational or 0, 12)) > 0:
            scoring.append((arm, quality))
        else:
            arm.worth_using = Reuse(when="never")
    for cost in COSTS:
        front = on_front([(quality, getattr(arm.standing, cost)) for arm, quality in scoring])
        for (arm, _), best in zip(scoring, front, strict=True):
            arm.pareto += [cost] if best else []
    known = [
        (arm, quality, build, warm)
        for arm, quality in scoring
        if (build := arm.standing.cost_build_ms) is not None and (warm := arm.standing.cost_warm_query_ms) is not None
    ]
    for arm, quality, build, warm in known:
        if any(rival > quality and (b, w) == (build, warm) for _, rival, b, w in known):
            arm.worth_using = Reuse(when="never")
        else:
            arm.worth_using = no_dearer((build - b, warm - w) for _, rival, b, w in known if rival >= quality)
