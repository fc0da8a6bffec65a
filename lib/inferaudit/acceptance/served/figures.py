"""Tokens per round, survival and differences, with intervals from blocks of periods or from questions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from inferaudit.acceptance import judge
from inferaudit.acceptance.report import Bucket
from inferaudit.acceptance.served.arms import ServedArm
from inferaudit.acceptance.served.report import Category, ServedComparison, ServedDifference, Verdict
from inferaudit.errors import InputError
from inferaudit.split import grouped
from inferaudit.stats.intervals import Interval, bounded_interval, cluster_intervals
from inferaudit.telemetry.rollups import Array
from inferaudit.telemetry.speculation.periods import ACCEPTED, DRAFTED, POSITIONS, READINGS, ROUNDS, Periods
from inferaudit.telemetry.speculation.spec_bench import SpecBenchAnswer

MIN_CLUSTERS, _MAX_BLOCKS = 4, 32
_ROUNDING = 0.005


def clusters_of(arm: ServedArm) -> Array:
    """Return rows of sums that can be taken as independent."""
    return _by_question(list(arm.answers.values())) if arm.answers else _blocks(arm.engines)


def _blocks(engines: list[Periods]) -> Array:
    """Neighbouring periods serve the same requests, and engines the same traffic, so a block is a range of time."""
    same_k = len({engine.positions for engine in engines}) == 1
    sums = np.vstack([engine.sums if same_k else engine.sums[:, :POSITIONS] for engine in engines])
    times = np.concatenate([engine.times for engine in engines])
    if np.isnan(times).any():
        times = np.concatenate([np.arange(len(engine.sums)) for engine in engines])
    moments, moment = np.unique(times, return_inverse=True)
    count = min(len(moments), _MAX_BLOCKS, max(MIN_CLUSTERS, round(math.sqrt(len(moments)))))
    blocks = np.zeros((count, sums.shape[1]))
    np.add.at(blocks, moment * count // len(moments), sums)
    return blocks


def _by_question(answers: Sequence[SpecBenchAnswer]) -> Array:
    totals = np.array([(answer.rounds, answer.tokens - answer.rounds, math.nan, 1) for answer in answers])
    lengths = [answer.lengths for answer in answers if answer.lengths is not None]
    if len(lengths) < len(answers):
        return totals
    width = max(2, *map(len, lengths))
    counts = np.array([np.pad(histogram, (0, width - len(histogram))) for histogram in lengths], float)
    at_least = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.hstack([totals, at_least[:, 2:]])


def tokens_per_round(sums: Array) -> float:
    return 1 + float(sums[..., ACCEPTED].sum() / sums[..., ROUNDS].sum())


def _margin(clusters: Array) -> float | None:
    """Half the interval of tokens per round, and no less than independent rounds or a log's rounding would give."""
    if len(clusters) < MIN_CLUSTERS or not (
        spread := cluster_intervals(clusters[:, [ACCEPTED]], clusters[:, [ROUNDS]])[0]
    ):
        return None
    total = clusters.sum(axis=0)
    survival = total[POSITIONS:] / total[ROUNDS]
    variance = max(0, (2 * np.arange(len(survival)) + 1) @ survival - survival.sum() ** 2)
    least = 1.96 * math.sqrt(variance / total[ROUNDS]) if len(survival) else _ROUNDING
    return max((spread.high - spread.low) / 2, least)


def _around(value: float, margin: float | None) -> Interval | None:
    return None if margin is None else Interval(low=value - margin, high=value + margin)


def overall_of(clusters: Array, counts_rounds: bool, by_question: bool, draft_cost: float | None) -> Bucket:
    survivors, rounds, mean = clusters[:, POSITIONS:], clusters[:, [ROUNDS]], tokens_per_round(clusters)
    shares, survival_intervals = judge.rates(survivors, rounds, MIN_CLUSTERS)
    survival = [share or 0.0 for share in shares]
    conditional, conditional_intervals = judge.rates(survivors, np.hstack([rounds, survivors])[:, :-1], MIN_CLUSTERS)
    chain, chain_interval = None, None
    if not np.isnan(clusters[:, DRAFTED]).any():
        (chain,), (chain_interval,) = judge.rates(clusters[:, [ACCEPTED]], clusters[:, [DRAFTED]], MIN_CLUSTERS)
    interval, speedup = _around(mean, _margin(clusters)), judge.speedups(survival, draft_cost) or None
    return Bucket(
        lo=0,
        hi=None,
        n=round(clusters[:, ROUNDS if counts_rounds else READINGS].sum()),
        resampled="questions" if by_question else "periods",
        slots=[],
        slots_intervals=[],
        survival=survival,
        survival_intervals=survival_intervals,
        conditional=conditional,
        conditional_intervals=conditional_intervals,
        chain=chain,
        chain_interval=chain_interval,
        tokens_per_round=mean,
        tokens_per_round_interval=interval and interval.clipped(min(1, mean), math.inf),
        speedup=speedup,
        speedup_evidence="served" if speedup else None,
    )


