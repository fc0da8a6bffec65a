"""A stock sweep: benchmark results, with whatever step streams and server logs lie beside them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from inferaudit.errors import InputError
from inferaudit.findings import Findings
from inferaudit.regime import report
from inferaudit.regime.configs import configs_of
from inferaudit.regime.evidence import Evidence
from inferaudit.regime.gates import Gates
from inferaudit.regime.metrics import read_beside_runs
from inferaudit.regime.repetitions import number_repetitions
from inferaudit.regime.report import EvidenceLevel, Objective, Outcome, ServerLog
from inferaudit.regime.steps import grid, prompts
from inferaudit.regime.steps.streams import Recorded, match_streams
from inferaudit.results.metric import RATES
from inferaudit.results.parsed import Summary
from inferaudit.results.slo import MIN_ATTAINMENT, Slo
from inferaudit.runs.groups.group import Group
from inferaudit.runs.groups.grouping import group_runs
from inferaudit.runs.run import Run, RunSet
from inferaudit.runs.standings.ranking import objective_of, rank_workloads
from inferaudit.runtime.execute.runner import Runner
from inferaudit.stats.percentiles import Percentiles
from inferaudit.telemetry.servers import LoggedServer
from inferaudit.text import count

_FIGURES = [name for name in Summary.model_fields if name in RATES or name.endswith("_ms")]


def gather(runner: Runner, run_set: RunSet, slo: Slo | None, gates: Gates) -> Evidence:
    findings = run_set.findings
    evidence = Evidence(findings=findings, all_runs_present=not findings.error_codes())
    findings.merge(run_set.stream_findings)
    recorded = _read_steps(runner, run_set, gates, evidence)
    by_config = _judge_runs(run_set.runs, recorded, slo, evidence) if run_set.runs else {}
    config_of = {run: config_id for (config_id, _), run in by_config.items()}
    evidence.logs = _logs(runner, run_set, config_of, findings)
    evidence.skipped = run_set.skipped_files()
    config_of_stream = {path: run.config_id for run in reversed(evidence.runs) for path in run.streams}
    for stream in evidence.streams:
        stream.config_id = config_of_stream.get(stream.stream)
    if run_set.streams:
        evidence.designs = grid.find_designs(evidence.runs, findings)
    else:
        evidence.level = _level(evidence.logs)
    evidence.invariants["same_input_lens"] = prompts.are_same(evidence, by_config)
    _warn_of_unknown_limits(list(config_of), findings)
    return evidence


def _read_steps(runner: Runner, run_set: RunSet, gates: Gates, evidence: Evidence) -> dict[tuple[str, int], Recorded]:
    """Return what the streams recorded of each run, by its path and line."""
    if not run_set.streams:
        return {}
    matched = match_streams(runner, run_set.streams, gates, evidence.findings)
    evidence.streams, evidence.all_streams_sound = matched.streams, matched.sound
    return {
        (client.path, client.line): steps for client, steps in zip(run_set.streams.clients, matched.runs, strict=True)
    }


def _judge_runs(
    runs: Sequence[Run], recorded: dict[tuple[str, int], Recorded], slo: Slo | None, evidence: Evidence
) -> dict[tuple[str, int], Run]:
    """Group and rank the runs, and report each that has the objective. Return those by config id and repetition."""
    findings = evidence.findings
    grouping = group_runs(runs, findings)
    configs = configs_of(grouping, findings)
    for group, config in configs.items():
        group.label, evidence.groups[config.id] = config.id, group
    evidence.curves, _ = rank_workloads(grouping, slo)
    evidence.workloads, evidence.objective = grouping.workloads, _objective(grouping.groups, slo, findings)
    winners = {workload.best for workload in grouping.workloads}
    leading = [run for group in configs if group.label in winners for run in group.runs] or runs
    evidence.engine = "sglang" if all(run.engine == "sglang" for run in leading) else "vllm"
    by_config = {}
    for (group, config), numbers in zip(
        configs.items(), number_repetitions([g.runs for g in configs], findings), strict=True
    ):
        for number, run in sorted(zip(numbers, group.runs, strict=True), key=lambda pair: pair[0]):
            if evidence.objective in run.figures:
                by_config[config.id, number] = run
                steps = recorded.get((run.path, run.line or 1))
                evidence.runs.append(_report_run(run, config, number, steps, evidence.objective, slo))
            else:
                message = f"the run has no {evidence.objective}, and is left out"
                findings.warn("run_left_out", message, run.path, run.line)
    return by_config


def _objective(groups: Sequence[Group], slo: Slo | None, findings: Findings) -> Objective:
    objective, runs = cast(Objective, objective_of(groups, slo)), [run for group in groups for run in group.runs]
    if not any(objective in run.figures for run in runs) and not findings.error_codes():
        raise InputError(
            f"{runs[0].path}: no run has a goodput or a throughput to be judged by. Say what a good request is "
            "(--slo ttft=500), or in a format of your own map a throughput (--column output_throughput=SOURCE)."
        )
    if slo and slo.limits() and objective != "goodput":
        bare = next(run for run in runs if "goodput" not in run.figures)
        message = (
            "the result lacks the per-request latencies that --slo needs (--save-detailed): configs are ranked by "
            f"{objective}, and --slo is held against their saved percentiles"
        )
        findings.warn("slo_not_applied", message, bare.path, bare.line)
    return objective


def _report_run(
    run: Run, config: grid.Config, number: int, recorded: Recorded | None, objective: Objective, slo: Slo | None
) -> report.Run:
    value = run.figures[objective]
    return report.Run(
        config_id=config.id,
        repetition=number,
        mns=config.mns,
        mbbt=config.mbbt,
        parameters=dict(config.parameters),
        result_path=run.path,
        result_sha256=run.artifact_id,
        streams=recorded.streams if recorded else [],
        invariants=(recorded.invariants if recorded else {}) | {"request_accounting": True},  # checked on loading
        outcome=_outcome(run.summary, value if objective == "goodput" else None),
        concurrency=int(run.load.concurrency) if run.load.concurrency.is_integer() else None,
        figures=_figures(run, list(slo.statistics) if slo else []),
        objective_value=value,
        matched_by=recorded.matched_by if recorded else None,
        date=run.date,
        log=run.server.path if run.server else None,
        warnings=[finding.code for finding in run.findings],
        **(recorded.telemetry.figures() if recorded and recorded.telemetry else {}),
    )


def _logs(runner: Runner, run_set: RunSet, config_of: dict[Run, str], findings: Findings) -> list[ServerLog]:
    """Report each start of a server in the logs, and then each server in the saved metrics."""
    runs, served = list(config_of), defaultdict[int, dict[str, None]](dict)
    for run, config_id in config_of.items():
        served[id(run.server)][config_id] = None
    logs = [_report_log(server, list(served[id(server)])) for server in run_set.servers]
    sampled = read_beside_runs(runner, run_set.metrics, runs, findings)
    for file in run_set.metrics:
        run_set.skipped.pop(file.path, None)
    run_set.skipped |= sampled.skipped
    return logs + [
        _report_log(server, sorted({config_of[runs[n]] for n in indexes})) for server, indexes in sampled.servers
    ]


def _level(logs: Sequence[ServerLog]) -> EvidenceLevel:
    """Return the weakest level of evidence among the logs that explain a config."""
    levels = {log.evidence for log in logs if log.config_ids}
    return "sampled" if "sampled" in levels else "partial" if "partial" in levels else "none"


def _warn_of_unknown_limits(runs: Sequence[Run], findings: Findings) -> None:
    """Warn of runs whose limits nothing gives. A log that states none shows that the server had its defaults."""
    swept = [limit for limit in ("mns", "mbbt") if any(getattr(run, limit) for run in runs)]
    unlogged = [run for run in runs if not (run.server and run.server.setup.version)]
    lacking = [run for run in unlogged if not swept or not all(getattr(run, limit) for limit in swept)]
    if lacking and not findings.error_codes():
        message = (
            f"no file, log or path gives the limits of {count(len(lacking), 'run')}, such as this one. Name them with "
            "--label-from 'seqs(?P<mns>\\d+)', --labels FILE.csv or --column mns=SOURCE"
        )
        findings.warn("limits_unknown", message, lacking[0].path, lacking[0].line)


def _report_log(server: LoggedServer, config_ids: list[str]) -> ServerLog:
    queueing = (
        {key: value for key, value in vars(server.queueing).items() if key != "observations"} if server.queueing else {}
    )
    return ServerLog(
        path=server.path,
        line=server.line,
        engine=server.engine,
        mns=server.mns,
        mbbt=server.mbbt,
        settings=dict(server.settings),
        failed_to_start=server.failed_to_start,
        config_ids=config_ids,
        **queueing,
    )


def _figures(run: Run, limited: Sequence[str]) -> dict[str, float]:
    """Return the usual figures as the result gives them, and the statistics that an SLO limits."""
    usual = {name: value for name in _FIGURES if (value := getattr(run.summary, name)) is not None}
    return usual | {name: run.figures[name] for name in limited if name in run.figures}


def _outcome(run: Summary, goodput: float | None) -> Outcome:
    good = None if goodput is None or run.duration_s is None else round(goodput * run.duration_s)
    pass_rate = good / run.requests if good is not None and run.requests else None
    return Outcome(
        slo_goodput_req_s=goodput,
        slo_pass_count=good,
        pass_rate=pass_rate,
        feasible=None if pass_rate is None else pass_rate >= MIN_ATTAINMENT,
        elapsed_s=run.duration_s,
        ttft_ms=_percentiles(run, "ttft"),
        tpot_ms=_percentiles(run, "tpot"),
    )


def _percentiles(run: Summary, latency: str) -> Percentiles | None:
    ranks = {rank: getattr(run, f"{latency}_{rank}_ms") for rank in Percentiles.model_fields}
    return None if None in ranks.values() else Percentiles(**ranks)
