"""Compare methods on the same questions, for each task and over all tasks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from inferaudit.runtime.execute.buckets import joined
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import keyed_task
from inferaudit.stats.paired import PairedChange, change
from inferaudit.trials.report import Arm, Pair, Side, Table
from inferaudit.trials.scoring import gate
from inferaudit.trials.scoring.matching import Matches, match
from inferaudit.trials.scoring.questions import ArmPlan

MethodKey = tuple[str, str]
"""A method's id and condition."""


@dataclass
class PairEstimate:
    difference: float | None = None
    baseline_score: float | None = None
    absolute: PairedChange | None = None
    relative: PairedChange | None = None


@dataclass
class _Comparison:
    models: str
    task_family: str | None
    method: MethodKey
    baseline: MethodKey
    arms: list[tuple[int | None, int | None]]
    """The two sides' arms in each task. None where a side did not run it."""


def compare(
    runner: Runner, buckets: Sequence[Partition], plans: list[ArmPlan], tables: list[Table], limit: float | None
) -> list[Pair]:
    """With a `limit`, each pair with the baseline gets a verdict."""
    arms = [arm for table in tables for arm in table.methods]  # in the order of `plans`
    if not (comparisons := list(_comparisons(plans, arms))):
        return []
    matches, clusters = _match_questions(runner, buckets, plans, comparisons)
    estimates = _estimates(runner, comparisons, clusters)
    tasks_compared = Counter(table.pair for table in tables if len(table.methods) > 1)
    sides = {
        (arm.method_id, arm.condition): Side(method_id=arm.method_id, condition=arm.condition, name=arm.name)
        for arm in arms
    }
    baselines = {(plan.method_id, plan.condition) for plan in plans if plan.is_baseline}
    pairs = []
    for comparison, estimated in zip(comparisons, estimates, strict=True):
        total = Matches()
        for key in comparison.arms:
            total.merge(matches[key])
        present = [arm for key in comparison.arms for arm in key if arm is not None]
        together = 1 if comparison.task_family is None else tasks_compared[comparison.models]
        pair = Pair(
            task_family=comparison.task_family,
            pair=comparison.models,
            method=sides[comparison.method],
            baseline=sides[comparison.baseline],
            questions=total.questions,
            lost=total.lost,
            won=total.won,
            **_figures(estimated, min(plans[arm].top for arm in present), together),
            other_questions=sum(arms[arm].questions or 0 for arm in present) - 2 * total.questions,
            other_prompts=total.other_prompts,
            other_shots=total.other_shots,
            left_out=sum(matches[key].left_out for key in comparison.arms),
        )
        if limit is not None and comparison.baseline in baselines and comparison.method not in baselines:
            gate.judge(pair, estimated.relative, total.extra_baseline_failures, limit)
        pairs.append(pair)
    return pairs


def _match_questions(
    runner: Runner, buckets: Sequence[Partition], plans: list[ArmPlan], comparisons: list[_Comparison]
) -> tuple[dict[tuple[int | None, int | None], Matches], Shuffle]:
    """For each pair of arms, count the matching questions, and sum their differences by cluster."""
    sides = (key for comparison in comparisons for key in comparison.arms)
    wanted = sorted({(arm, baseline) for arm, baseline in sides if arm is not None and baseline is not None})
    matches = defaultdict[tuple[int | None, int | None], Matches](Matches)
    tasks = [keyed_task(f"bucket {bucket.key}", match, [bucket], plans, wanted) for bucket in buckets]
    with runner.stream("Pairing questions", tasks, clusters := Shuffle()) as results:
        for counted in results:
            for key, in_bucket in counted.items():
                matches[key].merge(in_bucket)
    return matches, clusters


def _estimates(runner: Runner, comparisons: list[_Comparison], clusters: Shuffle) -> list[PairEstimate]:
    """Estimate each comparison. Those over the same arms share an estimate, as when there is only one task."""
    keys = [tuple(key for key in comparison.arms if key in clusters) for comparison in comparisons]
    distinct = list(dict.fromkeys(filter(None, keys)))
    tasks = [keyed_task(f"pair {n}", estimate, [clusters[key] for key in parts]) for n, parts in enumerate(distinct)]
    estimates = dict(zip(distinct, runner.map("Estimating differences", tasks), strict=True))
    return [estimates.get(parts, PairEstimate()) for parts in keys]