def _by_category(answers: Sequence[SpecBenchAnswer]) -> dict[str, list[SpecBenchAnswer]]:
    return dict(sorted(grouped(answers, lambda answer: answer.category).items()))


def categories_of(arm: ServedArm) -> list[Category]:
    categories = []
    for name, answers in _by_category(list(arm.answers.values())).items():
        overall = overall_of(_by_question(answers), True, True, None)
        figures = overall.model_dump(include={"tokens_per_round", "tokens_per_round_interval", "survival"})
        categories.append(Category(name=name, questions=len(answers), rounds=overall.n, **figures))
    return categories


def compare(arm: ServedArm, baseline: ServedArm) -> ServedComparison:
    if not (arm.answers and baseline.answers):
        ours, other = clusters_of(arm), clusters_of(baseline)
        margin, other_margin = _margin(ours), _margin(other)
        both = None if margin is None or other_margin is None else math.hypot(margin, other_margin)
        return ServedComparison(paired=False, overall=_difference(ours, other, both))
    path = baseline.sources["spec_bench"]
    if not (shared := [answer for question, answer in arm.answers.items() if question in baseline.answers]):
        raise InputError(f"--baseline {path} shares no question_id with the answers. Run both on the same questions.")
    if any(unpaired := (len(arm.answers) - len(shared), len(baseline.answers) - len(shared))):
        message = "{:,} questions, and {:,} of the baseline, have no partner".format(*unpaired)
        arm.findings.warn("unpaired_questions", message, path)
    categories = [_paired(answers, baseline, name) for name, answers in _by_category(shared).items()]
    return ServedComparison(paired=True, overall=_paired(shared, baseline, None), buckets=categories)


def _paired(answers: list[SpecBenchAnswer], baseline: ServedArm, category: str | None) -> ServedDifference:
    """A question's influence on the difference is its residual in one arm's ratio minus that in the other's."""
    ours, other = _by_question(answers), _by_question([baseline.answers[answer.question] for answer in answers])
    residual, other_residual = (
        (sums[:, ACCEPTED] - (tokens_per_round(sums) - 1) * sums[:, ROUNDS]) / sums[:, ROUNDS].mean()
        for sums in (ours, other)
    )
    influence = (residual - other_residual)[:, None]
    spread = cluster_intervals(influence, np.ones_like(influence))[0] if len(answers) >= MIN_CLUSTERS else None
    if spread and spread.high - spread.low < 1e-9:
        # Equal differences hide how they vary. Allow for unseen questions that differ as much the other way.
        delta = abs(tokens_per_round(ours) - tokens_per_round(other))
        reach = 2 * delta or 1
        spread = bounded_interval(spread, 0, len(answers), -reach, reach)
    difference = _difference(ours, other, None if spread is None else (spread.high - spread.low) / 2)
    return difference.model_copy(update={"category": category, "questions": len(answers)})


def _difference(ours: Array, other: Array, margin: float | None) -> ServedDifference:
    mean, baseline = tokens_per_round(ours), tokens_per_round(other)
    verdict: Verdict = (
        "unknown" if margin is None else "real" if abs(mean - baseline) > margin + 1e-9 else "within_noise"
    )
    return ServedDifference(
        tokens_per_round=mean,
        baseline_tokens_per_round=baseline,
        tokens_per_round_delta=mean - baseline,
        tokens_per_round_delta_interval=_around(mean - baseline, margin),
        verdict=verdict,
    )


def measured_speedup(arm: ServedArm, baseline: ServedArm) -> float | None:
    """Tokens a second over the baseline's, on the questions that both timed."""
    pairs = [
        (answer.timing, other.timing)
        for question, answer in arm.answers.items()
        if answer.timing and (other := baseline.answers.get(question)) and other.timing
    ]
    if not pairs:
        return None
    speed, baseline_speed = (
        sum(timing.tokens for timing in side) / sum(timing.seconds for timing in side)
        for side in zip(*pairs, strict=True)
    )
    return float(speed / baseline_speed)
