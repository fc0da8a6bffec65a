"""A stock sweep: each client run matched to the recorder streams of the server that served it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from inferaudit.benchmarks.parameters import Parameter
from inferaudit.benchmarks.slo import Slo
from inferaudit.findings import Findings
from inferaudit.regime import grid
from inferaudit.regime.evidence import Design, Evidence
from inferaudit.regime.gates import Gates
from inferaudit.regime.report import Run
from inferaudit.regime.scan import ScannedStream, StreamPlan, scan_streams
from inferaudit.regime.stock_files import ClientRun, find_contents
from inferaudit.regime.window import Telemetry, window_task
from inferaudit.runtime.runner import Runner
from inferaudit.telemetry.step_records import Header

# Prefix hits may differ by this share of the prompt tokens before a warm cache is suspected.
PREFIX_HIT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Rank:
    header: Header
    stream: ScannedStream


@dataclass(frozen=True)
class Served:
    client: ClientRun
    ranks: list[Rank]
    """Empty when no one server matched."""

    @property
    def limits(self) -> tuple[int | None, int | None]:
        source = self.ranks[0].header if self.ranks else self.client
        return source.mns, source.mbbt


def gather(runner: Runner, root: str, slo: Slo | None, gates: Gates) -> Evidence:
    contents = find_contents(runner, root, slo)
    findings = contents.findings
    evidence = Evidence(findings=findings, all_runs_present=not findings.error_codes())
    plans = [
        StreamPlan(file, header.limits, tuple(dict.fromkeys(r.window for r in contents.runs if _fits(header, r))))
        for file, header in contents.headers
    ]
    ranks = [Rank(header, s) for (_, header), s in zip(contents.headers, scan_streams(runner, plans), strict=True)]
    served = [Served(client, _server_of(client, ranks, findings)) for client in contents.runs]
    tasks = [window_task(s.client.path, [r.stream for r in s.ranks], s.client.window, gates, True) for s in served]
    telemetry = runner.map("Summarising runs", tasks)

    clients: dict[tuple[str, int], ClientRun] = {}
    for config, members in _configs(served).items():
        numbers = _repetition_numbers([served[member].client for member in members], findings)
        for number, member in sorted(zip(numbers, members, strict=True)):
            evidence.runs.append(_report_run(served[member], config, number, telemetry[member], findings))
            clients[config.id, number] = served[member].client
    _report_streams(ranks, evidence)
    evidence.designs = grid.find_designs(evidence.runs, findings)
    runs = {(run.config_id, run.repetition): run for run in evidence.runs}
    alike = [_same_workload(design, clients, runs, findings) for design in evidence.designs.values()]
    evidence.invariants["same_input_lens"] = all(alike)
    return evidence


def _fits(header: Header, client: ClientRun) -> bool:
    return client.mns in (None, header.mns) and client.mbbt in (None, header.mbbt)


def _server_of(client: ClientRun, ranks: Sequence[Rank], findings: Findings) -> list[Rank]:
    fitting = [rank for rank in ranks if _fits(rank.header, client)]
    active = [rank for rank in fitting if rank.stream.parts.get(client.window)]
    if not active:
        if not ranks:
            why = "there are no step streams: serve with --scheduler-cls inferaudit.recorder.Scheduler, and point "
            why += "INFERAUDIT_STEPS_DIR into the run root"
        elif not fitting:
            why = "no stream's header has this run's limits: copy its server's stream into the run root"
        else:
            why = "no stream with this run's limits has steps in its window: copy the missing stream into the run "
            why += "root, and run the client on the server's host, since they must share a clock"
        findings.error("no_stream", why, client.path, client.line)
        return []
    # Streams without a server id are taken for one server while their ranks differ and their limits agree.
    servers = {(rank.header.server_id, rank.header.mns, rank.header.mbbt, rank.header.limits) for rank in active}
    if len(servers) > 1 or len({rank.header.dp_rank for rank in active}) < len(active):
        names = ", ".join(os.path.basename(rank.stream.plan.file.path) for rank in active)
        why = f"more than one server has steps in this run's window ({names}): move the others out of the run root"
        findings.error("two_servers", why, client.path, client.line)
        return []
    return active


def _configs(served: Sequence[Served]) -> dict[grid.Config, list[int]]:
    setups = [run.client.setup for run in served]
    varying = {key for key in set().union(*setups) if len({other.get(key) for other in setups}) > 1}
    # A label that only names the limits would leave every config without neighbours.
    limits_by_label = defaultdict(set)
    for run in served:
        limits_by_label[run.client.setup.get("label")].add(run.limits)
    if all(len(limits) == 1 for limits in limits_by_label.values()):
        varying.discard("label")

    configs = defaultdict(list)
    for index, run in enumerate(served):
        parameters: dict[str, Parameter] = {key: run.client.setup.get(key) for key in varying} | run.client.swept
        configs[grid.Config(*run.limits, tuple(sorted(parameters.items())))].append(index)
    return dict(sorted(configs.items(), key=lambda item: (item[0].mns or 0, item[0].mbbt or 0, item[0].id)))


def _repetition_numbers(clients: Sequence[ClientRun], findings: Findings) -> list[int]:
    starts = sorted(range(len(clients)), key=lambda index: clients[index].window.start_ns)
    by_start = sorted(range(len(clients)), key=starts.__getitem__)
    stated = [client.run_number for client in clients if client.run_number is not None]
    numbers = stated if len(stated) == len(clients) else by_start
    seen: dict[object, ClientRun] = {}
    for number, client in zip(numbers, clients, strict=True):
        if other := seen.get(number) or seen.get(client.window):
            message = f"this is the same repetition of its config as {other.path}: audit one experiment at a time"
            findings.error("repeated_run", message, client.path, client.line)
        seen[number] = seen[client.window] = client
    return numbers


def _report_run(run: Served, config: grid.Config, number: int, telemetry: Telemetry | None, findings: Findings) -> Run:
    client = run.client
    invariants = {"request_accounting": client.counts_agree, "stream_matched": telemetry is not None}
    if telemetry:
        findings.merge(telemetry.findings)
        invariants["mechanism_summary"] = all(telemetry.mechanism.sanity.invariants.values())
        invariants["stream_outlasts_window"] = True
        for scan in (rank.stream.scan for rank in run.ranks):
            if scan.last and scan.last.submit_ns <= client.window.stop_ns() and not scan.last.idle:
                invariants["stream_outlasts_window"] = False
                message = f"the stream ends on a busy step within the window of {client.path}, so its tail was lost"
                findings.error(
                    "stream_outlasts_window", message, scan.tally.path, scan.tally.cut_line or scan.last.line
                )
        seen = telemetry.mechanism.prefill.tokens + telemetry.mechanism.prefix.hits
        invariants["prompt_tokens_covered"] = seen >= client.input_tokens
        if seen < client.input_tokens:
            message = f"the client sent {client.input_tokens:,} prompt tokens, but the steps account for {seen:,}: "
            message += "steps or a data-parallel rank's stream are missing"
            findings.error("prompt_tokens_covered", message, client.path, client.line)
    return Run(
        config_id=config.id,
        repetition=number,
        mns=config.mns,
        mbbt=config.mbbt,
        parameters=dict(config.parameters),
        result_path=client.path,
        result_sha256=client.sha256,
        streams=[rank.stream.plan.file.path for rank in run.ranks],
        invariants=invariants,
        outcome=client.outcome,
        **(telemetry.figures() if telemetry else {}),
    )


def _report_streams(ranks: Sequence[Rank], evidence: Evidence) -> None:
    config_of = {path: run.config_id for run in reversed(evidence.runs) for path in run.streams}
    for stream in (rank.stream for rank in ranks):
        tally = stream.scan.tally
        evidence.streams.append(stream.report(config_of.get(tally.path), stream.order_invariants()))
        if tally.path not in config_of:
            evidence.findings.warn("stream_unused", "no run was matched to this stream", tally.path)
            evidence.findings.merge(tally.findings.as_warnings())
            continue
        evidence.findings.merge(tally.findings)
        evidence.all_streams_sound &= not tally.findings.error_codes()
        if tally.cut_line:  # whether a window lost anything by it is checked for each run
            message = "the last line is cut, as happens when the sweep kills its server"
            evidence.findings.warn("cut_last_line", message, tally.path, tally.cut_line)


def _same_workload(
    design: Design, clients: dict[tuple[str, int], ClientRun], runs: dict[tuple[str, int], Run], findings: Findings
) -> bool:
    alike = True
    for number in design.repetitions:
        source = clients[design.source, number]
        for action in design.actions.values():
            other = clients[action, number]
            if other.input_lens_sha256 != source.input_lens_sha256:
                alike = False
                message = f"input_lens differ from those of {source.path}: give every config the same dataset and seed"
                findings.error("same_input_lens", message, other.path, other.line)
            hits = [m.prefix.hits for config in (action, design.source) if (m := runs[config, number].mechanism)]
            if len(hits) == 2 and abs(hits[0] - hits[1]) > PREFIX_HIT_TOLERANCE * source.input_tokens:
                message = f"{hits[0]:,} prompt tokens hit the prefix cache, against {hits[1]:,} in {source.path}; "
                findings.warn(
                    "prefix_hits_differ", message + "a warm cache inflates throughput", other.path, other.line
                )
    return alike
