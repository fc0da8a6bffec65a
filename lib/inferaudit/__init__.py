"""Checks what LLM experiments leave on disk, and says what to do next."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# A constant, because source shipped to a Ray cluster has no distribution metadata.
__version__ = "0.3.0"

if TYPE_CHECKING:
    from inferaudit.acceptance.audit import measure_acceptance as measure_acceptance
    from inferaudit.bank.audit import verify_bank as verify_bank
    from inferaudit.bank.certificate import check_bank as check_bank
    from inferaudit.bank.certificate import require_bank as require_bank
    from inferaudit.compare.audit import compare_runs as compare_runs
    from inferaudit.diagnose.audit import diagnose_queues as diagnose_queues
    from inferaudit.diagnose.plan import plan_sweep as plan_sweep
    from inferaudit.draw import draw_report as draw_report
    from inferaudit.errors import InputError as InputError
    from inferaudit.errors import RunFailed as RunFailed
    from inferaudit.ingest.audit import ingest_files as ingest_files
    from inferaudit.inspect.audit import inspect_files as inspect_files
    from inferaudit.predict.audit import predict_server as predict_server
    from inferaudit.regime.audit import audit_regime as audit_regime
    from inferaudit.replay.audit import replay_corpus as replay_corpus
    from inferaudit.runtime.execute.execution import Execution as Execution
    from inferaudit.store.read import read_store as read_store
    from inferaudit.trials.audit import rank_trials as rank_trials

# Imported on first use, so that `--help` stays quick.
_EXPORTS = {
    "Execution": "runtime.execute.execution",
    "InputError": "errors",
    "RunFailed": "errors",
    "inspect_files": "inspect.audit",
    "audit_regime": "regime.audit",
    "diagnose_queues": "diagnose.audit",
    "plan_sweep": "diagnose.plan",
    "verify_bank": "bank.audit",
    "check_bank": "bank.certificate",
    "require_bank": "bank.certificate",
    "ingest_files": "ingest.audit",
    "read_store": "store.read",
    "compare_runs": "compare.audit",
    "predict_server": "predict.audit",
    "measure_acceptance": "acceptance.audit",
    "replay_corpus": "replay.audit",
    "rank_trials": "trials.audit",
    "draw_report": "draw",
}
__all__ = list(_EXPORTS)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'inferaudit' has no attribute {name!r}")
    return getattr(import_module(f"inferaudit.{_EXPORTS[name]}"), name)
