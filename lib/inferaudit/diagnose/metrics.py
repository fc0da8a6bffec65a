"""Judge engines by their metrics, with the rules for periodic log lines."""

from __future__ import annotations

from collections.abc import Iterable

from inferaudit.diagnose.judge import Judged, judge_log, withdraw
from inferaudit.diagnose.report import Engine
from inferaudit.diagnose.times import Clock, Window
from inferaudit.telemetry.metrics.engines import EngineSeries, by_engine
from inferaudit.telemetry.metrics.samples import samples_of
from inferaudit.telemetry.metrics.series import Series

_LIMITS_OF_METRICS = (
    "Metrics cannot show that MBBT bound, because none counts the tokens of a step. MBBT is blamed only when nothing "
    "else fits. Samples also miss some steps that reach MNS."
)
_NO_MNS = "No metric holds MNS, so a queue at that limit can be recognised only with --mns."
_NO_KV = "These metrics lack KV cache use, so a full cache cannot be ruled out. Export that too."
_IDLE = "No sample shows a request. Sample the server while it is under load."


def judge_series(path: str, series: Iterable[Series], mns: int | None, mbbt: int | None, window: Window) -> Judged:
    """Judge each engine that has samples of both its queue and its running requests."""
    judged = Judged()
    for source in by_engine(series):
        samples = samples_of(path, source, mns, mbbt)
        judged.findings.merge(samples.findings)
        if not samples.log:
            continue
        timed = samples.log.cells.first[0] >= 0
        own = judge_log(samples.log, window, Clock(0.0 if timed else None))
        for engine in own.engines:
            _qualify(engine, source, samples.idle)
            if codes := samples.findings.error_codes() or own.findings.error_codes():
                withdraw(engine, codes)
        judged.engines += own.engines
        judged.spans += own.spans
        judged.findings.merge(own.findings)
    return judged


def _qualify(engine: Engine, source: EngineSeries, idle: bool) -> None:
    """Say what metrics cannot show, in place of what periodic lines cannot."""
    engine.source = "metrics"
    engine.notes = [note for note in engine.notes if not note.startswith("Periodic lines")]
    if idle:
        engine.verdict, engine.notes = "unknown", [_IDLE]
    elif engine.peak_waiting:
        engine.notes += [_NO_MNS] * (not engine.mns) + [_NO_KV] * ("kv" not in source.series) + [_LIMITS_OF_METRICS]
