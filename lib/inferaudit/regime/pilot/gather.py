"""A pilot sweep: runs and streams checked against their manifest."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

from inferaudit.findings import Findings
from inferaudit.regime.evidence import Design, Evidence
from inferaudit.regime.gates import Gates
from inferaudit.regime.pilot.files import Session, find_sessions
from inferaudit.regime.pilot.latencies import Latencies, read_latencies
from inferaudit.regime.pilot.manifest import Plan
from inferaudit.regime.pilot.results import CheckedResult, expect, mismatch
from inferaudit.regime.report import Outcome, Run, Stream
from inferaudit.regime.steps.streams import report_stream
from inferaudit.regime.steps.window import Telemetry, summarise_windows
from inferaudit.runs.streams.step_scan import ScannedStream, StreamPlan, Window, scan_streams
from inferaudit.runtime.execute.runner import Runner
from inferaudit.telemetry.step_records import StepLimits

MAX_GAP_S = 1.0
_GAPS = {
    "start_gap_s": "between the start of {run} and this, its first step",
    "end_gap_s": "between this, the last step of {run}, and the end of its window",
    "max_uncovered_gap_s": "before this step of {run}",
}


def gather(runner: Runner, root: str, plan: Plan, gates: Gates) -> Evidence:
    evidence = Evidence()
    findings = evidence.findings
    evidence.designs = _designs(plan, findings)
    sessions = find_sessions(runner, root, plan, findings)

    def window(run: CheckedResult) -> Window:
        return Window(run.result.interval.start_mono_ns, plan.engine.duration_s)

    recorded = {
        session.config.id: StreamPlan(
            session.stream,
            StepLimits(session.config.mns, session.config.mbbt),
            tuple(dict.fromkeys(map(window, session.runs))),
        )
        for session in sessions
        if session.stream
    }
    scanned = dict(zip(recorded, scan_streams(runner, list(recorded.values())), strict=True))
    runs = [(session, run) for session in sessions for run in session.runs]
    latencies = read_latencies(runner, [file for session in sessions for file in session.requests.values()], findings)
    stated = Counter(run.result.tp for _, run in runs if run.result.tp is not None)
    tp = plan.engine.tp or max(stated, key=lambda value: stated[value], default=None)

    for session in sessions:
        _check_windows_apart(session, plan, findings)
    windows = [([scanned[session.config.id]] if session.stream else [], window(run)) for session, run in runs]
    recorded_of = dict(summarise_windows(runner, windows, gates, overlapping=False))
    for index, (session, run) in enumerate(runs):
        requests = latencies[file.path] if (file := session.requests.get(run.number)) else None
        invariants = _result_invariants(run, tp, requests, findings)
        invariants |= _telemetry_invariants(run, session, telemetry := recorded_of.get(index), findings)
        evidence.runs.append(_report_run(run, session, plan, invariants, requests, telemetry))
    evidence.streams = [
        _report_stream(scanned[session.config.id], session, findings) for session in sessions if session.stream
    ]

    _check_whole_sweep(evidence, plan, list(scanned.values()), root)
    return evidence


def _check_whole_sweep(evidence: Evidence, plan: Plan, streams: list[ScannedStream], root: str) -> None:
    """Check that every planned run and stream is there, and that the runs do not all give one result."""
    planned = len(plan.configs), len(plan.repetitions)
    evidence.all_runs_present = len(evidence.runs) == planned[0] * planned[1]
    evidence.all_streams_sound = len(streams) == planned[0] and not any(
        stream.tally.damage().error_codes() for stream in streams
    )
    if planned == (5, 3):
        evidence.invariants |= {"fifteen_runs": len(evidence.runs) == 15, "five_streams": len(streams) == 5}
    rates = {run.outcome.pass_rate for run in evidence.runs}
    evidence.invariants["per_config_results_not_all_identical"] = len(rates) != 1
    if len(rates) == 1:
        message = f"every run has the pass rate {rates.pop():g}, so the sweep shows nothing: change the load or the SLO"
        evidence.findings.error("per_config_results_not_all_identical", message, root)


def _designs(plan: Plan, findings: Findings) -> dict[str, Design]:
    configs = {config.id: config for config in plan.configs}
    designs = {}
    for name, regime in plan.regimes.items():
        base, mns, mbbt = configs[regime.source], configs[regime.actions.mns], configs[regime.actions.mbbt]
        if not (mns.mns > base.mns == mbbt.mns and mbbt.mbbt > base.mbbt == mns.mbbt):
            message = f"in regime {name}, each action should raise its own limit and leave the other as it is"
            findings.warn("action_not_isolated", message, plan.path, plan.regime_lines[name])
        expected = regime.expected_winner or ("mns" if name == "A" else "mbbt")
        repetitions = list(plan.repetitions)
        designs[name] = Design(base.id, {"mns": mns.id, "mbbt": mbbt.id}, repetitions, expected)
    return designs


def _result_invariants(
    run: CheckedResult, tp: int | None, requests: Latencies | None, findings: Findings
) -> dict[str, bool]:
    observed = run.result.observed_count
    if wrong_tp := mismatch("tp", run.result.tp, tp):
        findings.error("tp", wrong_tp, run.path, run.tp_line)
    if requests and requests.read != observed:
        message = f"the file has {requests.read} requests, but the result's observed_count is {observed}"
        findings.error("request_count", message, requests.path, max(1, requests.lines))
    passed = run.invariants | {"tp": not wrong_tp}
    passed["request_accounting"] &= requests is not None and requests.accepted == observed
    return passed


def _telemetry_invariants(
    run: CheckedResult, session: Session, telemetry: Telemetry | None, findings: Findings
) -> dict[str, bool]:
    if telemetry is None:
        if session.stream:
            findings.error(
                "empty_window", f"{session.stream.path} has no step in this window", run.path, run.start_line
            )
        return {"telemetry_coverage": False, "mechanism_summary": False}
    findings.merge(telemetry.findings)
    wide = {name: gap for name in _GAPS if (gap := getattr(telemetry.coverage, name)) > MAX_GAP_S}
    for name, gap in wide.items():
        where = _GAPS[name].format(run=f"repetition {run.number}")
        findings.error("telemetry_coverage", f"nothing was recorded for {gap:.2f} s {where}", *telemetry.places[name])
    return {"telemetry_coverage": not wide, "mechanism_summary": all(telemetry.mechanism.sanity.invariants.values())}


def _check_windows_apart(session: Session, plan: Plan, findings: Findings) -> None:
    """Warn of repetitions that share steps: they are not independent, and one result is probably a copy."""
    ordered = sorted(session.runs, key=lambda run: run.result.interval.start_mono_ns)
    for earlier, later in pairwise(ordered):
        stop_ns = Window(earlier.result.interval.start_mono_ns, plan.engine.duration_s).stop_ns()
        if later.result.interval.start_mono_ns < stop_ns:
            findings.warn("windows_overlap", f"the window overlaps rep{earlier.number}'s", later.path, later.start_line)


def _report_run(
    run: CheckedResult,
    session: Session,
    plan: Plan,
    invariants: dict[str, bool],
    requests: Latencies | None,
    telemetry: Telemetry | None,
) -> Run:
    outcome = Outcome(
        slo_goodput_req_s=run.result.slo_pass_count / plan.engine.duration_s,
        slo_pass_count=run.result.slo_pass_count,
        pass_rate=run.result.pass_rate,
        feasible=run.result.feasible,
        elapsed_s=run.result.interval.elapsed_s,
        ttft_ms=requests.ttft_ms if requests else None,
        tpot_ms=requests.tpot_ms if requests else None,
    )
    return Run(
        config_id=session.config.id,
        repetition=run.number,
        mns=session.config.mns,
        mbbt=session.config.mbbt,
        result_path=run.path,
        result_sha256=run.sha256,
        streams=[session.stream.path] if session.stream else [],
        selection=run.result.selection.model_dump(),
        invariants=invariants,
        outcome=outcome,
        **(telemetry.figures() if telemetry else {}),
    )


def _report_stream(stream: ScannedStream, session: Session, findings: Findings) -> Stream:
    scan, footer, path = stream.scan, stream.scan.footer, stream.tally.path
    findings.merge(stream.tally.damage())
    footer_last = footer is not None and scan.footers == 1 and footer.line == scan.last_record_line
    if footer is None:
        message = 'no line has the record_type "footer", so the end of the stream may be lost'
        findings.error("one_footer_last", message, path, stream.tally.lines or 1)
    elif not footer_last:
        findings.error("one_footer_last", "more records follow this footer", path, footer.line)
    passed = dict.fromkeys(("sidecar_final", "zero_drops", "written_matches_records"), False)
    if session.sidecar:
        document, sidecar = session.sidecar
        checks = {
            "sidecar_final": ("final", sidecar.final, True),
            "zero_drops": ("dropped_records", sidecar.dropped_records, 0),
            "written_matches_records": ("written_records", sidecar.written_records, scan.steps),
        }
        passed = expect(document, findings, checks)
    for invariant, key, wanted in (
        ("zero_drops", "dropped_records", 0),
        ("written_matches_records", "written_records", scan.steps),
    ):
        if footer and (stated := getattr(footer, key)) not in (None, wanted):
            findings.error(invariant, f"{key} is {stated}, but should be {wanted}", path, footer.line)
            passed[invariant] = False
    invariants = {"one_footer_last": footer_last, **passed, **stream.order_invariants()}
    return report_stream(stream, session.config.id, invariants)[0]
