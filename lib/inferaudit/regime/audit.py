"""The audit from end to end."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from inferaudit.benchmarks.slo import slo_from
from inferaudit.errors import InputError
from inferaudit.models import settings
from inferaudit.regime import judge, pilot, stock
from inferaudit.regime.gates import Gates
from inferaudit.regime.manifest import read_manifest
from inferaudit.regime.report import DecisionAudit, RegimeReport
from inferaudit.runtime import storage
from inferaudit.runtime.documents import read_document
from inferaudit.runtime.execution import Execution
from inferaudit.runtime.runner import start


def audit_regime(
    run_root: str | os.PathLike[str],
    manifest: str | os.PathLike[str] | None = None,
    *,
    slo: Mapping[str, float] | None = None,
    gates: Mapping[str, Any] | None = None,
    execution: Execution | None = None,
) -> RegimeReport:
    """Audit a pilot sweep, which has a manifest, or a stock one.

    `slo` maps `ttft`, `tpot` or `e2el` to milliseconds. `gates` overrides fields of `Gates`, and those of a manifest.
    Damaged data gives the decision STOP_DATA_INVALID. Raises InputError or RunFailed when there can be no report.
    """
    root, objective = os.fspath(run_root), slo_from(slo)
    if not storage.is_folder(root):
        raise InputError(f"{root}: no such folder. --run-root is the folder that holds the sweep.")
    manifest_file = storage.find(os.path.join(root, "manifest.json") if manifest is None else os.fspath(manifest))
    if manifest is not None and manifest_file is None:
        raise InputError(f"{manifest}: no such file. Leave --manifest out for a stock sweep.")
    overrides = {name: value for name, value in (gates or {}).items() if value is not None}

    if manifest_file:
        document = read_document(manifest_file)
        planned = read_manifest(document)
        if objective:
            raise InputError("--slo does not apply to a pilot sweep: its SLO was fixed when it ran.")
        thresholds = settings(Gates, **(dict(planned.gates) | overrides))
        with start(execution) as runner:
            evidence = pilot.gather(runner, root, planned, document, thresholds)
    else:
        thresholds = settings(Gates, **overrides)
        with start(execution) as runner:
            evidence = stock.gather(runner, root, objective, thresholds)

    sanity = judge.check_sanity(evidence)
    if sanity.red_flags:
        audit, best = DecisionAudit(decision="STOP_DATA_INVALID"), None
    else:
        audit, best = judge.decide(evidence, thresholds, manifest_file is None), judge.best_config(evidence.runs)
    return RegimeReport(
        decision=audit.decision,
        layout="pilot" if manifest_file else "stock",
        run_root=root,
        manifest=manifest_file.path if manifest_file else None,
        manifest_sha256=storage.sha256(manifest_file) if manifest_file else None,
        gates=thresholds,
        slo=objective,
        best_config=best,
        decision_audit=audit,
        sanity=sanity,
        findings=evidence.findings.listed(),
        finding_counts=evidence.findings.counts(),
        runs=evidence.runs,
        streams=evidence.streams,
    )
