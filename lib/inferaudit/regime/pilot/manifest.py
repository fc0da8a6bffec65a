"""The documents of a pilot sweep: its manifest, results and sidecars."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat

from inferaudit.errors import DamagedFile
from inferaudit.models import Foreign
from inferaudit.regime.gates import Gates
from inferaudit.regime.report import Action
from inferaudit.runtime.decode.documents import Document

PositiveLimit = Annotated[int, Field(gt=0, lt=2**31)]
Count = Annotated[int, Field(ge=0, lt=2**62)]


class ManifestGates(Gates):
    model_config = ConfigDict(extra="ignore", strict=True)


class PlannedEngine(Foreign):
    duration_s: float = Field(gt=0, lt=1e9)
    tp: int | None = None


class PlannedConfig(Foreign):
    id: str = Field(min_length=1)
    mns: PositiveLimit
    mbbt: PositiveLimit


class Selection(Foreign):
    selected_count: Count
    request_id_order_sha256: str
    arrival_order_sha256: str
    input_length_order_sha256: str


class PlannedRepetition(Foreign):
    selection: Selection


class Actions(Foreign):
    mns: str
    mbbt: str


class PlannedRegime(Foreign):
    source: str
    actions: Actions
    expected_winner: Action | None = None


class PilotManifest(Foreign):
    schema_name: Literal["action-aware-constraint-pilot-manifest-v0", "action-aware-constraint-pilot-manifest-v1"] = (
        Field(alias="schema")
    )
    engine: PlannedEngine
    configs: list[PlannedConfig] = Field(min_length=1)
    repetitions: dict[Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,8})$")], PlannedRepetition] = Field(min_length=1)
    regimes: dict[str, PlannedRegime] = Field(min_length=1)
    gates: ManifestGates = ManifestGates()


@dataclass(frozen=True)
class Plan:
    """The fields of a manifest that the audit needs."""

    path: str
    engine: PlannedEngine
    configs: list[PlannedConfig]
    repetitions: dict[int, Selection]
    """In order of their numbers."""
    regimes: dict[str, PlannedRegime]
    regime_lines: dict[str, int]
    gates: ManifestGates


def read_plan(document: Document) -> Plan:
    manifest = document.validate(PilotManifest)
    ids = [config.id for config in manifest.configs]
    if repeated := [name for name in ids if ids.count(name) > 1]:
        raise DamagedFile(document.path, f"two configs have the id {repeated[0]!r}", document.line_of(["configs"]))
    for name, regime in manifest.regimes.items():
        for config_id in (regime.source, regime.actions.mns, regime.actions.mbbt):
            if config_id not in ids:
                reason = f"regime {name!r} names {config_id!r}, which is not among the configs"
                raise DamagedFile(document.path, reason, document.line_of(["regimes", name, config_id]))
    selections = {int(number): repetition.selection for number, repetition in manifest.repetitions.items()}
    return Plan(
        path=document.path,
        engine=manifest.engine,
        configs=manifest.configs,
        repetitions=dict(sorted(selections.items())),
        regimes=manifest.regimes,
        regime_lines={name: document.line_of(["regimes", name]) for name in manifest.regimes},
        gates=manifest.gates,
    )


class ResultInterval(Foreign):
    start_mono_ns: Count
    elapsed_s: NonNegativeFloat


class ResultSelection(Foreign):
    count: int | None = None
    request_id_order_sha256: str | None = None
    arrival_order_sha256: str | None = None
    raw_length_order_sha256: str | None = None


class PilotResult(Foreign):
    """A result.json. Keys typed `Any` fail their own invariant on a bad value, and the rest is still checked."""

    interval: ResultInterval
    slo_pass_count: Count
    pass_rate: float
    feasible: bool
    selection: ResultSelection = ResultSelection()
    observed_count: Any = None
    schema_name: Any = Field(None, alias="schema")
    config_id: Any = None
    mns: Any = None
    mbbt: Any = None
    tp: int | None = None
    early_stopped: Any = None
    slo_early_stop_disabled: Any = None


class StreamSidecar(Foreign):
    final: bool | None = None
    dropped_records: int | None = None
    written_records: int | None = None
