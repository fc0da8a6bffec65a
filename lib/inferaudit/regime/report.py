"""The audit's report. docs/reference/regime.md defines each figure."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from inferaudit.base_report import Report, SkippedFile
from inferaudit.models import Model
from inferaudit.regime.gates import Gates
from inferaudit.results.parameters import Parameter
from inferaudit.results.slo import Slo
from inferaudit.runs.report import Curve, Workload
from inferaudit.stats.percentiles import Distribution, Extent, Percentiles

Action = Literal["mns", "mbbt"]
Winner = Literal["mns", "mbbt", "tie"]
Decision = Literal[
    "STOP_DATA_INVALID",
    "STOP_NO_STEP_RECORDS",
    "STOP_WORKLOAD_NOT_CROSSED",
    "STOP_BINDING_NOT_PREDICTIVE",
    "OPEN_EXACT_ATTRIBUTION_ABLATION",
    "STOP_NO_NEW_INSTRUMENTATION_NEEDED",
]
Objective = Literal["goodput", "output_throughput", "request_throughput"]
EvidenceLevel = Literal["exact", "partial", "sampled", "none"]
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
    """Null where the result does not give the figure."""

    slo_goodput_req_s: float | None
    slo_pass_count: int | None
    pass_rate: float | None
    feasible: bool | None
    elapsed_s: float | None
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
    concurrency: int | None = None
    figures: dict[str, float] = Field({}, description="The throughputs and latency percentiles that the result gives")
    objective_value: float | None = None
    matched_by: Literal["clock", "tokens"] | None = Field(None, description="How the run was found in its streams")
    log: str | None = None
    warnings: list[str] = []
    date: datetime | None = Field(None, description="When it was measured, if its result says")

    @property
    def value(self) -> float:
        """The objective's value. Reports from before there were other objectives hold only goodput."""
        return (self.outcome.slo_goodput_req_s or 0.0) if self.objective_value is None else self.objective_value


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
    goodput_req_s: float | None = Field(description="The median over its repetitions; null for another objective")
    objective_value: float | None = None


class ServerLog(Model):
    """One start of a server. Its verdict covers every run that it served."""

    path: str
    line: int
    engine: Literal["vllm", "sglang"]
    mns: int | None
    mbbt: int | None
    settings: dict[str, Parameter]
    failed_to_start: str | None = Field(description="The reason")
    config_ids: list[str]
    evidence: EvidenceLevel = "none"
    verdict: str | None = Field(None, description="Why requests queued, as `diagnose` says it")
    queued_fraction: float | None = None
    peak_running: int | None = None
    peak_waiting: int | None = None
    peak_kv_usage: float | None = None


class ConfigResult(Model):
    """Medians over a config's repetitions."""

    config_id: str
    mns: int | None
    mbbt: int | None
    load: dict[str, Parameter] = Field(description="Its load, workload and hardware: only equal ones are compared")
    settings: dict[str, Parameter] = Field(description="Its other server settings")
    concurrency: int | None
    repetitions: int
    objective_value: float
    latencies_ms: dict[str, float]
    meets_slo: bool | None = Field(description="Whether every repetition did; null when that is not known")
    broken: list[str] = Field(description="Warnings that make its throughput meaningless, so that it cannot win")
    workload: int = Field(1, description="The number of one of the report's `workloads`")


class LatencyChange(Model):
    before: float
    after: float


class Change(Model):
    """One limit raised to the next value that the sweep has, with all else equal."""

    source: str
    target: str
    limit: Action
    from_value: int = Field(alias="from")
    to: int
    gain: float | None = Field(description="In the median objective, as a share of the source's; null if that is 0")
    paid: bool
    limit_never_reached: bool = Field(description="The source's MNS is at least the client's concurrency")
    repetitions: int
    latencies_ms: dict[str, LatencyChange]


class LoadResult(Model):
    """The configs that were given one load and workload. Each value is a config id."""

    load: dict[str, Parameter]
    best: str | None = Field(description="Null when no config met the SLO, or all are broken")
    smallest_within_margin: str | None
    nearest_to_slo: str | None = Field(description="Given when no config met the SLO")


class RegimeReport(Report):
    MAIN_TABLE = "configs"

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
    runs: list[Run]
    streams: list[Stream]
    evidence: EvidenceLevel = Field("exact", description="How well the sweep shows why requests queued")
    objective: Objective = "goodput"
    engine: Literal["vllm", "sglang"] = "vllm"
    configs: list[ConfigResult] = []
    changes: list[Change] = []
    loads: list[LoadResult] = []
    logs: list[ServerLog] = []
    skipped: list[SkippedFile] = []
    workloads: list[Workload] = Field([], description="Of a stock sweep. A group's label is its config id.")
    curves: list[Curve] = Field([], description="The configs that ran at several loads")

    def _exit_code(self) -> int:
        return int(self.decision == "STOP_DATA_INVALID")