def _figures(estimated: PairEstimate, top: float, together: int) -> dict[str, Any]:
    """On the scale of 0 to `top`, with intervals that hold for `together` tasks at once."""
    spread = estimated.absolute and estimated.absolute.interval(together).clipped(-1, 1)
    score = None if estimated.baseline_score is None else estimated.baseline_score + (estimated.difference or 0)
    return {
        "score": score and round(top * score, 12),
        "baseline_score": estimated.baseline_score and top * estimated.baseline_score,
        "difference": None if estimated.difference is None else top * estimated.difference,
        "interval": spread and spread.model_copy(update={"low": top * spread.low, "high": top * spread.high}),
        "relative_difference": estimated.relative and estimated.relative.value,
        "relative_interval": estimated.relative and estimated.relative.interval(together).clipped(-1, float("inf")),
    }


def estimate(tables: list[pa.Table]) -> PairEstimate:
    """A cluster may lie in several buckets, and in several tasks."""
    rows = joined(tables).sort("cluster", "table", maintain_order=True)
    clusters = rows.group_by("cluster", maintain_order=True).agg(
        pl.col("difference", "score_baseline", "questions").sum()
    )
    differences, scores = clusters["difference"].to_numpy(), clusters["score_baseline"].to_numpy()
    sizes = clusters["questions"].cast(pl.Int64).to_numpy()
    usual_size = float(sizes.sum() / rows.n_unique(["cluster", "table"]))
    return PairEstimate(
        difference=float(differences.sum() / sizes.sum()),
        baseline_score=float(scores.sum() / sizes.sum()),
        absolute=change(differences, sizes, sizes, usual_size),
        relative=change(differences, scores, sizes, usual_size),
    )


def _comparisons(plans: list[ArmPlan], arms: list[Arm]) -> Iterator[_Comparison]:
    """Every method against the baseline and the highest scorer overall, and in each task against its highest scorer."""
    by_models = defaultdict[str, dict[str, dict[MethodKey, int]]](dict)
    for plan in plans:
        by_models[plan.pair].setdefault(plan.task_family, {})[plan.method_id, plan.condition] = plan.arm
    for models, tasks in sorted(by_models.items()):
        methods = sorted({method for task in tasks.values() for method in task})
        baselines = sorted({m for task in tasks.values() for m, arm in task.items() if plans[arm].is_baseline})
        references = [*baselines, *_highest(list(tasks.values()), plans, arms)]
        for method, baseline in _against(methods, references):
            arms_by_task = [(task.get(method), task.get(baseline)) for task in tasks.values()]
            yield _Comparison(models, None, method, baseline, arms_by_task)
        for family, task in tasks.items():
            for method, baseline in _against(list(task), [*references, *_highest([task], plans, arms)]):
                if baseline in task:
                    yield _Comparison(models, family, method, baseline, [(task[method], task[baseline])])


def _against(methods: list[MethodKey], references: list[MethodKey]) -> Iterator[tuple[MethodKey, MethodKey]]:
    """Each method with each reference, and no two of them twice."""
    for n, reference in enumerate(distinct := list(dict.fromkeys(references))):
        yield from ((method, reference) for method in methods if method not in distinct[: n + 1])


def _highest(tasks: list[dict[MethodKey, int]], plans: list[ArmPlan], arms: list[Arm]) -> list[MethodKey]:
    """The ranked method with the most points over these tasks, if there is one."""
    points = defaultdict[MethodKey, float](float)
    for task in tasks:
        ranked = {method: arm for method, arm in task.items() if not arms[arm].not_ranked}
        questions = min((arms[arm].questions or 0 for arm in ranked.values()), default=0)
        for method, arm in ranked.items():
            points[method] += round(arms[arm].standing.quality_operational or 0, 12) / plans[arm].top * questions
    return sorted(points, key=lambda method: -points[method])[:1]
