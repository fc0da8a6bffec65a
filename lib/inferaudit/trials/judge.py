"""Build a table for each task family and model pair: sum each bucket of questions, then rank the methods."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import polars as pl

from inferaudit.findings import Findings
from inferaudit.runtime.execute.exchange import Partition
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.execute.shuffle import Shuffle
from inferaudit.runtime.execute.tasks import Keyed, keyed_task
from inferaudit.stats.intervals import Interval
from inferaudit.stats.pareto import on_front
from inferaudit.trials.records import scale
from inferaudit.trials.records.columns import kind_and_label
from inferaudit.trials.records.methods import Method
from inferaudit.trials.report import COSTS, Arm, Paired, Reuse, Standing, Table
from inferaudit.trials.scoring import questions
from inferaudit.trials.scoring.coverage import QuestionCoverage, coverage_of
from inferaudit.trials.scoring.quality import qualities
from inferaudit.trials.scoring.questions import ALL_TRIALS, PAIRED, QUALITIES, SHARED, ArmPlan, Sums
from inferaudit.trials.scoring.reuse import break_even_range

ArmCounts = Mapping[tuple[str, ...], Counter[str]]


@dataclass
class _Figures:
    reuse: int | None
    sums: Sums = field(default_factory=Sums)
    qualities: dict[tuple[int, str], dict[str, Any]] = field(default_factory=dict)

    def of(self, arm: int, sample: str) -> dict[str, Any]:
        """Return an arm's figures, under their names in the report."""
        delta = "_delta" if sample == PAIRED else ""
        figures = {cost: self.sums.mean(arm, sample, cost) for cost in questions.COSTS}
        if self.reuse:
            build, warm = figures["cost_build_ms"], figures["cost_warm_query_ms"]
            figures["cost_amortized_ms"] = None if build is None or warm is None else build / self.reuse + warm
        for name in QUALITIES:
            mean, interval = self.qualities.get((arm, sample), {}).get(name, (None, None))
            figures |= {f"{name}{delta}": mean, f"{name}{delta}_interval": interval}
        return figures


def tabulate(
    runner: Runner,
    buckets: Sequence[Partition],
    counts: ArmCounts,
    plans: list[ArmPlan],
    reuse: int | None,
    methods: list[Method],
    findings: Findings,
) -> list[Table]:
    figures = _Figures(reuse)
    _measure(runner, questions.sum_all, buckets, plans, figures)
    findings.merge(figures.sums.findings)
    answers = defaultdict[int, dict[tuple[int, ...], int]](dict)
    for arms, count in figures.sums.answers.items():
        answers[plans[arms[0]].table][arms] = count
    by_table = [list(group) for _, group in groupby(plans, lambda plan: plan.table)]
    coverages = [coverage_of(answers[table]) for table in range(len(by_table))]
    differing = [
        coverage for coverage in coverages if any(coverage.answered[arm] > coverage.shared for arm in coverage.ranked)
    ]
    if restricted := [plans[arm] for coverage in differing for arm in coverage.ranked]:
        _measure(runner, questions.sum_shared, buckets, restricted, figures)
    names = pl.DataFrame({"method_id": [plan.method_id for plan in plans]}).with_columns(**kind_and_label(methods))
    facts = [
        named | {"trials": totals["trials"], "success_rate": totals["successes"] / totals["trials"]}
        for named, (_, totals) in zip(names.to_dicts(), sorted(counts.items()), strict=True)
    ]
    return [_table(*parts, facts, figures, findings) for parts in zip(by_table, coverages, strict=True)]


def arm_plans(counts: ArmCounts, baseline: str | None) -> list[ArmPlan]:
    plans: list[ArmPlan] = []
    for table, (_, group) in enumerate(groupby(sorted(counts), lambda key: key[:2])):
        keys = list(group)
        top = scale.top_score([counts[key] for key in keys])
        for key in keys:
            family, pair, method, condition = key
            misscaled, is_baseline = scale.is_misscaled(counts[key], top), bool(baseline) and baseline in key[2:]
            plans.append(ArmPlan(family, pair, method, condition, len(plans), table, top, misscaled, is_baseline))
    return plans


def _measure(
    runner: Runner,
    add_up: Callable[..., Keyed[Sums]],
    buckets: Sequence[Partition],
    plans: Sequence[ArmPlan],
    figures: _Figures,
) -> None:
    adding = [keyed_task(f"bucket {bucket.key}", add_up, [bucket], plans) for bucket in buckets]
    with runner.stream("Tabulating", adding, clusters := Shuffle()) as results:
        for sums in results:
            figures.sums.merge(sums)
    samples, by_arm = sorted(clusters), {plan.arm: plan for plan in plans}
    tasks = []
    for arm, sample in samples:
        top = by_arm[arm].top
        low = -top if sample == PAIRED else 0
        tasks.append(keyed_task(by_arm[arm].method_id, qualities, [clusters[arm, sample]], low, top))
    figures.qualities.update(zip(samples, runner.map("Estimating intervals", tasks), strict=True))


def _table(
    plans: list[ArmPlan], coverage: QuestionCoverage, facts: list[dict[str, Any]], figures: _Figures, findings: Findings
) -> Table:
    table = Table(task_family=plans[0].task_family, pair=plans[0].pair, methods=[], shared_questions=coverage.shared)
    if recorded := [uses for number, uses in figures.sums.reuse_counts if number == plans[0].table]:
        table.reuse_count = Interval(low=figures.reuse or min(recorded), high=figures.reuse or max(recorded))
    has_baseline = any(plan.is_baseline for plan in plans)
    for plan in plans:
        answered = coverage.answered[plan.arm]
        arm = Arm(**facts[plan.arm], **figures.of(plan.arm, ALL_TRIALS), condition=plan.condition, questions=answered)
        table.methods.append(arm)
        if has_baseline and not plan.is_baseline:
            arm.against_baseline = _paired(plan.arm, figures)
        if not answered:
            arm.not_ranked = "score_out_of_scale" if plan.is_misscaled else "no_score"
        elif plan.arm not in coverage.ranked:
            arm.not_ranked = "too_few_questions" if answered < coverage.needed else "too_few_shared"
        elif (plan.arm, SHARED) in figures.qualities:
            shared = figures.of(plan.arm, SHARED)
            arm.on_shared_questions = Standing(**{name: shared[name] for name in Standing.model_fields})
    if (top := plans[0].top) != 1:
        message = f"{table.title}: every method scores above 1, so the scale is 0 to {top}"
        findings.warn("scores_in_percent", message)
    if not coverage.is_equal:
        findings.warn("unequal_coverage", f"{table.title}: {coverage.warning()}")
    _rank([arm for arm in table.methods if not arm.not_ranked])
    return table


def _paired(arm: int, figures: _Figures) -> Paired:
    differences = figures.of(arm, PAIRED)
    build, warm = differences["cost_build_ms"], differences["cost_warm_query_ms"]
    return Paired(
        questions=figures.sums.samples.get((arm, PAIRED), Counter())["rows"],
        **{name: value for name, value in differences.items() if name not in questions.COSTS},
        cost_build_delta_ms=build,
        cost_warm_query_delta_ms=warm,
        break_even=None if build is None or warm is None else break_even_range([(build, warm)]),
    )


def _rank(arms: list[Arm]) -> None:
    """Rank by operational quality, so that a method does not win by failing on the hard questions."""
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
        if any(rival > quality and costs == [build, warm] for _, rival, *costs in known):
            arm.worth_using = Reuse(when="never")
        else:
            arm.worth_using = break_even_range((build - b, warm - w) for _, rival, b, w in known if rival >= quality)
