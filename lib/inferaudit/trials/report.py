"""The trials report."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from inferaudit.base_report import Report
from inferaudit.models import Model
from inferaudit.stats.intervals import Interval

COSTS = ("cost_cold_ms", "cost_warm_query_ms", "cost_amortized_ms", "serialized_payload_bytes")


class Reuse(Model):
    """The reuse counts at which something holds, both ends included."""

    when: Literal["always", "from", "up_to", "between", "never"]
    first: int | None = None
    last: int | None = None

    def includes(self, uses: int | None) -> bool:
        """Whether it holds at this count. With None, at any count."""
        return self.when != "never" and (uses is None or (self.first or 1) <= uses <= (self.last or uses))


class Paired(Model):
    """This method minus the baseline, on the questions that both answered."""

    questions: int
    quality_delta: float | None
    quality_delta_interval: Interval | None
    quality_operational_delta: float | None
    quality_operational_delta_interval: Interval | None
    cost_build_delta_ms: float | None
    cost_warm_query_delta_ms: float | None
    break_even: Reuse | None
    """When its amortised cost is no more than the baseline's."""


class Standing(Model):
    """The figures by which a method is ranked."""

    quality_operational: float | None
    quality_operational_interval: Interval | None
    serialized_payload_bytes: float | None
    cost_build_ms: float | None
    cost_cold_ms: float | None
    cost_warm_query_ms: float | None
    cost_amortized_ms: float | None


class Arm(Model):
    """One method under one condition. `quality`, bytes and costs cover successes only."""

    method_id: str
    label: str
    kind: Literal["text", "cache"]
    condition: str
    trials: int
    questions: int | None = None
    """Those with a score or a failure."""
    success_rate: float
    quality: float | None
    quality_interval: Interval | None = None
    quality_operational: float | None
    quality_operational_interval: Interval | None = None
    serialized_payload_bytes: float | None
    cost_build_ms: float | None
    cost_cold_ms: float | None
    cost_warm_query_ms: float | None
    cost_amortized_ms: float | None
    pareto: list[str] = []
    """The costs against which it is on the front."""
    worth_using: Reuse | None = None
    """When no other method is as good and cheaper."""
    against_baseline: Paired | None = None
    on_shared_questions: Standing | None = None
    """Present when the ranked methods answered different questions."""
    not_ranked: Literal["score_out_of_scale", "no_score", "too_few_questions", "too_few_shared"] | None = None

    @property
    def standing(self) -> Standing | Arm:
        return self.on_shared_questions or self

    @property
    def name(self) -> str:
        variant = self.condition.removeprefix(self.method_id).lstrip(":")
        return f"{self.label} ({variant})" if variant else self.label


class Table(Model):
    task_family: str
    pair: str
    methods: list[Arm]
    shared_questions: int | None = None
    """How many questions the ranking rests on."""
    reuse_count: Interval | None = None
    """The lowest and highest reuse count that the amortised costs rest on."""

    @property
    def title(self) -> str:
        return f"{self.task_family} on {self.pair}" if self.pair else self.task_family


UnknownBecause = Literal[
    "left_out",
    "other_questions",
    "other_shots",
    "other_prompts",
    "baseline_failed",
    "baseline_scores_0",
    "too_few_clusters",
    "too_few_questions",
]


class Side(Model):
    method_id: str
    condition: str
    name: str

    def is_arm(self, arm: Arm) -> bool:
        return (self.method_id, self.condition) == (arm.method_id, arm.condition)


class Pair(Model):
    """A method minus the baseline or a highest scorer, on the questions that both answered. A failure scores 0."""

    task_family: str | None
    """Null for all tasks together."""
    pair: str
    """The models, as in a table."""
    method: Side
    baseline: Side
    questions: int
    lost: int
    won: int
    score: float | None = None
    baseline_score: float | None = None
    """These two are the sides' mean scores on those questions."""
    difference: float | None
    interval: Interval | None
    """Those of single tasks are widened for the number of tasks."""
    relative_difference: float | None
    """As a share of the baseline's score."""
    relative_interval: Interval | None
    other_questions: int
    """Questions for which only one side has a score."""
    other_prompts: int
    other_shots: int
    left_out: int
    """Questions on which the method lacks an epoch, or has an answer without a score."""
    verdict: Literal["passed", "regressed", "unknown"] | None = None
    """Null without a `max_regression`, and against any method but the baseline."""
    unknown_because: UnknownBecause | None = None
    questions_needed: int | None = None

    def winner(self) -> Side | None:
        """The side that the interval shows to be better."""
        if not self.interval or not self.interval.excludes_zero():
            return None
        return self.method if self.interval.low > 0 else self.baseline


class Failures(Model):
    task_family: str
    pair: str
    method_id: str
    status: str
    error_code: str | None
    attempts: int
    superseded: int
    """Those that a later attempt replaced."""


class TrialsReport(Report):
    schema_name: Literal["inferaudit-trials-v1"] = Field("inferaudit-trials-v1", alias="schema")
    files: list[str]
    records_read: int
    records_accepted: int
    records_rejected: int
    records_repeated: int = 0
    """Accepted records that repeat another, and count nowhere else."""
    trials: int
    all_attempts: bool
    baseline: str | None
    max_regression: float | None = None
    passed: bool | None = None
    """Null without a `max_regression`."""
    reuse: int | None = None
    tables: list[Table]
    pairs: list[Pair] = []
    attempts: list[Failures]
    """Every attempt, by how it ended."""

    def pairs_of(self, table: Table) -> list[Pair]:
        return [pair for pair in self.pairs if (pair.task_family, pair.pair) == (table.task_family, table.pair)]

    def _exit_code(self) -> int:
        return int(self.passed is False) or super()._exit_code()

    def _main_rows(self) -> list[dict[str, Any]]:
        return [
            {"task_family": table.task_family, "pair": table.pair} | arm.model_dump(mode="json")
            for table in self.tables
            for arm in table.methods
        ]
