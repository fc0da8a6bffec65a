"""The audit from end to end."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from inferaudit.errors import InputError
from inferaudit.kinds.detect import read_kind
from inferaudit.models import settings
from inferaudit.regime import changes, ranking, stock
from inferaudit.regime.evidence import Evidence
from inferaudit.regime.gates import Gates
from inferaudit.regime.pilot.gather import gather as gather_pilot
from inferaudit.regime.pilot.manifest import read_plan
from inferaudit.regime.pilot.results import read_hashed
from inferaudit.regime.report import DecisionAudit, RegimeReport
from inferaudit.regime.steps import judge
from inferaudit.results.labels import Labels
from inferaudit.results.slo import Slo, slo_from
from inferaudit.runs.load import load_runs
from inferaudit.runs.options import Options
from inferaudit.runtime import storage
from inferaudit.runtime.execute.execution import Execution
from inferaudit.runtime.execute.runner import start
from inferaudit.runtime.scope import entry_point
from inferaudit.runtime.storage import File


@entry_point
def audit_regime(
    run_root: str | os.PathLike[str],
    manifest: str | os.PathLike[str] | None = None,
    *,
    slo: Mapping[str, float] | None = None,
    gates: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    label: Mapping[str, Any] | None = None,
    label_from: Sequence[str] | str | None = None,
    labels_file: str | os.PathLike[str] | None = None,
    allow_keys: Sequence[str] | str | None = None,
    execution: Execution | None = None,
) -> RegimeReport:
    """Audit a folder, a file or a store of benchmark results, or a pilot sweep, which has a manifest.

    `slo` is milliseconds, such as `{"ttft_p99": 500}`. `gates` overrides fields of `Gates`, and those of a manifest.
    `columns`, `label`, `label_from` and `labels_file` are the flags --column, --label, --label-from and --labels.
    `allow_keys` are keys of the results to show as they are, and not as digests.
    Damaged data gives the decision STOP_DATA_INVALID. Raises InputError or RunFailed when there can be no report.
    """
    root, limits = os.fspath(run_root), slo_from(slo)
    options = Options(slo=limits, step_columns=()).reading(columns, label, label_from, labels_file, allow_keys)
    is_folder = storage.is_folder(root)
    if not is_folder and not storage.find(root):
        raise InputError(f"{root}: no such folder or file. Give the folder of the sweep's results.")
    manifest_file = _find_manifest(root, manifest) if is_folder or manifest is not None else None
    overrides = {name: value for name, value in (gates or {}).items() if value is not None}

    if manifest_file:
        document, manifest_sha256 = read_hashed(manifest_file)
        planned = read_plan(document)
        _check_pilot_options(options)
        thresholds = settings(Gates, **(dict(planned.gates) | overrides))
        with start(execution) as runner:
            evidence = gather_pilot(runner, root, planned, thresholds)
        return _report(root, evidence, thresholds, limits, manifest_file.path, manifest_sha256)
    thresholds = settings(Gates, **overrides)
    with start(execution) as runner:
        evidence = stock.gather(runner, load_runs(runner, root, options), limits, thresholds)
    return _report(root, evidence, thresholds, limits)


def _check_pilot_options(options: Options) -> None:
    if options.slo:
        raise InputError("--slo does not apply to a sweep with a manifest: its SLO was fixed when it ran.")
    if options.columns or options.labels != Labels(allowed=options.labels.allowed):
        raise InputError("--column and labels do not apply to a sweep with a manifest, which states its configs.")


def _report(
    root: str,
    evidence: Evidence,
    gates: Gates,
    slo: Slo | None,
    manifest: str | None = None,
    manifest_sha256: str | None = None,
) -> RegimeReport:
    """Judge the evidence. Only a pilot has a manifest."""
    sanity = judge.check_sanity(evidence)
    if sanity.red_flags:
        audit = DecisionAudit(decision="STOP_DATA_INVALID")
    else:
        audit = judge.decide(evidence, gates, stock=manifest is None)
    report = RegimeReport(
        decision=audit.decision,
        layout="pilot" if manifest else "stock",
        run_root=root,
        manifest=manifest,
        manifest_sha256=manifest_sha256,
        gates=gates,
        slo=slo,
        best_config=None,
        decision_audit=audit,
        sanity=sanity,
        findings=[],
        finding_counts={},
        runs=evidence.runs,
        streams=evidence.streams,
        evidence=evidence.level,
        objective=evidence.objective,
        engine=evidence.engine,
        logs=evidence.logs,
        skipped=evidence.skipped,
        workloads=[] if sanity.red_flags else evidence.workloads,
        curves=[] if sanity.red_flags else evidence.curves,
    )
    report = ranking.with_comparisons(report, evidence.groups)
    changes.warn_of_limits_never_reached(report.changes, report.runs, evidence.findings)
    report.findings, report.finding_counts = evidence.findings.listed(), evidence.findings.counts()
    return report


def _find_manifest(root: str, named: str | os.PathLike[str] | None) -> File | None:
    if named is not None:
        if (file := storage.find(os.fspath(named))) is None:
            raise InputError(f"{named}: no such file. Benchmark results need no --manifest.")
        return file
    if (file := storage.find(os.path.join(root, "manifest.json"))) is None:
        return None
    # People's own harnesses write a manifest.json too.
    is_pilot = storage.is_folder(os.path.join(root, "sessions")) or read_kind(file, 2**20)[0].name == "pilot"
    return file if is_pilot else None
