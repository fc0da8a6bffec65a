"""The audit's report. docs/regime.md defines each figure."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from inferaudit.benchmarks.parameters import Parameter
from inferaudit.benchmarks.slo import Slo
from inferaudit.findings import Finding
from inferaudit.models import Model
from inferaudit.regime.gates import Gates
from inferaudit.stats import Distribution, Extent, Percentiles

Action = Literal["mns", "mbbt"]
Winner = Literal["mns", "mbbt", "tie"]
Decision = Literal[
    "STOP_DATA_INVALID",
    "STOP_WORKLOAD_NOT_CROSSED",
    "STOP_BINDING_NOT_PREDICTIVE",
    "OPEN_EXACT_ATTRIBUTION_ABLATION",
    "STOP_NO_NEW_INSTRUMENTATION_NEEDED",
]
ACTIONS: tuple[Action, Action] = ("mns", "mbbt")


class Binding(Model):
    records: int
    waiting_count: int
    waiting_fraction: float
    both_count: int
    both_fraction: float
    mns_exclusive_count: int
    mns_exclusive_fraction: float
    mbbt_exclusive_count: int
    mbbt_exclusive_fraction: float
    waiting_unresolved_count: int
    waiting_unresolved_fraction: float
    running_utilization_mean: float
    running_utilization_max: float
    token_utilization_mean: float
    token_utilization_max: float
    kv_usage_mean: float | None
    kv_usage_max: float | None
    preemptions: int

    def exclusive_fraction(self, action: Action) -> float:
        return self.mns_exclusive_fraction if action == "mns" else self.mbbt_exclusive_fraction


class Coverage(Model):
    start_gap_s: float
    end_gap_s: float
    max_internal_submit_gap_s: float
    max_uncovered_gap_s: float


class Prefill(Model):
    requests: int
    tokens: int
    requests_per_step: float | None
    tokens_per_step: Distribution | None
    chunks: dict[str, int]


class Prefix(Model):
    queries: int
    hits: int
    hit_rate: float


class Checks(Model):
    invariants: dict[str, bool]


class Mechanism(Model):
    executed_steps: int
    prefill_steps: int
    decode_only_steps: int
    step_duration_ms: Distribution | None
    prefill_step_duration_ms: Distribution | None
    decode_only_step_duration_ms: Distribution | None
    step_cost_ms: Distribution | None = Field(description="Stock sweeps only: the duration less any overlap")
    prefill: Prefill
    prefix: Prefix
    sanity: Checks


class State(Model):
    steps_per_s: float
    prefill_tokens_per_s: float
    decode_tokens_per_s: float
    running_mean: float
    waiting_mean: float
    kv_usage_mean: float


class Outcome(Model):
    slo_goodput_req_s: float
    slo_pass_count: int
    pass_rate: float
    feasible: bool
    elapsed_s: float
    ttft_ms: Percentiles | None
    tpot_ms: Percentiles | None


class Run(Model):
    """The telemetry is null when the run's window holds no steps."""

    config_id: str
    repetition: int
    mns: int | None
    mbbt: int | None
    parameters: dict[str, Parameter] = {}
    result_path: str
    result_sha256: str
    streams: list[str]
    selection: dict[str, Any] | None = None
    invariants: dict[str, bool]
    outcome: Outcome
    binding: Binding | None = None
    phases: dict[str, Binding | None] = {}
    coverage: Coverage | None = None
    mechanism: Mechanism | None = None
    state: State | None = None


class Stream(Model):
    config_id: str | None
    stream: str
    stream_sha256: str
    records: int = Field(description="Steps")
    records_read: int = Field(description="Lines that are not blank: accepted plus rejected")
    records_accepted: int
    records_rejected: int
    invariants: dict[str, bool]


class Sanity(Model):
    runs: int
    invariants: dict[str, bool]
    red_flags: list[str]
    mns_values: Extent | None
    mbbt_values: Extent | None
    pass_rate: Extent | None
    slo_goodput_req_s: Extent | None
    telemetry_records_per_run: Extent | None


class Repetition(Model):
    repetition: int
    source_goodput_req_s: float
    mns_target_goodput_req_s: float
    mbbt_target_goodput_req_s: float
    observed_winner: Winner
    relative_winner_margin_over_source: float | None
    mns_exclusive_fraction: float
    mbbt_exclusive_fraction: float
    predicted_winner: Winner
    prediction_correct: bool
    phase_predictions: dict[str, Winner]
    phase_stable: bool

    def goodput(self, action: Action) -> float:
        return self.mns_target_goodput_req_s if action == "mns" else self.mbbt_target_goodput_req_s


class Regime(Model):
    """The tests are null for a regime with no expected winner."""

    source: str
    actions: dict[Action, str]
    recommendation: Literal["mns", "mbbt", "keep"]
    gain_over_source: dict[Action, float]
    source_goodput_req_s: float
    binding_limit: Action | None = Field(description="The limit that binds alone on enough of the source's steps")
    misleading: bool = Field(description="That limit binds, but raising it gained less than the margin")
    expected_winner: Action | None
    crossed_response_pass: bool | None
    binding_pass: bool | None
    exclusive_ratio_pass: bool | None
    winning_exclusive_median: float | None
    losing_exclusive_median: float | None
    material_ambiguity: bool
    ambiguity_median: float
    exclusive_gap_median: float
    kv_usage_max_median: float
    any_preemption: bool
    repetitions: list[Repetition]


class DecisionAudit(Model):
    decision: Decision
    crossed_response_pass: bool = False
    binding_pass: bool = False
    material_ambiguity: bool = False
    baselines: dict[str, int] = {}
    regimes: dict[str, Regime] = {}
    misleading_count: int = 0
    misleading_regimes: list[str] = []
    missing_configs: list[str] = Field([], description="What a stock sweep that is not crossed should add")


class BestConfig(Model):
    config_id: str
    goodput_req_s: float = Field(description="The median over its repetitions")


class RegimeReport(Model):
    schema_name: Literal["action-aware-constraint-pilot-audit-v0"] = Field(
        "action-aware-constraint-pilot-audit-v0", alias="schema"
    )
    decision: Decision
    layout: Literal["pilot", "stock"]
    run_root: str
    manifest: str | None
    manifest_sha256: str | None
    gates: Gates
    slo: Slo | None
    best_config: BestConfig | None
    decision_audit: DecisionAudit
    sanity: Sanity
    findings: list[Finding]
    finding_counts: dict[str, int]
    runs: list[Run]
    streams: list[Stream]
